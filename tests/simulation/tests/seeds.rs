//! A quick fixed set of seeds. The `simulate` binary runs any number.

use berth_simulation::{Fault, Totals, run_seed};

/// Any change to the reconciler shifts the seeds, and some acts come in only one of 150. So the run
/// goes on past this many until each has occurred.
const SEEDS: u64 = 200;
const MOST_SEEDS: u64 = 2000;

#[test]
fn no_seed_breaks_a_rule_and_every_fault_occurs() {
    let mut totals = Totals::default();
    while totals.seeds < SEEDS || !has_seen_everything(&totals) {
        let seed = totals.seeds;
        assert!(seed < MOST_SEEDS, "something never occurred:\n{totals}");
        let report = run_seed(seed, false);
        assert_eq!(report.violation, None, "replay it: simulate --seed {seed} --trace");
        totals.add(&report.totals);
    }
}

fn has_seen_everything(totals: &Totals) -> bool {
    let faults = Fault::IN_TRANSIT.iter().chain(Fault::INCIDENTS).map(|it| totals.faults[it]);
    let recoveries = [totals.force_deletes, totals.restarts, totals.power_offs];
    faults
        .chain([totals.take_overs, totals.fences, totals.timeouts])
        .chain(recoveries)
        .all(|count| count > 0)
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
