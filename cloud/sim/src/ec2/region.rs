//! One account's resources in one region, and how they change with time.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::{Duration, Instant},
};

use jiff::Timestamp;

use super::{
    error::{Resource, Result},
    model::{
        Attachment, Instance, InstanceState, InstanceStatus, Phase, ROOT_DEVICE, Visibility,
        Volume, same_device,
    },
    timeline::Timeline,
};
use crate::{
    Machine,
    schedule::{Schedule, Ticket},
};

/// An instance's id and a volume's.
type Pair = (String, String);

#[derive(Default)]
pub(super) struct Region {
    pub(super) instances: BTreeMap<String, Instance>,
    pub(super) volumes: BTreeMap<String, Volume>,
    pub(super) schedule: Schedule<Pair>,
    pub(super) read_lag: Duration,
    pub(super) page_size: Option<usize>,
    pub(super) zones_down: BTreeSet<String>,
    /// Attachments on their way in or out. Those that are stuck outlast their ticket.
    unsettled: HashMap<Pair, Ticket>,
    ids_issued: u64,
}

/// Follows from the instance's id, so it can be named after the instance is gone.
pub(super) fn root_volume_id(instance: &str) -> String {
    instance.replacen("i-", "vol-", 1)
}

impl Region {
    fn next_id(&mut self, prefix: &str) -> String {
        self.ids_issued += 1;
        format!("{prefix}-0be{:014x}", self.ids_issued)
    }

    pub(super) fn add_instance(&mut self, name: &str, slots: usize, zone: &str) -> Machine {
        let id = self.next_id("i");
        let machine = Machine {
            node_name: name.to_owned(),
            node_id: id.clone(),
            provider_id: format!("aws:///{zone}/{id}"),
        };
        let root = Attachment {
            instance: id.clone(),
            volume: root_volume_id(&id),
            device: ROOT_DEVICE.to_owned(),
            card: None,
            phase: Phase::Attached,
            since: Timestamp::now(),
        };
        let root_volume =
            Volume { zone: zone.to_owned(), seen_on: [id.clone()].into(), ..Volume::default() };
        self.volumes.insert(root.volume.clone(), root_volume);
        let instance = Instance {
            machine: machine.clone(),
            zone: zone.to_owned(),
            slots,
            cards: 1,
            is_nitro: false,
            has_instance_store: false,
            visibility: Visibility::Listed,
            hung: BTreeSet::new(),
            hidden: BTreeSet::new(),
            status: Timeline::new(InstanceStatus {
                state: InstanceState::Running,
                attachments: vec![root],
            }),
        };
        self.instances.insert(id, instance);
        machine
    }

    pub(super) fn add_volume(&mut self, zone: &str, multi_attach: bool) -> String {
        let id = self.next_id("vol");
        let volume = Volume { zone: zone.to_owned(), multi_attach, ..Volume::default() };
        self.volumes.insert(id.clone(), volume);
        id
    }

    pub(super) fn delete_volume(&mut self, volume: &str) {
        let deleted = self.volumes.remove(volume);
        for instance in deleted.into_iter().flat_map(|deleted| deleted.seen_on) {
            self.release(&instance, volume, Instant::now());
        }
    }

    pub(super) fn set_state(&mut self, instance: &str, state: InstanceState) {
        let Some(status) = self.edit(instance, Instant::now()) else {
            return;
        };
        status.state = state;
        if state == InstanceState::Terminated {
            for volume in status.take_volumes() {
                self.forget_operation(instance, &volume);
                if volume == root_volume_id(instance) {
                    self.volumes.remove(&volume);
                }
            }
        }
    }

    pub(super) fn instance(&self, id: &str) -> Result<&Instance> {
        let found = self.instances.get(id);
        found.ok_or_else(|| Resource::Instance.not_found(&[id]))
    }

    pub(super) fn volume(&self, id: &str) -> Result<&Volume> {
        let found = self.volumes.get(id);
        found.ok_or_else(|| Resource::Volume.not_found(&[id]))
    }

    /// A volume's attachments as they were then, or as they are.
    pub(super) fn attachments(&self, volume: &str, then: Option<Instant>) -> Vec<&Attachment> {
        let seen_on = self.volumes.get(volume).map(|volume| &volume.seen_on);
        (seen_on.into_iter().flatten())
            .filter_map(|id| self.instances.get(id))
            .filter_map(|instance| instance.status.as_of(then).attachment(volume))
            .collect()
    }

