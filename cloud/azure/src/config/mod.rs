//! Where Azure is and how to log in. Flags override the environment, which overrides `azure.json`.

mod file;
mod secret;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use berth_provider::http::Endpoint;
use berth_provider::{Environment, SetupError, text};

use self::file::{File, FileError};
use crate::Args;
use crate::auth::{Login, Proof};
use crate::id::ResourceGroup;
use crate::node_names::NodeNames;

#[derive(Debug)]
pub(crate) struct Config {
    pub(crate) resource_manager: Endpoint,
    pub(crate) login: Login,
    /// The audience of the tokens. It is the cloud's own, even behind a gateway.
    pub(crate) scope: String,
    pub(crate) node_names: NodeNames,
}

struct Cloud {
    /// The cloud provider's name for it, then the Azure CLI's.
    names: [&'static str; 2],
    resource_manager: &'static str,
    authority: &'static str,
}

static CLOUDS: [Cloud; 3] = [
    Cloud {
        names: ["AzurePublicCloud", "AzureCloud"],
        resource_manager: "https://management.azure.com",
        authority: "https://login.microsoftonline.com",
    },
    Cloud {
        names: ["AzureUSGovernmentCloud", "AzureUSGovernment"],
        resource_manager: "https://management.usgovcloudapi.net",
        authority: "https://login.microsoftonline.us",
    },
    Cloud {
        names: ["AzureChinaCloud", "AzureChina"],
        resource_manager: "https://management.chinacloudapi.cn",
        authority: "https://login.chinacloudapi.cn",
    },
];

impl Config {
    pub(crate) fn load(args: &Args, environment: &Environment) -> Result<Self, SetupError> {
        let Some(path) = file_path(args, environment) else {
            return Self::of(args, &Sources::without_file(environment));
        };
        let text = text::read(&path).map_err(|error| SetupError(error.to_string()))?;
        Self::of(args, &Sources::parse(environment, path.display().to_string(), &text)?)
    }

    fn of(args: &Args, sources: &Sources<'_>) -> Result<Self, SetupError> {
        let resource_manager = first_endpoint([
            ("--azure-resource-manager-endpoint", args.azure_resource_manager_endpoint.clone()),
            (file::RESOURCE_MANAGER, sources.file.get(file::RESOURCE_MANAGER)),
        ])?;
        let authority = first_endpoint([
            ("--azure-authority-host", args.azure_authority_host.clone()),
            ("AZURE_AUTHORITY_HOST", sources.environment.get("AZURE_AUTHORITY_HOST")),
        ])?;
        let cloud = sources.cloud([&resource_manager, &authority])?;
        let or_usual =
            |given: Option<_>, usual| given.map_or_else(|| endpoint(file::CLOUD, usual), Ok);
        Ok(Self {
            resource_manager: or_usual(resource_manager, cloud.resource_manager)?,
            login: sources.login(or_usual(authority, cloud.authority)?)?,
            scope: format!("{}/.default", cloud.resource_manager),
            node_names: sources.node_names(),
        })
    }
}

fn file_path(args: &Args, environment: &Environment) -> Option<PathBuf> {
    let named = args.azure_config.clone().filter(|path| !path.as_os_str().is_empty());
    let named = named.or_else(|| environment.get("AZURE_CREDENTIAL_FILE").map(PathBuf::from));
    named.or_else(|| environment.usual_file("/etc/kubernetes/azure.json"))
}

fn endpoint(setting: &str, text: &str) -> Result<Endpoint, SetupError> {
    Endpoint::parse(text.trim()).map_err(|fault| SetupError(format!("{setting} {fault}")))
}

fn first_endpoint<const N: usize>(
    settings: [(&str, Option<String>); N],
) -> Result<Option<Endpoint>, SetupError> {
    let given = settings.into_iter().find_map(|(setting, text)| {
        let text = text.filter(|text| !text.is_empty())?;
        Some(endpoint(setting, &text))
    });
    given.transpose()
}

/// A setting's environment variable, and its field in the file.
type Setting = (&'static str, &'static str);

const TENANT: Setting = ("AZURE_TENANT_ID", file::TENANT);
const CLIENT: Setting = ("AZURE_CLIENT_ID", file::CLIENT);
const SECRET: Setting = ("AZURE_CLIENT_SECRET", file::SECRET);
const CERTIFICATE: Setting = ("AZURE_CLIENT_CERTIFICATE_PATH", file::CERTIFICATE);
const TOKEN_FILE: Setting = ("AZURE_FEDERATED_TOKEN_FILE", file::TOKEN_FILE);

struct Sources<'a> {
    environment: &'a Environment,
    /// Where the file came from, for messages.
    origin: Option<String>,
    file: File,
    /// True for the Secret that is read by default. An identity in the environment overrides its
    /// own.
    prefers_environment: bool,
    uses_cli: bool,
}

impl<'a> Sources<'a> {
    fn without_file(environment: &'a Environment) -> Self {
        Self {
            environment,
            origin: None,
            file: File::default(),
            prefers_environment: false,
            uses_cli: false,
        }
    }

