//! A volume's `volumeAttributes`, or an attachment's `attachmentMetadata`.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize, Serializer};

use crate::model::{NamespacedName, Text, VolumeAccess};

/// Sorted by key. Every volume has two such maps of a key or two, and a tree would allocate room
/// for eleven.
#[derive(Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "BTreeMap<String, String>")]
pub struct Attributes {
    pairs: Box<[(String, String)]>,
    access: Option<VolumeAccess>,
    options: Option<Box<PublishOptions>>,
}

/// What else a CSI driver is told of a volume. It has no `Debug`, as mount flags may hold secrets.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct PublishOptions {
    pub fs_type: Option<Text>,
    pub mount_flags: Box<[Text]>,
    /// Where the translation of an in-tree volume changes its access modes.
    pub translated_access: Option<VolumeAccess>,
    /// `controllerPublishSecretRef`
    pub secret: Option<NamespacedName>,
}

impl Attributes {
    pub fn new() -> Self {
        Self::default()
    }

    /// How the volume may be used, which a CSI driver is told along with its attributes. It is no
    /// key, and is not serialized.
    pub fn access(&self) -> Option<VolumeAccess> {
        self.access
    }

    pub fn set_access(&mut self, access: VolumeAccess) {
        self.access = Some(access);
    }

    /// Like the access, these are no keys and are not serialized.
    pub fn options(&self) -> Option<&PublishOptions> {
        self.options.as_deref()
    }

    pub fn set_options(&mut self, options: PublishOptions) {
        self.options = (options != PublishOptions::default()).then(|| options.into());
    }

    pub fn get(&self, key: &str) -> Option<&String> {
        self.iter().find_map(|(known, value)| (known == key).then_some(value))
    }

    pub fn contains_key(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.pairs.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &String)> + Clone {
        self.pairs.iter().map(|(key, value)| (key, value))
    }
}

impl From<BTreeMap<String, String>> for Attributes {
    fn from(map: BTreeMap<String, String>) -> Self {
        let mut pairs = Vec::with_capacity(map.len());
        pairs.extend(map);
        Self { pairs: pairs.into(), access: None, options: None }
    }
}

impl<const N: usize> From<[(String, String); N]> for Attributes {
    fn from(pairs: [(String, String); N]) -> Self {
        BTreeMap::from(pairs).into()
    }
}

impl FromIterator<(String, String)> for Attributes {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(pairs: I) -> Self {
        BTreeMap::from_iter(pairs).into()
    }
}

impl Extend<(String, String)> for Attributes {
    fn extend<I: IntoIterator<Item = (String, String)>>(&mut self, pairs: I) {
        self.pairs =
            Self::from_iter(std::mem::take(&mut self.pairs).into_iter().chain(pairs)).pairs;
    }
}

impl Serialize for Attributes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl fmt::Debug for Attributes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::Attributes;

    #[test]
    fn order_does_not_matter_and_the_last_value_of_a_key_wins() {
        let pair = |key: &str, value: &str| (key.to_owned(), value.to_owned());
        let mut attributes = Attributes::from([pair("b", "old"), pair("a", "1")]);
        attributes.extend([pair("b", "new")]);
        assert_eq!(attributes, Attributes::from([pair("a", "1"), pair("b", "new")]));
        assert_eq!(attributes.get("b").unwrap(), "new");
    }
}
