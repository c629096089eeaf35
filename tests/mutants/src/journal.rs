//! The verdicts so far. Each is appended to a file at once, so that a run can be resumed.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::suite::Verdict;

#[derive(Serialize, Deserialize)]
pub(crate) struct Entry {
    pub mutant: String,
    /// Of the sources that the verdict is about.
    pub fingerprint: u64,
    pub verdict: Verdict,
}

pub(crate) struct Journal {
    file: File,
    latest: BTreeMap<String, Entry>,
}

impl Journal {
    /// A line that an interrupted run left unfinished is skipped.
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let file = File::options().create(true).append(true).open(path)?;
        let text = fs::read_to_string(path)?;
        let entries = text.lines().filter_map(|line| serde_json::from_str::<Entry>(line).ok());
        Ok(Self { file, latest: entries.map(|it| (it.mutant.clone(), it)).collect() })
    }

    pub(crate) fn latest(&self, mutant: &str) -> Option<&Entry> {
        self.latest.get(mutant)
    }

    pub(crate) fn append(&mut self, entry: Entry) -> Result<()> {
        self.file.write_all(format!("\n{}", serde_json::to_string(&entry)?).as_bytes())?;
        self.latest.insert(entry.mutant.clone(), entry);
        Ok(())
    }
}
