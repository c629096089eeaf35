//! Rule 9: whether this process acts, and whether another program acts beside it.

use std::time::Duration;

use crate::cache::Delta;
use crate::model::{Attachment, AttachmentName, Node, NodeName, Role, Time};
use crate::world::World;

/// This many foreign changes within the window mean a program, not a person.
const RIVAL_CHANGES: usize = 3;
const RIVAL_WINDOW: Duration = Duration::from_secs(120);
/// Changes this close together are one edit, such as one `kubectl` command on many objects.
const ONE_EDIT: Duration = Duration::from_secs(2);
const QUIET_BEFORE_RESUMING: Duration = Duration::from_secs(60);

#[derive(Clone, Default, Hash)]
pub(super) struct Leadership {
    role: Role,
    is_elected: bool,
    foreign_changes: Vec<Time>,
    /// What the rival changed first, and when Berth resumes if it changes nothing more.
    rival: Option<(String, Time)>,
}

impl Leadership {
    pub(super) fn role(&self) -> &Role {
        &self.role
    }

    pub(super) fn is_leading(&self) -> bool {
        self.role == Role::Leading
    }

    pub(super) fn resumes_at(&self) -> Option<Time> {
        self.rival.as_ref().map(|(_, until)| *until)
    }

    /// Returns whether this is the first time.
    pub(super) fn on_elected(&mut self) -> bool {
        !std::mem::replace(&mut self.is_elected, true)
    }

    pub(super) fn on_foreign_change(&mut self, what: String, now: Time) {
        if !matches!(self.role, Role::Leading | Role::StandingDown(_)) {
            return;
        }
        self.foreign_changes.retain(|at| now < *at + RIVAL_WINDOW);
        if self.foreign_changes.last().is_none_or(|last| now >= *last + ONE_EDIT) {
            self.foreign_changes.push(now);
        }
        if self.foreign_changes.len() >= RIVAL_CHANGES || self.rival.is_some() {
            let what = self.rival.take().map_or(what, |(first, _)| first);
            self.rival = Some((what, now + QUIET_BEFORE_RESUMING));
        }
    }

    /// Returns whether the role has changed.
    pub(super) fn update(&mut self, is_synced: bool, now: Time) -> bool {
        if self.rival.take_if(|(_, until)| now >= *until).is_some() {
            self.foreign_changes.clear();
        }
        let role = match &self.rival {
            _ if !self.is_elected => Role::Standby,
            _ if !is_synced => Role::Syncing,
            Some((what, _)) => Role::StandingDown(what.clone()),
            None => Role::Leading,
        };
        std::mem::replace(&mut self.role, role) != self.role
    }
}

pub(super) fn is_foreign_attachment_change(
    world: &World,
    delta: &Delta<AttachmentName, Attachment>,
) -> bool {
    let (old, new) = (delta.old(), world.attachments.get(&delta.key));
    let may_be_own =
        world.pairs.of_attachment(&delta.key).is_some_and(|(_, it)| !it.write.is_idle());
    let lives = |it: Option<&Attachment>| it.is_some_and(|it| it.deleted.is_none());
    // Failover tools delete VolumeAttachments too, but only a controller makes them.
    let by_controller = world.duties.controls && !lives(old) && lives(new);
    let by_attacher = old.filter(|it| world.serves(&it.driver)).is_some_and(|old| {
        new.map_or(old.finalizer, |new| {
            old.finalizer != new.finalizer
                || old.status.attached != new.status.attached
                || old.status.metadata != new.status.metadata
        })
    });
    !may_be_own && (by_controller || by_attacher)
}

pub(super) fn is_foreign_list_change(world: &World, delta: &Delta<NodeName, Node>) -> bool {
    let (Some((uid, old)), Some(new)) = (&delta.before, world.nodes.get(&delta.key)) else {
        return false;
    };
    world.duties.controls
        && new.managed
        && world.nodes.uid(&delta.key) == Some(uid)
        && !old.attached.keys().eq(new.attached.keys())
        && world.node_states.get(&delta.key).is_some_and(|it| !it.write.may_have_changed_list())
}
