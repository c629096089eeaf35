//! Incidents: each picks its victim at random, and undoes itself after a while.

use std::collections::BTreeSet;
use std::time::Duration;

use berth_state::*;

use crate::berth::Kind;
use crate::seed::draw_recovery;
use crate::*;

/// A machine in the same account that is none of this cluster's.
pub(crate) const OUTSIDER: &str = "i-outsider";
const LEASE_DURATION: Duration = seconds(15);

/// One victim of each sort.
struct Victims {
    node: NodeName,
    machine: MachineId,
    pv: PvName,
    lasts: Duration,
}

impl World {
    /// Whatever the incident breaks for a while is whole again within `longest`.
    pub(crate) fn cause(&mut self, incident: Fault, longest: Duration) {
        let Some(victims) = self.pick_victims(longest) else { return };
        let happened = self
            .hurt_berth(incident, victims.lasts)
            .or_else(|| self.fail_zone(incident, &victims, longest))
            .or_else(|| self.disturb_recovery(incident, &victims, longest))
            .or_else(|| self.hurt_machine(incident, &victims))
            .or_else(|| self.move_disks(incident, &victims))
            .or_else(|| self.edit_objects(incident, victims));
        if happened.is_some() {
            self.count(incident);
        }
    }

    pub(crate) fn pick<T>(&mut self, items: impl FnOnce(&Self) -> Vec<T>) -> Option<T> {
        let items = items(self);
        self.rng.choice(items)
    }

    fn pick_victims(&mut self, longest: Duration) -> Option<Victims> {
        let node = self.pick(|world| world.api.nodes.names().cloned().collect())?;
        let machine = self.kubelets.iter().rfind(|(_, it)| it.node == node)?.0.clone();
        let pv = self.pick(|world| world.api.pvs.names().cloned().collect())?;
        let usual = if self.rng.u8(..4) == 0 { longest } else { minutes(1) };
        Some(Victims { node, machine, pv, lasts: self.up_to(usual.min(longest)) })
    }

    fn hurt_berth(&mut self, incident: Fault, lasts: Duration) -> Option<()> {
        match incident {
            Fault::Crash => self.crash(),
            Fault::LeaderPause if lasts < seconds(10) => self.freeze(lasts),
            // What it had sent goes on, and a standby takes over before it wakes.
            Fault::LeaderPause => self.restart(LEASE_DURATION),
            Fault::WrongAccount => {
                self.restart_in_wrong_account();
                self.after(lasts, Self::crash);
            }
            Fault::NothingFound if self.now() > self.cloud.finds_nothing_until + minutes(1) => {
                self.find_nothing_for(lasts);
            }
            Fault::DriverLeaseLapse if self.process.holds_driver_lease => {
                self.lose_driver_lease();
                self.after(lasts, Self::take_driver_lease);
            }
            Fault::BrokenWatch => {
                let kind = self.rng.choice(Kind::ALL)?;
                self.break_watch(kind);
            }
            Fault::LostWatch => {
                let kind = self.rng.choice(Kind::ALL)?;
                self.cut_watch(kind.public(), lasts);
            }
            _ => return None,
        }
        Some(())
    }

    fn hurt_machine(&mut self, incident: Fault, victims: &Victims) -> Option<()> {
        let (machine, lasts) = (victims.machine.to_string(), victims.lasts);
        if !self.is_heard(&victims.machine)
            && incident != Fault::NodeDeleted
            && incident != Fault::MachineReplaced
        {
            return None;
        }
        match incident {
            Fault::PowerOff | Fault::Hibernation => {
                let power =
                    if incident == Fault::PowerOff { Power::Stopped } else { Power::Hibernated };
                self.set_power(&machine, Power::Changing);
                let stopping = self.up_to(lasts.min(seconds(20)));
                self.set_power_later(stopping, &victims.machine, power);
                self.set_power_later(lasts, &victims.machine, Power::Running);
            }
            Fault::Partition => {
                self.set_partitioned(&machine, true);
                self.unless_replaced(lasts, &victims.machine, move |world| {
                    world.set_partitioned(&machine, false)
                });
            }
            Fault::StuckUnmount => {
                self.set_unmounts_stuck(&machine, true);
                self.after(lasts, move |world| world.set_unmounts_stuck(&machine, false));
            }
            Fault::NodeDeleted => {
                self.delete_node(victims.node.as_str());
                self.after(lasts, move |world| world.register(&machine));
            }
            Fault::MachineReplaced => self.replace_machine(victims),
            _ => return None,
        }
        Some(())
    }

