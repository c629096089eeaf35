//! One run from one seed: a small cluster, a storm of pod moves and faults, and then calm.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use berth_state::recovery::{Owner, Settings};
use berth_state::*;
use fastrand::Rng;

use crate::chaos::OUTSIDER;
use crate::*;

const PODS: [&str; 4] = ["p0", "p1", "p2", "p3"];
const DISKS: [&str; 4] = ["a", "b", "c", "d"];
const NODES: [(&str, &str); 5] =
    [("n1", "i1"), ("n2", "i2"), ("n3", "i3"), ("n4", "i4"), ("n5", "i5")];

/// One seed in this many has a CSI driver in place of a cloud.
const CSI_EVERY: u64 = 6;

pub struct Report {
    pub violation: Option<Violation>,
    pub totals: Totals,
    /// Empty unless it was asked for.
    pub trace: String,
}

#[derive(Debug, Default, PartialEq)]
pub struct Totals {
    pub seeds: u64,
    pub simulated: Duration,
    pub attaches: u64,
    pub detaches: u64,
    /// Forced attaches that cut a holder off.
    pub take_overs: u64,
    /// Both of these are held against `max_forced_nodes`.
    pub fences: u64,
    pub timeouts: u64,
    pub force_deletes: u64,
    pub restarts: u64,
    pub power_offs: u64,
    pub faults: BTreeMap<Fault, u64>,
    pub excuses: BTreeMap<Excuse, u64>,
}

pub fn run_seed(seed: u64, traced: bool) -> Report {
    let mut rng = Rng::with_seed(seed);
    let setup = if seed % CSI_EVERY == CSI_EVERY - 1 {
        draw_csi_setup(&mut rng)
    } else {
        draw_setup(&mut rng)
    };
    let mut world = World::seeded(setup.clone(), rng, traced);
    world.trace.line("seed", format_args!("{seed}: {setup:?}"));
    let volumes = world.populate();
    let violation = world.storm(&volumes).and_then(|()| world.settle()).err();
    let totals = Totals {
        seeds: 1,
        simulated: world.clock.elapsed(),
        attaches: world.checker.attaches,
        detaches: world.checker.detaches,
        take_overs: world.checker.take_overs,
        fences: world.checker.fences,
        timeouts: world.checker.timeouts,
        force_deletes: world.checker.force_deletes,
        restarts: world.checker.restarts,
        power_offs: world.checker.power_offs,
        faults: world.faults.counts().collect(),
        excuses: world.excuses_used().collect(),
    };
    Report { violation, totals, trace: world.trace.text().to_owned() }
}

fn draw_setup(rng: &mut Rng) -> Setup {
    let mode = match rng.u8(..10) {
        0 => Mode::Monitor,
        1..4 => Mode::Attacher,
        _ => Mode::Controller,
    };
    let recovery = if rng.bool() { draw_recovery(rng) } else { Settings::default() };
    let policy = Policy {
        mode,
        sync_period: (rng.u8(..10) > 0).then_some(seconds(30)),
        force_detach_on_timeout: rng.u8(..4) > 0,
        force_detach_running: rng.u8(..6) == 0,
        fence_nodes: recovery.fast_failover || rng.bool(),
        recover_dangling: rng.bool(),
        max_forced_nodes: rng.usize(1..4),
    };
    let flavor = [Flavor::Names, Flavor::Luns, Flavor::Fixed][rng.usize(..3)];
    Setup { policy, recovery, flavor, stock_attacher: rng.u8(..6) == 0, is_drop_in: false }
}

/// With no cloud, there is no fence, no recovery and nothing to monitor.
fn draw_csi_setup(rng: &mut Rng) -> Setup {
    let mut setup = Setup { recovery: Settings::default(), ..draw_setup(rng) };
    setup.flavor = Flavor::Csi { lists: rng.u8(..4) > 0 };
    setup.policy.fence_nodes = false;
    setup.is_drop_in = rng.u8(..3) == 0;
    if setup.is_drop_in || setup.policy.mode == Mode::Monitor {
        setup.policy.mode = Mode::Attacher;
    }
    setup
}

pub(crate) fn draw_recovery(rng: &mut Rng) -> Settings {
    let mut settings = Settings::default();
    settings.fast_failover = rng.u8(..4) > 0;
    settings.restart_broken_pods = rng.bool();
    settings.power_off_after =
        (settings.fast_failover && rng.u8(..3) > 0).then(|| seconds(rng.u64(30..60)));
    settings.power_off_node_selector = rng.bool().then(|| "pool".into());
    settings.max_powered_off_nodes = rng.usize(1..3);
    settings.own_node = (rng.u8(..4) == 0).then(|| "n1".into());
    settings
}

