//! Runs seeds of the simulation, and says which of them break a safety rule.

use std::process::ExitCode;

use berth_simulation::{Totals, run_seed};
use clap::Parser;

/// Runs Berth's state machine through simulated faults, and checks its safety rules.
#[derive(Parser)]
struct Options {
    /// How many seeds to run.
    #[arg(long, default_value_t = 1000)]
    seeds: u64,
    /// The seed to start from.
    #[arg(long, default_value_t = 0)]
    first: u64,
    /// Run this seed alone.
    #[arg(long, conflicts_with_all = ["seeds", "first"])]
    seed: Option<u64>,
    /// Print all that happens.
    #[arg(long, requires = "seed")]
    trace: bool,
    /// Stop once this many seeds have failed.
    #[arg(long, default_value_t = 10)]
    max_failures: u64,
}

fn main() -> ExitCode {
    let options = Options::parse();
    let (first, count) = options.seed.map_or((options.first, options.seeds), |seed| (seed, 1));
    let (mut totals, mut failures) = (Totals::default(), 0);
    for seed in (0..count).map(|offset| first.wrapping_add(offset)) {
        let report = run_seed(seed, options.trace);
        print!("{}", report.trace);
        totals.add(&report.totals);
        if let Some(violation) = report.violation {
            println!("seed {seed} breaks {violation}");
            failures += 1;
            if failures >= options.max_failures {
                break;
            }
        }
    }
    println!("{totals}\n{failures:>10} seeds failed");
    if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
