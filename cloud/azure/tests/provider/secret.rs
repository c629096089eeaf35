//! The configuration in a Kubernetes Secret.

use berth_azure::Flags;
use berth_provider::Environment;
use berth_sim::{Arm, Cloud};
use berth_state::{Failure, Reading};
use serde_json::json;

use crate::support::{Azure, args};

const USUAL: &str = "kube-system/azure-cloud-provider/cloud-config";

fn config(client_secret: &str) -> Vec<u8> {
    let config = json!({
        "tenantId": Arm::TENANT_ID,
        "aadClientId": Arm::CLIENT_ID,
        "aadClientSecret": client_secret,
        "subscriptionId": Arm::SUBSCRIPTION,
        "resourceGroup": Arm::GROUP,
    });
    config.to_string().into_bytes()
}

fn flags(azure: &Azure, secret: Option<&str>) -> Flags {
    let mut flags = Flags::from(args(&azure.arm));
    flags.azure_config_secret = secret.map(str::to_owned);
    flags
}

/// Connects anew, and reads a VM.
async fn log_in(azure: &mut Azure, flags: &Flags, environment: &Environment) -> Result<(), String> {
    let connected = flags.connect_in(environment, azure.host.clone()).await;
    azure.fixture.provider = connected.map_err(|error| error.0)?;
    assert_eq!(azure.verify(&azure.node(8)).await, Reading::Found(Vec::new()));
    Ok(())
}

#[tokio::test]
async fn the_drivers_secret_is_all_that_is_needed() {
    let mut azure = Azure::plain().await;
    azure.host.set_secret(USUAL, Ok(config(Arm::CLIENT_SECRET)));
    let flags = flags(&azure, None);
    log_in(&mut azure, &flags, &Environment::default()).await.unwrap();
    assert!(azure.provider.dialect().machine(&"n1".into(), None).is_ok());
}

#[tokio::test]
async fn a_file_goes_before_the_usual_secret_and_after_a_named_one() {
    let (mut azure, file) = (Azure::plain().await, tempfile::NamedTempFile::new().unwrap());
    let environment =
        [("AZURE_CREDENTIAL_FILE", file.path().to_str().unwrap())].into_iter().collect();
    azure.host.set_secret(USUAL, Ok(config("wrong")));
    azure.host.set_secret("disks/azure/cloud-config", Ok(config(Arm::CLIENT_SECRET)));
    for (in_file, named) in [(Arm::CLIENT_SECRET, None), ("wrong", Some("disks/azure"))] {
        std::fs::write(&file, config(in_file)).unwrap();
        let flags = flags(&azure, named);
        log_in(&mut azure, &flags, &environment).await.unwrap();
    }
}

#[tokio::test]
async fn the_usual_secret_never_displaces_the_environments_identity() {
    let workload = b"useFederatedWorkloadIdentityExtension: true\naadFederatedTokenFile: /none";
    for secret in [Ok(workload.to_vec()), Ok(b"{".to_vec()), Err(Failure::new("forbidden"))] {
        let mut azure = Azure::plain().await;
        azure.host.set_secret(USUAL, secret);
        let (flags, environment) =
            (flags(&azure, None), azure.arm.berth_env().into_iter().collect());
        log_in(&mut azure, &flags, &environment).await.unwrap();
    }
}

#[tokio::test]
async fn a_secret_that_cannot_be_used_is_named_with_the_cause_and_not_quoted() {
    let mut azure = Azure::plain().await;
    azure.host.set_secret(USUAL, Err(Failure::new("forbidden")));
    azure.host.set_secret("a/broken/cloud-config", Ok(b"{\"aadClientSecret\": \"hunter2".to_vec()));
    for (named, cause) in [
        (None, "cannot read the Secret kube-system/azure-cloud-provider: forbidden"),
        (Some("a/missing"), "cannot read the Secret a/missing: it does not exist"),
        (Some("a/broken"), "cannot use the Secret a/broken: it is not a JSON or YAML object"),
        (Some("a/../b"), "must be NAMESPACE/NAME"),
        (Some(""), "no Azure credential"),
    ] {
        let flags = flags(&azure, named);
        let error = log_in(&mut azure, &flags, &Environment::default()).await.unwrap_err();
        assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
    }
}
