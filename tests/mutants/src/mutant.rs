//! One small change to the source of `state`.

use std::ops::Range;

use sha2::{Digest, Sha256};

/// The code that only tells people what happens. A survivor here needs no reason.
const REPORTING: [&str; 5] =
    ["report/", "report.rs", "preview.rs", "model/notice.rs", "model/wait.rs"];

#[derive(Clone, Debug)]
pub(crate) struct Mutant {
    /// The file, the function and the change. It has no line number, so it outlasts other edits.
    pub name: String,
    /// Relative to `state/src`.
    pub file: String,
    pub change: Change,
}

/// The positions are byte offsets in the file.
#[derive(Clone, Debug)]
pub(crate) enum Change {
    /// The function whose body starts here returns this value at once.
    Return { at: usize, value: String },
    /// The function with this body returns an iterator that yields nothing.
    EmptyIterator { body: Range<usize> },
    /// Another expression stands in for this one.
    Replace { expression: Range<usize>, with: String },
    /// The arm whose pattern ends here never matches.
    DeleteArm { at: usize },
}

impl Mutant {
    /// The value of `BERTH_MUTANT` that switches it on.
    pub(crate) fn switch(&self) -> u64 {
        hash([self.name.as_bytes()])
    }

    /// Its place in a shuffle, which does not depend on what other mutants there are.
    pub(crate) fn rank(&self, seed: u64) -> u64 {
        hash([&seed.to_be_bytes(), self.name.as_bytes()])
    }

    pub(crate) fn is_in_plan(&self) -> bool {
        self.file.trim_start_matches("recovery/").starts_with("plan/")
    }

    pub(crate) fn is_in_reporting(&self) -> bool {
        REPORTING.iter().any(|path| self.file.trim_start_matches("recovery/").starts_with(path))
    }
}

pub(crate) fn hash<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> u64 {
    let digest = parts.into_iter().fold(Sha256::new(), Sha256::chain_update).finalize();
    digest.iter().take(8).fold(0, |hash, byte| hash << 8 | u64::from(*byte))
}
