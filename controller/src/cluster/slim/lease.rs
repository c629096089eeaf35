//! The Leases through which kubelets show that they are alive.

use std::time::Duration;

use berth_state::NodeName;
use berth_state::recovery::{Lease, Renewal};
use serde::Deserialize;

use super::{Kind, Meta, Timestamp, Unused};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    renew_time: Option<Timestamp>,
    lease_duration_seconds: Option<u32>,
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
        let renewed = spec.renew_time.map_or(0, |Timestamp(time)| time.as_microsecond());
        let duration = spec.lease_duration_seconds.map(|it| Duration::from_secs(it.into()));
        Self::new(Renewal::new(renewed), duration.unwrap_or(Self::USUAL_DURATION))
    }
}
