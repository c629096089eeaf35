//! States that are hard to stage in a simulator.

use berth_state::{Attach, Detach, MachineId, Outcome, Power};
use serde_json::Value;

use super::task::{Progress, Scene, Step, Task, Wish};
use crate::dialect::disk_path;
use crate::model::{Disk, Vm};
use crate::testing::{COMPUTE, attach, disk_id, entry, vm};

const MACHINE: &str = "this";

fn task<'a>(wish: Wish<'a>, holders: &[&str]) -> Task<'a> {
    let holders = holders.iter().map(MachineId::new).collect();
    let mut task = Task::new(wish, disk_path(wish.disk().as_str()).unwrap());
    task.disk = Some(Ok(Some(Disk { holders, ..Disk::default() })));
    task
}

fn step(task: &Task<'_>, vm: &Vm) -> Step {
    task.step(&Scene { machine: &MACHINE.into(), vm, at_rest: vm.is_idle() })
}

fn detach(force: bool) -> Detach {
    Detach { disk: disk_id("a"), force, only_if_stopped: false }
}

fn leaving(force: bool) -> Value {
    let mut entry = entry("a", 0);
    entry["toBeDetached"] = true.into();
    entry["detachOption"] = force.then_some("ForceDetach").into();
    entry
}

#[test]
fn a_disk_that_may_be_mounted_is_never_cleared() {
    let (attach, vm) = (attach("a"), vm("Failed", &[entry("a", 0)], &[]));
    let other = format!("{COMPUTE}/virtualMachines/other");
    for (holder, expected) in
        [(MACHINE, Step::Reapply), ("/of/an/unknown/form", Step::Reapply), (&other, Step::Clear)]
    {
        assert_eq!(step(&task(Wish::Attach(&attach), &[holder]), &vm), expected);
    }
    let mut not_found = task(Wish::Attach(&attach), &[]);
    not_found.disk = Some(Ok(None));
    assert_eq!(step(&not_found, &vm), Step::Reapply);
}

#[test]
fn a_dropped_entry_is_no_detach_while_the_disk_is_held() {
    let detach = detach(false);
    let held = task(Wish::Detach(&detach), &[MACHINE]);
    assert_eq!(step(&held, &vm("Updating", &[], &[])), Step::Wait);
    assert!(matches!(step(&held, &vm("Failed", &[], &[])), Step::Done(Outcome::Unknown(_))));
}

#[test]
fn only_force_overtakes_a_running_detach_and_only_once() {
    for (force, already_forced, expected) in [
        (false, false, Step::Wait),
        (true, false, Step::Detach { force: true }),
        (true, true, Step::Wait),
    ] {
        let vm = vm("Updating", &[leaving(already_forced)], &[]);
        assert_eq!(step(&task(Wish::Detach(&detach(force)), &[MACHINE]), &vm), expected);
    }
}

#[test]
fn a_success_that_the_vm_does_not_show_is_unknown() {
    let attach = attach("a");
    let mut task = task(Wish::Attach(&attach), &[]);
    task.progress = Progress::Succeeded;
    assert!(matches!(step(&task, &vm("Succeeded", &[], &[])), Step::Done(Outcome::Unknown(_))));
}

#[test]
fn the_lun_is_the_vms_and_not_the_one_asked_for() {
    let attach = Attach { former_device: Some("1".into()), ..attach("a") };
    let mut task = task(Wish::Attach(&attach), &[]);
    task.progress = Progress::Succeeded;
    let vm = vm("Succeeded", &[entry("a", 9)], &[]);
    assert_eq!(step(&task, &vm), Step::Done(Outcome::Attached("9".into())));
}

#[test]
fn no_outcome_promises_an_end_while_the_entry_is_leaving() {
    let detach = detach(false);
    let mut task = task(Wish::Detach(&detach), &[MACHINE]);
    task.observe(&vm("Failed", &[leaving(false)], &[]));
    assert!(matches!(task.unknown_if_in_doubt(Outcome::NotStopped), Outcome::Unknown(_)));
}

#[test]
fn no_outcome_promises_an_end_while_a_dropped_entry_is_unconfirmed() {
    let detach = detach(false);
    let mut task = task(Wish::Detach(&detach), &[MACHINE]);
    task.observe(&vm("Updating", &[], &[]));
    let throttled = Outcome::Throttled { retry_after: None };
    assert!(matches!(task.unknown_if_in_doubt(throttled), Outcome::Unknown(_)));
}

#[test]
fn a_detach_that_is_under_way_on_a_stopped_vm_is_not_sent_again() {
    let vm = Vm { power: Power::Stopped, ..vm("Updating", &[leaving(false)], &[]) };
    assert_eq!(step(&task(Wish::Detach(&detach(false)), &[MACHINE]), &vm), Step::Wait);
}