impl World {
    /// Returns the volumes that pods may choose from.
    fn populate(&mut self) -> Vec<PodVolume> {
        if self.rng.u8(..4) == 0 {
            self.steps_per_poll = self.rng.usize(1..6);
        }
        self.cloud.capacity = self.rng.usize(2..8);
        self.cloud.attach_takes = self.up_to(seconds(5));
        self.cloud.detach_takes = self.up_to(seconds(5));
        self.cloud.set_power(&OUTSIDER.into(), Some(Power::Stopped));
        // A power-off needs most nodes to be heard, and two at once need five nodes.
        let nodes = if self.recovery.power_off_after.is_some() { 3..=5 } else { 2..=3 };
        for (node, machine) in &NODES[..self.rng.usize(nodes)] {
            self.add_node(node, machine);
        }
        if self.recovery != Settings::default() {
            self.draw_traits();
        }
        let disks =
            DISKS[..self.rng.usize(1..=DISKS.len())].iter().map(|it| (*it, cloud_volume(it)));
        let oddities = [
            ("twin", cloud_volume("a")),
            ("respelt", cloud_volume("A")),
            ("shared", many_node_volume("shared", true)),
            ("ext4", many_node_volume("ext4", false)),
            ("foreign", csi_volume(FOREIGN_DRIVER, "f")),
            ("iscsi", iscsi_volume("t")),
        ];
        let mut oddities: Vec<_> = oddities.into_iter().filter(|_| self.rng.u8(..4) == 0).collect();
        // A CSI driver's handles are opaque, so each disk has only one.
        oddities.retain(|(name, _)| *name != "respelt" || !self.cloud.flavor.is_csi());
        if self.cloud.flavor == Flavor::Fixed {
            let handles = ["other-a", "open-a", "open-b"].into_iter().filter(|_| self.rng.bool());
            oddities.extend(handles.map(|it| (it, cloud_volume(it))));
        }
        let mut volumes = Vec::new();
        let regional = self.cloud.flavor == Flavor::Fixed && self.rng.bool();
        for (name, mut volume) in disks.chain(oddities) {
            if regional && !volume.multi_attach {
                allow_take_over(&mut volume);
            }
            self.add_volume(name, volume);
            volumes.push(PodVolume::Claim(claim_name(name)));
        }
        if self.rng.u8(..6) == 0 {
            volumes.push(PodVolume::Inline(Backing::Attachable(Arc::new(cloud_volume("inline")))));
        }
        volumes
    }

    fn draw_traits(&mut self) {
        (self.cloud.stop_takes, self.replaces_pods_at_once) = (None, self.rng.bool());
        for pod in PODS {
            let oddity = self.rng.u8(..24);
            self.edit_pod_traits(pod, |it| match oddity {
                0 => it.owner = Owner::None,
                1 => it.owner = Owner::DaemonSet("agent".into()),
                2 => it.is_paused = true,
                3 => it.is_unselected = true,
                4 => it.is_pinned = true,
                5 => it.has_ephemeral_claim = true,
                6 => it.tolerates_fence = true,
                7 => it.tolerates_failover_taint = true,
                8 => it.tolerates_restart_taint = true,
                9..14 => it.owner = Owner::Controller("shared".into()),
                _ => {}
            });
        }
        for (node, _) in NODES {
            let (oddity, may_lose_local_data) = (self.rng.u8(..12), self.rng.u8(..3) == 0);
            self.edit_node_traits(node, |it| {
                it.may_lose_local_data = may_lose_local_data;
                match oddity {
                    0 | 1 => it.is_control_plane = true,
                    2 => it.is_unselected = true,
                    3 => it.has_local_disks = true,
                    4 => it.has_local_volume = true,
                    _ => {}
                }
            });
        }
    }

