//! `/healthz`, `/readyz` and `/metrics`.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use berth_state::Summary;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};

use crate::metrics::Metrics;

const ENGINE_TIMEOUT: Duration = Duration::from_secs(10);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A question for the task that owns the engine.
pub(crate) enum Probe {
    IsSynced(oneshot::Sender<bool>),
    Summary(oneshot::Sender<Summary>),
}

#[derive(Clone)]
struct Sources {
    probes: mpsc::Sender<Probe>,
    metrics: Arc<Metrics>,
}

pub(crate) async fn serve(
    address: SocketAddr,
    probes: mpsc::Sender<Probe>,
    metrics: Arc<Metrics>,
) -> anyhow::Result<()> {
    let listener = TcpListener::bind(address)
        .await
        .with_context(|| format!("--http-endpoint: cannot listen on {address}"))?;
    tracing::info!(address = %listener.local_addr()?, "serving /healthz, /readyz and /metrics");
    let routes = Router::new()
        .route("/healthz", get(health))
        .route("/readyz", get(readiness))
        .route("/metrics", get(scrape));
    tokio::spawn(
        axum::serve(listener, routes.with_state(Sources { probes, metrics })).into_future(),
    );
    Ok(())
}

impl Sources {
    async fn ask<T>(
        &self,
        probe: fn(oneshot::Sender<T>) -> Probe,
    ) -> Result<T, (StatusCode, &'static str)> {
        let (answer, answered) = oneshot::channel();
        let asked = async {
            self.probes.send(probe(answer)).await.ok()?;
            answered.await.ok()
        };
        let answer = tokio::time::timeout(ENGINE_TIMEOUT, asked).await.ok().flatten();
        answer.ok_or((StatusCode::SERVICE_UNAVAILABLE, "the reconciler does not answer\n"))
    }
}

/// An outage of the API server or a cloud does not count: a restart would not mend it.
async fn health(State(sources): State<Sources>) -> Response {
    sources.ask(Probe::IsSynced).await.map(|_| "ok\n").into_response()
}

async fn readiness(State(sources): State<Sources>) -> Response {
    let status = |synced| {
        if synced {
            (StatusCode::OK, "ok\n")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, "the caches have not synced\n")
        }
    };
    sources.ask(Probe::IsSynced).await.map(status).into_response()
}

async fn scrape(State(sources): State<Sources>) -> Response {
    let encode =
        |summary| sources.metrics.encode(&summary).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
    sources
        .ask(Probe::Summary)
        .await
        .map(|summary| encode(summary).map(|text| ([(CONTENT_TYPE, OPEN_METRICS)], text)))
        .into_response()
}
