//! Runs the tests against one mutant, up to the first that fails.

use std::fmt;
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::rewrite::SWITCH_VARIABLE;

/// Processor time, so that a busy machine changes no verdict. Each run needs a fraction of it.
const LIMIT_SECONDS: u32 = 5;
const LIMIT_KIB: u32 = 4 << 20;
const SEEDS_PER_RUN: u64 = 100;

pub(crate) struct Programs {
    pub unit_tests: PathBuf,
    pub scenarios: PathBuf,
    pub simulate: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Verdict {
    Killed(Test),
    /// It used up the processor time or the memory of a run.
    TimedOut(Test),
    Survived {
        seeds: u64,
    },
}

/// `None` stands for all the tests of that kind.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Test {
    Unit(Option<String>),
    Scenario(Option<String>),
    Seeds(Range<u64>),
}

impl Test {
    pub(crate) fn scripted() -> [Self; 2] {
        [Self::Unit(None), Self::Scenario(None)]
    }

    pub(crate) fn seeds(Range { start, end }: Range<u64>) -> impl Iterator<Item = Self> {
        let firsts = (start..end).step_by(SEEDS_PER_RUN as usize);
        firsts.map(move |first| Self::Seeds(first..end.min(first + SEEDS_PER_RUN)))
    }

    /// The single test that a line of the output reports as failed.
    fn failure_in(&self, line: &str) -> Option<Self> {
        let name = || Some(line.strip_prefix("test ")?.strip_suffix(" ... FAILED")?.to_owned());
        Some(match self {
            Self::Unit(_) => Self::Unit(Some(name()?)),
            Self::Scenario(_) => Self::Scenario(Some(name()?)),
            Self::Seeds(_) => {
                let seed = line.strip_prefix("seed ")?.split_once(" breaks ")?.0.parse().ok()?;
                Self::Seeds(seed..seed + 1)
            }
        })
    }
}

impl Programs {
    /// `None` if they all pass.
    pub(crate) fn first_failure(
        &self,
        switch: Option<u64>,
        tests: impl IntoIterator<Item = Test>,
    ) -> Result<Option<Verdict>> {
        tests.into_iter().find_map(|test| self.run(switch, test).transpose()).transpose()
    }

    fn run(&self, switch: Option<u64>, test: Test) -> Result<Option<Verdict>> {
        let mut child = self
            .command(&test)
            .env(SWITCH_VARIABLE, switch.map(|it| it.to_string()).unwrap_or_default())
            .env("RUST_BACKTRACE", "0")
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let lines = child.stdout.take().into_iter().flat_map(|it| BufReader::new(it).lines());
        let failure = lines.map_while(Result::ok).find_map(|line| test.failure_in(&line));
        if failure.is_some() {
            child.kill()?;
        }
        let status = child.wait()?;
        Ok(match failure {
            Some(failure) => Some(Verdict::Killed(failure)),
            None if status.signal().is_some() => Some(Verdict::TimedOut(test)),
            None => (!status.success()).then_some(Verdict::Killed(test)),
        })
    }

    fn command(&self, test: &Test) -> Command {
        let limits = format!("ulimit -c 0; ulimit -t {LIMIT_SECONDS}; ulimit -v {LIMIT_KIB}");
        let mut command = Command::new("sh");
        command.args(["-c", &format!(r#"{limits}; exec "$0" "$@""#)]);
        let mut harness = |program: &Path, name: &Option<String>| {
            command.arg(program).args(["--test-threads=1", "--exact"]).args(name);
        };
        match test {
            Test::Unit(name) => harness(&self.unit_tests, name),
            Test::Scenario(name) => harness(&self.scenarios, name),
            Test::Seeds(Range { start, end }) => {
                let seeds = [format!("--first={start}"), format!("--seeds={}", end - start)];
                command.arg(&self.simulate).arg("--max-failures=1").args(seeds);
            }
        }
        command
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Killed(test) => write!(f, "is killed by {test}"),
            Self::TimedOut(test) => write!(f, "times out in {test}"),
            Self::Survived { seeds } => write!(f, "survives the tests and {seeds} seeds"),
        }
    }
}

impl fmt::Display for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unit(name) => f.write_str(name.as_deref().unwrap_or("the unit tests")),
            Self::Scenario(name) => f.write_str(name.as_deref().unwrap_or("the scenarios")),
            Self::Seeds(Range { start, end }) if start + 1 == *end => write!(f, "seed {start}"),
            Self::Seeds(Range { start, end }) => write!(f, "seeds {start} to {}", end - 1),
        }
    }
}
