//! Chooses device names and EBS cards.
//!
//! An attach on a name that the guest has not yet released can hang, so names rotate: the one that
//! has been unused longest is chosen first.

use std::collections::{BTreeSet, HashMap};
use std::sync::{LazyLock, Mutex, MutexGuard};
use std::time::Duration;

use berth_provider::lock;
use berth_state::{Device, MachineId};
use tokio::time::Instant;

use crate::READ_LAG;
use crate::model::{Hardware, Instance};

const STILL_WARM: Duration = Duration::from_secs(60);
const REMEMBERED: Duration = Duration::from_secs(3600);
/// The names before this index do not collide with instance stores or an image's own mappings.
const PREFERRED_NAMES: usize = 76;

/// The names that the stock driver uses, in its order. `xvda` and `xvdc?` belong to Windows.
static NAMES: LazyLock<Vec<Device>> = LazyLock::new(|| {
    let ranges = [
        ("xvda", 'a'..='z'),
        ("xvdb", 'a'..='z'),
        ("xvdd", 'a'..='x'),
        ("xvd", 'b'..='z'),
        ("sd", 'b'..='z'),
        ("sda", '2'..='2'),
    ];
    ranges
        .into_iter()
        .flat_map(|(stem, ends)| ends.map(move |end| Device::new(format!("/dev/{stem}{end}"))))
        .collect()
});

#[derive(Default)]
pub(crate) struct DeviceAllocator(Mutex<HashMap<MachineId, HashMap<Device, Use>>>);

#[derive(Clone, Copy)]
struct Use {
    at: Instant,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    InFlight {
        card: Option<i32>,
    },
    Used,
    Freed,
    /// EC2 reported the name as in use, or an attach hung on it.
    Bad,
}

/// A name and card that no other attach gets until this is dropped.
pub(crate) struct Placement<'a> {
    allocator: &'a DeviceAllocator,
    machine: &'a MachineId,
    pub device: Device,
    pub card: Option<i32>,
}

impl DeviceAllocator {
    pub(crate) fn place<'a>(
        &'a self,
        machine: &'a MachineId,
        instance: &Instance,
        reserved: &BTreeSet<Device>,
        Hardware { cards, is_nitro }: Hardware,
    ) -> Option<Placement<'a>> {
        let mut machines = self.lock();
        let uses = uses_of(&mut machines, machine);
        let in_flight = uses.iter().filter_map(|(device, used)| match used.state {
            State::InFlight { card } => Some((device, card)),
            _ => None,
        });
        let occupied: Vec<_> = instance
            .mappings
            .iter()
            .map(|mapping| (&mapping.device, mapping.card))
            .chain(in_flight)
            .collect();
        let in_use = occupied.iter().map(|(device, _)| *device).chain(reserved);
        let taken: BTreeSet<_> = in_use.clone().map(short_name).collect();
        let taken_on_xen: BTreeSet<_> = in_use.map(xen_slot).collect();
        let clashes_on_xen = |name| taken_on_xen.contains(xen_slot(name));

        let free = NAMES.iter().enumerate().filter(|(_, name)| {
            !taken.contains(short_name(name)) && (is_nitro || !clashes_on_xen(name))
        });
        let (_, device) = free.min_by_key(|(index, name)| {
            let used = uses.get(*name).filter(|used| used.at.elapsed() < REMEMBERED);
            let bad = used.is_some_and(|used| used.state == State::Bad);
            let warm = used.is_some_and(|used| used.at.elapsed() < STILL_WARM);
            // The instance may have been read before that attach showed.
            let just_given =
                used.is_some_and(|it| it.state == State::Used && it.at.elapsed() < READ_LAG);
            // Some guests link both names to one device on Nitro too, so such a name is chosen
            // late.
            (
                bad,
                just_given,
                clashes_on_xen(name),
                warm,
                *index >= PREFERRED_NAMES,
                used.map(|used| used.at),
            )
        })?;
        let load = |card: &i32| occupied.iter().filter(|(_, on)| on.unwrap_or(0) == *card).count();
        let card = (0..cards).min_by_key(load).filter(|_| cards > 1);
        uses.insert(device.clone(), Use { at: Instant::now(), state: State::InFlight { card } });
        Some(Placement { allocator: self, machine, device: device.clone(), card })
    }

    pub(crate) fn mark_freed(&self, machine: &MachineId, device: &Device) {
        self.mark(machine, device, State::Freed);
    }

    pub(crate) fn mark_bad(&self, machine: &MachineId, device: &Device) {
        self.mark(machine, device, State::Bad);
    }

    /// Whether an attachment on this name is one that Berth just ended, shown by an old read.
    pub(crate) fn is_ghost(&self, machine: &MachineId, device: &Device) -> bool {
        let used = self.lock().get(machine).and_then(|uses| uses.get(device).copied());
        used.is_some_and(|used| {
            matches!(used.state, State::Freed | State::Bad) && used.at.elapsed() < READ_LAG
        })
    }

    fn mark(&self, machine: &MachineId, device: &Device, state: State) {
        uses_of(&mut self.lock(), machine)
            .insert(device.clone(), Use { at: Instant::now(), state });
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<MachineId, HashMap<Device, Use>>> {
        lock(&self.0)
    }
}

/// Adding a machine removes the idle ones, so the map does not grow with a cluster's history.
fn uses_of<'a>(
    machines: &'a mut HashMap<MachineId, HashMap<Device, Use>>,
    machine: &MachineId,
) -> &'a mut HashMap<Device, Use> {
    if !machines.contains_key(machine) {
        machines.retain(|_, uses| uses.values().any(|used| used.at.elapsed() < REMEMBERED));
    }
    machines.entry(machine.clone()).or_default()
}

fn short_name(device: &Device) -> &str {
    device.as_str().trim_start_matches("/dev/")
}

/// `sdf` and `xvdf` are one device on Xen.
fn xen_slot(device: &Device) -> &str {
    let name = short_name(device);
    name.strip_prefix("xvd").or_else(|| name.strip_prefix("sd")).unwrap_or(name)
}

impl Drop for Placement<'_> {
    fn drop(&mut self) {
        let mut machines = self.allocator.lock();
        let used = machines.get_mut(self.machine).and_then(|uses| uses.get_mut(&self.device));
        if let Some(used) = used.filter(|used| matches!(used.state, State::InFlight { .. })) {
            *used = Use { at: Instant::now(), state: State::Used };
        }
    }
}