    /// The instant that an old read shows, if there are old reads.
    pub(super) fn horizon(&self) -> Option<Instant> {
        let lag = Some(self.read_lag).filter(|lag| !lag.is_zero())?;
        Instant::now().checked_sub(lag)
    }

    pub(super) fn edit(&mut self, instance: &str, at: Instant) -> Option<&mut InstanceStatus> {
        let horizon = self.horizon();
        Some(self.instances.get_mut(instance)?.status.edit(at, horizon))
    }

    pub(super) fn insert(&mut self, attachment: Attachment) {
        let (instance, volume_id) = (attachment.instance.clone(), attachment.volume.clone());
        if let Some(volume) = self.volumes.get_mut(&volume_id) {
            let remembers = |earlier: &Instance| {
                let mut versions = earlier.status.versions();
                versions.any(|status| status.attachment(&volume_id).is_some())
            };
            let seen_on = &mut volume.seen_on;
            seen_on.retain(|id| self.instances.get(id).is_some_and(remembers));
            seen_on.insert(instance.clone());
        }
        if attachment.phase == Phase::Attaching {
            self.start_operation(&instance, &volume_id);
        }
        if let Some(status) = self.edit(&instance, Instant::now()) {
            status.attachments.push(attachment);
        }
    }

    pub(super) fn start_detach(&mut self, instance: &str, volume: &str, forced: bool) {
        self.set_phase(instance, volume, Phase::Detaching { forced }, Instant::now());
        self.start_operation(instance, volume);
    }

    pub(super) fn release(&mut self, instance: &str, volume: &str, at: Instant) {
        self.forget_operation(instance, volume);
        if let Some(status) = self.edit(instance, at) {
            status.attachments.retain(|held| held.volume != volume);
        }
    }

    pub(super) fn set_busy(&mut self, id: &str, busy: bool) {
        let Some(volume) = self.volumes.get_mut(id) else {
            return;
        };
        volume.busy = busy;
        let freed: Vec<_> = (self.attachments(id, None).into_iter())
            .filter(|held| !busy && held.phase == Phase::Busy)
            .map(|held| held.instance.clone())
            .collect();
        for instance in freed {
            self.start_detach(&instance, id, false);
        }
    }

    pub(super) fn operations_pending(&self) -> usize {
        self.unsettled.len()
    }

    /// Ends the operations whose time has come.
    pub(super) fn advance(&mut self) {
        while let Some((at, (instance, volume))) = self.schedule.pop_due() {
            self.end_operation(&instance, &volume, at);
        }
    }

    fn end_operation(&mut self, instance_id: &str, volume_id: &str, at: Instant) {
        let (Ok(instance), Ok(volume)) = (self.instance(instance_id), self.volume(volume_id))
        else {
            return;
        };
        let Some(attachment) = instance.status.attachment(volume_id) else {
            return;
        };
        let hung = (instance.hung.iter()).any(|name| same_device(name, &attachment.device));
        match attachment.phase {
            Phase::Attaching if hung => {}
            Phase::Attaching if volume.kms_denied => self.release(instance_id, volume_id, at),
            Phase::Attaching => {
                self.forget_operation(instance_id, volume_id);
                self.set_phase(instance_id, volume_id, Phase::Attached, at);
            }
            Phase::Detaching { forced: false } if volume.busy => {
                self.set_phase(instance_id, volume_id, Phase::Busy, at);
            }
            Phase::Detaching { .. } => self.release(instance_id, volume_id, at),
            Phase::Attached | Phase::Busy => {}
        }
    }

    fn set_phase(&mut self, instance: &str, volume: &str, phase: Phase, at: Instant) {
        let status = self.edit(instance, at);
        if let Some(attachment) = status.and_then(|status| status.attachment_mut(volume)) {
            attachment.phase = phase;
        }
    }

    fn start_operation(&mut self, instance: &str, volume: &str) {
        self.forget_operation(instance, volume);
        let pair = (instance.to_owned(), volume.to_owned());
        let ticket = self.schedule.add(pair.clone());
        self.unsettled.insert(pair, ticket);
    }

    fn forget_operation(&mut self, instance: &str, volume: &str) {
        let pair = (instance.to_owned(), volume.to_owned());
        if let Some(ticket) = self.unsettled.remove(&pair) {
            self.schedule.cancel(ticket);
        }
    }
}
