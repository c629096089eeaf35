//! The bounds that every run of the tests explores.

use berth_exhaustive::{Bounds, Outage, check, check_recovery};
use berth_state::Mode;

fn assert_safe(bounds: Bounds) {
    let report = check(bounds);
    println!("{report}");
    assert!(report.has_passed());
}

#[test]
fn a_move_is_safe_under_any_two_faults() {
    assert_safe(Bounds::default());
}

#[test]
fn a_move_in_attacher_mode_is_safe_under_any_one_fault() {
    assert_safe(Bounds { mode: Mode::Attacher, faults: 1, ..Bounds::default() });
}

#[test]
fn a_move_during_the_first_attach_is_safe_under_any_one_fault() {
    assert_safe(Bounds { first_attach: true, faults: 1, ..Bounds::default() });
}

#[test]
fn a_failover_is_safe_under_any_two_faults() {
    let report = check_recovery(Outage::Stop, 2, Bounds::default().max_steps);
    assert!(report.has_passed(), "{report}");
}

#[test]
fn a_power_off_is_safe_under_any_one_fault() {
    let report = check_recovery(Outage::Hang, 1, Bounds::default().max_steps);
    assert!(report.has_passed(), "{report}");
}
