//! Logging in. The simulator is also the login service and the managed-identity endpoint.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use berth_azure::Args;
use berth_contract::eventually;
use berth_sim::{Arm, CallKind, Cloud, Fault, FaultRule, Machine};
use berth_state::Reading;
use rcgen::{CertificateParams, KeyPair, PKCS_RSA_SHA256};
use serde_json::json;
use tempfile::NamedTempFile;

use crate::support::{Azure, args, assert_refused, hurried, skip};

fn file(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    file
}

async fn application_with(variable: &str, value: &str) -> Azure {
    let mut azure = Azure::plain().await;
    let variables = [
        ("AZURE_TENANT_ID", Arm::TENANT_ID),
        ("AZURE_CLIENT_ID", Arm::CLIENT_ID),
        (variable, value),
    ];
    azure.restart(&variables.into_iter().collect(), &args(&azure.arm));
    azure
}

async fn can_read(azure: &Azure, node: &Machine) -> bool {
    matches!(azure.verify(node).await, Reading::Found(_))
}

#[tokio::test]
async fn connecting_makes_no_call_and_many_calls_share_one_login() {
    let azure = Azure::plain().await;
    assert!(azure.arm.calls().is_empty());
    azure.apply(&azure.batch(&azure.node(8), &azure.disks(8), &[])).await;
    assert_eq!(azure.arm.token_requests().len(), 1);
}

#[tokio::test]
async fn the_workload_token_is_read_again_for_each_renewal() {
    let token = file("first\n");
    let azure =
        application_with("AZURE_FEDERATED_TOKEN_FILE", token.path().to_str().unwrap()).await;
    let node = azure.node(8);
    azure.arm.set_token_lifetime(Duration::from_secs(1));
    for assertion in ["first", "second"] {
        fs::write(&token, format!("{assertion}\n")).unwrap();
        azure.arm.require_assertion(assertion);
        let issued = azure.arm.tokens_issued().len();
        eventually(async || {
            can_read(&azure, &node).await && azure.arm.tokens_issued().len() > issued
        })
        .await;
    }
}

#[tokio::test]
async fn a_certificate_logs_in_with_a_signed_assertion() {
    let key = KeyPair::generate_for(&PKCS_RSA_SHA256).unwrap();
    let certificate = CertificateParams::default().self_signed(&key).unwrap();
    let pem = file(&(certificate.pem() + &key.serialize_pem()));
    let azure =
        application_with("AZURE_CLIENT_CERTIFICATE_PATH", pem.path().to_str().unwrap()).await;

    assert!(can_read(&azure, &azure.node(8)).await);

    let assertion = &azure.arm.token_requests()[0].form["client_assertion"];
    assert!(jsonwebtoken::decode_header(assertion).unwrap().x5t_s256.is_some());
}

#[tokio::test]
async fn a_managed_identity_is_chosen_by_client_id_by_resource_id_or_not_at_all() {
    for (identity, parameter) in [
        ("", None),
        ("client", Some("client_id")),
        ("/subscriptions/s/identity", Some("msi_res_id")),
    ] {
        let mut azure = Azure::plain().await;
        let config = json!({
            "aadClientId": "msi",
            "aadClientSecret": "msi",
            "useManagedIdentityExtension": true,
            "userAssignedIdentityID": identity,
        });
        let config = file(&config.to_string());
        let args = Args { azure_config: Some(config.path().into()), ..args(&azure.arm) };
        let variables = [("AZURE_POD_IDENTITY_AUTHORITY_HOST", azure.arm.endpoint())];
        azure.restart(&variables.into_iter().collect(), &args);

        assert!(can_read(&azure, &azure.node(8)).await);

        let mut query = azure.arm.token_requests().remove(0).form;
        query.remove("api-version");
        assert_eq!(query.remove("resource").unwrap(), "https://management.azure.com");
        let expected = parameter.map(|name| (name.to_owned(), identity.to_owned()));
        assert_eq!(query, expected.into_iter().collect());
    }
}

#[tokio::test]
async fn a_refused_login_gives_its_reason_and_is_not_tried_for_every_call() {
    let azure = application_with("AZURE_CLIENT_SECRET", "wrong").await;
    let outcomes = azure.apply(&azure.batch(&azure.node(8), &azure.disks(8), &[])).await;
    for outcome in outcomes.values() {
        assert_refused(outcome, "AADSTS7000215");
    }
    assert!(azure.arm.token_requests().len() < outcomes.len());
}

#[tokio::test]
async fn a_token_that_arm_rejects_is_replaced() {
    let azure = Azure::plain().await;
    let node = azure.node(8);
    assert!(can_read(&azure, &node).await);
    azure.arm.expire_tokens();
    eventually(async || can_read(&azure, &node).await).await;
    assert_eq!(azure.arm.tokens_issued().len(), 2);
}

#[tokio::test]
async fn a_token_is_used_on_while_its_renewal_fails() {
    let azure = Azure::plain().await;
    let node = azure.node(8);
    assert!(can_read(&azure, &node).await);
    azure.arm.inject(FaultRule::new(Fault::ServerError).on(CallKind::Token));
    skip(Duration::from_secs(40 * 60)).await;

    assert!(can_read(&azure, &node).await);
    eventually(async || azure.count("Token") == 2).await;
    assert!(can_read(&azure, &node).await);
}

#[tokio::test]
async fn a_hanging_login_holds_up_no_caller_with_a_valid_token() {
    let azure = Azure::plain().await;
    let node = azure.node(8);
    assert!(can_read(&azure, &node).await);
    let hang = Fault::Delay(Duration::from_secs(15));
    azure.arm.inject(FaultRule::new(hang).on(CallKind::Token));
    skip(Duration::from_secs(40 * 60)).await;

    assert!(can_read(&azure, &node).await);
    assert_eq!(azure.arm.tokens_issued().len(), 1);

    hurried(eventually(async || azure.arm.tokens_issued().len() == 2)).await;
}

#[tokio::test]
async fn no_token_or_secret_is_logged_at_trace_level() {
    let log = NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt()
        .with_max_level(tracing::Level::TRACE)
        .with_writer(Arc::new(log.reopen().unwrap()));
    // For the whole process, since a subscriber of one thread can miss call sites that others hit first.
    tracing::subscriber::set_global_default(subscriber.finish()).unwrap();
    let assertion = "simulated-federated-token";
    let token = file(assertion);
    let mut secrets = vec![Arm::CLIENT_SECRET.to_owned(), assertion.to_owned()];

    for (variable, value) in [
        ("AZURE_CLIENT_SECRET", Arm::CLIENT_SECRET),
        ("AZURE_CLIENT_SECRET", &format!("{}-mistyped", Arm::CLIENT_SECRET)),
        ("AZURE_FEDERATED_TOKEN_FILE", token.path().to_str().unwrap()),
    ] {
        let azure = application_with(variable, value).await;
        let outcome = azure.attach(&azure.node(8), &azure.arm.add_disk()).await;
        tracing::info!(?outcome);
        secrets.extend(azure.arm.tokens_issued());
    }

    let log = String::from_utf8_lossy(&fs::read(&log).unwrap()).into_owned();
    assert!(log.contains("azure_core::policies") && log.contains("typespec"), "the SDKs did log");
    assert_eq!(secrets.len(), 4);
    assert!(secrets.iter().all(|secret| !log.contains(secret)));
}
