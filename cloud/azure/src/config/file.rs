//! `azure.json`, as JSON or YAML. No message quotes the file, which holds secrets.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

pub(super) const CLOUD: &str = "cloud";
pub(super) const RESOURCE_MANAGER: &str = "resourceManagerEndpoint";
pub(super) const TENANT: &str = "tenantId";
pub(super) const CLIENT: &str = "aadClientId";
pub(super) const SECRET: &str = "aadClientSecret";
pub(super) const CERTIFICATE: &str = "aadClientCertPath";
pub(super) const TOKEN_FILE: &str = "aadFederatedTokenFile";
pub(super) const USER_ASSIGNED: &str = "userAssignedIdentityID";
pub(super) const USE_MANAGED: &str = "useManagedIdentityExtension";
pub(super) const USE_WORKLOAD: &str = "useFederatedWorkloadIdentityExtension";
pub(super) const SUBSCRIPTION: &str = "subscriptionId";
pub(super) const GROUP: &str = "resourceGroup";
pub(super) const VM_TYPE: &str = "vmType";

const FIELDS: [&str; 13] = [
    CLOUD,
    RESOURCE_MANAGER,
    TENANT,
    CLIENT,
    SECRET,
    CERTIFICATE,
    TOKEN_FILE,
    USER_ASSIGNED,
    USE_MANAGED,
    USE_WORKLOAD,
    SUBSCRIPTION,
    GROUP,
    VM_TYPE,
];

