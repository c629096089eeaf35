//! A provider wired to its simulator, and addressed in the simulator's terms.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::sync::{Arc, Mutex};

use berth_provider::{Provider, Urgency, lock};
use berth_sim::{Call, CallKind, Cloud, Disk, Machine};
use berth_state::{
    Attach, Attributes, Batch, Batching, Detach, Device, DiskId, Location, MachineId, Outcome,
    Power, Reading, Slot, VolumeAccess,
};
use futures::future::join_all;

use crate::{TestHost, within_bound};

pub type Outcomes = BTreeMap<DiskId, Outcome>;

pub struct Fixture {
    pub cloud: Arc<dyn Cloud>,
    pub provider: Arc<dyn Provider>,
    pub host: Arc<TestHost>,
    /// The most reads that verifying 1,000 machines may take.
    pub calls_per_thousand_machines: usize,
}

impl Fixture {
    pub fn machine_id(&self, machine: &Machine) -> MachineId {
        let node = machine.node_id.as_str().into();
        let provider_id = machine.provider_id.as_str().into();
        let id = self.provider.dialect().machine(&node, Some(&provider_id));
        id.expect("the provider serves the simulator's machines")
    }

    pub fn disk_id(&self, disk: &Disk) -> DiskId {
        let id = self.provider.dialect().disk(&disk.handle.as_str().into());
        id.expect("the provider serves the simulator's disks")
    }

    /// A new disk that is on `machine` without the provider's knowledge.
    pub fn disk_on(&self, machine: &Machine) -> Disk {
        let disk = self.cloud.add_disk();
        let attached = self.cloud.attach_by_hand(machine, &disk, None);
        attached.expect("the machine has room");
        disk
    }

    /// Where the guest really sees the disk.
    pub fn device(&self, machine: &Machine, disk: &Disk) -> Option<Device> {
        let mut holders = self.cloud.holders(disk).into_iter();
        let (_, device) = holders.find(|(holder, _)| holder == machine)?;
        let dialect = self.provider.dialect();
        match dialect.capabilities().knows_machines {
            true => Some(Device::new(device)),
            false => dialect.fixed_device(&self.disk_id(disk)),
        }
    }

    /// The outcome that tells the truth about a disk which must be on `machine`.
    #[track_caller]
    pub fn truly_attached(&self, machine: &Machine, disk: &Disk) -> Outcome {
        let device = self.device(machine, disk);
        Outcome::Attached(device.expect("the disk is on the machine"))
    }

    /// The attaches and detaches that reached the cloud, accepted or not.
    pub fn mutations(&self) -> Vec<Call> {
        let calls = self.cloud.calls().into_iter();
        calls.filter(Call::is_mutation).collect()
    }

    /// How many attaches and detaches the cloud accepted.
    pub fn accepted_mutations(&self) -> usize {
        let mutations = self.mutations();
        mutations.iter().filter(|call| call.status < 300).count()
    }

    /// How many reads and polls reached the cloud.
    pub fn reads(&self) -> usize {
        let is_read = |call: &&Call| matches!(call.kind, CallKind::Read | CallKind::Poll);
        self.cloud.calls().iter().filter(is_read).count()
    }

    /// Plain work for one machine, for a test to adjust.
    pub fn batch(&self, machine: &Machine, attach: &[Disk], detach: &[Disk]) -> Batch {
        let (mut attributes, mut access) = (Attributes::new(), VolumeAccess::default());
        access.read_write_once = true;
        attributes.set_access(access);
        let to_attach = |disk| Attach {
            disk: self.disk_id(disk),
            named_disk: self.disk_id(disk),
            attributes: Arc::new(attributes.clone()),
            read_only: false,
            shared: false,
            former_device: None,
            take_from: Vec::new(),
        };
        let to_detach =
            |disk| Detach { disk: self.disk_id(disk), force: false, only_if_stopped: false };
        Batch {
            machine: self.machine_id(machine),
            attach: attach.iter().map(to_attach).collect(),
            detach: detach.iter().map(to_detach).collect(),
            reserved: BTreeSet::new(),
            priority: 0,
        }
    }

    /// Applies the work as the dialect's [`Batching`] asks, and checks that each disk is reported
    /// on exactly once.
    pub async fn apply(&self, batch: &Batch) -> Outcomes {
        let batches = match self.provider.dialect().pacing().batching {
            Batching::PerMachine => vec![batch.clone()],
            Batching::PerDisk => batch.disks().map(|disk| only(batch, disk)).collect(),
        };
        let outcomes = Mutex::new(Outcomes::new());
        let report = |disk: &DiskId, outcome| {
            let mut outcomes = outcomes.lock().expect("no report has failed");
            let earlier = outcomes.insert(disk.clone(), outcome);
            assert_eq!(earlier, None, "{disk} was reported on twice");
        };
        let applied = batches.iter().map(|one| self.provider.apply(one, &report));
        within_bound(join_all(applied)).await;
        let outcomes = outcomes.into_inner().expect("no report has failed");
        let reported: BTreeSet<_> = outcomes.keys().collect();
        assert_eq!(reported, batch.disks().collect());
        outcomes
    }

