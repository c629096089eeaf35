//! The verdicts so far. Each is appended to a file at once, so that a run can be resumed.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::judge::Earlier;
use crate::mutant::Mutant;
use crate::suite::Verdict;

#[derive(PartialEq, Serialize, Deserialize)]
struct Entry {
    mutant: String,
    /// Of the sources that the verdict is about.
    fingerprint: u64,
    verdict: Verdict,
}

pub(crate) struct Journal {
    file: File,
    fingerprint: u64,
    earlier: BTreeMap<String, Entry>,
}

impl Journal {
    /// A line that an interrupted run left unfinished is skipped.
    pub(crate) fn open(path: &Path, fingerprint: u64) -> Result<Self> {
        let file = File::options().create(true).append(true).open(path)?;
        let text = fs::read_to_string(path)?;
        let entries = text.lines().filter_map(|line| serde_json::from_str::<Entry>(line).ok());
        Ok(Self { file, fingerprint, earlier: entries.map(|it| (it.mutant.clone(), it)).collect() })
    }

    pub(crate) fn earlier(&self, mutant: &Mutant) -> Earlier<'_> {
        match self.earlier.get(&mutant.name) {
            Some(it) if it.fingerprint == self.fingerprint => Earlier::OnTheseSources(&it.verdict),
            Some(it) => Earlier::OnOtherSources(&it.verdict),
            None => Earlier::Nothing,
        }
    }

    /// Returns whether the verdict is new.
    pub(crate) fn record(&mut self, mutant: &Mutant, verdict: &Verdict) -> Result<bool> {
        let (mutant, verdict) = (mutant.name.clone(), verdict.clone());
        let entry = Entry { mutant, fingerprint: self.fingerprint, verdict };
        let is_new = self.earlier.get(&entry.mutant) != Some(&entry);
        if is_new {
            self.file.write_all(format!("\n{}", serde_json::to_string(&entry)?).as_bytes())?;
        }
        Ok(is_new)
    }
}
