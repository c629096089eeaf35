//! A CSI node plugin that is as trusting as the real ones: it mounts whatever disk it finds where
//! it is told to look, and checks nothing when it publishes.

mod devices;
mod messages;
mod mounts;

use std::fmt::Debug;
use std::{env, fs};

use anyhow::Context;
use axum::Router;
use axum::extract::Request;
use axum::routing::{MethodRouter, post};
use berth_guest::PluginConfig;
use messages::{
    Capabilities, Empty, NodeInfo, PluginInfo, PublishRequest, RegistrationStatus, StageRequest,
    UnmountRequest,
};
use tokio::net::UnixListener;
use tonic::Status;
use tonic::server::Grpc;
use tonic_prost::ProstCodec;

const REGISTRY: &str = "/var/lib/kubelet/plugins_registry";

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let config = env::args().nth(1).context("usage: node-plugin CONFIG_FILE")?;
    let PluginConfig { driver, node_id } = serde_json::from_slice(&fs::read(config)?)?;
    // Kubelet sends the socket's percent-encoded path as the request's authority, and hyper admits
    // such escapes only before an `@`. Hence the one in this name.
    let socket = format!("{REGISTRY}/{}@node.sock", driver.name());
    let info = PluginInfo {
        kind: "CSIPlugin".into(),
        name: driver.name().into(),
        endpoint: socket.clone(),
        supported_versions: vec!["1.0.0".into()],
    };

    let registration = Router::new()
        .route("/GetInfo", unary(move |Empty {}| Ok(info.clone())))
        .route("/NotifyRegistrationStatus", logged("registration", |_: RegistrationStatus| Ok(())));
    let stage = move |request: StageRequest| {
        let device = devices::find(driver, &request.volume_id, &request.publish_context)?;
        mounts::stage(&device, &request.staging_target_path)
    };
    let publish =
        |request: PublishRequest| mounts::bind(&request.staging_target_path, &request.target_path);
    let unpublish = |request: UnmountRequest| mounts::remove(&request.path);
    let unstage = |request: UnmountRequest| mounts::unmount(&request.path);
    let node = Router::new()
        .route("/NodeGetInfo", unary(move |Empty {}| Ok(NodeInfo { node_id: node_id.clone() })))
        .route("/NodeGetCapabilities", unary(|Empty {}| Ok(Capabilities::staging())))
        .route("/NodeStageVolume", logged("NodeStageVolume", stage))
        .route("/NodePublishVolume", logged("NodePublishVolume", publish))
        .route("/NodeUnpublishVolume", logged("NodeUnpublishVolume", unpublish))
        .route("/NodeUnstageVolume", logged("NodeUnstageVolume", unstage));
    let services = Router::new()
        .nest("/pluginregistration.Registration", registration)
        .nest("/csi.v1.Node", node);

    fs::create_dir_all(REGISTRY)?;
    // The last boot left its socket behind.
    fs::remove_file(&socket).ok();
    Ok(axum::serve(UnixListener::bind(socket)?, services).await?)
}

/// A call with an empty answer, whose result goes to the node's log.
fn logged<In>(
    name: &'static str,
    work: impl Fn(In) -> anyhow::Result<()> + Clone + Send + Sync + 'static,
) -> MethodRouter
where
    In: prost::Message + Debug + Default + 'static,
{
    unary(move |request: In| {
        let shown = format!("{request:?}");
        let result = work(request);
        match &result {
            Ok(()) => println!("node-plugin: {name} done: {shown}"),
            Err(error) => println!("node-plugin: {name} failed: {error:#}: {shown}"),
        }
        result.map(|()| Empty {})
    })
}

fn unary<In, Out>(
    work: impl Fn(In) -> anyhow::Result<Out> + Clone + Send + Sync + 'static,
) -> MethodRouter
where
    In: prost::Message + Default + 'static,
    Out: prost::Message + 'static,
{
    let service = tower::service_fn(move |request: tonic::Request<In>| {
        let work = work.clone();
        async move {
            let done = tokio::task::spawn_blocking(move || work(request.into_inner())).await;
            let answer = done.map_err(anyhow::Error::from).flatten();
            answer.map(tonic::Response::new).map_err(|error| Status::internal(format!("{error:#}")))
        }
    });
    post(async move |request: Request| {
        Grpc::new(ProstCodec::<Out, In>::default()).unary(service, request).await
    })
}
