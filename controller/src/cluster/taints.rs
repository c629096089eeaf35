//! Berth's taints: how to recognize them, who tolerates them, and how to write them.

use berth_state::Revision;
use prost::Message;
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::Request;
use super::keys::{OUT_OF_SERVICE_TAINT, OWN_TAINT_VALUE, RESTART_TAINT};
use super::raw::{items, text};
use super::requests::{precondition, timestamp};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum OwnTaint {
    /// It evicts pods, and is only for a node that is not Ready.
    Fence,
    /// It lets the stock controller detach while the node still looks Ready.
    Failover,
    /// It must not be out-of-service, or the stock controller would skip the unmount.
    Restart,
}

#[derive(Deserialize, Message)]
#[serde(default)]
pub(crate) struct Taint {
    #[prost(string, tag = 1)]
    key: String,
    #[prost(string, tag = 2)]
    value: String,
    #[prost(string, tag = 3)]
    effect: String,
}

impl OwnTaint {
    pub(crate) const ALL: [Self; 3] = [Self::Fence, Self::Failover, Self::Restart];

    pub(crate) fn key(self) -> &'static str {
        if self == Self::Restart { RESTART_TAINT } else { OUT_OF_SERVICE_TAINT }
    }

    pub(crate) fn effect(self) -> &'static str {
        if self == Self::Fence { "NoExecute" } else { "NoSchedule" }
    }

    pub(crate) fn taint(self) -> Taint {
        Taint {
            key: self.key().into(),
            value: OWN_TAINT_VALUE.into(),
            effect: self.effect().into(),
        }
    }

    pub(crate) fn is_among(self, taints: &[Taint]) -> bool {
        taints.iter().any(|it| self.has_place_of(it) && it.value == OWN_TAINT_VALUE)
    }

    /// A node has at most one taint with each key and effect.
    fn has_place_of(self, taint: &Taint) -> bool {
        taint.key == self.key() && taint.effect == self.effect()
    }
}

impl Taint {
    pub(crate) fn of(value: &Value) -> Self {
        Self::deserialize(value).unwrap_or_default()
    }

    pub(crate) fn is_anothers_out_of_service(&self) -> bool {
        self.key == OUT_OF_SERVICE_TAINT && self.value != OWN_TAINT_VALUE
    }

    pub(crate) fn keeps_away(&self, pod: &Value) -> bool {
        self.effect != "PreferNoSchedule"
            && !items(&pod["spec"]["tolerations"]).any(|it| self.is_tolerated_by(it))
    }

    fn is_tolerated_by(&self, toleration: &Value) -> bool {
        let is_any_or = |field: &str, own: &str| ["", own].contains(&text(&toleration[field]));
        is_any_or("effect", &self.effect)
            && is_any_or("key", &self.key)
            && (toleration["operator"] == "Exists" || text(&toleration["value"]) == self.value)
    }
}

/// The patch that adds or removes these taints together with an annotation. Taints are one atomic
/// list, so the others are sent back as `node` has them.
pub(super) fn patch(
    path: String,
    node: &Value,
    at: &Revision,
    wanted: &[(OwnTaint, bool)],
    (annotation, value): (&str, Option<String>),
) -> Request {
    let mut metadata = precondition(at);
    metadata["annotations"] = json!({ annotation: value });
    let taints = changed(items(&node["spec"]["taints"]).cloned().collect(), wanted);
    Request::strategic_patch(path, json!({"metadata": metadata, "spec": {"taints": taints}}))
}

fn changed(mut taints: Vec<Value>, wanted: &[(OwnTaint, bool)]) -> Vec<Value> {
    for &(own, is_wanted) in wanted {
        if !is_wanted {
            taints.retain(|it| !own.is_among(&[Taint::of(it)]));
        } else if !taints.iter().any(|it| own.has_place_of(&Taint::of(it))) {
            let now = timestamp(jiff::Timestamp::now().as_second());
            let (key, effect) = (own.key(), own.effect());
            taints.push(
                json!({"key": key, "value": OWN_TAINT_VALUE, "effect": effect, "timeAdded": now}),
            );
        }
    }
    taints
}

#[cfg(test)]
mod tests {
    use super::*;

    fn out_of_service(value: &str, effect: &str) -> Value {
        json!({"key": OUT_OF_SERVICE_TAINT, "value": value, "effect": effect})
    }

    #[test]
    fn lifting_one_taint_leaves_berths_other_one_and_everybody_elses() {
        let (fence, failover) =
            (out_of_service("berth", "NoExecute"), out_of_service("berth", "NoSchedule"));
        let both = vec![fence.clone(), failover.clone()];
        assert_eq!(changed(both.clone(), &[(OwnTaint::Fence, false)]), [failover]);
        assert_eq!(changed(both, &[(OwnTaint::Failover, false)]), [fence]);
        let by_hand = vec![out_of_service("nodeshutdown", "NoSchedule")];
        assert_eq!(changed(by_hand.clone(), &[(OwnTaint::Failover, false)]), by_hand);
    }

    #[test]
    fn a_key_and_effect_that_are_taken_are_not_added_again() {
        let by_hand = vec![out_of_service("nodeshutdown", "NoSchedule")];
        assert_eq!(changed(by_hand.clone(), &[(OwnTaint::Failover, true)]), by_hand);
        assert_eq!(changed(by_hand, &[(OwnTaint::Restart, true)]).len(), 2);
    }

    #[test]
    fn tolerations_match_as_the_scheduler_matches_them() {
        let tolerates = |toleration: Value| {
            !OwnTaint::Failover.taint().keeps_away(&json!({"spec": {"tolerations": [toleration]}}))
        };
        assert!(tolerates(json!({"operator": "Exists"})));
        assert!(tolerates(json!({"operator": "Exists", "effect": "NoSchedule"})));
        assert!(tolerates(json!({"key": OUT_OF_SERVICE_TAINT, "value": "berth"})));
        assert!(!tolerates(json!({"operator": "Exists", "effect": "NoExecute"})));
        assert!(!tolerates(json!({"key": OUT_OF_SERVICE_TAINT, "value": "nodeshutdown"})));
        assert!(!tolerates(json!({"key": "node.kubernetes.io/unreachable", "operator": "Exists"})));
    }
}
