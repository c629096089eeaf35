//! One HTTP/2 connection to the socket. tonic's own channel would reconnect unnoticed, perhaps to
//! another driver.

use std::path::Path;
use std::time::Duration;

use berth_provider::with_causes;
use berth_state::Failure;
use http::Uri;
use http::uri::PathAndQuery;
use hyper::client::conn::http2::{SendRequest, handshake};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::UnixStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;
use tonic::body::Body;
use tonic::client::Grpc;
use tonic_prost::ProstCodec;

use crate::messages::Call;

/// A list of volumes may come as one page.
const MAX_REPLY_BYTES: usize = 128 << 20;

pub(crate) struct Connection {
    sender: SendRequest<Body>,
    _task: AbortOnDropHandle<hyper::Result<()>>,
}

impl Connection {
    pub(crate) async fn open(socket: &Path) -> Result<Self, Failure> {
        let stream = UnixStream::connect(socket).await.map_err(Failure::new)?;
        let opened = handshake(TokioExecutor::new(), TokioIo::new(stream)).await;
        let (sender, task) = opened.map_err(|error| Failure::new(with_causes(&error)))?;
        Ok(Self { sender, _task: AbortOnDropHandle::new(tokio::spawn(task)) })
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }

    /// The driver is told of the time limit too.
    pub(crate) async fn call<C: Call>(&self, call: C, limit: Duration) -> Result<C::Reply, Status> {
        let mut sender = self.sender.clone();
        let service = tower::service_fn(move |request| sender.send_request(request));
        let mut client = Grpc::with_origin(service, Uri::from_static("http://localhost"))
            .max_decoding_message_size(MAX_REPLY_BYTES);
        let mut request = tonic::Request::new(call);
        request.set_timeout(limit);
        let reply =
            client.unary(request, PathAndQuery::from_static(C::PATH), ProstCodec::default());
        let too_late = |_| Status::deadline_exceeded(format!("no answer within {limit:?}"));
        Ok(tokio::time::timeout(limit, reply).await.map_err(too_late)??.into_inner())
    }
}
