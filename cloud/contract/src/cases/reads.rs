use berth_sim::{Disk, Machine};
use berth_state::{Location, Power, Reading, Slot};

use super::{machine, while_held};
use crate::{Fixture, eventually};

pub async fn verification_lists_data_disks_and_no_boot_disk(f: Fixture) {
    let (bare, node) = (machine(&f, "bare"), machine(&f, "node"));
    let disk = f.disk_on(&node);
    let expected = [Reading::Found(Vec::new()), holding(&f, &node, &disk)];
    assert_eq!(f.verify_all(&[bare, node]).await, expected);
}

pub async fn verification_sees_changes_made_by_hand(f: Fixture) {
    let node = machine(&f, "node");
    let disk = f.disk_on(&node);
    assert_eq!(f.verify(&node).await, holding(&f, &node, &disk));

    f.cloud.detach_by_hand(&node, &disk);
    eventually(async || f.verify(&node).await == Reading::Found(Vec::new())).await;

    let elsewhere = f.cloud.devices().pop();
    let moved = f.cloud.attach_by_hand(&node, &disk, elsewhere.as_deref());
    moved.expect("the device is free");
    eventually(async || f.verify(&node).await == holding(&f, &node, &disk)).await;
}

pub async fn verification_does_not_vouch_for_an_arriving_disk(f: Fixture) {
    let (node, disk) = (machine(&f, "node"), f.cloud.add_disk());
    let verify = async {
        let reading = f.verify(&node).await;
        let unsettled = |slots: &[Slot]| slots.iter().all(|slot| !slot.settled);
        assert!(matches!(&reading, Reading::Found(slots) if unsettled(slots)), "{reading:?}");
    };
    while_held(&f, f.attach(&node, &disk), verify).await;
}

pub async fn a_missing_machine_spoils_no_other_reading(f: Fixture) {
    let (gone, node) = (machine(&f, "gone"), machine(&f, "node"));
    let disk = f.disk_on(&node);
    f.cloud.delete_machine(&gone);
    let slots = [Reading::NotFound, holding(&f, &node, &disk)];
    let machines = [gone, node];

    assert_eq!(f.verify_all(&machines).await, slots);
    let power = [Reading::NotFound, Reading::Found(Power::Running)];
    assert_eq!(f.power_all(&machines).await, power);
}

pub async fn a_thousand_machines_take_few_calls(f: Fixture) {
    let add = |index| machine(&f, &format!("node-{index}"));
    let machines: Vec<_> = (0..1000).map(add).collect();
    let fill = |node| holding(&f, node, &f.disk_on(node));
    let expected: Vec<_> = machines.iter().map(fill).collect();

    let readings = f.verify_all(&machines).await;

    for (reading, expected) in readings.iter().zip(&expected) {
        assert_eq!(reading, expected);
    }
    let calls = f.reads();
    assert!(calls <= f.calls_per_thousand_machines, "{calls} calls");
}

pub async fn locate_tells_here_from_elsewhere(f: Fixture) {
    let (node, other) = (machine(&f, "node"), machine(&f, "other"));
    let (here, there) = (f.disk_on(&node), f.disk_on(&other));
    let (free, deleted) = (f.cloud.add_disk(), f.cloud.add_disk());
    f.cloud.delete_disk(&deleted);
    let device = f.device(&node, &here).expect("attached");

    for (disk, location) in [
        (here, Location::Here(device)),
        (there, Location::Elsewhere(vec![f.machine_id(&other)])),
        (free, Location::Elsewhere(Vec::new())),
    ] {
        assert_eq!(f.locate(&node, &disk).await, Reading::Found(location));
    }
    assert_eq!(f.locate(&node, &deleted).await, Reading::NotFound);
    let boot = f.locate(&node, &f.cloud.boot_disk(&node)).await;
    assert!(!matches!(boot, Reading::Found(Location::Here(_))));
}

pub async fn locate_needs_no_machine(f: Fixture) {
    let node = machine(&f, "node");
    let disk = f.disk_on(&node);
    f.cloud.delete_machine(&node);
    let free = Reading::Found(Location::Elsewhere(Vec::new()));
    eventually(async || f.locate(&node, &disk).await == free).await;
}

pub async fn locate_sees_a_disk_in_motion(f: Fixture) {
    let (node, disk) = (machine(&f, "node"), f.cloud.add_disk());
    let changing = async || f.locate(&node, &disk).await == Reading::Found(Location::Changing);
    while_held(&f, f.attach(&node, &disk), eventually(changing)).await;
    while_held(&f, f.detach(&node, &disk), eventually(changing)).await;
}

pub async fn power_tells_stopped_from_hibernated_and_stopping(f: Fixture) {
    let states = [
        (berth_sim::Power::Running, Power::Running),
        (berth_sim::Power::Stopping, Power::Changing),
        (berth_sim::Power::Hibernated, Power::Hibernated),
        (berth_sim::Power::Stopped, Power::Stopped),
    ];
    let machines = states.map(|(state, _)| {
        let node = machine(&f, &format!("{state:?}").to_lowercase());
        f.cloud.set_power(&node, state);
        node
    });
    let expected = states.map(|(_, power)| Reading::Found(power));

    assert_eq!(f.power_all(&machines).await, expected);
    for (node, expected) in machines.iter().zip(expected) {
        assert_eq!(f.power(node).await, expected);
    }
}

/// The true reading of a machine whose only data disk is `disk`.
fn holding(f: &Fixture, machine: &Machine, disk: &Disk) -> Reading<Vec<Slot>> {
    Reading::Found(vec![Slot {
        disk: f.disk_id(disk),
        device: f.device(machine, disk).expect("attached"),
        settled: true,
    }])
}
