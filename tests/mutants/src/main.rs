//! Breaks `state` in small ways, and says which of them no test notices. `scripts/mutants` runs it.
//!
//! A build for each mutant would take hours. So all go into one build, each behind a switch.

mod build;
mod find;
mod journal;
mod judge;
mod mutant;
mod rewrite;
mod sources;
mod suite;
mod survivors;
mod values;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::build::Builder;
use crate::journal::Journal;
use crate::judge::Judge;
use crate::mutant::Mutant;
use crate::sources::Sources;
use crate::survivors::{LIST, Standing, Survivors};

/// Runs the tests against every mutant of `plan`, and a sample of the rest of `state`.
#[derive(Parser)]
#[command(bin_name = "scripts/mutants")]
struct Options {
    /// Run only the mutants whose name holds one of these texts.
    filters: Vec<String>,
    /// How many seeds to run against a mutant that passes the unit tests and the scenarios.
    #[arg(long, default_value_t = 200)]
    seeds: u64,
    /// How many mutants to draw from outside `plan`.
    #[arg(long, default_value_t = 200)]
    sample: usize,
    /// Another seed draws another sample.
    #[arg(long, default_value_t = 0)]
    sample_seed: u64,
    /// Holds the verdicts, the build, and a copy of the workspace named `copy`.
    #[arg(long, env = "BERTH_MUTANTS_FOLDER", hide = true)]
    folder: PathBuf,
}

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    let (sources, survivors) = (Sources::read()?, Survivors::parse(&fs::read_to_string(LIST)?)?);
    let builder = Builder { sources: &sources, copy: &options.folder.join("copy") };

    let mut mutants = sources.mutants()?;
    println!("{:>6} mutants", mutants.len());
    builder.keep_those_that_compile(&mut mutants)?;
    println!("{:>6} compile", mutants.len());
    let chosen = choose(&mutants, &survivors, &options);
    let mut judge = Judge::new(builder.build(&chosen)?, options.seeds)?;

    let mut journal = Journal::open(&options.folder.join("verdicts.jsonl"), sources.fingerprint())?;
    let mut standings = BTreeMap::<_, Vec<_>>::new();
    for mutant in chosen.iter().filter(|it| options.asks_for(it)) {
        let verdict = judge.verdict(mutant, journal.earlier(mutant))?;
        if journal.record(mutant, &verdict)? {
            eprintln!("{} {verdict}", mutant.name);
        }
        standings.entry(survivors.standing(mutant, &verdict)).or_default().push(&mutant.name);
    }
    for name in survivors.missing_from(&mutants) {
        standings.entry(Standing::ListedButGone).or_default().push(name);
    }

    for (standing, names) in &standings {
        println!("{:>6} {}", names.len(), standing.label());
        if standing.fails_the_run() {
            names.iter().for_each(|name| println!("         {name}"));
        }
    }
    let has_failed = standings.keys().any(|it| it.fails_the_run());
    Ok(if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

impl Options {
    fn asks_for(&self, mutant: &Mutant) -> bool {
        self.filters.is_empty() || self.filters.iter().any(|text| mutant.name.contains(text))
    }
}

/// A listed mutant is run even if it is not drawn, so that the list stays true.
fn choose(mutants: &[Mutant], survivors: &Survivors, options: &Options) -> Vec<Mutant> {
    let (plan, mut rest): (Vec<_>, Vec<_>) = mutants.iter().partition(|it| it.is_in_plan());
    rest.sort_by_cached_key(|it| it.rank(options.sample_seed));
    let (drawn, others) = rest.split_at(options.sample.min(rest.len()));
    let listed = others.iter().filter(|it| survivors.has(it));
    plan.iter().chain(drawn).chain(listed).copied().cloned().collect()
}
