use std::time::Duration;

use berth_sim::{Arm, Cloud, Fault, FaultRule, VmKind};

use super::Azure;
use crate::support::{Reply, client};

async fn log_in(arm: &Arm, proof: &[(&str, &str)]) -> Reply {
    let url = format!("{}/{}/oauth2/v2.0/token", arm.endpoint(), Arm::TENANT_ID);
    let common = [
        ("grant_type", "client_credentials"),
        ("client_id", Arm::CLIENT_ID),
        ("scope", "https://management.example/.default"),
    ];
    let request = client().post(url).form(&[&common, proof].concat());
    Reply::to(request).await.unwrap()
}

#[tokio::test]
async fn only_the_right_secret_earns_a_token_and_only_a_live_token_is_served() {
    let mut azure = Azure::start(VmKind::Standalone).await;
    assert_eq!(log_in(&azure, &[("client_secret", "x")]).await.status, 401);
    for (lifetime, refusal) in [(3600, "200 none"), (0, "401 ExpiredAuthenticationToken")] {
        azure.set_token_lifetime(Duration::from_secs(lifetime));
        let granted = log_in(&azure, &[("client_secret", Arm::CLIENT_SECRET)]).await;
        assert_eq!(granted.json()["expires_in"], lifetime);
        azure.token = granted.json()["access_token"].as_str().unwrap().into();
        assert_eq!(azure.tokens_issued().last(), Some(&azure.token));
        assert_eq!(azure.get(azure.vm_id()).await.refusal(), refusal);
    }
    azure.token = "made-up".into();
    assert_eq!(azure.get(azure.vm_id()).await.status, 401);
}

#[tokio::test]
async fn an_assertion_is_recorded_and_can_go_stale() {
    let arm = Arm::start(VmKind::Standalone).await.unwrap();
    arm.inject(FaultRule::new(Fault::ServerError));
    let kind = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
    let proof = [("client_assertion_type", kind), ("client_assertion", "old")];
    assert_eq!(log_in(&arm, &proof).await.status, 200);
    assert_eq!(arm.token_requests()[0].form["client_assertion"], "old");
    arm.require_assertion("new");
    assert_eq!(log_in(&arm, &proof).await.status, 401);
}

#[tokio::test]
async fn a_managed_identity_needs_the_metadata_header() {
    let arm = Arm::start(VmKind::Standalone).await.unwrap();
    let query = "api-version=2019-08-01&resource=arm&client_id=mine";
    let url = format!("{}/metadata/identity/oauth2/token?{query}", arm.endpoint());
    assert_eq!(Reply::to(client().get(&url)).await.unwrap().status, 400);
    let request = client().get(&url).header("metadata", "true");
    assert!(Reply::to(request).await.unwrap().json()["expires_on"].is_string());
    assert_eq!(arm.token_requests()[1].form["client_id"], "mine");
}
