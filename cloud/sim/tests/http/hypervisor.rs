//! The seam for real machines.

use std::{
    pin::Pin,
    sync::{Arc, Mutex},
};

use berth_sim::{Arm, Cloud, Ec2, Gce, Hypervisor, Machine, MachineState, Power, VmKind};

use crate::support::{attach, call};

/// Takes its time, and then notes what its one machine should be.
struct Follower {
    cloud: Arc<Ec2>,
    machine: Machine,
    state: Mutex<Option<MachineState>>,
}

impl Hypervisor for Follower {
    fn catch_up(&self) -> Pin<Box<dyn Future<Output = ()> + Send + '_>> {
        Box::pin(async {
            for _ in 0..1000 {
                tokio::task::yield_now().await;
            }
            *self.state.lock().unwrap() = self.cloud.machine_state(&self.machine);
        })
    }
}

#[tokio::test]
async fn a_client_hears_of_an_attach_only_after_the_hypervisor_has_made_it() {
    let ec2 = Ec2::start().await.unwrap();
    let (machine, disk) = (ec2.add_machine("a", 1), ec2.add_disk());
    let follower = Arc::new(Follower {
        cloud: ec2.clone(),
        machine: machine.clone(),
        state: Mutex::default(),
    });
    ec2.set_hypervisor(Arc::<Follower>::downgrade(&follower));
    let plugged = || follower.state.lock().unwrap().take().unwrap().disks;

    ec2.hold_operations(true);
    attach(&ec2, &machine, &disk, "/dev/sdf").await;
    assert_eq!(plugged(), [].into());

    ec2.hold_operations(false);
    call(&ec2, "DescribeVolumes", &[]).await;
    assert_eq!(plugged(), [("/dev/sdf".into(), disk)].into());
}

#[tokio::test]
async fn a_machines_state_has_its_power_and_data_disks_and_tells_it_from_its_successor() {
    let clouds: [Arc<dyn Cloud>; 3] = [
        Ec2::start().await.unwrap(),
        Arm::start(VmKind::Standalone).await.unwrap(),
        Gce::start().await.unwrap(),
    ];
    for cloud in clouds {
        let (machine, disk) = (cloud.add_machine("a", 1), cloud.add_disk());
        let device = cloud.attach_by_hand(&machine, &disk, None).unwrap();
        cloud.set_power(&machine, Power::Stopped);
        let state = cloud.machine_state(&machine).unwrap();
        assert_eq!((state.power, state.disks), (Power::Stopped, [(device, disk)].into()));

        cloud.delete_machine(&machine);
        assert_eq!(cloud.machine_state(&machine), None);
        let successor = cloud.machine_state(&cloud.add_machine("a", 1)).unwrap();
        assert_ne!(successor.instance, state.instance);
    }
}
