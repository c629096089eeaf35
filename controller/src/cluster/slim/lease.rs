//! The Leases through which kubelets show that they are alive.

use std::time::Duration;

use berth_state::NodeName;
use berth_state::recovery::{Lease, Renewal};
use prost::Message;
use serde::Deserialize;

use super::{Kind, Meta, Timestamp, Unused};

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    #[prost(uint32, optional, tag = 2)]
    lease_duration_seconds: Option<u32>,
    #[prost(message, optional, tag = 4)]
    renew_time: Option<Timestamp>,
}

impl Kind for Lease {
    const NAME: &str = "Lease";
    const PATH: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
    type Key = NodeName;
    type Spec = Spec;
    type Status = Unused;

    fn key(meta: &Meta) -> NodeName {
        NodeName::new(&meta.name)
    }

    fn slim(_: Meta, spec: Spec, _: Unused) -> Self {
        let renewed = spec.renew_time.map_or(0, Timestamp::microseconds);
        let duration = spec.lease_duration_seconds.map(|it| Duration::from_secs(it.into()));
        Self::new(Renewal::new(renewed), duration.unwrap_or(Self::USUAL_DURATION))
    }
}
