//! Compiles the mutants, in a copy of the workspace.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use crate::mutant::Mutant;
use crate::rewrite::{Rewritten, rewrite, switch_macro};
use crate::sources::{STATE, Sources};
use crate::suite::Programs;

/// The parts of cargo's JSON output that matter here.
#[derive(Deserialize)]
#[serde(tag = "reason", rename_all = "kebab-case")]
enum CargoLine {
    CompilerMessage {
        message: Diagnostic,
    },
    CompilerArtifact {
        target: Target,
        executable: Option<PathBuf>,
    },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct Diagnostic {
    level: String,
    rendered: String,
    spans: Vec<Span>,
}

#[derive(Deserialize)]
struct Span {
    file_name: PathBuf,
    byte_start: usize,
    is_primary: bool,
}

#[derive(Deserialize)]
struct Target {
    name: String,
}

#[derive(Default)]
struct Output {
    errors: Vec<Diagnostic>,
    executables: BTreeMap<String, PathBuf>,
}

pub(crate) struct Builder<'a> {
    pub sources: &'a Sources,
    pub copy: &'a Path,
}

impl Builder<'_> {
    /// One error can hide another, so this takes a few rounds. Each drops a mutant or ends.
    pub(crate) fn keep_those_that_compile(&self, mutants: &mut Vec<Mutant>) -> Result<()> {
        loop {
            let files = self.write(mutants)?;
            let errors = self.cargo("check", &["--package=berth-state"])?.errors;
            let Some(first) = errors.first() else { return Ok(()) };
            let blamed: BTreeSet<_> = errors.iter().filter_map(|it| blame(it, &files)).collect();
            ensure!(!blamed.is_empty(), "no mutant explains this error:\n{}", first.rendered);
            mutants.retain(|it| !blamed.contains(&it.switch()));
        }
    }

    pub(crate) fn build(&self, mutants: &[Mutant]) -> Result<Programs> {
        self.write(mutants)?;
        Ok(Programs {
            unit_tests: self.program("berth-state", &["--lib", "--profile=test"], "berth_state")?,
            scenarios: self.program("berth-simulation", &["--test=scenarios"], "scenarios")?,
            simulate: self.program("berth-simulation", &["--bin=simulate"], "simulate")?,
        })
    }

    /// The time is spent in the libraries, so only they are optimized.
    fn program(&self, package: &str, target: &[&str], name: &str) -> Result<PathBuf> {
        let arguments = [&["--package", package], target, &["--", "-Copt-level=0"]].concat();
        let mut output = self.cargo("rustc", &arguments)?;
        if let Some(error) = output.errors.first() {
            bail!("{}", error.rendered);
        }
        output.executables.remove(name).with_context(|| format!("cargo has not built {name}"))
    }

    fn write(&self, mutants: &[Mutant]) -> Result<BTreeMap<PathBuf, Rewritten>> {
        let mut files = BTreeMap::new();
        for (file, source) in &self.sources.state {
            let mut rewritten = rewrite(source, mutants.iter().filter(|it| it.file == *file));
            if file == "lib.rs" {
                rewritten.text += &switch_macro();
            }
            let path = Path::new(STATE).join(file);
            fs::write(self.copy.join(&path), &rewritten.text)?;
            files.insert(path, rewritten);
        }
        Ok(files)
    }

    /// The build is optimized, and keeps the assertions of a debug build.
    fn cargo(&self, verb: &str, arguments: &[&str]) -> Result<Output> {
        let finished = Command::new("cargo")
            .args([verb, "--locked", "--message-format=json"])
            .arg("--config=profile.dev.package.clap_builder.opt-level=0")
            .args(arguments)
            .current_dir(self.copy)
            .env("CARGO_TARGET_DIR", "../target")
            .env("CARGO_PROFILE_DEV_OPT_LEVEL", "2")
            .env("CARGO_PROFILE_DEV_DEBUG", "false")
            .env("RUSTFLAGS", "--cap-lints=allow")
            .output()
            .context("cannot run cargo")?;
        let mut output = Output::default();
        for line in serde_json::Deserializer::from_slice(&finished.stdout).into_iter() {
            match line? {
                CargoLine::CompilerMessage { message } if message.level == "error" => {
                    output.errors.push(message);
                }
                CargoLine::CompilerArtifact { target, executable: Some(path) } => {
                    output.executables.insert(target.name, path);
                }
                _ => {}
            }
        }
        let is_explained = finished.status.success() || !output.errors.is_empty();
        ensure!(is_explained, "{}", String::from_utf8_lossy(&finished.stderr));
        Ok(output)
    }
}

fn blame(error: &Diagnostic, files: &BTreeMap<PathBuf, Rewritten>) -> Option<u64> {
    let (primary, others): (Vec<_>, Vec<_>) = error.spans.iter().partition(|it| it.is_primary);
    primary
        .into_iter()
        .chain(others)
        .find_map(|it| files.get(&it.file_name)?.switch_at(it.byte_start))
}
