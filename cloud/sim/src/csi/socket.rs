//! gRPC on a Unix socket.

use std::future::ready;
use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::routing::{MethodRouter, post};
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use tokio::net::UnixListener;
use tokio::task::JoinSet;
use tonic::Status;
use tonic::server::Grpc;
use tonic_prost::ProstCodec;

use super::driver::Driver;
use super::messages::{CapabilityList, Empty, PluginInfo, ProbeResponse};

const CONTROLLER_SERVICE: i32 = 1;

/// The connections end with this future.
pub(super) async fn serve(listener: UnixListener, driver: Arc<Driver>) {
    let service = TowerToHyperService::new(routes(&driver));
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Ok((stream, _)) = listener.accept() => {
                let server = http2::Builder::new(TokioExecutor::new());
                connections.spawn(server.serve_connection(TokioIo::new(stream), service.clone()));
            }
            () = driver.hang_up.notified() => connections.abort_all(),
            Some(_) = connections.join_next() => {}
        }
    }
}

fn routes(driver: &Arc<Driver>) -> Router {
    let probe = |driver: Arc<Driver>, Empty {}| {
        ready(Ok(ProbeResponse { ready: (!driver.state().is_ready).then_some(false) }))
    };
    let info = |driver: Arc<Driver>, Empty {}| {
        ready(Ok(PluginInfo { name: driver.state().name.into(), vendor_version: "1".into() }))
    };
    let services = |driver: Arc<Driver>, Empty {}| {
        let has_controller = driver.state().capabilities.is_some();
        ready(Ok(CapabilityList::of(has_controller.then_some(CONTROLLER_SERVICE))))
    };
    let calls = |driver: Arc<Driver>, Empty {}| ready(driver.controller_capabilities());
    Router::new()
        .route("/csi.v1.Identity/Probe", unary(driver, probe))
        .route("/csi.v1.Identity/GetPluginInfo", unary(driver, info))
        .route("/csi.v1.Identity/GetPluginCapabilities", unary(driver, services))
        .route("/csi.v1.Controller/ControllerGetCapabilities", unary(driver, calls))
        .route("/csi.v1.Controller/ControllerPublishVolume", unary(driver, Driver::publish))
        .route("/csi.v1.Controller/ControllerUnpublishVolume", unary(driver, Driver::unpublish))
        .route("/csi.v1.Controller/ListVolumes", unary(driver, Driver::list))
}

/// The work is a task of its own, since the storage goes on when the caller gives up.
fn unary<In, Out, Work>(driver: &Arc<Driver>, work: fn(Arc<Driver>, In) -> Work) -> MethodRouter
where
    In: prost::Message + Default + 'static,
    Out: prost::Message + 'static,
    Work: Future<Output = Result<Out, Status>> + Send + 'static,
{
    let driver = driver.clone();
    let service = tower::service_fn(move |request: tonic::Request<In>| {
        let task = tokio::spawn(work(driver.clone(), request.into_inner()));
        async {
            task.await.map_err(|it| Status::internal(it.to_string()))?.map(tonic::Response::new)
        }
    });
    post(async move |request: Request| {
        Grpc::new(ProstCodec::<Out, In>::default()).unary(service, request).await
    })
}
