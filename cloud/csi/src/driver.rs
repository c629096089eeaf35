//! The driver behind the socket, through its restarts.

use std::sync::Arc;
use std::time::Duration;

use berth_provider::{Access, Admission, Bucket, Budget, CallResult, Host, Quota, SetupError};
use berth_state::Failure;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tonic::{Code, Status};

use crate::Settings;
use crate::connection::Connection;
use crate::identity::Identity;
use crate::messages::Call;
use crate::outcome::code_name;

const BETWEEN_TRIES: Duration = Duration::from_millis(200);

pub(crate) struct Driver {
    pub identity: Identity,
    pub settings: Settings,
    pub reads: Bucket,
    pub writes: Bucket,
    host: Arc<dyn Host>,
    connection: Mutex<Arc<Connection>>,
}

impl Driver {
    pub(crate) async fn wait_for(
        settings: Settings,
        host: Arc<dyn Host>,
    ) -> Result<Self, SetupError> {
        let opened = open_within(&settings, settings.start_timeout).await;
        let (connection, identity) = opened.map_err(|failure| SetupError(failure.to_string()))?;
        tracing::info!(
            driver = identity.name.as_str(),
            attaches = identity.publishes,
            verified = identity.lists_nodes,
            "using the CSI driver"
        );
        // A driver publishes no quota, so this only bounds the calls in flight, and orders the rest.
        let budget = Budget::new(host.clone());
        let bucket =
            |access| budget.bucket(Quota { access, capacity: 1, refill_per_second: f64::INFINITY });
        let (reads, writes) = (bucket(Access::Read), bucket(Access::Write));
        Ok(Self {
            identity,
            settings,
            reads,
            writes,
            host,
            connection: Arc::new(connection).into(),
        })
    }

    /// Waits for a driver that restarts as long as for a call.
    pub(crate) async fn connection(&self) -> Result<Arc<Connection>, Failure> {
        let (limit, started) = (self.settings.timeout, Instant::now());
        let mut current = self.connection.lock().await;
        if current.is_closed() {
            let left = limit.saturating_sub(started.elapsed()).max(BETWEEN_TRIES);
            let (connection, identity) = open_within(&self.settings, left).await?;
            if (&identity.name, identity.publishes)
                != (&self.identity.name, self.identity.publishes)
            {
                return Err(Failure::new(format!(
                    "the CSI driver at {} has come back with another name, or no longer attaches; restart Berth",
                    self.settings.socket.display()
                )));
            }
            *current = Arc::new(connection);
        }
        Ok(current.clone())
    }

    pub(crate) async fn call<C: Call>(
        &self,
        connection: &Connection,
        admission: Admission,
        call: C,
    ) -> Result<C::Reply, Status> {
        let started = Instant::now();
        let reply = connection.call(call, self.settings.timeout).await;
        let code = reply.as_ref().map_or_else(Status::code, |_| Code::Ok);
        let result = if code == Code::Ok { CallResult::Succeeded } else { CallResult::Failed };
        admission.finish(C::name(), result);
        self.host.record_csi_call(
            &self.identity.name,
            C::PATH,
            &code_name(code),
            started.elapsed(),
        );
        reply
    }
}

async fn open_within(
    settings: &Settings,
    limit: Duration,
) -> Result<(Connection, Identity), Failure> {
    let socket = settings.socket.display();
    let mut cause = None;
    let tries = async {
        loop {
            match open(settings).await {
                Ok(opened) => return opened,
                Err(failure) if cause.as_ref() == Some(&failure) => {}
                Err(failure) => {
                    tracing::warn!(%socket, cause = &*failure.0, "waiting for the CSI driver");
                    cause = Some(failure);
                }
            }
            sleep(BETWEEN_TRIES).await;
        }
    };
    let opened = timeout(limit, tries).await;
    opened.map_err(|_| {
        let cause = cause.unwrap_or_else(|| Failure::new("it does not answer"));
        Failure::new(format!("cannot use the CSI driver at {socket}: {cause}"))
    })
}

async fn open(settings: &Settings) -> Result<(Connection, Identity), Failure> {
    let connection = Connection::open(&settings.socket).await?;
    let identity = Identity::ask(&connection, settings.timeout).await?;
    Ok((connection, identity))
}
