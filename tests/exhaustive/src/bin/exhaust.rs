//! Runs the exhaustive check within the bounds that the flags give.

use std::process::ExitCode;

use berth_exhaustive::{Bounds, Outage, check, check_recovery};
use berth_state::Mode;
use clap::Parser;

/// Runs Berth's state machine through every interleaving of two nodes, and checks its safety rules.
#[derive(Parser)]
struct Options {
    /// How many volumes there are. Two swap their nodes.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=2))]
    volumes: u8,
    /// How many faults may happen in one run.
    #[arg(long, default_value_t = 2)]
    faults: u8,
    /// Check `attacher` mode instead of `controller`.
    #[arg(long)]
    attacher: bool,
    /// Start before the first attach, and not with the disks mounted.
    #[arg(long)]
    first_attach: bool,
    /// Let all messages overtake each other, with no fault spent on a delay.
    #[arg(long)]
    any_order: bool,
    /// Verify the attachments every ten seconds.
    #[arg(long)]
    verification: bool,
    /// Check recovery from this outage instead of a move.
    #[arg(long, conflicts_with_all = ["volumes", "attacher", "first_attach", "any_order", "verification"])]
    recovery: Option<Outage>,
    /// Give up, and fail, after this many steps.
    #[arg(long, default_value_t = 200_000_000)]
    max_steps: usize,
}

fn main() -> ExitCode {
    let Options {
        volumes,
        faults,
        attacher,
        first_attach,
        any_order,
        verification,
        recovery,
        max_steps,
    } = Options::parse();
    let mode = if attacher { Mode::Attacher } else { Mode::Controller };
    let bounds = Bounds { mode, volumes, faults, first_attach, any_order, verification, max_steps };
    let report = recovery.map_or_else(|| check(bounds), |it| check_recovery(it, faults, max_steps));
    println!("{report}");
    if report.has_passed() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
