//! Puts many mutants into one file, each behind its switch.

use std::cmp::Reverse;
use std::ops::Range;

use crate::mutant::{Change, Mutant};

pub(crate) const SWITCH_VARIABLE: &str = "BERTH_MUTANT";
/// With no mutant on, each switch that is reached is printed once, after this text.
pub(crate) const REACHED: &str = "reached ";

pub(crate) struct Rewritten {
    pub text: String,
    /// The bytes that were added for each switch.
    added: Vec<(Range<usize>, u64)>,
}

impl Rewritten {
    /// The switch of the mutant that this byte belongs to.
    pub(crate) fn switch_at(&self, offset: usize) -> Option<u64> {
        self.added.iter().find(|(range, _)| range.contains(&offset)).map(|(_, switch)| *switch)
    }
}

/// The macro that the mutants call. It goes at the end of `lib.rs`.
pub(crate) fn switch_macro() -> String {
    format!(
        r#"macro_rules! is_mutant {{
            ($switch:literal) => {{{{
                static IS_REACHED: std::sync::Once = std::sync::Once::new();
                crate::is_on($switch, &IS_REACHED)
            }}}};
        }}
        pub(crate) use is_mutant;

        fn is_on(switch: u64, is_reached: &std::sync::Once) -> bool {{
            use std::io::Write;
            static ON: std::sync::LazyLock<Option<u64>> =
                std::sync::LazyLock::new(|| std::env::var("{SWITCH_VARIABLE}").ok()?.parse().ok());
            let Some(on) = *ON else {{
                let line = || format!("{REACHED}{{switch}}\n");
                is_reached.call_once(|| drop(std::io::stderr().write_all(line().as_bytes())));
                return false;
            }};
            on == switch
        }}"#
    )
}

/// Text is only added, so with no switch on, the code does what it did.
pub(crate) fn rewrite<'a>(source: &str, mutants: impl Iterator<Item = &'a Mutant>) -> Rewritten {
    let mut wrappers: Vec<_> = mutants.map(|it| (wrapper(it), it.switch())).collect();
    // Of two that start together, the outer one opens first. A return goes ahead of both.
    wrappers.sort_by_key(|((range, ..), _)| (range.start, !range.is_empty(), Reverse(range.end)));
    let closings = wrappers.iter().rev().map(|((range, _, after), id)| (range.end, after, *id));
    let openings = wrappers.iter().map(|((range, before, _), id)| (range.start, before, *id));
    let mut insertions: Vec<_> = closings.chain(openings).collect();
    insertions.sort_by_key(|(at, ..)| *at);

    let (mut text, mut added, mut copied) = (String::new(), Vec::new(), 0);
    for (at, insertion, switch) in insertions {
        text += &source[copied..at];
        added.push((text.len()..text.len() + insertion.len(), switch));
        text += insertion;
        copied = at;
    }
    Rewritten { text: text + &source[copied..], added }
}

/// A part of the source, and what goes before and after it.
fn wrapper(mutant: &Mutant) -> (Range<usize>, String, String) {
    let is_on = format!("crate::is_mutant!({})", mutant.switch());
    match &mutant.change {
        Change::Return { at, value } => {
            (*at..*at, format!("if {is_on} {{ return {value}; }}"), String::new())
        }
        Change::EmptyIterator { body } => {
            (body.clone(), "{ (".into(), format!(").take_while(|_| !{is_on}) }}"))
        }
        Change::Replace { expression, with } => {
            (expression.clone(), format!("(if {is_on} {{ {with} }} else {{ "), " })".into())
        }
        Change::DeleteArm { at } => (*at..*at, format!(" if !{is_on}"), String::new()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::find::mutants_of;

    #[test]
    fn nested_mutants_each_get_their_own_branch() {
        let source = "fn f() {!a && !b}";
        let mutants = mutants_of("a.rs", source).unwrap();
        let rewritten = rewrite(source, mutants.iter());
        let text = mutants.iter().enumerate().fold(rewritten.text.clone(), |text, (index, it)| {
            text.replace(&format!("crate::is_mutant!({})", it.switch()), &format!("m{index}"))
        });
        assert_eq!(
            text,
            "fn f() {if m0 { return (); }(if m1 { (!a) || (!b) } else { \
             (if m2 { a } else { !a }) && (if m3 { b } else { !b }) })}"
        );
        let owner = |code| rewritten.switch_at(rewritten.text.find(code).unwrap());
        assert_eq!((owner("||"), owner("&&")), (Some(mutants[1].switch()), None));
    }
}
