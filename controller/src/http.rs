//! `/healthz`, `/readyz` and `/metrics`.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};

use crate::cli::DropIn;
use crate::cluster::contact::Contacts;
use crate::logins::Logins;
use crate::metrics::{Metrics, Summaries};

const ENGINE_TIMEOUT: Duration = Duration::from_secs(10);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A question for the task that owns the engine.
pub(crate) enum Probe {
    IsSynced(oneshot::Sender<bool>),
    Summary(oneshot::Sender<Summaries>),
}

#[derive(Clone)]
pub(crate) struct Sources {
    pub probes: mpsc::Sender<Probe>,
    pub metrics: Arc<Metrics>,
    pub contacts: Arc<Contacts>,
    pub logins: Arc<Logins>,
    /// Whether a replica is unready until it has logged in to its clouds.
    pub is_strict: bool,
}

pub(crate) async fn serve(
    address: SocketAddr,
    drop_in: Option<&DropIn>,
    sources: Sources,
) -> anyhow::Result<()> {
    let routes = Router::new()
        .route("/healthz", get(health))
        .route("/readyz", get(readiness))
        // The stock attacher's probe. A leader that cannot renew stands by again, and needs no restart.
        .route("/healthz/leader-election", get(health))
        .route(drop_in.map_or("/metrics", |it| &it.metrics_path), get(scrape))
        .with_state(sources);
    let listeners = listen(address, ipv4_counterpart(address))
        .await
        .with_context(|| format!("--http-endpoint: cannot listen on {address}"))?;
    for listener in listeners {
        tracing::info!(address = %listener.local_addr()?, "serving /healthz, /readyz and /metrics");
        tokio::spawn(axum::serve(listener, routes.clone()).into_future());
    }
    Ok(())
}

/// `[::]` usually takes IPv4 too, but not on every host, and some hosts have no IPv6.
fn ipv4_counterpart(address: SocketAddr) -> Option<SocketAddr> {
    (address.ip() == Ipv6Addr::UNSPECIFIED).then(|| (Ipv4Addr::UNSPECIFIED, address.port()).into())
}

/// Either of the two addresses is enough.
async fn listen(address: SocketAddr, ipv4: Option<SocketAddr>) -> io::Result<Vec<TcpListener>> {
    let first = TcpListener::bind(address).await;
    let Some(ipv4) = ipv4 else { return Ok(vec![first?]) };
    match (first, TcpListener::bind(ipv4).await) {
        (Err(_), Err(error)) => Err(error),
        (first, second) => Ok(first.into_iter().chain(second).collect()),
    }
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

/// An outage of the API server or a cloud does not count, because a restart would not fix it.
async fn health(State(sources): State<Sources>) -> Response {
    sources.ask(Probe::IsSynced).await.map(|_| "ok\n").into_response()
}

async fn readiness(State(sources): State<Sources>) -> Response {
    let status = |synced: bool| {
        let lost = sources.contacts.lost();
        let cause = match (synced, lost.is_empty()) {
            (true, true) => match sources.logins.doubt() {
                None => return (StatusCode::OK, "ok\n".to_owned()),
                Some(doubt) if sources.is_strict => format!("{doubt}\n"),
                Some(doubt) => return (StatusCode::OK, format!("ok, but {doubt}\n")),
            },
            (false, true) => "the caches have not synced\n".to_owned(),
            (_, false) => format!("cannot list and watch {}; the log says why\n", lost.join(", ")),
        };
        (StatusCode::SERVICE_UNAVAILABLE, cause)
    };
    sources.ask(Probe::IsSynced).await.map(status).into_response()
}

async fn scrape(State(sources): State<Sources>) -> Response {
    let encode = |summary| {
        sources
            .metrics
            .encode(&summary, &sources.contacts)
            .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    };
    sources
        .ask(Probe::Summary)
        .await
        .map(|summary| encode(summary).map(|text| ([(CONTENT_TYPE, OPEN_METRICS)], text)))
        .into_response()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_unspecified_address_has_an_ipv4_counterpart() {
        let ipv4 = |address: &str| ipv4_counterpart(address.parse().unwrap());
        assert_eq!(ipv4("[::]:8080"), "0.0.0.0:8080".parse().ok());
        assert_eq!([ipv4("[::1]:8080"), ipv4("0.0.0.0:8080")], [None, None]);
    }

    #[tokio::test]
    async fn one_address_of_two_is_enough_to_listen() {
        let free = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        let holder = TcpListener::bind(free).await.unwrap();
        let taken = holder.local_addr().unwrap();
        let count = async |first, ipv4| listen(first, ipv4).await.ok().map(|all| all.len());
        assert_eq!(count(free, Some(free)).await, Some(2));
        assert_eq!(count(free, Some(taken)).await, Some(1));
        assert_eq!(count(taken, Some(free)).await, Some(1));
        assert_eq!(count(taken, Some(taken)).await, None);
        assert_eq!(count(taken, None).await, None);
    }
}
