//! Rule 9: whether this process acts, and what it assumes when it starts to.

use std::time::Duration;

use super::{Engine, Item};
use crate::*;

/// This many foreign changes within the window mean a program, not a person.
const RIVAL_CHANGES: usize = 3;
const RIVAL_WINDOW: Duration = Duration::from_secs(120);
/// Changes this close together are one edit, such as one `kubectl` command on many objects.
const ONE_EDIT: Duration = Duration::from_secs(2);
const QUIET_BEFORE_RESUMING: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Standby,
    /// Holds the lease, and waits for its caches.
    Syncing,
    Leading,
    /// Another program changes what Berth owns. The text says what it last changed.
    StandingDown(String),
}

#[derive(Default)]
pub(super) struct Standing {
    pub role: Role,
    elected: bool,
    foreign_changes: Vec<Time>,
    rival: Option<(String, Time)>,
}

impl Standing {
    pub(super) fn is_leading(&self) -> bool {
        self.role == Role::Leading
    }

    pub(super) fn resumes_at(&self) -> Option<Time> {
        self.rival.as_ref().map(|(_, until)| *until)
    }
}

impl Engine {
    pub(super) fn on_elected(&mut self) {
        if std::mem::replace(&mut self.standing.elected, true) {
            return;
        }
        let actual = &mut self.world.actual;
        if actual.nodes.distrust() | actual.attachments.distrust() {
            self.actions.push(Action::Relist);
        }
    }

    pub(super) fn on_driver_lease(&mut self, driver: DriverName, held: bool) {
        let leased = &mut self.world.leased;
        let changed = if held { leased.insert(driver.clone()) } else { leased.remove(&driver) };
        // The stock attacher may have written more than the watch has shown.
        if changed && held && self.world.actual.attachments.distrust() {
            self.actions.push(Action::Relist);
        } else if changed && self.standing.is_leading() {
            self.take_over(Some(&driver));
        }
    }

    pub(super) fn saw_foreign_change(&mut self, what: String) {
        let (standing, now) = (&mut self.standing, self.world.now);
        if !matches!(standing.role, Role::Leading | Role::StandingDown(_)) {
            return;
        }
        standing.foreign_changes.retain(|at| now < *at + RIVAL_WINDOW);
        if standing.foreign_changes.last().is_none_or(|last| now >= *last + ONE_EDIT) {
            standing.foreign_changes.push(now);
        }
        if standing.foreign_changes.len() >= RIVAL_CHANGES || standing.rival.is_some() {
            let what = standing.rival.take().map_or(what, |(first, _)| first);
            standing.rival = Some((what, now + QUIET_BEFORE_RESUMING));
        }
    }

    pub(super) fn update_role(&mut self) {
        let now = self.world.now;
        if self.standing.rival.take_if(|(_, until)| now >= *until).is_some() {
            self.standing.foreign_changes.clear();
        }
        let role = match &self.standing.rival {
            _ if !self.standing.elected => Role::Standby,
            _ if !self.world.is_synced() => Role::Syncing,
            Some((what, _)) => Role::StandingDown(what.clone()),
            None => Role::Leading,
        };
        if role != self.standing.role {
            self.standing.role = role.clone();
            self.measure(Measurement::RoleChanged(role));
            if self.standing.is_leading() {
                self.world.actual.inherited_lists_land_until = now + WRITE_LIFETIME;
                self.take_over(None);
            }
        }
    }

    /// Rebuilds actual state from the API objects: someone else has been acting until now.
    fn take_over(&mut self, only: Option<&DriverName>) {
        let (desired, actual) = (&self.world.desired, &self.world.actual);
        let concerned = |(_, pair): &(_, &crate::pair::Pair)| {
            only.is_none_or(|only| pair.volume.driver() == Some(only))
        };
        let known = actual.pairs().filter(concerned).map(|(key, _)| key);
        let drivers = self.world.clouds.keys();
        let items = (desired.wanted_pairs().cloned().map(Item::Wanted))
            .chain(desired.unresolved().map(|pod| Item::Pod(pod.pod.name.clone())))
            .chain(desired.pvs.keys().cloned().map(Item::Pv))
            .chain(actual.attachments.keys().cloned().map(Item::Attachment))
            .chain(actual.nodes.keys().cloned().map(Item::Listed))
            .chain(actual.nodes.keys().cloned().map(Item::Node))
            .chain(drivers.flat_map(|driver| {
                [Item::Verification(driver.clone()), Item::Power(driver.clone())]
            }))
            .chain([Item::Annotations, Item::Retries]);
        for item in items {
            self.agenda.mark(item);
        }
        for key in known {
            self.agenda.mark(Item::Inheritance(key.clone()));
            self.agenda.mark_pair(key);
        }
    }
}
