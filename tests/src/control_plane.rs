//! etcd and kube-apiserver as plain processes on loopback.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::Semaphore;

use crate::{Api, Process, eventually, eventually_some, free_port, program};

/// A starting API server takes a whole core, and would starve the tests that are under way.
static STARTING: Semaphore = Semaphore::const_new(1);

const AUDIT_POLICY: &str = "
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules: [{level: Metadata, users: [berth]}]
";

#[derive(Clone, Copy)]
pub enum User {
    Admin,
    /// Its requests are audited.
    Berth,
    /// Has no rights until a test grants some.
    Nobody,
}

impl User {
    fn name(self) -> &'static str {
        match self {
            Self::Admin => "admin",
            Self::Berth => "berth",
            Self::Nobody => "nobody",
        }
    }
}

pub struct ControlPlane {
    api_server: Option<Process>,
    _etcd: Process,
    etcd_url: String,
    port: u16,
    secret: u64,
    has_real_kubelets: bool,
    folder: TempDir,
}

impl ControlPlane {
    /// `kubelets` names the nodes that a real kubelet will run on.
    pub(crate) async fn start(kubelets: &[&str], etcd: &str) -> (Self, Api) {
        let folder = tempfile::Builder::new()
            .prefix("control-plane-")
            .tempdir()
            .expect("a temporary folder");
        let [etcd_url, peer_url] = [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port()));
        let mut etcd = program(etcd);
        etcd.arg("--data-dir").arg(folder.path().join("etcd")).args([
            "--unsafe-no-fsync".into(),
            format!("--quota-backend-bytes={}", 8_u64 << 30),
            format!("--listen-client-urls={etcd_url}"),
            format!("--advertise-client-urls={etcd_url}"),
            format!("--listen-peer-urls={peer_url}"),
            format!("--initial-advertise-peer-urls={peer_url}"),
            format!("--initial-cluster=default={peer_url}"),
        ]);
        let _etcd = Process::spawn(&mut etcd, &folder.path().join("etcd.log"));
        let mut plane = Self {
            api_server: None,
            _etcd,
            etcd_url,
            port: free_port(),
            secret: fastrand::u64(..),
            has_real_kubelets: !kubelets.is_empty(),
            folder,
        };

