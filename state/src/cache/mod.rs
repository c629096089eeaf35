//! The API objects as Berth last saw them, and what follows from them alone.

mod attachments;
mod desired;
mod pvs;
mod store;

use std::collections::BTreeSet;

pub(crate) use self::attachments::Attachments;
pub(crate) use self::desired::{Desired, Resolution, Want};
pub(crate) use self::store::{Cache, Delta, Update};
use crate::model::ObjectKind;

/// The kinds of object whose caches may be far behind.
#[derive(Clone, Default, Hash)]
pub(crate) struct LostWatches(BTreeSet<ObjectKind>);

impl LostWatches {
    /// Returns whether this is a change.
    pub(crate) fn set(&mut self, kind: ObjectKind, is_lost: bool) -> bool {
        if is_lost { self.0.insert(kind) } else { self.0.remove(&kind) }
    }

    pub(crate) fn contains(&self, kind: ObjectKind) -> bool {
        self.0.contains(&kind)
    }

    pub(crate) fn first(&self) -> Option<ObjectKind> {
        self.0.first().copied()
    }
}
