//! Carries out one pair's plan.

use super::{Engine, Item};
use crate::pair::{Binding, Listing, Presence};
use crate::plan::{self, Clearance, Plan, Step, View};
use crate::*;

impl Engine {
    pub(super) fn reconcile_pair(&mut self, key: &PairKey) {
        if self.world.actual.pair(key).is_none() {
            // Making the pair marks it, so its plan follows.
            if !self.world.desired.wants(key).is_empty() {
                self.ensure_pair(key);
            }
            return;
        }
        self.refresh(key);
        let Some(view) = View::new(&self.world, key) else { return };
        let Plan { mut step, listing, mut watch_power } = plan::plan(&view);
        if matches!(step, Step::Attach | Step::Detach(_)) && !self.batches.has_room(&view) {
            self.batches.queue(&view);
            step = Step::Wait(Wait::MachineBusy);
        }
        if step == Step::Disown && self.rests_on_old_stop(&view) {
            watch_power.extend(view.pair.machine().cloned());
            step = Step::Wait(Wait::StillMounted(Holder::Unread));
        }
        let step = self.pace_retry(key, step);
        let held_back = matches!(
            step,
            Step::Wait(Wait::HeldByNode(_) | Wait::HeldElsewhere(_) | Wait::OnFormerMachine(..))
        );
        self.world.actual.set_held_back(key, held_back);
        self.set_listing(key, listing);
        self.track_progress(key, &step);
        self.arrange_wake_up(key, &step, watch_power);
        self.take_step(key, step);
        // A fence waits for the node's detaches, and a returning pod can call one off.
        if self.world.actual.nodes.get(&key.node).is_some_and(|node| node.fenced) {
            self.agenda.mark(Item::Node(key.node.clone()));
        }
    }

    fn set_listing(&mut self, key: &PairKey, listing: Listing) {
        let listed = self
            .world
            .actual
            .nodes
            .get(&key.node)
            .map(|node| node.attached.contains_key(&key.volume));
        let Some(pair) = self.world.actual.pair_mut(key) else { return };
        pair.listing = listing;
        // With no VolumeAttachment, the entry is the attachment.
        if listing == Listing::Show && pair.attachment.is_none() {
            pair.presence = Presence::Unknown;
        }
        if matches!((listing, listed), (Listing::Show, Some(false)) | (Listing::Hide, Some(true))) {
            pair.progress.acted = true;
            self.agenda.mark(Item::Node(key.node.clone()));
        }
    }

    /// Asks for the timers and reads that can end the pair's wait.
    fn arrange_wake_up(&mut self, key: &PairKey, step: &Step, machines: Vec<MachineId>) {
        let Some(view) = View::new(&self.world, key) else { return };
        let pair = view.pair;
        let since = pair.progress.work.map_or(view.now(), |(_, since)| since);
        let since = pair.progress.abandoned_since.unwrap_or(since);
        let retry = pair.setback.as_ref().map_or(Time::EPOCH, |setback| setback.retry.at);
        let (unsettled_node, list_settles_at) = view.unsettled_list().unzip();
        let is_mounted = matches!(step, Step::Wait(Wait::StillMounted(_)));
        let kept_until = is_mounted.then(|| view.may_be_kept_until()).flatten();
        let namesakes =
            if *step == Step::Wait(Wait::Settling) { view.namesakes() } else { Vec::new() };
        let namesakes_settle = namesakes.iter().map(|other| other.pair.settled_at()).max();
        let deadlines = [
            namesakes_settle.unwrap_or_default(),
            list_settles_at.unwrap_or_default(),
            pair.request_retry.at,
            retry,
            pair.removal_may_land_until,
            pair.attach_may_land_until,
            pair.detach_may_land_until,
            kept_until.unwrap_or(Time::EPOCH),
        ];
        let forgotten_at = view.may_be_forgotten_at();
        let driver = pair.volume.driver().cloned();
        let in_doubt = pair.presence == Presence::Unknown;
        let is_refused = matches!(step, Step::Wait(Wait::Refused(_)));
        let awaits_namesake = is_refused && in_doubt && view.turn_at_fixed_device().is_err();
        let awaits_node = matches!(step, Step::Wait(Wait::NodeStatus | Wait::ApiFailure(_)));
        let unsettled_node = unsettled_node.filter(|_| list_settles_at <= Some(view.now()));
        let to_read =
            awaits_node.then(|| unsettled_node.or(view.node_to_read()).cloned()).flatten();

        if let Some(node) = to_read {
            let record = self.world.actual.record_mut(&node);
            record.read_wanted |= record.request.is_none();
            self.agenda.mark(Item::Node(node));
        }
        if let Step::Wait(_) = step {
            for deadline in deadlines {
                self.wake_pair_at(key, deadline);
            }
        }
        self.wake_pair_at(key, forgotten_at.unwrap_or_default());
        for machine in machines {
            if let Some(driver) = &driver {
                self.watch_power(driver, machine, Item::Pair(key.clone()), since);
            }
        }
        let needs_location = match step {
            Step::Wait(Wait::Confirming | Wait::HeldElsewhere(_)) => true,
            // Two pairs that may each hold the disk would wait for each other.
            Step::Wait(Wait::HeldByNode(_)) => in_doubt,
            // So would a disk that may be at the device and a namesake with a claim to it.
            Step::Wait(Wait::Refused(_)) => awaits_namesake,
            // The disk may have left, and without verification nothing else would tell.
            Step::Wait(Wait::OnFormerMachine(..)) => self.world.policy.sync_period.is_none(),
            _ => false,
        };
        self.locate_if_needed(key, needs_location);
    }

