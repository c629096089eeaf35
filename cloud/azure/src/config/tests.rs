//! These tests only read settings. Nothing here makes a client.

use super::*;

const APPLICATION: &str = "tenantId: t\naadClientId: c\n";

fn load(file: Option<&[u8]>, variables: &[(&str, &str)], args: Args) -> Result<Config, String> {
    let folder = tempfile::tempdir().unwrap();
    let azure_config = file.map(|bytes| {
        let path = folder.path().join("azure.json");
        std::fs::write(&path, bytes).unwrap();
        path
    });
    let environment = variables.iter().copied().collect();
    Config::load(&Args { azure_config, ..args }, &environment).map_err(|error| error.0)
}

fn from_file(text: &str, variables: &[(&str, &str)]) -> Result<Config, String> {
    load(Some(text.as_bytes()), variables, Args::default())
}

fn login(text: &str, variables: &[(&str, &str)]) -> String {
    from_file(text, variables).unwrap().login.to_string()
}

#[test]
fn the_first_credential_in_the_drivers_order_is_used() {
    let mut text = APPLICATION.to_owned();
    for (line, expected) in [
        ("aadClientCertPath: /c", "client certificate"),
        ("aadClientSecret: s", "client secret"),
        ("useManagedIdentityExtension: true", "system-assigned"),
        ("userAssignedIdentityID: u", "managed identity u"),
        ("aadFederatedTokenFile: /t", "managed identity u"),
        ("useFederatedWorkloadIdentityExtension: true", "workload identity"),
    ] {
        text = format!("{text}{line}\n");
        assert!(login(&text, &[]).contains(expected), "{line}");
    }
}

#[test]
fn the_environment_beats_the_file_unless_it_is_empty() {
    let text = format!("{APPLICATION}aadClientSecret: s");
    let variables = [(CLIENT.0, "other\n"), (TENANT.0, ""), (TOKEN_FILE.0, "/t")];
    let expected =
        "workload identity of client other in tenant t at https://login.microsoftonline.com";
    assert_eq!(login(&text, &variables), expected);
}

#[test]
fn a_client_id_alone_names_a_managed_identity() {
    let config = load(None, &[(CLIENT.0, "c")], Args::default()).unwrap();
    assert_eq!(config.login.to_string(), "managed identity c");
}

#[test]
fn what_is_missing_or_wrong_is_named() {
    for (text, field) in [
        ("aadClientId: c\naadClientSecret: s", "tenantId"),
        ("tenantId: t\naadClientSecret: s", "aadClientId"),
        ("tenantId: t\naadClientId: msi\naadClientSecret: msi", "useManagedIdentityExtension"),
        ("tenantId: t/..\naadClientId: c\naadClientSecret: s", "tenantId"),
        ("useFederatedWorkloadIdentityExtension: true", "aadFederatedTokenFile"),
        ("cloud: AzureStackCloud", "cloud"),
        ("resourceManagerEndpoint: http://arm.invalid", "resourceManagerEndpoint"),
    ] {
        let message = from_file(text, &[]).unwrap_err();
        assert!(message.contains(field), "{message}");
    }
    assert!(load(None, &[], Args::default()).unwrap_err().contains(SECRET.0));
}

#[test]
fn a_cloud_is_known_by_its_name_or_by_its_authority() {
    let text = format!("{APPLICATION}aadClientSecret: s\n");
    for cloud in &CLOUDS {
        let named = from_file(&format!("{text}cloud: {}", cloud.names[0].to_uppercase()), &[]);
        let implied = from_file(&text, &[("AZURE_AUTHORITY_HOST", cloud.authority)]);
        for config in [named.unwrap(), implied.unwrap()] {
            assert_eq!(config.resource_manager.to_string(), cloud.resource_manager);
            assert!(config.scope.starts_with(cloud.resource_manager));
            assert!(config.login.to_string().ends_with(cloud.authority));
        }
    }
}

#[test]
fn flags_beat_everything() {
    let text = format!("{APPLICATION}aadClientSecret: s\nresourceManagerEndpoint: file.invalid");
    let args = Args {
        azure_resource_manager_endpoint: Some("https://arm.invalid/".into()),
        azure_authority_host: Some("login.invalid".into()),
        ..Args::default()
    };
    let variables = [("AZURE_AUTHORITY_HOST", "variable.invalid")];
    let config = load(Some(text.as_bytes()), &variables, args).unwrap();
    assert_eq!(config.resource_manager.to_string(), "https://arm.invalid");
    assert!(config.login.to_string().ends_with("https://login.invalid"));
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let text = "\u{feff}{\r\n\t\"TenantID\": \"t\",\r\n\t\"aadClientId\": \"c\",\r\n\t\"aadClientSecret\": \"s\"\r\n}";
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let expected = login(&format!("{APPLICATION}aadClientSecret: s"), &[]);
    for bytes in [text.as_bytes(), &utf16] {
        let config = load(Some(bytes), &[], Args::default()).unwrap();
        assert_eq!(config.login.to_string(), expected);
    }
}

#[test]
fn a_named_file_must_exist() {
    let variables = [("AZURE_CREDENTIAL_FILE", "/nonexistent/azure.json"), (CLIENT.0, "c")];
    let message = load(None, &variables, Args::default()).unwrap_err();
    assert!(message.contains("/nonexistent/azure.json"), "{message}");
}

#[test]
fn debug_output_holds_no_secret() {
    let config = from_file(&format!("{APPLICATION}aadClientSecret: hunter2"), &[]).unwrap();
    assert!(!format!("{config:?}").contains("hunter2"));
}