        let key = rcgen::KeyPair::generate().expect("a key");
        plane.write("service-account.key", &key.serialize_pem());
        plane.write("service-account.pub", &key.public_key_pem());
        plane.write("audit.yaml", AUDIT_POLICY);
        let mut authority = rcgen::CertificateParams::default();
        authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        plane.write("ca.crt", &authority.self_signed(&key).expect("a certificate").pem());
        plane.write("ca.key", &key.serialize_pem());
        let users = [
            (User::Admin, "system:masters"),
            (User::Berth, "system:masters"),
            (User::Nobody, "nobodies"),
        ];
        let lines = users
            .map(|(user, group)| format!("{},{1},{1},{group}\n", plane.token(user), user.name()));
        let nodes = kubelets.iter().map(|node| {
            format!("{},system:node:{node},{node},system:nodes\n", plane.token_of(node))
        });
        plane.write("tokens.csv", &lines.into_iter().chain(nodes).collect::<String>());
        let api = plane.start_api_server().await;
        (plane, api)
    }

    pub fn kill_api_server(&mut self) {
        self.api_server = None;
    }

    pub async fn start_api_server(&mut self) -> Api {
        let _turn = STARTING.acquire().await;
        let admission = if self.has_real_kubelets {
            "--enable-admission-plugins=NodeRestriction"
        } else {
            // These two need controllers that run only beside real kubelets.
            "--disable-admission-plugins=ServiceAccount,StorageObjectInUseProtection"
        };
        let mut command = program("kube-apiserver");
        command.current_dir(self.folder.path()).args([
            &format!("--etcd-servers={}", self.etcd_url),
            &format!("--secure-port={}", self.port),
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--cert-dir=.",
            "--token-auth-file=tokens.csv",
            "--client-ca-file=ca.crt",
            "--authorization-mode=Node,RBAC",
            "--service-account-key-file=service-account.pub",
            "--service-account-signing-key-file=service-account.key",
            "--service-account-issuer=https://127.0.0.1",
            admission,
            // Tests give this address the value `localhost`. No other kind is ever dialled.
            "--kubelet-preferred-address-types=Hostname",
            "--audit-policy-file=audit.yaml",
            "--audit-log-path=audit.log",
        ]);
        let log = self.path("kube-apiserver.log");
        let (url, token, folder) =
            (self.url(), self.token(User::Admin), self.folder.path().to_owned());
        let server = self.api_server.insert(Process::spawn(&mut command, &log));
        let mut assert_alive =
            || assert!(server.exit_status().is_none(), "kube-apiserver exited:\n{}", server.log());
        // The key is written after the certificate.
        let certificates = eventually_some("the API server has a certificate", async || {
            assert_alive();
            folder
                .join("apiserver.key")
                .exists()
                .then(|| fs::read(folder.join("apiserver.crt")).ok())
                .flatten()
        });
        let api = Api::new(&url, &certificates.await, &token);
        eventually("the API server is ready", async || {
            assert_alive();
            api.try_get("", "readyz").await.is_ok()
                && api.try_get("/api/v1/namespaces", "default").await.is_ok()
        })
        .await;
        api
    }

    /// Runs controllers of the real kube-controller-manager.
    pub fn controller_manager(&self, controllers: &[&str]) -> Process {
        self.controller_manager_as(User::Admin, controllers, &[])
    }

    pub fn controller_manager_as(
        &self,
        user: User,
        controllers: &[&str],
        flags: &[&str],
    ) -> Process {
        let mut command = program("kube-controller-manager");
        command
            .arg("--kubeconfig")
            .arg(self.kubeconfig(user))
            .arg("--flex-volume-plugin-dir")
            .arg(self.path("flex"));
        command.args([
            "--leader-elect=false",
            "--secure-port=0",
            &format!("--controllers={}", controllers.join(",")),
        ]);
        Process::spawn(command.args(flags), &self.path("kube-controller-manager.log"))
    }

    pub fn scheduler(&self) -> Process {
        let mut command = program("kube-scheduler");
        command.args(["--leader-elect=false", "--secure-port=0", "--kubeconfig"]);
        Process::spawn(command.arg(self.kubeconfig(User::Admin)), &self.path("kube-scheduler.log"))
    }

    pub fn api_as(&self, user: User) -> Api {
        let certificates = fs::read(self.path("apiserver.crt")).expect("the server has started");
        Api::new(&self.url(), &certificates, &self.token(user))
    }

    pub fn kubeconfig(&self, user: User) -> PathBuf {
        self.kubeconfig_with_token(user.name(), &self.token(user))
    }

    pub fn kubeconfig_with_token(&self, name: &str, token: &str) -> PathBuf {
        let path = self.path(&format!("{name}.kubeconfig"));
        // A process may be reading it.
        if !path.exists() {
            fs::write(&path, kubeconfig(&self.url(), name, token)).expect("the folder is writable");
        }
        path
    }

    /// Writes a `kubeconfig` into `folder`, for a kubelet that reaches the API server at `url`.
    pub fn write_kubelet_credentials(&self, node: &str, url: &str, folder: &Path) {
        fs::copy(self.path("apiserver.crt"), folder.join("apiserver.crt"))
            .and_then(|_| {
                fs::write(folder.join("kubeconfig"), kubeconfig(url, node, &self.token_of(node)))
            })
            .expect("the folder is writable");
    }

    /// Every write that [`User::Berth`] has sent, leases aside, as `verb resource[/subresource]`.
    pub fn writes_by_berth(&self) -> Vec<String> {
        let log = fs::read_to_string(self.path("audit.log")).unwrap_or_default();
        let entries = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let describe = |entry: Value| {
            let (verb, resource) =
                (entry["verb"].as_str()?, entry["objectRef"]["resource"].as_str()?);
            let subresource = entry["objectRef"]["subresource"]
                .as_str()
                .map(|name| format!("/{name}"))
                .unwrap_or_default();
            (!matches!(verb, "get" | "list" | "watch") && resource != "leases")
                .then(|| format!("{verb} {resource}{subresource}"))
        };
        entries.filter_map(describe).collect()
    }

    pub fn token(&self, user: User) -> String {
        self.token_of(user.name())
    }

    pub fn api_server(&self) -> &Process {
        self.api_server.as_ref().expect("the API server runs")
    }

    pub fn etcd_url(&self) -> &str {
        &self.etcd_url
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Leaves the folder behind, and returns it.
    pub fn keep_files(&mut self) -> &Path {
        self.folder.disable_cleanup(true);
        self.folder.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn token_of(&self, name: &str) -> String {
        format!("{name}-token-{:x}", self.secret)
    }

    fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).expect("the folder is writable");
    }
}

/// It trusts the `apiserver.crt` beside it.
fn kubeconfig(url: &str, user: &str, token: &str) -> String {
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "local",
        "clusters": [{"name": "local", "cluster": {"server": url, "certificate-authority": "apiserver.crt"}}],
        "contexts": [{"name": "local", "context": {"cluster": "local", "user": user}}],
        "users": [{"name": user, "user": {"token": token}}],
    });
    format!("{config:#}\n")
}
