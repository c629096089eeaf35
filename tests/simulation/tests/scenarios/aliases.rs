//! One disk on one machine is one attachment, whatever Kubernetes calls the disk or the machine.

use super::*;

const HANDLE_ALIASES: [(Flavor, &str, &str); 4] = [
    (Flavor::Names, "v", "V"),
    (Flavor::Luns, "v", "V"),
    (Flavor::Fixed, "v", "open-v"),
    (Flavor::Fixed, "open-v", "v"),
];

/// The disk `v` is mounted by pod `p` as volume `old`, and volume `new` is the same disk.
fn mounted_as(setup: Setup, old: &str, new: &str) -> World {
    let mut world = cluster(setup);
    world.add_volume("old", cloud_volume(old));
    world.add_volume("new", cloud_volume(new));
    mount(&mut world, "p", "old");
    world
}

#[test]
fn a_disk_stays_attached_while_its_handle_changes_to_an_alias() {
    for (flavor, old, new) in HANDLE_ALIASES {
        for mode in [Mode::Controller, Mode::Attacher] {
            // Kubelet reports both names for a while, or is done before Berth starts.
            for downtime in [1, 60] {
                let mut world = mounted_as(Setup { flavor, ..in_mode(mode) }, old, new);
                world.restart(seconds(downtime));
                world.start_pod("p", "n1", &["new"]);
                world.throughout(minutes(5), |w| w.device("i1", "v").is_some());
                assert!(world.is_mountable("n1", "new") && world.attachment("n1", "old").is_none());
                assert!(
                    world.detaches().is_empty() && world.events("FailedAttachVolume").is_empty()
                );
            }
        }
    }
}

#[test]
fn a_disk_is_detached_with_the_last_of_its_names() {
    for (flavor, old, new) in HANDLE_ALIASES {
        let mut world = mounted_as(Setup { flavor, ..ec2() }, old, new);
        mount(&mut world, "q", "new");
        world.delete_pod("p");
        world.throughout(minutes(2), |w| w.can_write("i1", "new"));
        world.delete_pod("q");
        world.within(minutes(1), |w| !w.holds("i1", "v") && w.api.attachments.iter().count() == 0);
    }
}

#[test]
fn a_disk_stays_attached_while_its_machine_takes_another_node_name() {
    let mut world = base(ec2());
    world.delete_node("n1");
    world.add_node("renamed", "i1");
    world.start_pod("p", "renamed", &["v"]);
    world.within(seconds(20), |w| w.is_mountable("renamed", "v"));
    world.throughout(minutes(5), |w| w.detaches().is_empty());
}

#[test]
fn a_stock_attachment_is_still_known_after_its_volume_got_another_handle() {
    let mut world = base(Setup { stock_attacher: true, ..in_mode(Mode::Attacher) });
    let respelt = Backing::Attachable(Arc::new(cloud_volume("V")));
    world.api.pvs.edit(&"v".into(), |pv| pv.backing = respelt);
    world.restart(seconds(1));
    world.retire_stock_attacher();
    world.run(minutes(1));
    assert_eq!(world.summary().unidentified_attachments, 0);
}

#[test]
fn two_names_that_wait_for_one_disk_get_it_together() {
    let mut world = cluster(ec2());
    world.add_volume("respelt", cloud_volume("V"));
    world.set_power("i9", Power::Running);
    world.attach_by_hand("i9", "v", "0");
    world.start_pod("p", "n1", &["v", "respelt"]);
    world.run(seconds(30));
    world.detach_by_hand("i9", "v");
    world.within(seconds(20), |w| w.is_mountable("n1", "v") && w.is_mountable("n1", "respelt"));
}

#[test]
fn a_waiting_alias_gets_a_disk_that_a_person_has_put_back() {
    for moves in [false, true] {
        let mut world = base(unverified(ec2()));
        let device = if moves { "9" } else { world.device("i1", "v").unwrap() }.to_owned();
        world.add_disk("V");
        world.detach_by_hand("i1", "v");
        world.attach_by_hand("i2", "v", "0");
        world.start_pod("q", "n1", &["V"]);
        world.within(seconds(2), |w| matches!(w.wait("n1", "V"), Some(Wait::HeldElsewhere(_))));
        world.detach_by_hand("i2", "v");
        world.attach_by_hand("i1", "v", &device);
        world.within(seconds(20), |w| w.is_mountable("n1", "V"));
    }
}