    fn disturb_recovery(
        &mut self,
        incident: Fault,
        victims: &Victims,
        longest: Duration,
    ) -> Option<()> {
        let machines = self.kubelets.keys().cloned();
        match incident {
            Fault::ZoneLost | Fault::AllNodesSilent if self.has_leases => {
                let is_zone = incident == Fault::ZoneLost;
                let each = if is_zone { Fault::PowerOff } else { Fault::Partition };
                let hit: Vec<_> =
                    machines.filter(|it| !is_zone || *it != victims.machine).collect();
                for machine in hit {
                    let (node, pv) = (self.kubelets[&machine].node.clone(), victims.pv.clone());
                    self.hurt_machine(each, &Victims { node, machine, pv, lasts: victims.lasts });
                }
            }
            Fault::Hang if self.has_leases => {
                let busy: Vec<_> =
                    machines.filter(|it| !self.kubelets[it].mounts.is_empty()).collect();
                let (machine, lasts) =
                    (self.rng.choice(busy)?, self.up_to(longest.min(minutes(3))));
                let (node, pv) = (self.kubelets[&machine].node.clone(), victims.pv.clone());
                self.hurt_machine(Fault::Partition, &Victims { node, machine, pv, lasts })?;
            }
            Fault::StalledLeaseWatch if self.recovery.fast_failover => {
                self.stall_lease_watch(victims.lasts.min(seconds(20)));
            }
            Fault::LostLeaseWatch if self.recovery.fast_failover => {
                self.cut_lease_watch(victims.lasts)
            }
            Fault::ClockSkew if self.has_leases => {
                let microseconds = self.rng.i64(-86_400_000_000..86_400_000_000);
                self.skew_clock(victims.machine.as_str(), microseconds);
            }
            Fault::FlagsChanged if self.has_leases => {
                let settings = draw_recovery(&mut self.rng);
                self.change_flags(|it| *it = settings);
            }
            Fault::ContainerRestart => {
                let pod = self.pick(|world| world.api.pods.names().cloned().collect())?;
                self.restart_container(&pod.name);
            }
            _ => return None,
        }
        Some(())
    }

    fn fail_zone(&mut self, incident: Fault, victims: &Victims, longest: Duration) -> Option<()> {
        if incident != Fault::ZoneOutage || !self.is_heard(&victims.machine) {
            return None;
        }
        let heard = self.kubelets.keys().filter(|it| self.is_heard(it) && **it != victims.machine);
        let mut others: Vec<_> = heard.cloned().collect();
        self.rng.shuffle(&mut others);
        let refuge = others.pop().map(|it| self.kubelets[&it].node.clone());
        // Often long enough for the unmount timeout.
        let lasts = if self.rng.bool() { longest } else { victims.lasts };
        let second = others.pop().filter(|_| self.rng.bool());
        for machine in second.into_iter().chain([victims.machine.clone()]) {
            let (name, node) = (machine.to_string(), self.kubelets[&machine].node.clone());
            self.set_zone_down(&name, true);
            self.set_partitioned(&name, true);
            self.evacuate(&node, refuge.as_ref(), lasts);
            let again = name.clone();
            self.after(lasts, move |world| world.set_zone_down(&again, false));
            self.unless_replaced(lasts, &machine, move |world| world.set_partitioned(&name, false));
        }
        Some(())
    }

    /// Moves the node's pods away, and may force their disks for a while.
    fn evacuate(&mut self, node: &NodeName, refuge: Option<&NodeName>, lasts: Duration) {
        let pods = self.api.pods.iter().filter(|(_, pod)| pod.node.as_ref() == Some(node));
        let pods: Vec<_> = pods.map(|(name, pod)| (name.clone(), pod.clone())).collect();
        let forces = self.rng.bool();
        for (name, pod) in pods {
            for volume in pod.volumes.iter().filter(|_| forces) {
                let PodVolume::Claim(claim) = volume else { continue };
                self.force_for_a_while(PvName::new(&claim.name), node.clone(), lasts);
            }
            self.api.pods.create(name, Pod { node: refuge.cloned(), ..pod });
        }
    }

    fn force_for_a_while(&mut self, pv: PvName, node: NodeName, lasts: Duration) {
        self.for_a_while(lasts, move |api, on| {
            api.pvs.edit(&pv, |it| it.force_detach_from = on.then(|| node.clone()));
        });
    }

    pub(crate) fn set_power_later(&mut self, delay: Duration, machine: &MachineId, power: Power) {
        let name = machine.to_string();
        self.unless_replaced(delay, machine, move |world| world.set_power(&name, power));
    }

    fn unless_replaced(
        &mut self,
        delay: Duration,
        machine: &MachineId,
        task: impl FnOnce(&mut Self) + 'static,
    ) {
        let successor = MachineId::new(format!("{machine}+"));
        self.after(delay, move |world| {
            if !world.kubelets.contains_key(&successor) {
                task(world);
            }
        });
    }

