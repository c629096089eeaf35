//! Text that is stored once, however many objects and indexes name it.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;

use internment::ArcIntern;
use serde::{Deserialize, Serialize, Serializer};

/// One word wide, and freed with its last use. It sorts and hashes like a `str`, so nothing depends
/// on where it is stored.
#[derive(Clone, PartialEq, Eq, Deserialize)]
#[serde(from = "Box<str>")]
pub struct Text(ArcIntern<Box<str>>);

impl From<Box<str>> for Text {
    fn from(text: Box<str>) -> Self {
        Self(ArcIntern::new(text))
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        Box::<str>::from(text).into()
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl AsRef<str> for Text {
    fn as_ref(&self) -> &str {
        self
    }
}

impl Hash for Text {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        str::hash(self, hasher);
    }
}

impl Ord for Text {
    fn cmp(&self, other: &Self) -> Ordering {
        if self == other { Ordering::Equal } else { str::cmp(self, other) }
    }
}

impl PartialOrd for Text {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Serialize for Text {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self)
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self)
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::Text;

    #[test]
    fn equal_texts_share_their_storage_and_all_sort_by_content() {
        let [b, a, again] = ["b", "a", "b"].map(Text::from);
        assert_eq!(b.as_ptr(), again.as_ptr());
        assert!(a < b && b == again);
    }
}
