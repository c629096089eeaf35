//! Breaks `state` in small ways, and says which of them no test notices. `scripts/mutants` runs it.
//!
//! A build for each mutant would take hours. So all go into one build, each behind a switch.

mod build;
mod find;
mod journal;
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

use anyhow::{Result, bail};
use clap::Parser;

use crate::build::Builder;
use crate::journal::{Entry, Journal};
use crate::mutant::Mutant;
use crate::sources::Sources;
use crate::suite::{Programs, Test, Verdict};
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
    let programs = builder.build(&chosen)?;
    let all_tests = Test::scripted().into_iter().chain(Test::seeds(0..options.seeds));
    if let Some(verdict) = programs.first_failure(None, all_tests)? {
        bail!("with no mutant switched on, `state` {verdict}");
    }

    let mut journal = Journal::open(&options.folder.join("verdicts.jsonl"))?;
    let mut standings = BTreeMap::<_, Vec<_>>::new();
    let fingerprint = sources.fingerprint();
    for mutant in chosen.iter().filter(|it| options.asks_for(it)) {
        let earlier = journal.latest(&mutant.name);
        let verdict = judge(&programs, mutant, earlier, fingerprint, options.seeds)?;
        standings.entry(survivors.standing(mutant, &verdict)).or_default().push(&mutant.name);
        if earlier.is_none_or(|it| it.fingerprint != fingerprint || it.verdict != verdict) {
            eprintln!("{} {verdict}", mutant.name);
            journal.append(Entry { mutant: mutant.name.clone(), fingerprint, verdict })?;
        }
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

/// A verdict stands until the sources change. After that, it still tells which test to try first.
fn judge(
    programs: &Programs,
    mutant: &Mutant,
    earlier: Option<&Entry>,
    fingerprint: u64,
    seeds: u64,
) -> Result<Verdict> {
    let (mut tests, mut seeds_passed) = (Vec::from(Test::scripted()), 0);
    match earlier.map(|it| (&it.verdict, it.fingerprint == fingerprint)) {
        Some((Verdict::Survived { seeds }, true)) => (tests, seeds_passed) = (Vec::new(), *seeds),
        Some((verdict, true)) => return Ok(verdict.clone()),
        // Any change shifts the seeds, so a scripted test that kills it too is the better verdict.
        Some((Verdict::Killed(Test::Seeds(_)), false)) => {}
        Some((Verdict::Killed(test), false)) => tests.insert(0, test.clone()),
        _ => {}
    }
    // The seeds judge what Berth does, and hardly what it says.
    let seeds = if mutant.is_in_reporting() { 0 } else { seeds.max(seeds_passed) };
    tests.extend(Test::seeds(seeds_passed..seeds));
    Ok(programs.first_failure(Some(mutant.switch()), tests)?.unwrap_or(Verdict::Survived { seeds }))
}
