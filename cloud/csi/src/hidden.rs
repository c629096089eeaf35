//! What no message may show. A driver may quote its request in an error.

use std::collections::{BTreeMap, BTreeSet};

use berth_state::Attach;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// A mount flag's value is hidden on its own from this length. `0` or `4.1` is in many a message.
const SHORTEST_FLAG_VALUE: usize = 5;
const ESCAPED_IN_A_URL: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// The secrets, and the mount flags that have a value, in each form in which Go would print them.
#[derive(Default)]
pub(crate) struct Hidden(BTreeSet<String>);

impl Hidden {
    pub(crate) fn of(secrets: &BTreeMap<String, String>, attach: Option<&Attach>) -> Self {
        let options = attach.and_then(|attach| attach.attributes.options());
        let flags = options.iter().flat_map(|it| &it.mount_flags).filter_map(|flag| {
            let (_, value) = flag.split_once('=')?;
            Some([&**flag, if value.len() < SHORTEST_FLAG_VALUE { "" } else { value }])
        });
        let texts = secrets.values().map(String::as_str).chain(flags.flatten()).map(str::trim);
        Self(texts.filter(|text| !text.is_empty()).flat_map(forms).collect())
    }

    /// One secret may be part of another, or of the mark itself, so all are found first.
    pub(crate) fn remove_from(&self, message: &str) -> String {
        let mut found: Vec<_> = self.0.iter().flat_map(|it| message.match_indices(it)).collect();
        found.sort_unstable();
        let (mut shown, mut done) = (String::new(), 0);
        for (start, text) in found {
            if let Some(before) = message.get(done..start) {
                shown.extend([before, "[hidden]"]);
            }
            done = done.max(start + text.len());
        }
        shown + message.get(done..).unwrap_or_default()
    }
}

fn forms(text: &str) -> [String; 5] {
    let quoted = text.escape_debug().to_string().replace("\\'", "'");
    let in_json = quoted.replace('&', r"\u0026").replace('<', r"\u003c").replace('>', r"\u003e");
    let in_a_path = utf8_percent_encode(text, ESCAPED_IN_A_URL).to_string();
    [text.into(), quoted, in_json, in_a_path.replace("%20", "+"), in_a_path]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn without(secrets: &[&str], message: &str) -> String {
        let secrets = secrets.iter().zip(0..).map(|(it, key)| (format!("{key}"), it.to_string()));
        Hidden::of(&secrets.collect(), None).remove_from(message)
    }

    #[test]
    fn a_secret_is_hidden_plainly_quoted_in_json_and_in_a_url() {
        for form in [r#"p& "s"#, r#"p& \"s"#, r#"p\u0026 \"s"#, "p%26%20%22s", "p%26+%22s"] {
            assert_eq!(without(&["p& \"s\n"], &format!("bad {form}.")), "bad [hidden].");
        }
    }

    #[test]
    fn secrets_that_overlap_each_other_or_the_mark_are_hidden_once() {
        assert_eq!(without(&["abc", "bcé", "b"], "1 abcé 2"), "1 [hidden] 2");
        assert_eq!(without(&["d"; 20], "a d"), "a [hidden]");
    }
}
