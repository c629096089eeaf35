//! A quick fixed set of seeds. The `simulate` binary runs any number.

use berth_simulation::{Fault, Totals, run_seed};

#[test]
fn no_seed_breaks_a_rule_and_every_fault_occurs() {
    let mut totals = Totals::default();
    for seed in 0..200 {
        let report = run_seed(seed, false);
        assert_eq!(report.violation, None, "replay it: simulate --seed {seed} --trace");
        totals.add(&report.totals);
    }
    for fault in Fault::IN_TRANSIT.iter().chain(Fault::INCIDENTS) {
        assert!(totals.faults[fault] > 0, "{fault:?} never occurred");
    }
    assert!(totals.take_overs > 0 && totals.fences > 0 && totals.timeouts > 0, "{totals}");
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..10 {
        let (first, second) = (run_seed(seed, true), run_seed(seed, true));
        assert!(first.trace.lines().count() > 10);
        assert!(first.trace == second.trace, "seed {seed} ran differently");
        assert_eq!(first.totals, run_seed(seed, false).totals, "tracing changed seed {seed}");
    }
}