/// The fields that Berth uses and that have a value.
#[derive(Default)]
pub(super) struct File(BTreeMap<&'static str, String>);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum FileError {
    #[error("it is not a JSON or YAML object (see line {line})")]
    Syntax { line: u64 },
    #[error("line {line} is indented with a tab, which YAML forbids")]
    Tab { line: u64 },
    #[error("a comment must start with // and have a line of its own")]
    Comment,
    #[error("{0} is given twice, with different values")]
    Ambiguous(&'static str),
    #[error("{0} must be a single value")]
    NotScalar(&'static str),
    #[error("{0} must be true or false")]
    NotBoolean(&'static str),
}

impl File {
    pub(super) fn parse(text: &str) -> Result<Self, FileError> {
        let text = &tidy(text);
        let entries = match serde_json::from_str(text) {
            Ok(Entries::<&RawValue>(entries)) => from_json(entries)?,
            Err(error) if text.trim_start().starts_with('{') => {
                // YAML accepts JSON with a trailing comma. For other errors, the JSON parser gives
                // the position.
                from_yaml(text).map_err(|yaml| match yaml {
                    FileError::Syntax { .. } | FileError::Tab { .. } => {
                        FileError::Syntax { line: error.line() as u64 }
                    }
                    other => other,
                })?
            }
            Err(_) => from_yaml(text)?,
        };
        let mut fields = BTreeMap::new();
        for (field, value) in entries {
            let value = value.trim();
            if !value.is_empty() && fields.entry(field).or_insert_with(|| value.to_owned()) != value
            {
                return Err(FileError::Ambiguous(field));
            }
        }
        Ok(Self(fields))
    }

    pub(super) fn get(&self, field: &str) -> Option<String> {
        self.0.get(field).cloned()
    }

    pub(super) fn is_on(&self, field: &'static str) -> Result<bool, FileError> {
        match self.0.get(field).map(|value| value.to_lowercase()).as_deref() {
            Some("true" | "yes" | "on") => Ok(true),
            Some("false" | "no" | "off") | None => Ok(false),
            Some(_) => Err(FileError::NotBoolean(field)),
        }
    }
}

/// Drops `//` comment lines and the no-break spaces of text copied from a web page. Every line
/// keeps its number.
fn tidy(text: &str) -> String {
    let lines =
        text.lines().map(|line| if line.trim_start().starts_with("//") { "" } else { line });
    lines.collect::<Vec<_>>().join("\n").replace('\u{a0}', " ")
}

fn syntax_error(yaml: &str, line: u64) -> FileError {
    let is_tabbed = |(number, text): (u64, &str)| number == line && text.starts_with('\t');
    if (1..).zip(yaml.lines()).any(is_tabbed) {
        FileError::Tab { line }
    } else {
        FileError::Syntax { line }
    }
}

type Values = Vec<(&'static str, String)>;

fn from_json(entries: Vec<(String, Option<&RawValue>)>) -> Result<Values, FileError> {
    let known = entries.into_iter().filter_map(|(key, value)| Some((field(&key)?, value?.get())));
    known
        .map(|(field, json)| match serde_json::from_str(json) {
            Ok(text) => Ok((field, text)),
            Err(_) if json.starts_with(['[', '{', '"']) => Err(FileError::NotScalar(field)),
            Err(_) => Ok((field, json.to_owned())),
        })
        .collect()
}

/// Scalars are read as written, so that a secret such as `0123` or `1e5` stays what it is.
fn from_yaml(text: &str) -> Result<Values, FileError> {
    let options =
        || serde_saphyr::options! { duplicate_keys: serde_saphyr::DuplicateKeyPolicy::PassThrough };
    let line = |error: serde_saphyr::Error| error.location().map_or(1, |place| place.line());
    let shape: Option<Entries<serde_json::Value>> =
        serde_saphyr::from_str_with_options(text, options()).ok();
    let entries = serde_saphyr::from_str_with_options::<Entries<String>>(text, options());
    let Entries(entries) = entries.map_err(|error| {
        let mut values = shape.into_iter().flat_map(|Entries(entries)| entries);
        let nested =
            values.find(|(_, value)| value.as_ref().is_some_and(|v| v.is_array() || v.is_object()));
        match nested.and_then(|(key, _)| field(&key)) {
            Some(field) => FileError::NotScalar(field),
            None => syntax_error(text, line(error)),
        }
    })?;
    // YAML would take such a comment for the start of the next key, and that field would be lost.
    if entries.iter().any(|(key, _)| key.starts_with("//") || key.starts_with("/*")) {
        return Err(FileError::Comment);
    }
    let known = entries.into_iter();
    Ok(known.filter_map(|(key, value)| Some((field(&key)?, value?))).collect())
}

fn field(key: &str) -> Option<&'static str> {
    FIELDS.into_iter().find(|field| field.eq_ignore_ascii_case(key.trim()))
}

/// An object's keys, repeated ones too, with the values of those that are known.
struct Entries<V>(Vec<(String, Option<V>)>);

impl<'de, V: Deserialize<'de>> Deserialize<'de> for Entries<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de, V: Deserialize<'de>> Visitor<'de> for Entries<V> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            let value = match field(&key) {
                Some(_) => map.next_value()?,
                None => map.next_value().map(|IgnoredAny| None)?,
            };
            self.0.push((key, value));
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn secret(text: &str) -> Result<Option<String>, FileError> {
        File::parse(text).map(|file| file.get(SECRET))
    }

    #[test]
    fn empty_values_and_unknown_keys_are_ignored() {
        for text in [
            r#"{"aadClientSecret": "", "tags": {"a": [1]}, "//": "a note"}"#,
            r#"{"aadClientSecret": null}"#,
            "aadClientSecret:\ntags:\n  a: [1]",
            "",
        ] {
            assert_eq!(secret(text), Ok(None), "{text}");
        }
    }

    #[test]
    fn a_secret_that_looks_like_something_else_is_read_as_written() {
        for value in ["0123", "1e5", "1.10", "0x1F", "true", "no", "a~b#c"] {
            let read = secret(&format!("aadClientSecret: {value}"));
            assert_eq!(read, Ok(Some(value.into())));
        }
    }

    #[test]
    fn a_no_break_space_is_a_space() {
        assert_eq!(secret("aadClientSecret:\u{a0}s"), Ok(Some("s".into())));
    }

    #[test]
    fn a_tab_in_yaml_is_pointed_out() {
        assert_eq!(secret("tags:\n\ta: b"), Err(FileError::Tab { line: 2 }));
    }

    #[test]
    fn a_trailing_comma_is_forgiven() {
        assert_eq!(secret(r#"{"aadClientSecret": "s",}"#), Ok(Some("s".into())));
    }

    #[test]
    fn a_comment_in_json_cannot_swallow_a_field() {
        let on_its_own_line = "{\n// note\n\"aadClientSecret\": \"s\"\n}";
        assert_eq!(secret(on_its_own_line), Ok(Some("s".into())));
        assert!(secret("{\"a\": 1, // note\n\"aadClientSecret\": \"s\"}").is_err());
        assert!(secret("{/* note */ \"aadClientSecret\": \"s\"}").is_err());
    }

    #[test]
    fn a_field_given_twice_must_agree_with_itself() {
        for text in [
            r#"{"aadClientSecret": "a", "AADCLIENTSECRET": "b"}"#,
            r#"{"aadClientSecret": "a", "aadClientSecret": "b"}"#,
            "aadClientSecret: a\naadClientSecret: b",
        ] {
            assert_eq!(secret(text), Err(FileError::Ambiguous(SECRET)), "{text}");
        }
        assert_eq!(secret("aadClientSecret: a\naadclientsecret: a"), Ok(Some("a".into())));
    }

    #[test]
    fn a_value_of_the_wrong_kind_is_named() {
        for text in [r#"{"aadClientSecret": ["s"]}"#, "aadClientSecret: [s]"] {
            assert_eq!(secret(text), Err(FileError::NotScalar(SECRET)), "{text}");
        }
        let file = File::parse("useManagedIdentityExtension: maybe").unwrap();
        assert_eq!(file.is_on(USE_MANAGED), Err(FileError::NotBoolean(USE_MANAGED)));
    }

    #[test]
    fn a_switch_may_be_quoted_or_capitalised() {
        for value in ["true", "\"true\"", "\"True\""] {
            for text in
                [format!("{{\"{USE_MANAGED}\": {value}}}"), format!("{USE_MANAGED}: {value}")]
            {
                assert_eq!(File::parse(&text).unwrap().is_on(USE_MANAGED), Ok(true), "{text}");
            }
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn json_and_yaml_read_alike(key in "(?i-u)aadclientsecret", value in "[!-~]{1,40}") {
            let json = serde_json::json!({ &key: value }).to_string();
            let yaml = format!("{key}: '{}'", value.replace('\'', "''"));
            prop_assert_eq!(secret(&json), Ok(Some(value.clone())));
            prop_assert_eq!(secret(&yaml), Ok(Some(value)));
        }

        #[test]
        fn no_message_quotes_the_file(before in "[{}\\[\"':, \n&*!]{0,4}", after in "\\PC{0,8}") {
            if let Err(error) = secret(&format!("{before}aadClientSecret: hunter2{after}")) {
                prop_assert!(!error.to_string().contains("hunter2"));
            }
        }
    }
}