    fn parse(environment: &'a Environment, origin: String, text: &str) -> Result<Self, SetupError> {
        let file = File::parse(text).map_err(|error| unusable(&origin, &error))?;
        Ok(Self { origin: Some(origin), file, ..Self::without_file(environment) })
    }

    fn node_names(&self) -> NodeNames {
        let group = self.file.get(file::SUBSCRIPTION).zip(self.file.get(file::GROUP));
        let vm_type = self.file.get(file::VM_TYPE);
        NodeNames::new(
            group.and_then(|(subscription, name)| ResourceGroup::new(&subscription, &name)),
            vm_type.is_some_and(|it| it.eq_ignore_ascii_case("standard")),
        )
    }

    /// The cloud that is named, or else the one that an endpoint belongs to.
    fn cloud(&self, endpoints: [&Option<Endpoint>; 2]) -> Result<&'static Cloud, SetupError> {
        let Some(name) = self.get(("AZURE_ENVIRONMENT", file::CLOUD)) else {
            let implied = endpoints.into_iter().flatten().find_map(|endpoint| {
                let origin = endpoint.to_string();
                CLOUDS
                    .iter()
                    .find(|cloud| origin == cloud.resource_manager || origin == cloud.authority)
            });
            return Ok(implied.unwrap_or(&CLOUDS[0]));
        };
        let is_named = |cloud: &&Cloud| cloud.names.iter().any(|n| n.eq_ignore_ascii_case(&name));
        CLOUDS.iter().find(is_named).ok_or_else(|| {
            let known = CLOUDS.each_ref().map(|cloud| cloud.names[0]).join(", ");
            SetupError(format!("cloud (or AZURE_ENVIRONMENT) must be one of {known}"))
        })
    }

    /// The order is the disk driver's, so that its file gives Berth the same identity.
    fn login(&self, authority: Endpoint) -> Result<Login, SetupError> {
        if self.uses_cli {
            return Ok(Login::Cli { authority });
        }
        if self.prefers_environment
            && let Ok(login) = Self::without_file(self.environment).login(authority.clone())
        {
            return Ok(login);
        }
        let use_workload = self.is_on(file::USE_WORKLOAD)?;
        let use_managed = self.is_on(file::USE_MANAGED)?;
        let proof = if use_workload || self.environment.get(TOKEN_FILE.0).is_some() {
            Proof::FederatedToken(self.require(TOKEN_FILE)?.into())
        } else if use_managed {
            return self.managed_identity(self.file.get(file::USER_ASSIGNED));
        } else if let Some(secret) = self.get(SECRET) {
            Proof::Secret(secret.into())
        } else if let Some(path) = self.get(CERTIFICATE) {
            Proof::Certificate(path.into())
        } else if let (None, None, Some(client)) =
            (&self.origin, self.get(TENANT), self.get(CLIENT))
        {
            return self.managed_identity(Some(client));
        } else {
            return Err(SetupError(format!(
                "no Azure credential: after `az login` use --azure-cli-login, or set {}, {} or {}, or one of {}, {}, {} and {} in {}",
                TOKEN_FILE.0,
                SECRET.0,
                CERTIFICATE.0,
                file::USE_WORKLOAD,
                file::USE_MANAGED,
                file::SECRET,
                file::CERTIFICATE,
                self.file_name(),
            )));
        };
        let tenant = self.require(TENANT)?;
        if !tenant.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c)) {
            let (variable, field) = TENANT;
            return Err(SetupError(format!(
                "{field} (or {variable}) must be a GUID or a domain name"
            )));
        }
        let client = self.require(CLIENT)?;
        Ok(Login::Application { authority, tenant, client, proof })
    }

    fn managed_identity(&self, user_assigned: Option<String>) -> Result<Login, SetupError> {
        const OVERRIDE: &str = "AZURE_POD_IDENTITY_AUTHORITY_HOST";
        let endpoint = match self.environment.get(OVERRIDE) {
            Some(text) => endpoint(OVERRIDE, &text)?,
            None => Endpoint::instance_metadata().map_err(|error| SetupError(error.to_string()))?,
        };
        Ok(Login::Managed { endpoint, user_assigned })
    }

    fn get(&self, (variable, field): Setting) -> Option<String> {
        // AKS fills the client's ID and secret with this word when it means neither.
        let in_file = || self.file.get(field).filter(|value| value != "msi");
        self.environment.get(variable).or_else(in_file)
    }

    fn require(&self, setting @ (variable, field): Setting) -> Result<String, SetupError> {
        self.get(setting).ok_or_else(|| {
            let file = self.file_name();
            SetupError(format!(
                "the Azure credential is incomplete: set {variable}, or {field} in {file}"
            ))
        })
    }

    fn is_on(&self, field: &'static str) -> Result<bool, SetupError> {
        let switch = self.file.is_on(field);
        switch.map_err(|error| unusable(self.file_name(), &error))
    }

    fn file_name(&self) -> &str {
        self.origin.as_deref().unwrap_or("the file given to --azure-config")
    }
}

fn unusable(origin: &str, error: &FileError) -> SetupError {
    SetupError(format!("cannot use {origin}: {error}"))
}
