//! The ways to log in, each mapped to a credential of `azure_identity`.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use azure_identity::{
    AzureCliCredential, ClientAssertion, ClientAssertionCredential,
    ClientAssertionCredentialOptions, ClientSecretCredential, ClientSecretCredentialOptions,
    ManagedIdentityCredential, ManagedIdentityCredentialOptions, UserAssignedId,
};
use azure_identity_core::cloud::CloudConfiguration;
use azure_identity_core::credentials::{Secret, TokenCredential};
use azure_identity_core::http::{ClientMethodOptions, ClientOptions, RetryOptions, Transport};
use berth_provider::http::Endpoint;
use berth_provider::text;
use berth_state::Failure;

use super::certificate::Certificate;
use super::transport::LoginTransport;

#[derive(Debug)]
pub(crate) enum Login {
    Managed {
        endpoint: Endpoint,
        /// A client ID or a resource ID. Without one, the system-assigned identity.
        user_assigned: Option<String>,
    },
    Application {
        authority: Endpoint,
        tenant: String,
        client: String,
        proof: Proof,
    },
    /// The person who has run `az login`. That program picks its own authority.
    Cli {
        authority: Endpoint,
    },
}

#[derive(Debug)]
pub(crate) enum Proof {
    FederatedToken(PathBuf),
    Secret(Secret),
    Certificate(PathBuf),
}

impl Login {
    pub(super) fn endpoint(&self) -> &Endpoint {
        match self {
            Self::Managed { endpoint, .. } => endpoint,
            Self::Application { authority, .. } | Self::Cli { authority } => authority,
        }
    }

    /// A credential for one login, from what the files hold now.
    pub(super) fn credential(
        &self,
        transport: &Arc<LoginTransport>,
    ) -> Result<Arc<dyn TokenCredential>, Failure> {
        let client_options = ClientOptions {
            transport: Some(Transport::new(transport.clone())),
            retry: RetryOptions::none(),
            // The transport picks the host. Naming any cloud keeps the SDK out of the environment.
            cloud: Some(Arc::new(CloudConfiguration::AzurePublic)),
            ..ClientOptions::default()
        };
        let (authority, tenant, client, proof) = match self {
            Self::Managed { user_assigned, .. } => {
                let options = ManagedIdentityCredentialOptions {
                    user_assigned_id: user_assigned.clone().map(user_assigned_id),
                    client_options,
                };
                return Ok(ManagedIdentityCredential::new(Some(options)).map_err(Failure::new)?);
            }
            Self::Cli { .. } => return Ok(AzureCliCredential::new(None).map_err(Failure::new)?),
            Self::Application { authority, tenant, client, proof } => {
                (authority, tenant, client.clone(), proof)
            }
        };
        let assertion = match proof {
            Proof::Secret(secret) => {
                let options = Some(ClientSecretCredentialOptions { client_options });
                let credential =
                    ClientSecretCredential::new(tenant, client, secret.clone(), options);
                return Ok(credential.map_err(Failure::new)?);
            }
            Proof::FederatedToken(path) => federated_token(path)?,
            Proof::Certificate(path) => {
                let audience = format!("{authority}/{tenant}/oauth2/v2.0/token");
                Certificate::read(path)?.assertion(&client, &audience)?
            }
        };
        let options = Some(ClientAssertionCredentialOptions { client_options });
        let credential =
            ClientAssertionCredential::new(tenant.clone(), client, Assertion(assertion), options);
        Ok(credential.map_err(Failure::new)?)
    }
}

fn user_assigned_id(id: String) -> UserAssignedId {
    if id.to_lowercase().contains("/subscriptions/") {
        UserAssignedId::ResourceId(id)
    } else {
        UserAssignedId::ClientId(id)
    }
}

fn federated_token(path: &Path) -> Result<Secret, Failure> {
    match text::read(path).map_err(Failure::new)?.trim() {
        "" => Err(Failure::new(format!("the token file {} is empty", path.display()))),
        token => Ok(token.to_owned().into()),
    }
}

#[derive(Debug)]
struct Assertion(Secret);

#[async_trait]
impl ClientAssertion for Assertion {
    async fn secret(
        &self,
        _: Option<ClientMethodOptions<'_>>,
    ) -> azure_identity_core::Result<String> {
        Ok(self.0.secret().to_owned())
    }
}

impl fmt::Display for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Managed { user_assigned: None, .. } => {
                f.write_str("system-assigned managed identity")
            }
            Self::Cli { .. } => {
                f.write_str("Azure CLI (is it installed, and have you run `az login`?)")
            }
            Self::Managed { user_assigned: Some(id), .. } => write!(f, "managed identity {id}"),
            Self::Application { authority, tenant, client, proof } => {
                let proof = match proof {
                    Proof::FederatedToken(_) => "workload identity",
                    Proof::Secret(_) => "client secret",
                    Proof::Certificate(_) => "client certificate",
                };
                write!(f, "{proof} of client {client} in tenant {tenant} at {authority}")
            }
        }
    }
}
