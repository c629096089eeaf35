//! `berth version`

use serde::Serialize;

use super::session::Session;
use super::terminal::{self, Page, Tone};
use crate::cli::QueryFlags;
use crate::cluster::raw;

#[derive(Serialize)]
pub(super) struct Versions {
    client: &'static str,
    /// `None` for these two if they cannot be read.
    leader: Option<String>,
    kubernetes: Option<String>,
}

pub(crate) async fn run(flags: &QueryFlags) -> anyhow::Result<u8> {
    let versions = gather(Session::open(flags).await.as_ref().ok()).await;
    terminal::print(flags.output, &versions, Versions::as_text).map(|()| 0)
}

pub(super) async fn gather(session: Option<&Session>) -> Versions {
    let mut versions =
        Versions { client: env!("CARGO_PKG_VERSION"), leader: None, kubernetes: None };
    if let Some(session) = session {
        let installation = session.live_leader().and_then(|it| it.record.installation.as_ref());
        versions.leader = installation.map(|it| it.version.clone());
        let server = raw::get(&session.api, "/version".into()).await.unwrap_or_default();
        versions.kubernetes = server["gitVersion"].as_str().map(Into::into);
    }
    versions
}

impl Versions {
    pub(super) fn as_text(&self, page: &mut Page) {
        page.line(Tone::Plain, format!("Client: {}", self.client));
        for (name, version) in [("Leader", &self.leader), ("Kubernetes", &self.kubernetes)] {
            page.line(Tone::Plain, format!("{name}: {}", version.as_deref().unwrap_or("unknown")));
        }
    }
}
