//! `berth run`: joins the engine to the cluster and the clouds.

mod clouds;
mod providers;
mod term;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use berth_state::Mode;
use http::StatusCode;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tracing::info;

use self::providers::Providers;
use self::term::Term;
use crate::cli::RunFlags;
use crate::cluster::api::{self, Api, REQUEST_TIMEOUT, Request};
use crate::cluster::config;
use crate::cluster::contact::Contacts;
use crate::cluster::requests::Requests;
use crate::cluster::stock::{self, StockController};
use crate::election::{Authority, Elector, Installation, LeaderRecord};
use crate::http::{Probe, Sources};
use crate::logging;
use crate::logins::Logins;
use crate::metrics::Metrics;

const BETWEEN_STARTS: Duration = Duration::from_secs(10);
const WITH_MORE_RIGHTS: &str = "running in place of the external-attacher, with its rights. With those to read pods and Nodes, `berth run` would also wait for the unmount itself and write events, and with a --cloud-provider recover from a machine's failure. See docs/csi.md";

pub(crate) async fn run(flags: RunFlags) -> anyhow::Result<()> {
    logging::init(flags.process.log_format, flags.process.log_level);
    let mut stop = std::pin::pin!(stop_signal()?);
    let (probe_sender, mut probes) = mpsc::channel(16);
    let term = tokio::select! {
        term = prepare_or_keep_trying(&flags, &probe_sender) => term?,
        () = &mut stop => return Ok(()),
    };

    let Requests { api, authority } = &term.requests;
    let record = leader_record(&flags, &term);
    let mut elector =
        Elector::new(api, &flags.election, record, term.providers.drivers(), authority.clone());
    if term.is_drop_in {
        elector.take_only_the_drivers_lease();
        info!("{WITH_MORE_RIGHTS}");
    }
    info!(
        version = env!("CARGO_PKG_VERSION"),
        mode = term.policy.mode.as_str(),
        clouds = flags.clouds.enabled().join(","),
        "starting"
    );

    if term.policy.mode == Mode::Controller {
        tokio::spawn(warn_of_the_stock_controller(api.clone()));
    }

    let result = {
        let mut terms = std::pin::pin!(async {
            loop {
                term.serve(&mut elector, &mut probes).await?;
            }
        });
        tokio::select! {
            failure = &mut terms => failure,
            () = stop => {
                // The next leader lists as soon as the lease is free, and must see every write.
                authority.revoke();
                api.drain().await;
                Ok(())
            }
        }
    };
    authority.revoke();
    elector.resign().await;
    info!("stopped");
    result
}

fn leader_record(flags: &RunFlags, term: &Term) -> LeaderRecord {
    let variable = |name| std::env::var(name).ok();
    let pod = variable("POD_NAMESPACE").zip(variable("POD_NAME"));
    let with_namespace = |driver| {
        let namespace = flags.election.leases.namespace_of(&driver).to_owned();
        (driver, namespace)
    };
    let installation = Installation {
        version: env!("CARGO_PKG_VERSION").into(),
        pod: pod.map(|(namespace, name)| format!("{namespace}/{name}")),
        http_port: flags.process.http_endpoint.map(|address| address.port()),
        drivers: term.providers.drivers().into_iter().map(with_namespace).collect(),
    };
    LeaderRecord {
        policy: term.policy.clone(),
        recovery: Some(term.recovery.clone()),
        installation: Some(installation),
        ..LeaderRecord::default()
    }
}

/// This does not refuse to run, since the pod of a control plane node that is gone shows old flags.
async fn warn_of_the_stock_controller(api: Api) {
    if let Ok(StockController::On(pods)) = stock::controller(&api).await {
        tracing::warn!(
            pods = logging::shortened(pods.join(",")),
            "the stock attach/detach controller is on, and both it and Berth will attach disks; turn it off, or use --mode=attacher"
        );
    }
}

/// With `--keep-trying` not even a bad flag ends the process.
pub(crate) async fn idle_after(error: &clap::Error) -> ExitCode {
    let _ = error.print();
    if let Ok(stop) = stop_signal() {
        stop.await;
    }
    ExitCode::FAILURE
}

pub(crate) fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    })
}

async fn prepare_or_keep_trying(
    flags: &RunFlags,
    probes: &mpsc::Sender<Probe>,
) -> anyhow::Result<Term> {
    loop {
        match prepare(flags, probes).await {
            Err(error) if flags.process.keep_trying => {
                tracing::error!(cause = format!("{error:#}"), "cannot start; trying again");
                tokio::time::sleep(BETWEEN_STARTS).await;
            }
            result => return result,
        }
    }
}

async fn prepare(flags: &RunFlags, probes: &mpsc::Sender<Probe>) -> anyhow::Result<Term> {
    let (policy, recovery) = (flags.policy(), flags.recovery_settings());
    let api = Api::new(config::load(&flags.cluster).await?, &flags.cluster)?;
    check_credentials(&api).await?;
    crate::recovery::check_selectors(&api, &recovery).await?;
    let (authority, metrics) = (Arc::new(Authority::default()), Arc::new(Metrics::default()));
    let providers =
        Providers::connect(&flags.clouds, policy.mode, &api, &authority, &metrics).await?;
    let contacts = Arc::new(Contacts::default());
    let logins = Arc::new(Logins::of(providers.clouds()));
    if let Some(address) = flags.process.http_endpoint {
        let sources = Sources {
            probes: probes.clone(),
            metrics: metrics.clone(),
            contacts: contacts.clone(),
            logins: logins.clone(),
            is_strict: flags.process.strict_readiness,
        };
        crate::http::serve(address, flags.drop_in.as_ref(), sources).await?;
    }
    Ok(Term {
        policy,
        is_drop_in: flags.drop_in.is_some(),
        keeps_history: flags.election.leader_elect && flags.drop_in.is_none(),
        recovery,
        logins,
        requests: Requests { api, authority },
        providers,
        metrics,
        contacts,
    })
}

/// Fails only for problems that waiting cannot fix. An API server that is down may come back.
async fn check_credentials(api: &Api) -> anyhow::Result<()> {
    match api.call_now(Request::get("/api".into()), REQUEST_TIMEOUT).await {
        Err(error) if error.status() == Some(StatusCode::UNAUTHORIZED) => {
            bail!("the API server does not accept the kubeconfig's credentials (401 Unauthorized)")
        }
        Err(api::Error::Unreachable(cause)) if cause.contains("invalid peer certificate") => {
            bail!("the API server's certificate does not match the kubeconfig: {cause}")
        }
        _ => Ok(()),
    }
}
