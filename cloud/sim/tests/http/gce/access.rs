use std::{collections::HashMap, fs, path::Path};

use berth_sim::{Cloud, Fault, FaultRule, Gce, PdSpec, Permission, QuotaGroup};
use serde_json::Value;

use super::Google;
use crate::support::{Reply, client};

const THROTTLED: &str = "403 rateLimitExceeded";

fn variable(gce: &Gce, name: &str) -> String {
    HashMap::<_, _>::from_iter(gce.berth_env()).remove(name).unwrap()
}

async fn accepts_token_of(g: &mut Google, grant: Reply) -> bool {
    g.token = grant.json()["access_token"].as_str().unwrap().to_owned();
    g.get(&g.vm.node_id, &[]).await.status == 200
}

#[tokio::test]
async fn the_credentials_file_buys_a_new_token_after_a_revocation() {
    let mut g = Google::start().await;
    g.gce.revoke_tokens();
    assert_eq!(g.get(&g.vm.node_id, &[]).await.reason(), "401 authError");

    let file = fs::read(variable(&g.gce, "GOOGLE_APPLICATION_CREDENTIALS")).unwrap();
    let mut grant: Value = serde_json::from_slice(&file).unwrap();
    grant["grant_type"] = "refresh_token".into();
    let uri = grant["token_uri"].as_str().unwrap().to_owned();
    assert!(uri.starts_with(&g.gce.endpoint()));
    let granted = Reply::to(client().post(&uri).json(&grant)).await.unwrap();
    assert!(accepts_token_of(&mut g, granted).await);

    grant["refresh_token"] = "wrong".into();
    let refused = Reply::to(client().post(&uri).json(&grant)).await.unwrap();
    assert_eq!(refused.json()["error"], "invalid_grant");
}

#[tokio::test]
async fn the_credentials_file_goes_with_its_cloud() {
    let gce = Gce::start().await.unwrap();
    let path = variable(&gce, "GOOGLE_APPLICATION_CREDENTIALS");
    assert!(Path::new(&path).exists());
    drop(gce);
    assert!(!Path::new(&path).exists());
}

#[tokio::test]
async fn the_metadata_server_gives_a_token_only_with_its_header() {
    let mut g = Google::start().await;
    let host = variable(&g.gce, "GCE_METADATA_HOST");
    let url = format!("http://{host}/computeMetadata/v1/instance/service-accounts/default/token");
    assert_eq!(Reply::to(client().get(&url)).await.unwrap().status, 403);
    let granted = Reply::to(client().get(&url).header("Metadata-Flavor", "Google")).await;
    assert!(accepts_token_of(&mut g, granted.unwrap()).await);
}

#[tokio::test]
async fn a_missing_permission_is_named_and_spoils_nothing_else() {
    let g = Google::start().await;
    g.gce.deny(Permission::DisksUse);
    let reply = g.attach(&g.vm, &g.disk).await;
    assert_eq!(reply.reason(), "403 forbidden");
    assert!(reply.body.contains("'compute.disks.use'"));
    assert_eq!(g.attach_read_only(&g.vm, &g.disk).await.status, 200);
}

#[tokio::test]
async fn a_denied_project_lends_no_disk_until_it_is_allowed() {
    let g = Google::start().await;
    let disk = g.gce.add_disk_with(PdSpec { project: "other", ..PdSpec::default() });
    g.gce.deny_project("other");
    assert_eq!(g.get(&disk.handle, &[]).await.reason(), "403 forbidden");
    assert_eq!(g.attach(&g.vm, &disk).await.reason(), "403 forbidden");
    g.gce.allow_all();
    assert_eq!(g.attach(&g.vm, &disk).await.status, 200);
}

#[tokio::test]
async fn a_spent_quota_stops_one_group_in_one_region_until_the_minute_ends() {
    let g = Google::start().await;
    let far = g.gce.add_machine_in(Gce::PROJECT, "europe-west1-b", "far", 1);
    g.gce.set_quota(QuotaGroup::Reads, 1);
    assert_eq!(g.get(&g.vm.node_id, &[]).await.status, 200);
    let reply = g.get(&g.disk.handle, &[]).await;
    assert_eq!((reply.reason().as_str(), reply.header("retry-after")), (THROTTLED, None));

    assert_eq!(g.get(&far.node_id, &[]).await.status, 200);
    assert_eq!(g.ending(&g.attach(&g.vm, &g.disk).await).await, "ok");
    g.gce.end_quota_minute();
    assert_eq!(g.get(&g.vm.node_id, &[]).await.status, 200);
    g.gce.enforce_quotas(false);
    assert_eq!(g.get(&g.vm.node_id, &[]).await.status, 200);
}

#[tokio::test]
async fn injected_refusals_use_googles_messages() {
    let g = Google::start().await;
    for (fault, reason) in [
        (Fault::Forbidden, "403 forbidden"),
        (Fault::Throttle { retry_after: None }, THROTTLED),
        (Fault::ServerError, "500 internalError"),
    ] {
        g.gce.inject(FaultRule::new(fault).times(1));
        assert_eq!(g.attach(&g.vm, &g.disk).await.reason(), reason);
    }
    assert_eq!(g.gce.holders(&g.disk), []);
}