    /// The old machine is gone, stopped, or runs on with its mounts, cut off for good.
    fn replace_machine(&mut self, Victims { node, machine, lasts, .. }: &Victims) {
        let old = machine.to_string();
        self.set_partitioned(&old, true);
        let delay = if self.rng.bool() { *lasts } else { Duration::ZERO };
        let ends = self.rng.bool();
        self.after(delay, move |world| {
            if ends { world.destroy(&old) } else { world.set_power(&old, Power::Stopped) }
        });
        if self.rng.bool() {
            self.delete_node(node.as_str());
        }
        self.add_node(node.as_str(), &format!("{machine}+"));
    }

    fn move_disks(&mut self, incident: Fault, victims: &Victims) -> Option<()> {
        if !matches!(incident, Fault::DiskPulled | Fault::DiskMoved | Fault::DisksSwapped) {
            return None;
        }
        // The cloud refuses to change a disk that has an operation under way.
        let idle = self.cloud.slots(&victims.machine).iter().filter(|slot| slot.settled);
        let mut disks: Vec<_> = idle.map(|slot| slot.disk.to_string()).collect();
        self.rng.shuffle(&mut disks);
        let (machine, disk) = (victims.machine.as_str(), disks.pop()?);
        if incident == Fault::DisksSwapped {
            self.swap_by_hand(machine, &disk, &disks.pop()?);
            return Some(());
        }
        self.detach_by_hand(machine, &disk);
        let target = self.pick(|world| world.cloud.machines.keys().cloned().collect())?;
        if incident == Fault::DiskMoved
            && self.cloud.refusal(&target, &disk.as_str().into(), false).is_none()
        {
            // Where the device is the disk's name, a person may still give it another.
            let renames = self.cloud.flavor == Flavor::Fixed && self.rng.u8(..4) == 0;
            let name = if renames { format!("my{disk}") } else { disk.clone() };
            if let Some(device) =
                self.cloud.free_device(&target, &DiskId::new(name), &BTreeSet::new())
            {
                self.attach_by_hand(target.as_str(), &disk, device.as_str());
            }
        }
        Some(())
    }

    fn edit_objects(
        &mut self,
        incident: Fault,
        Victims { node, pv, lasts, .. }: Victims,
    ) -> Option<()> {
        let claim = claim_name(pv.as_str());
        match incident {
            Fault::AttachmentDeleted => {
                let name = self.pick_served_attachment()?;
                self.api.delete_attachment(&name);
            }
            Fault::RecordForged => {
                let name = self.pick_served_attachment()?;
                let attachment = self.api.attachments.get(&name)?;
                let mut record = attachment.record.clone()?;
                // The stock annotation is then all that is left, so it has to be true.
                (record.machine.as_str() == record.node_id.as_str()).then_some(())?;
                (record.handle, record.machine) = ("payroll".into(), OUTSIDER.into());
                self.api.attachments.edit(&name, |it| it.record = Some(record));
            }
            Fault::ListingEdited => {
                let only_of_csi = |volume: &VolumeName, _: &mut Box<str>| volume.as_csi().is_none();
                self.api.nodes.edit(&node, |it| it.attached.retain(only_of_csi));
            }
            Fault::ObjectGarbled => match self.rng.u8(..3) {
                0 => self.for_a_while(lasts, move |api, on| api.pvs.set_garbled(&pv, on)),
                1 => self.for_a_while(lasts, move |api, on| api.claims.set_garbled(&claim, on)),
                _ => self.for_a_while(lasts, move |api, on| api.csi_nodes.set_garbled(&node, on)),
            },
            Fault::ClaimUnbound => {
                self.for_a_while(lasts, move |api, on| api.claims.edit(&claim, |it| it.bound = !on))
            }
            Fault::OutOfServiceTaint => {
                self.for_a_while(lasts, move |api, on| {
                    api.nodes.edit(&node, |it| it.out_of_service = on)
                });
            }
            Fault::ForceAnnotation => self.force_for_a_while(pv, node, lasts),
            Fault::PauseAnnotation if self.rng.bool() => {
                self.for_a_while(lasts, move |api, on| api.pvs.edit(&pv, |it| it.paused = on));
            }
            Fault::PauseAnnotation => {
                self.for_a_while(lasts, move |api, on| api.nodes.edit(&node, |it| it.paused = on))
            }
            _ => return None,
        }
        Some(())
    }

    /// One that Berth is the attacher of. Any other attacher detaches on a deletion, mounted or not.
    fn pick_served_attachment(&mut self) -> Option<AttachmentName> {
        self.pick(|world| {
            let attachments =
                world.api.attachments.iter().filter(|_| !world.stock.attacher_has_lease);
            let served = attachments.filter(|(_, it)| it.driver.as_str() == CLOUD_DRIVER);
            served.map(|(name, _)| name.clone()).collect()
        })
    }

    fn for_a_while(&mut self, span: Duration, switch: impl Fn(&mut Api, bool) + 'static) {
        switch(&mut self.api, true);
        self.after(span, move |world| switch(&mut world.api, false));
    }
}
