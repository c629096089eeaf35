//! Runs tests, with one mutant switched on or with none.

use std::collections::HashSet;
use std::fmt;
use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::slice;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::rewrite::{REACHED, SWITCH_VARIABLE};

/// Processor time, so that a busy machine changes no verdict. Each test needs a fraction of it.
const LIMIT_SECONDS: u32 = 5;
const LIMIT_KIB: u32 = 4 << 20;
const SEEDS_PER_PROCESS: u64 = 100;

pub(crate) struct Programs {
    pub unit_tests: PathBuf,
    pub scenarios: PathBuf,
    pub simulate: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Test {
    Unit(String),
    Scenario(String),
    Seed(u64),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Verdict {
    Killed(Test),
    /// The test ran out of processor time or memory.
    TimedOut(Test),
    Survived {
        seeds: u64,
    },
}

impl Programs {
    /// The unit tests and the scenarios.
    pub(crate) fn scripted_tests(&self) -> Result<Vec<Test>> {
        let names = |program| -> Result<Vec<String>> {
            let list = String::from_utf8(Command::new(program).arg("--list").output()?.stdout)?;
            Ok(list.lines().filter_map(|it| Some(it.strip_suffix(": test")?.into())).collect())
        };
        let unit_tests = names(&self.unit_tests)?.into_iter().map(Test::Unit);
        Ok(unit_tests.chain(names(&self.scenarios)?.into_iter().map(Test::Scenario)).collect())
    }

    /// The switches that a test comes by. No other mutant can make it fail.
    pub(crate) fn reached_by(&self, test: &Test) -> Result<HashSet<u64>> {
        let output = self.command(slice::from_ref(test)).env_remove(SWITCH_VARIABLE).output()?;
        ensure!(output.status.success(), "{test} fails with no mutant switched on");
        let text = String::from_utf8(output.stderr)?;
        Ok(text.lines().filter_map(|it| it.strip_prefix(REACHED)?.parse().ok()).collect())
    }

    /// `None` if they all pass.
    pub(crate) fn first_failure(&self, switch: u64, tests: &[Test]) -> Result<Option<Verdict>> {
        self.run_each(switch, tests.chunk_by(Test::shares_a_process_with))
    }

    fn run_each<'a>(
        &self,
        switch: u64,
        mut batches: impl Iterator<Item = &'a [Test]>,
    ) -> Result<Option<Verdict>> {
        batches.find_map(|batch| self.run(switch, batch).transpose()).transpose()
    }

    fn run(&self, switch: u64, batch: &[Test]) -> Result<Option<Verdict>> {
        let mut command = self.command(batch);
        command.env(SWITCH_VARIABLE, switch.to_string()).env("RUST_BACKTRACE", "0");
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let lines = child.stdout.take().into_iter().flat_map(|it| BufReader::new(it).lines());
        let failed = lines
            .map_while(Result::ok)
            .find_map(|line| batch.iter().find(|test| test.is_named_as_failed(&line)));
        if failed.is_some() {
            child.kill()?;
        }
        let status = child.wait()?;
        Ok(match (failed, batch) {
            (Some(test), _) => Some(Verdict::Killed(test.clone())),
            _ if status.success() => None,
            (None, [test]) if status.signal().is_some() => Some(Verdict::TimedOut(test.clone())),
            (None, [test]) => Some(Verdict::Killed(test.clone())),
            // The process ended without naming the test.
            (None, _) => self.run_each(switch, batch.chunks(1))?,
        })
    }

    fn command(&self, batch: &[Test]) -> Command {
        let limits = format!("ulimit -c 0; ulimit -t {LIMIT_SECONDS}; ulimit -v {LIMIT_KIB}");
        let mut command = Command::new("sh");
        command.args(["-c", &format!(r#"{limits}; exec "$0" "$@""#)]);
        let names = ["--test-threads=1".into(), "--exact".into()]
            .into_iter()
            .chain(batch.iter().map(Test::to_string));
        match batch.first() {
            Some(Test::Unit(_)) | None => command.arg(&self.unit_tests).args(names),
            Some(Test::Scenario(_)) => command.arg(&self.scenarios).args(names),
            Some(Test::Seed(first)) => command
                .arg(&self.simulate)
                .args([format!("--first={first}"), format!("--seeds={}", batch.len())]),
        };
        command
    }
}

impl Test {
    fn shares_a_process_with(&self, next: &Self) -> bool {
        match (self, next) {
            (Self::Unit(_), Self::Unit(_)) | (Self::Scenario(_), Self::Scenario(_)) => true,
            (Self::Seed(seed), Self::Seed(next)) => {
                seed + 1 == *next && next % SEEDS_PER_PROCESS != 0
            }
            _ => false,
        }
    }

    fn is_named_as_failed(&self, line: &str) -> bool {
        match self {
            Self::Unit(name) | Self::Scenario(name) => {
                line.strip_suffix(" ... FAILED").and_then(|it| it.strip_prefix("test "))
                    == Some(name)
            }
            Self::Seed(_) => line.starts_with(&format!("{self} breaks ")),
        }
    }
}

impl fmt::Display for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unit(name) | Self::Scenario(name) => f.write_str(name),
            Self::Seed(seed) => write!(f, "seed {seed}"),
        }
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
