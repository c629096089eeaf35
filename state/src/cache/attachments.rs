//! The cache of VolumeAttachments, indexed by node and by PersistentVolume.

use std::collections::BTreeSet;
use std::ops::Deref;

use super::store::{Cache, Delta, Update};
use crate::index::Index;
use crate::model::{Attachment, AttachmentName, NodeName, PvName};

#[derive(Clone, Default)]
#[cfg_attr(feature = "fingerprint", derive(Hash))]
pub(crate) struct Attachments {
    cache: Cache<AttachmentName, Attachment>,
    by_node: Index<NodeName, AttachmentName>,
    by_pv: Index<PvName, AttachmentName>,
    /// Those that match no known volume. Berth leaves them alone (rule 6).
    unidentified: BTreeSet<AttachmentName>,
}

impl Attachments {
    pub(crate) fn update(
        &mut self,
        update: Update<AttachmentName, Attachment>,
    ) -> Vec<Delta<AttachmentName, Attachment>> {
        let deltas = self.cache.update(update);
        for delta in &deltas {
            let (old, new) = (delta.old(), self.cache.get(&delta.key));
            self.by_node.relink(old.map(|it| &it.node), new.map(|it| &it.node), &delta.key);
            let [old, new] = [old, new].map(|it| it?.source.pv());
            self.by_pv.relink(old, new, &delta.key);
        }
        deltas
    }

    pub(crate) fn require_list(&mut self) -> bool {
        self.cache.require_list()
    }

    /// Returns whether this is a change.
    pub(crate) fn set_unidentified(
        &mut self,
        name: &AttachmentName,
        is_unidentified: bool,
    ) -> bool {
        if is_unidentified {
            self.unidentified.insert(name.clone())
        } else {
            self.unidentified.remove(name)
        }
    }

    pub(crate) fn unidentified(&self) -> impl Iterator<Item = (&AttachmentName, &Attachment)> {
        self.unidentified.iter().filter_map(|name| Some((name, self.get(name)?)))
    }

    pub(crate) fn has_unidentified_on(&self, node: &NodeName) -> bool {
        self.on_node(node).any(|name| self.unidentified.contains(name))
    }

    pub(crate) fn on_node<'a>(
        &'a self,
        node: &NodeName,
    ) -> impl Iterator<Item = &'a AttachmentName> + use<'a> {
        self.by_node.get(node)
    }

    pub(crate) fn of_pv<'a>(
        &'a self,
        pv: &PvName,
    ) -> impl Iterator<Item = &'a AttachmentName> + use<'a> {
        self.by_pv.get(pv)
    }
}

impl Deref for Attachments {
    type Target = Cache<AttachmentName, Attachment>;

    fn deref(&self) -> &Self::Target {
        &self.cache
    }
}
