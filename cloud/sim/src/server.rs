//! The way of a request, which is the same on every cloud.

use std::{io, net::SocketAddr, ops::Deref, sync::Arc, time::Duration};

use axum::{
    Router,
    body::Bytes,
    extract::{ConnectInfo, State},
    http::{HeaderValue, StatusCode, header::RETRY_AFTER, request::Parts},
    response::{IntoResponse, Response},
    serve::Listener,
};
use tokio::{
    sync::{Semaphore, oneshot},
    time::sleep,
};

use crate::{
    Call, Change, Controls, Fault,
    listener::{Line, Loopback},
};

/// Delayed requests outlive their connections, so nothing else bounds them.
const MAX_DELAYED: usize = 16_384;

const LONG_POLL_STEP: Duration = Duration::from_millis(20);

/// One cloud's wire protocol.
pub(crate) trait Api: Default + Send + Sync + 'static {
    type Request: Send + 'static;

    fn controls(&self) -> &Controls;

    /// Reads a request and says what it is about, changing nothing.
    fn parse(&self, head: &Parts, body: &[u8]) -> (Call, Self::Request);

    /// Whether a long poll should stay open. This must turn false within a bounded time.
    fn keeps_waiting(&self, _request: &Self::Request) -> bool {
        false
    }

    /// Carries a request out, and adds what it accepted to `changes`.
    fn answer(&self, request: Self::Request, changes: &mut Vec<Change>) -> Response;

    /// Words an injected refusal as this cloud would.
    fn refuse(&self, request: &Self::Request, refusal: Refusal) -> Response;
}

#[derive(Clone, Copy)]
pub(crate) enum Refusal {
    Forbidden,
    ServerError,
    Throttled,
}

/// Serves until dropped, and stands for the API that it serves.
pub(crate) struct Server<A> {
    api: Arc<A>,
    address: SocketAddr,
    _stop: oneshot::Sender<()>,
}

impl<A> Deref for Server<A> {
    type Target = A;

    fn deref(&self) -> &A {
        &self.api
    }
}

impl<A: Api> Server<A> {
    pub(crate) async fn start() -> io::Result<Self> {
        let api = Arc::new(A::default());
        let listener = Loopback::bind()?;
        let address = listener.local_addr()?;
        let room_for_delays = Semaphore::new(MAX_DELAYED);
        let gateway = Arc::new(Gateway { api: Arc::clone(&api), room_for_delays });
        let service = Router::new()
            .fallback(handle::<A>)
            .with_state(gateway)
            .into_make_service_with_connect_info::<Line>();
        let (_stop, stopped) = oneshot::channel();
        let serving = axum::serve(listener, service).with_graceful_shutdown(async {
            stopped.await.ok();
        });
        tokio::spawn(serving.into_future());
        Ok(Self { api, address, _stop })
    }

    pub(crate) fn endpoint(&self) -> String {
        format!("http://{}", self.address)
    }
}

async fn handle<A: Api>(
    State(gateway): State<Arc<Gateway<A>>>,
    ConnectInfo(line): ConnectInfo<Line>,
    head: Parts,
    body: Bytes,
) -> Response {
    let (call, request) = gateway.api.parse(&head, &body);
    let fault = gateway.api.controls().faults().draw(call.kind);
    let response = match fault {
        None => {
            while gateway.api.keeps_waiting(&request) {
                sleep(LONG_POLL_STEP).await;
            }
            gateway.answer(call, request)
        }
        Some(Fault::Forbidden) => gateway.refuse(call, &request, Refusal::Forbidden),
        Some(Fault::ServerError) => gateway.refuse(call, &request, Refusal::ServerError),
        Some(Fault::Throttle { retry_after }) => {
            let mut response = gateway.refuse(call, &request, Refusal::Throttled);
            let header = retry_after.map(|wait| (RETRY_AFTER, whole_seconds(wait)));
            response.headers_mut().extend(header);
            response
        }
        Some(Fault::LoseReply) => {
            line.cut();
            gateway.answer(call, request)
        }
        // A task of its own, because this one is dropped when the client hangs up.
        Some(Fault::Delay(delay)) => {
            tokio::spawn(gateway.clone().answer_late(call, request, delay))
                .await
                .unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
        }
    };
    if let Some(hypervisor) = gateway.api.controls().hypervisor() {
        hypervisor.catch_up().await;
    }
    // Even a sleep of zero would wait for the timer's next tick.
    let latency = gateway.api.controls().latency();
    if !latency.is_zero() {
        sleep(latency).await;
    }
    response
}

/// A `Retry-After` value. It is rounded up, so that a client which obeys it is never early.
pub(crate) fn whole_seconds(wait: Duration) -> HeaderValue {
    HeaderValue::from(wait.as_secs_f64().ceil() as u64)
}

struct Gateway<A> {
    api: Arc<A>,
    room_for_delays: Semaphore,
}

impl<A: Api> Gateway<A> {
    fn answer(&self, call: Call, request: A::Request) -> Response {
        let mut changes = Vec::new();
        let response = self.logged(call, self.api.answer(request, &mut changes));
        for change in &changes {
            self.api.controls().announce(change);
        }
        response
    }

    async fn answer_late(
        self: Arc<Self>,
        call: Call,
        request: A::Request,
        delay: Duration,
    ) -> Response {
        let Ok(_room) = self.room_for_delays.try_acquire() else {
            return self.refuse(call, &request, Refusal::ServerError);
        };
        let controls = self.api.controls();
        let _pending = call.is_mutation().then(|| controls.delay_mutation());
        sleep(delay).await;
        self.answer(call, request)
    }

    fn refuse(&self, call: Call, request: &A::Request, refusal: Refusal) -> Response {
        self.logged(call, self.api.refuse(request, refusal))
    }

    fn logged(&self, call: Call, response: Response) -> Response {
        let status = response.status().as_u16();
        self.api.controls().log().push(Call { status, ..call });
        response
    }
}
