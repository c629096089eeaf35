//! Who holds a Lease. A single read cannot see a Lease expire, so this has to trust the clocks.

use berth_state::{LeaseName, Mode};
use k8s_openapi::api::coordination::v1::Lease;

use crate::cli::LeaseFlags;
use crate::cluster::api::{Api, Error, escape};
use crate::cluster::raw::{self, Selector};
use crate::election::LeaderRecord;

const GROUP: &str = "/apis/coordination.k8s.io/v1";

/// The Berth that leads, or that led last.
pub(super) struct Leader {
    /// `None` if the Lease was released or has run out.
    pub identity: Option<String>,
    pub lease: LeaseName,
    pub record: LeaderRecord,
}

impl Leader {
    fn on(lease: &Lease) -> Option<Self> {
        let (namespace, name) = (lease.metadata.namespace.as_ref()?, lease.metadata.name.as_ref()?);
        let name = LeaseName::new(format!("{namespace}/{name}"));
        Some(Self { identity: live_holder(lease), lease: name, record: LeaderRecord::on(lease)? })
    }

    pub(super) fn pod(&self) -> Option<(&str, &str)> {
        self.record.installation.as_ref()?.pod.as_ref()?.split_once('/')
    }
}

/// One that leads is preferred, and then one that attaches to a monitor. Each may read only its own
/// Lease, so one refusal is not an error if the other Lease is held.
pub(super) async fn leader(api: &Api, flags: &LeaseFlags) -> Result<Option<Leader>, Error> {
    let (mut found, mut refusals) = (Vec::new(), Vec::new());
    for mode in [Mode::Controller, Mode::Monitor] {
        match get(api, flags.namespace(), flags.name_in(mode)).await {
            Ok(lease) => found.extend(Leader::on(&lease).map(|leader| (leader, lease))),
            Err(error) => refusals.push(error),
        }
    }
    let is_led = |found: &[(Leader, Lease)]| found.iter().any(|(it, _)| it.identity.is_some());
    if !is_led(&found) && !flags.names_a_lease() {
        let leader = |lease| {
            let lease = serde_json::from_value(lease).ok()?;
            Leader::on(&lease).map(|leader| (leader, lease))
        };
        // Only there: whoever owns another namespace could make a Lease that misleads.
        let leases = format!("{GROUP}/namespaces/kube-system/leases");
        found.extend(raw::list(api, &leases, Selector::All, leader).await.unwrap_or_default());
    }
    // Berth's own role may get only the Lease of its mode.
    if let ([refusal, _], []) = (&refusals[..], &found[..]) {
        return Err(refusal.clone());
    }
    let best = found.into_iter().max_by_key(|(it, lease)| {
        let is_live = it.identity.is_some();
        let renewed = lease.spec.as_ref().and_then(|it| it.renew_time.as_ref()).map(|it| it.0);
        (is_live, is_live && it.record.policy.mode != Mode::Monitor, renewed)
    });
    Ok(best.map(|(leader, _)| leader))
}

/// The holder of a Lease, if it renewed it recently.
pub(super) async fn holder(
    api: &Api,
    namespace: &str,
    name: &str,
) -> Result<Option<String>, Error> {
    Ok(live_holder(&get(api, namespace, name).await?))
}

async fn get(api: &Api, namespace: &str, name: &str) -> Result<Lease, Error> {
    let path = format!("{GROUP}/namespaces/{}/leases/{}", escape(namespace), escape(name));
    Ok(serde_json::from_value(raw::get(api, path).await?).unwrap_or_default())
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
