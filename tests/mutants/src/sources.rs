//! The code that is mutated, and the code that tests it.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::find::{conditional_modules, mutants_of};
use crate::mutant::{Mutant, hash};

pub(crate) const STATE: &str = "state/src";
const SIMULATION: &str = "tests/simulation";

/// The text of each file, by its path within the folder.
type Files = BTreeMap<String, String>;

pub(crate) struct Sources {
    pub state: Files,
    simulation: Files,
}

impl Sources {
    pub(crate) fn read() -> Result<Self> {
        Ok(Self {
            state: rust_files(STATE.as_ref())?,
            simulation: rust_files(SIMULATION.as_ref())?,
        })
    }

    pub(crate) fn mutants(&self) -> Result<Vec<Mutant>> {
        let (mut mutants, mut left_out) = (Vec::new(), Vec::new());
        for (file, source) in &self.state {
            mutants
                .extend(mutants_of(file, source).with_context(|| format!("cannot parse {file}"))?);
            let folder = file.trim_end_matches("mod.rs").trim_end_matches("lib.rs");
            let folder = Path::new(folder.trim_end_matches(".rs"));
            left_out.extend(conditional_modules(source)?.iter().map(|name| folder.join(name)));
        }
        let module = |mutant: &Mutant| Path::new(&mutant.file).with_extension("");
        mutants.retain(|mutant| !left_out.iter().any(|it| module(mutant).starts_with(it)));
        Ok(mutants)
    }

    /// It changes with any edit that could change a verdict.
    pub(crate) fn fingerprint(&self) -> u64 {
        hash(self.state.values().chain(self.simulation.values()).map(String::as_bytes))
    }
}

fn rust_files(root: &Path) -> Result<Files> {
    let (mut files, mut folders) = (Files::new(), vec![root.to_owned()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(&folder).with_context(|| format!("cannot read {folder:?}"))? {
            let path = entry?.path();
            if path.is_dir() {
                folders.push(path);
            } else if path.extension().is_some_and(|it| it == "rs") {
                let name = path.strip_prefix(root)?.display().to_string();
                files.insert(name, fs::read_to_string(&path)?);
            }
        }
    }
    Ok(files)
}
