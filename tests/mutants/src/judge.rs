//! Chooses the tests for each mutant, so that its verdict takes little time.

use std::collections::{HashSet, VecDeque};

use anyhow::Result;

use crate::mutant::Mutant;
use crate::suite::{Programs, Test, Verdict};

/// A test that has killed one mutant tends to kill its neighbours, so these are tried first.
const RECENT_KILLERS: usize = 8;

pub(crate) struct Judge {
    programs: Programs,
    seeds: u64,
    /// Each test, with the switches that it reaches.
    tests: Vec<(Test, HashSet<u64>)>,
    killers: VecDeque<Test>,
}

/// What an earlier run found.
pub(crate) enum Earlier<'a> {
    OnTheseSources(&'a Verdict),
    OnOtherSources(&'a Verdict),
    Nothing,
}

impl Judge {
    /// Fails if a test fails with no mutant switched on.
    pub(crate) fn new(programs: Programs, seeds: u64) -> Result<Self> {
        let mut tests = Vec::new();
        for test in programs.scripted_tests()?.into_iter().chain((0..seeds).map(Test::Seed)) {
            let reached = programs.reached_by(&test)?;
            tests.push((test, reached));
        }
        Ok(Self { programs, seeds, tests, killers: VecDeque::new() })
    }

    pub(crate) fn verdict(&mut self, mutant: &Mutant, earlier: Earlier<'_>) -> Result<Verdict> {
        let (seeds_passed, last_killer) = match earlier {
            Earlier::OnTheseSources(Verdict::Survived { seeds }) => (Some(*seeds), None),
            Earlier::OnTheseSources(verdict) => return Ok(verdict.clone()),
            Earlier::OnOtherSources(Verdict::Killed(test)) => (None, Some(test)),
            _ => (None, None),
        };
        // The seeds judge what Berth does, and hardly what it says.
        let seeds = if mutant.is_in_reporting() { 0 } else { self.seeds };
        let is_open = |test: &&Test| match test {
            Test::Seed(seed) => (seeds_passed.unwrap_or(0)..seeds).contains(seed),
            _ => seeds_passed.is_none(),
        };
        let switch = mutant.switch();
        let reaching = self.tests.iter().filter(|(_, reached)| reached.contains(&switch));
        // Any change shifts the seeds, so they come last: a scripted test is the better killer.
        let turn = |test: &Test| match test {
            Test::Seed(_) if last_killer == Some(test) => 3,
            Test::Seed(_) => 4,
            _ if last_killer == Some(test) => 0,
            _ if self.killers.contains(test) => 1,
            _ => 2,
        };
        let mut tests: Vec<_> = reaching.map(|(test, _)| test).filter(is_open).cloned().collect();
        tests.sort_by_key(turn);
        let failure = (tests.chunk_by(|one, next| turn(one) == turn(next)))
            .find_map(|tests| self.programs.first_failure(switch, tests).transpose())
            .transpose()?;
        if let Some(Verdict::Killed(test @ (Test::Unit(_) | Test::Scenario(_)))) = &failure {
            self.killers.retain(|it| it != test);
            self.killers.push_front(test.clone());
            self.killers.truncate(RECENT_KILLERS);
        }
        Ok(failure.unwrap_or(Verdict::Survived { seeds: seeds.max(seeds_passed.unwrap_or(0)) }))
    }
}
