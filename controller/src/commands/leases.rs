//! Who holds a Lease. A single read cannot see a Lease expire, so this has to trust the clocks.

use berth_state::Mode;
use k8s_openapi::api::coordination::v1::Lease;

use crate::cli::LeaseFlags;
use crate::cluster::api::{Api, Error, escape};
use crate::cluster::raw::{self, Selector};
use crate::election::LeaderRecord;

const GROUP: &str = "/apis/coordination.k8s.io/v1";

pub(super) struct Leader {
    pub identity: String,
    pub record: LeaderRecord,
}

/// A Berth in attacher or controller mode is preferred to a monitor. Each may read only its own
/// Lease, so one refusal is not an error if the other Lease is held.
pub(super) async fn leader(api: &Api, flags: &LeaseFlags) -> Result<Option<Leader>, Error> {
    let mut refusal = None;
    for mode in [Mode::Controller, Mode::Monitor] {
        match held(api, &flags.leader_elect_resource_namespace, flags.name_in(mode)).await {
            Ok(Some((identity, lease))) => {
                if let Some(record) = LeaderRecord::on(&lease) {
                    return Ok(Some(Leader { identity, record }));
                }
            }
            Ok(None) => {}
            Err(error) => refusal = refusal.or(Some(error)),
        }
    }
    refusal.map_or(Ok(None), Err)
}

/// A Lease and its holder, if the holder renewed it recently.
pub(super) async fn held(
    api: &Api,
    namespace: &str,
    name: &str,
) -> Result<Option<(String, Lease)>, Error> {
    let (namespace, name) = (escape(namespace), escape(name));
    let path = format!("{GROUP}/namespaces/{namespace}/leases/{name}");
    let lease: Lease = serde_json::from_value(raw::get(api, path).await?).unwrap_or_default();
    Ok(live_holder(&lease).map(|holder| (holder, lease)))
}

/// Each namespace in which a Lease of this name is held, with the holder.
pub(super) async fn held_anywhere(api: &Api, name: &str) -> Result<Vec<(String, String)>, Error> {
    let named = format!("metadata.name={name}");
    let held = |lease| {
        let lease: Lease = serde_json::from_value(lease).ok()?;
        let holder = live_holder(&lease)?;
        Some((lease.metadata.namespace?, holder))
    };
    raw::list(api, &format!("{GROUP}/leases"), Selector::Fields(&named), held).await
}

fn live_holder(lease: &Lease) -> Option<String> {
    let spec = lease.spec.as_ref()?;
    let expiry = spec.renew_time.as_ref()?.0.as_second() + i64::from(spec.lease_duration_seconds?);
    let is_live = jiff::Timestamp::now().as_second() <= expiry;
    spec.holder_identity.clone().filter(|holder| is_live && !holder.is_empty())
}
