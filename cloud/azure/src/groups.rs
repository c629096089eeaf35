//! Sorts machines into the groups that one listing can serve.

use std::collections::BTreeMap;

use berth_state::{Failure, MachineId, Reading};
use futures::future::join_all;

use crate::dialect::vm_path;
use crate::id::VmPath;

/// One reading for each machine. `read` gets a group's VMs, and answers in their order.
pub(crate) async fn read_in_groups<G: Ord, T, F: Future<Output = Vec<Reading<T>>>>(
    machines: &[MachineId],
    group_of: impl Fn(&VmPath) -> G,
    read: impl Fn(G, Vec<VmPath>) -> F,
) -> Vec<(MachineId, Reading<T>)> {
    let mut readings = Vec::with_capacity(machines.len());
    let mut groups = BTreeMap::<G, (Vec<MachineId>, Vec<VmPath>)>::new();
    for machine in machines {
        match vm_path(machine.as_str()) {
            Ok(vm) => groups.entry(group_of(&vm)).or_default().extend([(machine.clone(), vm)]),
            Err(unserved) => {
                readings.push((machine.clone(), Reading::Unknown(Failure::new(unserved))))
            }
        }
    }
    let (ids, reads): (Vec<_>, Vec<_>) =
        groups.into_iter().map(|(group, (ids, vms))| (ids, read(group, vms))).unzip();
    let answers = join_all(reads).await.into_iter().flatten();
    readings.extend(ids.into_iter().flatten().zip(answers));
    readings
}
