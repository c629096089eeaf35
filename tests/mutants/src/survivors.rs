//! The committed list of the mutants that are known to survive.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};

use crate::mutant::Mutant;
use crate::suite::Verdict;

pub(crate) const LIST: &str = "tests/mutants/survivors.txt";

/// How a mutant stands, given its verdict and the list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Standing {
    Killed,
    TimedOut,
    InReporting,
    Equivalent,
    Harmless,
    NotShownHarmless,
    NotListed,
    ListedButKilled,
    ListedButGone,
}

impl Standing {
    pub(crate) fn fails_the_run(self) -> bool {
        matches!(self, Self::NotListed | Self::ListedButKilled | Self::ListedButGone)
    }

    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Killed => "killed",
            Self::TimedOut => "timed out",
            Self::InReporting => "surviving in reporting",
            Self::Equivalent => "equivalent",
            Self::Harmless => "different, but harmless",
            Self::NotShownHarmless => "not shown to be harmless",
            Self::NotListed => "surviving, and not listed",
            Self::ListedButKilled => "listed, but killed",
            Self::ListedButGone => "listed, but no longer there",
        }
    }
}

pub(crate) struct Survivors(BTreeMap<String, Standing>);

impl Survivors {
    /// Each name has an indented line below it, with the reason.
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let mut lines = text.lines().filter(|it| !it.is_empty() && !it.starts_with('#'));
        let mut listed = BTreeMap::new();
        while let Some(name) = lines.next() {
            let standing = match lines.next().and_then(|it| it.split_once(": ")) {
                Some(("    Equivalent", _)) => Standing::Equivalent,
                Some(("    Harmless", _)) => Standing::Harmless,
                Some(("    Not shown to be harmless", _)) => Standing::NotShownHarmless,
                _ => bail!("{LIST} gives no reason for {name}"),
            };
            ensure!(listed.insert(name.to_owned(), standing).is_none(), "{LIST} repeats {name}");
        }
        Ok(Self(listed))
    }

    pub(crate) fn has(&self, mutant: &Mutant) -> bool {
        self.0.contains_key(&mutant.name)
    }

    pub(crate) fn missing_from(&self, mutants: &[Mutant]) -> impl Iterator<Item = &String> {
        self.0.keys().filter(move |name| mutants.iter().all(|it| it.name != **name))
    }

    pub(crate) fn standing(&self, mutant: &Mutant, verdict: &Verdict) -> Standing {
        match (verdict, self.0.get(&mutant.name)) {
            (Verdict::Survived { .. }, Some(listed)) => *listed,
            (Verdict::Survived { .. }, None) if mutant.is_in_reporting() => Standing::InReporting,
            (Verdict::Survived { .. }, None) => Standing::NotListed,
            (_, Some(_)) => Standing::ListedButKilled,
            (Verdict::Killed(_), None) => Standing::Killed,
            (Verdict::TimedOut(_), None) => Standing::TimedOut,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::find::mutants_of;
    use crate::suite::Test;

    #[test]
    fn the_list_must_name_exactly_the_survivors_outside_reporting() {
        let list = Survivors::parse("a.rs: f: do nothing\n    Equivalent: it is empty.").unwrap();
        let mutants = |file| mutants_of(file, "fn f() {}").unwrap();
        let fails = |file, verdict| list.standing(&mutants(file)[0], verdict).fails_the_run();
        let (survived, killed) = (Verdict::Survived { seeds: 1 }, Verdict::Killed(Test::Seed(0)));
        assert!(!fails("a.rs", &survived) && fails("a.rs", &killed));
        assert!(fails("b.rs", &survived) && !fails("b.rs", &killed));
        assert!(!fails("report/b.rs", &survived));
        assert_eq!(list.missing_from(&mutants("a.rs")).count(), 0);
        assert_eq!(list.missing_from(&mutants("b.rs")).count(), 1);
    }

    #[test]
    fn a_survivor_needs_a_reason() {
        assert!(Survivors::parse("a.rs: f: do nothing\na.rs: g: do nothing").is_err());
    }
}
