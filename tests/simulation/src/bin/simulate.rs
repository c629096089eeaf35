//! Runs seeds of the simulation, and says which of them break a safety rule.

use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::sync::mpsc::sync_channel;
use std::thread::{self, Scope};

use berth_simulation::{Report, Totals, run_seed};
use clap::Parser;
use sha2::{Digest, Sha256};

/// How many seeds a thread may be ahead of the output.
const BACKLOG: usize = 32;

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
    /// Print one hash of all the traces. A change that keeps it has kept the behaviour of these seeds.
    #[arg(long)]
    digest: bool,
    /// How many threads run seeds. The output does not depend on it.
    #[arg(long, default_value_t = NonZeroUsize::MIN)]
    jobs: NonZeroUsize,
    /// Stop once this many seeds have failed.
    #[arg(long, default_value_t = 10)]
    max_failures: u64,
}

fn main() -> ExitCode {
    let options = Options::parse();
    let (mut totals, mut digest, mut failures) = (Totals::default(), Sha256::new(), 0);
    thread::scope(|scope| {
        for (seed, report) in run_in_order(scope, &options) {
            if options.trace {
                print!("{}", report.trace);
            }
            digest.update(&report.trace);
            totals.add(&report.totals);
            if let Some(violation) = report.violation {
                println!("seed {seed} breaks {violation}");
                failures += 1;
                if failures >= options.max_failures {
                    break;
                }
            }
        }
    });
    println!("{totals}\n{failures:>10} seeds failed");
    if options.digest {
        println!("digest {:x}", digest.finalize());
    }
    if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// The threads take the seeds in turn, and end once the iterator is dropped.
fn run_in_order<'scope>(
    scope: &'scope Scope<'scope, '_>,
    options: &Options,
) -> impl Iterator<Item = (u64, Report)> {
    let (first, count) = options.seed.map_or((options.first, options.seeds), |seed| (seed, 1));
    let (jobs, traced) = (options.jobs.get(), options.trace || options.digest);
    let start_thread = |job| {
        let (sender, receiver) = sync_channel(BACKLOG);
        let offsets = (0..count).skip(job).step_by(jobs);
        let mut seeds = offsets.map(move |offset| first.wrapping_add(offset));
        scope.spawn(move || seeds.all(|seed| sender.send((seed, run_seed(seed, traced))).is_ok()));
        receiver
    };
    let receivers: Vec<_> = (0..jobs).map(start_thread).collect();
    (0..jobs).cycle().map_while(move |job| receivers[job].recv().ok())
}
