//! What only the leader knows, left on its Lease for the next leader and the one-shot commands.

use std::collections::BTreeMap;

use berth_state::recovery::{Restarts, Settings};
use berth_state::{DriverName, ForcedNodes, Policy};
use k8s_openapi::api::coordination::v1::Lease;
use serde::{Deserialize, Serialize};

use super::Findings;

const ANNOTATION: &str = "berth/leader";

/// A stored format: fields may be added with a default, never renamed or removed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct LeaderRecord {
    pub policy: Policy,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recovery: Option<Settings>,
    #[serde(flatten)]
    pub counted: Counted,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub installation: Option<Installation>,
    #[serde(skip_serializing_if = "is_default")]
    pub findings: Findings,
}

/// What the commands need to know of the leader's flags. It holds no endpoint and no credential.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Installation {
    pub version: String,
    /// `NAMESPACE/NAME`
    pub pod: Option<String>,
    pub http_port: Option<u16>,
    /// The namespace of each served driver's stock attacher Lease.
    pub drivers: BTreeMap<DriverName, String>,
}

/// What counts against a limit, so that a new leader does not start the limits afresh.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Counted {
    pub forced: ForcedNodes,
    #[serde(skip_serializing_if = "is_default")]
    pub restarts: Restarts,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl LeaderRecord {
    pub(crate) fn on(lease: &Lease) -> Option<Self> {
        serde_json::from_str(lease.metadata.annotations.as_ref()?.get(ANNOTATION)?).ok()
    }

    /// Takes over what the last leader counted, and the outages that it had begun to follow.
    pub(super) fn inherit(&mut self, last: Self) {
        self.counted = last.counted;
        self.findings = Findings { outages: last.findings.outages, ..Findings::default() };
    }

    pub(super) fn store_on(&self, lease: &mut Lease) {
        let annotations = lease.metadata.annotations.get_or_insert_default();
        annotations.insert(ANNOTATION.into(), serde_json::json!(self).to_string());
    }
}

#[cfg(test)]
mod tests {
    use berth_state::NodeName;
    use proptest::collection::btree_map;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn the_stored_record_opens_whole() {
        let stored = serde_json::json!({
            "policy": {
                "mode": "attacher", "forceDetachOnTimeout": false, "forceDetachRunning": true,
                "fenceNodes": true, "recoverDangling": true, "maxForcedNodes": 3,
            },
            "forced": {"fenced": {"n1": 1}, "timedOut": {"n2": 2}},
        });
        let mut lease = Lease::default();
        serde_json::from_value::<LeaderRecord>(stored.clone()).unwrap().store_on(&mut lease);
        assert_eq!(serde_json::json!(LeaderRecord::on(&lease)), stored);
    }

    #[test]
    fn the_stored_record_of_recovery_opens_whole() {
        let recovery = serde_json::json!({
            "lease": "kube-system/berth", "fastFailover": true, "restartBrokenPods": true,
            "powerOffAfter": {"secs": 45, "nanos": 0}, "powerOffNodeSelector": "pool=db",
            "maxPoweredOffNodes": 2, "namespaces": ["prod"], "podSelector": "app", "ownNode": "n3",
        });
        let restarts = serde_json::json!({"nodes": {"n1": 1}, "disks": {"vol-1": [1, 2]}});
        let stored = serde_json::json!({"recovery": recovery, "restarts": restarts});
        let opened = serde_json::json!(serde_json::from_value::<LeaderRecord>(stored).unwrap());
        assert_eq!([&opened["recovery"], &opened["restarts"]], [&recovery, &restarts]);
    }

    #[test]
    fn the_stored_findings_open_whole() {
        let installation = serde_json::json!({
            "version": "0.1.0", "pod": "berth/berth-0", "httpPort": 8080, "drivers": {"d": "ns"},
        });
        let findings = serde_json::json!({
            "verified": {"d": 5, "e": null},
            "disagreements": [{"volume": "pv", "node": "n1", "kind": "moved", "message": "text"}],
            "power": {"n1": {"machine": "i-1", "state": "stopped", "at": 6}},
            "outages": {"pv": {"cause": "node-down", "node": "n1", "since": 4}},
            "omitted": 3,
        });
        let stored = serde_json::json!({"installation": installation, "findings": findings});
        let opened = serde_json::json!(serde_json::from_value::<LeaderRecord>(stored).unwrap());
        assert_eq!([&opened["installation"], &opened["findings"]], [&installation, &findings]);
    }

    fn records() -> impl Strategy<Value = LeaderRecord> {
        let nodes = || btree_map(".{0,8}".prop_map(NodeName::new), any::<u64>(), 0..3);
        (any::<(bool, usize)>(), nodes(), nodes()).prop_map(
            |((fence_nodes, max_forced_nodes), fenced, timed_out)| LeaderRecord {
                // The sync period is not stored.
                policy: Policy { fence_nodes, max_forced_nodes, ..Policy::default() },
                recovery: Some(Settings::default()),
                counted: Counted {
                    forced: ForcedNodes { fenced, timed_out },
                    ..Counted::default()
                },
                ..LeaderRecord::default()
            },
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_record_reads_back_whole_or_when_cut_short_not_at_all(
            record in records(),
            cut in any::<prop::sample::Index>(),
        ) {
            let mut lease = Lease::default();
            record.store_on(&mut lease);
            prop_assert_eq!(LeaderRecord::on(&lease), Some(record));

            let text = lease.metadata.annotations.as_mut().unwrap().get_mut(ANNOTATION).unwrap();
            text.truncate(text.floor_char_boundary(cut.index(text.len())));
            prop_assert_eq!(LeaderRecord::on(&lease), None);
        }
    }
}
