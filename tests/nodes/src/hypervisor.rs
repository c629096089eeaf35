//! Makes the virtual machines what the simulated cloud says that they are.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io, mem};

use berth_sim::{Cloud, Disk, Hypervisor, Machine, MachineState, Power};
use tokio::sync::{Mutex, MutexGuard, mpsc, oneshot};
use tokio::task::JoinSet;

use crate::guest::{Guest, Hardware};
use crate::judge::was_left_mounted;

/// How often it looks for changes that were made by hand.
const TICK: Duration = Duration::from_millis(50);

/// What can be wrong with a machine that the cloud shows as running. It lasts until a power-off.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Condition {
    #[default]
    Sound,
    /// Its processor stands still.
    Hung,
    /// It runs on, with no network.
    CutOff,
}

pub(crate) struct Qemu {
    machines: Arc<Mutex<Machines>>,
    /// A task of its own does the work, so that a client which hangs up leaves nothing half done.
    requests: mpsc::Sender<oneshot::Sender<()>>,
    _task: JoinSet<()>,
}

pub(crate) struct Machines {
    cloud: Arc<dyn Cloud>,
    folder: PathBuf,
    machines: BTreeMap<Machine, VirtualMachine>,
    images: BTreeMap<Disk, PathBuf>,
    pulled_while_mounted: BTreeSet<Disk>,
    /// The first thing that QEMU refused or failed at. The machines follow the cloud no further.
    refusal: Option<String>,
}

struct VirtualMachine {
    hardware: Hardware,
    /// Whose root disk it has.
    instance: Option<String>,
    guest: Option<Guest>,
    condition: Condition,
}

impl Qemu {
    pub(crate) fn behind(cloud: &Arc<dyn Cloud>, folder: &Path) -> Arc<Self> {
        let machines = Arc::new(Mutex::new(Machines {
            cloud: cloud.clone(),
            folder: folder.into(),
            machines: BTreeMap::new(),
            images: BTreeMap::new(),
            pulled_while_mounted: BTreeSet::new(),
            refusal: None,
        }));
        let (requests, mut waiting) = mpsc::channel::<oneshot::Sender<()>>(1);
        let (mut task, followed) = (JoinSet::new(), machines.clone());
        task.spawn(async move {
            loop {
                // Dropping the request answers it.
                let _request = tokio::time::timeout(TICK, waiting.recv()).await;
                let mut machines = followed.lock().await;
                if machines.refusal.is_none() {
                    machines.refusal = machines.follow_cloud().await.err().map(|it| it.to_string());
                }
            }
        });
        let qemu = Arc::new(Self { machines, requests, _task: task });
        cloud.set_hypervisor(Arc::<Self>::downgrade(&qemu));
        qemu
    }

    pub(crate) async fn machines(&self) -> MutexGuard<'_, Machines> {
        self.machines.lock().await
    }

    /// `None` while they are being changed.
    pub(crate) fn machines_if_idle(&self) -> Option<MutexGuard<'_, Machines>> {
        self.machines.try_lock().ok()
    }
}

impl Hypervisor for Qemu {
    fn catch_up(&self) -> Pin<Box<dyn Future<Output = ()> + Send + '_>> {
        Box::pin(async {
            let (request, answer) = oneshot::channel();
            self.requests.send(request).await.expect("the hypervisor has not panicked");
            answer.await.ok();
        })
    }
}

impl Machines {
    pub(crate) fn add_machine(&mut self, machine: &Machine, hardware: Hardware) {
        let stopped =
            VirtualMachine { hardware, instance: None, guest: None, condition: Condition::Sound };
        self.machines.insert(machine.clone(), stopped);
    }

    /// Gives the disk a blank image.
    pub(crate) fn add_disk(&mut self, disk: &Disk, name: &str, bytes: u64) {
        let image = self.folder.join(format!("{name}.img"));
        let blank = File::create_new(&image).and_then(|file| file.set_len(bytes));
        blank.expect("the folder is writable");
        self.images.insert(disk.clone(), image);
    }

    pub(crate) fn set_condition(&mut self, machine: &Machine, condition: Condition) {
        self.machines.get_mut(machine).expect("a known machine").condition = condition;
    }

    pub(crate) fn image(&self, disk: &Disk) -> &Path {
        &self.images[disk]
    }

    pub(crate) fn log(&self, machine: &Machine) -> String {
        let log = fs::read(self.machines[machine].hardware.log()).unwrap_or_default();
        String::from_utf8_lossy(&log).into_owned()
    }

    pub(crate) fn refusal(&self) -> Option<&str> {
        self.refusal.as_deref()
    }

    /// Cuts the power of every machine for good.
    pub(crate) fn shut_down(&mut self) {
        for machine in mem::take(&mut self.machines).into_values() {
            machine.hardware.remove_system_disks();
        }
    }

    pub(crate) fn was_pulled_while_mounted(&self, disk: &Disk) -> bool {
        self.pulled_while_mounted.contains(disk)
    }

    async fn follow_cloud(&mut self) -> io::Result<()> {
        let states = self.states();
        // Every disk leaves before any arrives, since one may have moved since the last look.
        for (machine, state) in self.machines.values_mut().zip(&states) {
            match (&mut machine.guest, state) {
                (Some(guest), Some(state))
                    if machine.instance.as_ref() == Some(&state.instance) =>
                {
                    guest.ensure_running()?;
                    for disk in guest.keep_only(&state.disks).await? {
                        if was_left_mounted(&self.images[&disk])? {
                            self.pulled_while_mounted.insert(disk);
                        }
                    }
                }
                _ => (machine.guest, machine.condition) = Default::default(),
            }
        }
        for (machine, state) in self.machines.values_mut().zip(states) {
            if let Some(state) = state {
                machine.run(state, &self.images).await?;
            }
        }
        Ok(())
    }

    /// Of each machine that has power. They are read until two reads agree, or a disk that moved
    /// between the reads of two machines could show on both.
    fn states(&self) -> Vec<Option<MachineState>> {
        let read = || -> Vec<_> {
            let states = self.machines.keys().map(|machine| self.cloud.machine_state(machine));
            states.map(|state| state.filter(|state| state.power != Power::Stopped)).collect()
        };
        let mut agreeing = (0..100).map(|_| (read(), read())).filter(|(one, other)| one == other);
        agreeing.next().expect("the cloud holds still for two reads").0
    }
}

impl VirtualMachine {
    async fn run(
        &mut self,
        state: MachineState,
        images: &BTreeMap<Disk, PathBuf>,
    ) -> io::Result<()> {
        if self.instance.as_ref() != Some(&state.instance) {
            self.hardware.install_new_root_disk().await;
            self.instance = Some(state.instance);
        }
        let guest = match &mut self.guest {
            Some(guest) => guest,
            off => off.insert(Guest::create(&self.hardware).await?),
        };
        for (device, disk) in &state.disks {
            guest.plug(device, disk, &images[disk]).await?;
        }
        guest.set_cut_off(self.condition == Condition::CutOff).await?;
        guest
            .set_paused(state.power == Power::Hibernated || self.condition == Condition::Hung)
            .await
    }
}