    /// Each seed has only some kinds of fault, so that the rare ones are not drowned by the rest.
    fn storm(&mut self, volumes: &[PodVolume]) -> Result<(), Violation> {
        let share = self.rng.f64() * 0.6;
        for fault in Fault::IN_TRANSIT {
            let highest = if *fault == Fault::CrashAfterRequest { 0.1 } else { 0.5 };
            let rate = if self.rng.f64() < share { highest * self.rng.f64().powi(2) } else { 0.0 };
            self.set_rate(*fault, rate);
        }
        let verifies = self.policy.sync_period.is_some() && self.cloud.flavor.capabilities().lists;
        let incidents = Fault::INCIDENTS.iter().copied().filter(|incident| {
            let by_hand =
                matches!(incident, Fault::DiskPulled | Fault::DiskMoved | Fault::DisksSwapped);
            // Only a cloud can tell which machine or device is which.
            let needs_cloud = matches!(incident, Fault::MachineReplaced | Fault::DisksSwapped);
            self.rng.f64() < share
                && (verifies || !by_hand)
                && !(needs_cloud && self.cloud.flavor.is_csi())
        });
        let mut incidents: Vec<_> = incidents.collect();
        if self.policy.mode != Mode::Monitor && self.stock.attacher_has_lease {
            self.soon(minutes(2), Self::retire_stock_attacher);
        }

        let mut length = minutes(self.rng.u64(2..12));
        // Few storms are long enough for the unmount timeout to reach its cap.
        if self.policy.force_detach_running && self.policy.force_detach_on_timeout {
            incidents.push(Fault::ZoneOutage);
            length += minutes(10);
        }
        // Without these, few storms would give recovery anything to do.
        incidents.extend(self.recovery.fast_failover.then_some(Fault::PowerOff));
        incidents.extend(self.recovery.power_off_after.iter().flat_map(|_| [Fault::Hang; 2]));
        incidents
            .extend((self.recovery.restart_broken_pods && verifies).then_some(Fault::DiskPulled));
        let end = self.now() + length;
        while self.now() < end {
            match self.rng.choice(&incidents).filter(|_| self.rng.bool()) {
                Some(incident) => self.cause(*incident, end.since(self.now())),
                None => self.churn(volumes),
            }
            let longest = [millis(100), seconds(5), seconds(20), length / 4][self.rng.usize(..4)];
            let pause = self.up_to(longest);
            self.try_run(pause)?;
        }
        Fault::IN_TRANSIT.iter().for_each(|fault| self.set_rate(*fault, 0.0));
        self.trace.line("seed", format_args!("the faults stop"));
        // What is still on its way arrives.
        self.try_run(minutes(2))
    }

    fn churn(&mut self, volumes: &[PodVolume]) {
        let name = PODS[self.rng.usize(..PODS.len())];
        let Some(node) = self.pick(|world| world.api.nodes.names().cloned().collect()) else {
            return;
        };
        match (self.api.pods.get(&claim_name(name)).cloned(), self.rng.u8(..6)) {
            (Some(_), 0) => self.delete_pod(name),
            (Some(_), 1) => self.api.pods.edit(&claim_name(name), |pod| pod.terminated = true),
            (Some(pod), 2) => {
                // It returns at about the time at which its volumes are let go.
                self.delete_pod(name);
                self.soon(seconds(15), move |world| world.api.pods.create(claim_name(name), pod));
            }
            (Some(pod), 3 | 4) => self.start_pod_with(name, node.as_str(), pod.volumes),
            _ => {
                let count = self.rng.usize(1..=2);
                let chosen = self.rng.choose_multiple(volumes.iter().cloned(), count);
                self.start_pod_with(name, node.as_str(), chosen);
            }
        }
    }
}

impl Totals {
    pub fn add(&mut self, other: &Self) {
        self.seeds += other.seeds;
        self.simulated += other.simulated;
        self.attaches += other.attaches;
        self.detaches += other.detaches;
        self.take_overs += other.take_overs;
        self.fences += other.fences;
        self.timeouts += other.timeouts;
        self.force_deletes += other.force_deletes;
        self.restarts += other.restarts;
        self.power_offs += other.power_offs;
        for (excuse, count) in &other.excuses {
            *self.excuses.entry(*excuse).or_default() += count;
        }
        for (fault, count) in &other.faults {
            *self.faults.entry(*fault).or_default() += count;
        }
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:>10} seeds", self.seeds)?;
        writeln!(f, "{:>10.1} simulated hours", self.simulated.as_secs_f64() / 3600.0)?;
        writeln!(f, "{:>10} attaches", self.attaches)?;
        writeln!(f, "{:>10} detaches", self.detaches)?;
        writeln!(f, "{:>10} disks taken over", self.take_overs)?;
        writeln!(f, "{:>10} fences", self.fences)?;
        writeln!(f, "{:>10} mounts timed out", self.timeouts)?;
        writeln!(f, "{:>10} pods force-deleted", self.force_deletes)?;
        writeln!(f, "{:>10} pods restarted", self.restarts)?;
        writeln!(f, "{:>10} machines powered off", self.power_offs)?;
        write!(f, "{:>10} faults", self.faults.values().sum::<u64>())?;
        self.faults.iter().try_for_each(|(fault, count)| write!(f, "\n{count:>14} {fault:?}"))?;
        write!(f, "\n{:>10} excuses", self.excuses.values().sum::<u64>())?;
        self.excuses.iter().try_for_each(|(excuse, count)| write!(f, "\n{count:>14} {excuse:?}"))
    }
}