    /// Applies a batch of one disk.
    pub async fn apply_one(&self, batch: &Batch) -> Outcome {
        sole(self.apply(batch).await)
    }

    pub async fn attach(&self, machine: &Machine, disk: &Disk) -> Outcome {
        self.attach_with(machine, disk, |_| {}).await
    }

    pub async fn attach_with(
        &self,
        machine: &Machine,
        disk: &Disk,
        adjust: impl FnMut(&mut Attach),
    ) -> Outcome {
        let mut batch = self.batch(machine, std::slice::from_ref(disk), &[]);
        batch.attach.iter_mut().for_each(adjust);
        self.apply_one(&batch).await
    }

    /// The cloud's own message about an attach that finds no room.
    pub async fn why_full(&self, machine: &Machine, disk: &Disk) -> String {
        let (batch, reports) =
            (self.batch(machine, std::slice::from_ref(disk), &[]), Mutex::new(Vec::new()));
        let report = |disk: &DiskId, explained| lock(&reports).push((disk.clone(), explained));
        within_bound(self.provider.apply_explained(&batch, &report)).await;
        let explained = sole(lock(&reports).clone());
        assert_eq!(explained.outcome, Outcome::NodeFull);
        explained.message.expect("the outcome has a message").to_string()
    }

    /// Every volume that the dialect shares, as its volume mode and then its access modes. Checks
    /// that `readOnly` makes no difference.
    pub fn shared_volumes(&self) -> Vec<String> {
        let dialect = self.provider.dialect();
        let shared = (0..16_u8).filter_map(|bits| {
            let mut access = VolumeAccess::default();
            [access.read_write_once, access.read_only_many, access.read_write_many, access.block] =
                [1, 2, 4, 8].map(|bit| bits & bit != 0);
            let is_shared = dialect.shares(access);
            access.read_only = true;
            assert_eq!(dialect.shares(access), is_shared, "{access:?}");
            let words = [
                (access.block, "Block"),
                (!access.block, "Filesystem"),
                (access.read_write_once, "RWO"),
                (access.read_only_many, "ROX"),
                (access.read_write_many, "RWX"),
            ];
            let words: Vec<_> =
                words.into_iter().filter_map(|(is, word)| is.then_some(word)).collect();
            is_shared.then(|| words.join(" "))
        });
        shared.collect()
    }

    pub async fn detach(&self, machine: &Machine, disk: &Disk) -> Outcome {
        self.detach_with(machine, disk, |_| {}).await
    }

    pub async fn detach_with(
        &self,
        machine: &Machine,
        disk: &Disk,
        adjust: impl FnMut(&mut Detach),
    ) -> Outcome {
        let mut batch = self.batch(machine, &[], std::slice::from_ref(disk));
        batch.detach.iter_mut().for_each(adjust);
        self.apply_one(&batch).await
    }

    /// One reading per machine, in the order of `machines`.
    pub async fn verify_all(&self, machines: &[Machine]) -> Vec<Reading<Vec<Slot>>> {
        let ids = self.machine_ids(machines);
        let verified = self.provider.verify_volumes_are_attached(&ids, Urgency::Background);
        in_order(&ids, within_bound(verified).await)
    }

    pub async fn verify(&self, machine: &Machine) -> Reading<Vec<Slot>> {
        let mut readings = self.verify_all(std::slice::from_ref(machine)).await;
        readings.remove(0)
    }

    /// One reading per machine, in the order of `machines`.
    pub async fn power_all(&self, machines: &[Machine]) -> Vec<Reading<Power>> {
        let ids = self.machine_ids(machines);
        in_order(&ids, within_bound(self.provider.power(&ids)).await)
    }

    pub async fn power(&self, machine: &Machine) -> Reading<Power> {
        let mut readings = self.power_all(std::slice::from_ref(machine)).await;
        readings.remove(0)
    }

    pub async fn locate(&self, machine: &Machine, disk: &Disk) -> Reading<Location> {
        let (machine, disks) = (self.machine_id(machine), [self.disk_id(disk)]);
        sole(within_bound(self.provider.locate(&machine, &disks)).await)
    }

    fn machine_ids(&self, machines: &[Machine]) -> Vec<MachineId> {
        machines.iter().map(|one| self.machine_id(one)).collect()
    }
}

fn only(batch: &Batch, disk: &DiskId) -> Batch {
    let mut batch = batch.clone();
    batch.attach.retain(|attach| attach.disk == *disk);
    batch.detach.retain(|detach| detach.disk == *disk);
    batch
}

fn sole<T: Debug>(answers: impl IntoIterator<Item = (DiskId, T)>) -> T {
    let mut answers: Vec<_> = answers.into_iter().collect();
    assert_eq!(answers.len(), 1, "{answers:?}");
    answers.remove(0).1
}

fn in_order<T>(ids: &[MachineId], readings: Vec<(MachineId, T)>) -> Vec<T> {
    assert_eq!(readings.len(), ids.len(), "one reading per machine");
    let mut readings: BTreeMap<_, _> = readings.into_iter().collect();
    let reading = |id| readings.remove(id).expect("each machine has a reading");
    ids.iter().map(reading).collect()
}
