//! What the operator chose.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{LabelSelector, LeaseName, NodeName, Text};

/// The shortest silence after which a machine may be powered off.
pub const SHORTEST_SILENCE: Duration = Duration::from_secs(30);

/// Every part is off by default. Also a stored format: the leader leaves it on its Lease.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Settings {
    /// The leader's Lease. It tells this installation's taints from another's (rule 14).
    pub lease: LeaseName,
    pub fast_failover: bool,
    pub restart_broken_pods: bool,
    pub power_off_after: Option<Duration>,
    /// `None` selects every node outside the control plane.
    pub power_off_node_selector: Option<LabelSelector>,
    pub max_powered_off_nodes: usize,
    /// Empty means all.
    pub namespaces: BTreeSet<Text>,
    pub pod_selector: Option<LabelSelector>,
    /// The node that this process runs on.
    pub own_node: Option<NodeName>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            lease: "kube-system/berth".into(),
            fast_failover: false,
            restart_broken_pods: false,
            power_off_after: None,
            power_off_node_selector: None,
            max_powered_off_nodes: 1,
            namespaces: BTreeSet::new(),
            pod_selector: None,
            own_node: None,
        }
    }
}

impl Settings {
    pub fn is_on(&self, part: Part) -> bool {
        match part {
            Part::Failover => self.fast_failover,
            Part::PowerOff => self.fast_failover && self.power_off_after.is_some(),
            Part::Restart => self.restart_broken_pods,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Part {
    Failover,
    PowerOff,
    Restart,
}

impl Part {
    pub const ALL: [Self; 3] = [Self::Failover, Self::PowerOff, Self::Restart];

    /// The name of its flag.
    pub fn label(self) -> &'static str {
        match self {
            Self::Failover => "fast-failover",
            Self::PowerOff => "power-off-unresponsive-after",
            Self::Restart => "restart-broken-pods",
        }
    }
}