    /// Ignores a time that has passed.
    pub(super) fn wake_pair_at(&mut self, key: &PairKey, time: Time) {
        if time > self.world.now {
            self.agenda.mark_at(Item::Pair(key.clone()), time);
        }
    }

    fn take_step(&mut self, key: &PairKey, step: Step) {
        match step {
            Step::Rest | Step::Wait(_) => {}
            Step::Forget => self.forget_pair(key),
            Step::Attach => self.start_attach(key),
            Step::Detach(clearance) => {
                self.note_clearance(key, clearance);
                self.start_detach(key, clearance);
            }
            Step::Disown => self.disown(key),
            Step::Annotate(_) if !self.may_annotate(key) => {}
            request => self.request(key, request),
        }
    }

    fn disown(&mut self, key: &PairKey) {
        let Some(view) = View::new(&self.world, key) else { return };
        // An attach that is under way may fail, and then must not take the disk for absent.
        let attaching = view.twins().filter(|twin| twin.pair.operation == Some(Direction::Attach));
        let heirs: Vec<_> = view.heirs().chain(attaching.map(|twin| twin.key.clone())).collect();
        for heir in heirs {
            if let Some(pair) = self.world.actual.pair_mut(&heir) {
                (pair.presence, pair.changed_at) = (Presence::Unknown, self.world.now);
            }
        }
        if let Some(pair) = self.world.actual.pair_mut(key) {
            pair.presence = Presence::Absent;
        }
        self.mark_around(key);
    }

    fn request(&mut self, key: &PairKey, step: Step) {
        let Some(request) = View::new(&self.world, key).and_then(|view| request_for(&view, &step))
        else {
            return;
        };
        self.send_attachment_request(key, request);
        match step {
            Step::Create(source, binding) => {
                if let Some(pair) = self.world.actual.pair_mut(key) {
                    pair.creating = true;
                }
                self.world.bind(key, binding);
                if let Source::Pv(pv) = source {
                    self.agenda.mark(Item::Pv(pv));
                }
            }
            Step::Bind(binding) => self.expect_binding(key, binding),
            Step::Delete(clearance) => self.note_clearance(key, clearance),
            _ => {}
        }
    }

    fn expect_binding(&mut self, key: &PairKey, binding: Binding) {
        let Some(view) = View::new(&self.world, key) else { return };
        // Berth binds to a machine other than the node's only because that one holds the disk.
        let to_target = view.target().is_ok_and(|target| target.machine == binding.machine);
        let recovering =
            !to_target && view.pair.machine().is_some_and(|machine| *machine != binding.machine);
        if recovering {
            let note =
                Note::Recovering { volume: view.pair.title(), holder: binding.machine.clone() };
            self.notify_pods(key, &note);
        }
        if let Some(pair) = self.world.actual.pair_mut(key) {
            if recovering {
                pair.offered.get_or_insert_default().1 = self.world.now + WRITE_LIFETIME;
            }
            pair.next_binding = Some((
                binding.machine,
                if recovering { Presence::Unknown } else { Presence::Absent },
            ));
        }
    }

    fn note_clearance(&mut self, key: &PairKey, clearance: Clearance) {
        let Some(pair) = self.world.actual.pair_mut(key) else { return };
        pair.unmounted |= clearance == Clearance::Unmounted;
        if let Clearance::Forced(force) = clearance
            && pair.progress.forced.replace(force) != Some(force)
        {
            self.measure(Measurement::ForcedDetach { pair: key.clone(), force });
        }
    }

    fn forget_pair(&mut self, key: &PairKey) {
        self.mark_around(key);
        if let Some(pv) = self.world.actual.pair(key).and_then(|pair| pair.pv()) {
            self.agenda.mark(Item::Pv(pv.clone()));
        }
        self.world.remove_pair(key);
        self.agenda.mark(Item::Node(key.node.clone()));
    }
}

fn request_for(view: &View<'_>, step: &Step) -> Option<AttachmentRequest> {
    let driver = view.pair.volume.driver()?.clone();
    let at = || view.world.actual.attachments.revision(view.pair.attachment.as_ref()?).cloned();
    Some(match step {
        Step::Read => AttachmentRequest::Read,
        Step::Create(source, binding) => AttachmentRequest::Create {
            driver,
            node: view.key.node.clone(),
            source: source.clone(),
            record: binding.as_ref().and_then(|binding| view.record_for(binding)),
        },
        Step::Bind(binding) | Step::Annotate(binding) => AttachmentRequest::Bind {
            at: at()?,
            driver,
            record: view.record_for(binding)?,
            add_finalizer: !view.is_deleting(),
        },
        Step::SetStatus(status) => {
            AttachmentRequest::SetStatus { at: at()?, status: status.clone() }
        }
        Step::Delete(_) => AttachmentRequest::Delete { at: at()? },
        Step::RemoveFinalizer => AttachmentRequest::RemoveFinalizer { at: at()?, driver },
        Step::Rest
        | Step::Forget
        | Step::Wait(_)
        | Step::Attach
        | Step::Detach(_)
        | Step::Disown => return None,
    })
}
