use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

use berth_contract::{Fixture, TestHost};
use berth_gce::Args;
use berth_provider::{BudgetSettings, Environment};
use berth_sim::{Cloud, Disk, Gce, Machine, PdSpec, Replication};
use berth_state::{Failure, Outcome, Reading};

pub(crate) struct Google {
    pub(crate) gce: Arc<Gce>,
    pub(crate) fixture: Fixture,
}

impl Google {
    pub(crate) async fn start() -> Self {
        Self::with_budget(BudgetSettings::default()).await
    }

    pub(crate) async fn with_budget(settings: BudgetSettings) -> Self {
        let (gce, host) = (Gce::start().await.unwrap(), TestHost::with_settings(settings));
        let environment = gce.berth_env().into_iter().collect();
        let provider =
            berth_gce::connect_in(&environment, &args(&gce.endpoint()), host.clone()).unwrap();
        let fixture =
            Fixture { cloud: gce.clone(), provider, host, calls_per_thousand_machines: 3 };
        Self { gce, fixture }
    }

    /// A new provider, which remembers nothing.
    pub(crate) fn restart(&mut self, environment: &Environment, endpoint: &str) {
        let host = self.host.clone();
        self.fixture.provider = berth_gce::connect_in(environment, &args(endpoint), host).unwrap();
    }

    /// The simulator as metadata server, and the credentials in `file` if there is one.
    pub(crate) fn environment(&self, file: Option<&Path>) -> Environment {
        let mut variables = self.gce.berth_env();
        variables.retain(|(name, _)| name != "GOOGLE_APPLICATION_CREDENTIALS");
        let named =
            file.map(|it| ("GOOGLE_APPLICATION_CREDENTIALS".into(), it.display().to_string()));
        variables.into_iter().chain(named).collect()
    }

    pub(crate) fn node(&self, name: &str) -> Machine {
        self.gce.add_machine(name, 40)
    }

    /// Starts an operation that is not Berth's.
    pub(crate) async fn attach_as_somebody_else(&self, node: &Machine, disk: &Disk) {
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let url = format!("{}/compute/v1/{}/attachDisk", self.gce.endpoint(), node.node_id);
        let request = client.post(url).bearer_auth(self.gce.issue_token());
        request.json(&serde_json::json!({"source": disk.handle})).send().await.unwrap();
    }

    pub(crate) fn regional_disk(&self) -> Disk {
        let replication = Replication::Regional([Gce::ZONES[0], Gce::ZONES[1]]);
        self.gce.add_disk_with(PdSpec { replication, ..PdSpec::default() })
    }
}

impl Deref for Google {
    type Target = Fixture;

    fn deref(&self) -> &Fixture {
        &self.fixture
    }
}

pub(crate) fn args(endpoint: &str) -> Args {
    Args { gce_project: None, gce_endpoint: Some(endpoint.into()) }
}

#[track_caller]
pub(crate) fn assert_refused(outcome: &Outcome, because: &str) {
    let is_it = matches!(outcome, Outcome::Refused(failure) if failure.0.contains(because));
    assert!(is_it, "{outcome:?}");
}

#[track_caller]
pub(crate) fn assert_unknown<T: std::fmt::Debug>(reading: &Reading<T>, because: &str) {
    let is_it = matches!(reading, Reading::Unknown(Failure(text)) if text.contains(because));
    assert!(is_it, "{reading:?}");
}
