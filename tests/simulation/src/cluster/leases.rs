//! Each kubelet's Lease. They are simulated only where Berth may watch them.

use std::time::Duration;

use berth_state::recovery::{Lease, Renewal};
use berth_state::{MachineId, Time};

use crate::{World, millis, seconds};

const RENEW_EVERY: Duration = seconds(10);
const JITTER: Duration = millis(400);

impl World {
    /// A kubelet renews as soon as it starts, or is heard again.
    pub(super) fn start_renewing(&mut self, machine: &MachineId) {
        if self.has_leases {
            self.kubelet(machine).renewals += 1;
            self.renew(machine.clone(), self.kubelets[machine].renewals);
        }
    }

    /// Its `renewTime` is off by this much from now on.
    pub fn skew_clock(&mut self, machine: &str, microseconds: i64) {
        self.kubelet(&machine.into()).skew = microseconds;
    }

    fn renew(&mut self, machine: MachineId, series: u32) {
        let kubelet = &self.kubelets[&machine];
        if kubelet.renewals != series || !self.is_heard(&machine) {
            return;
        }
        let renewal = Renewal::new(self.now().since(Time::EPOCH).as_micros() as i64 + kubelet.skew);
        let (node, lease) = (kubelet.node.clone(), Lease::new(renewal, Lease::USUAL_DURATION));
        match self.api.leases.get(&node) {
            Some(_) => self.api.leases.edit(&node, |it| *it = lease),
            None => self.api.leases.create(node, lease),
        }
        let delay = RENEW_EVERY + self.up_to(JITTER);
        self.after(delay, move |world| world.renew(machine, series));
    }
}
