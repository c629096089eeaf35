//! Rule 9, one actor: Berth's own lease, and with it each driver's stock attacher lease.

mod authority;
mod complaints;
mod findings;
mod leader_record;
mod lease;

use std::sync::Arc;
use std::time::Duration;

use berth_state::{DriverName, Event, Mode, recovery};
use futures::future::join_all;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};
use tracing::{info, warn};

use self::complaints::Complaints;
use self::lease::{Lease, Terms};
use crate::cli::ElectionFlags;
use crate::cluster::api::Api;
use crate::cluster::keys;
use crate::cluster::messages::Message;

pub(crate) use authority::Authority;
pub(crate) use findings::{Disagreement, Findings, PowerReading, PowerState, StoredOutage};
pub(crate) use leader_record::{Counted, Installation, LeaderRecord};
pub(crate) use lease::IDENTITY_PREFIX;

/// A standby looks at least this often, so that it takes a released lease within seconds.
const STANDBY_POLL: Duration = Duration::from_millis(500);

pub(crate) struct Elector {
    authority: Arc<Authority>,
    flags: ElectionFlags,
    /// Its parts that do not change.
    record: LeaderRecord,
    main: Lease,
    /// The driver whose stock lease is the main one.
    drop_in_for: Option<DriverName>,
    drivers: Vec<DriverLease>,
    complaints: Complaints,
}

struct DriverLease {
    driver: DriverName,
    lease: Lease,
    /// The last state that was sent to the engine.
    held: bool,
}

impl Elector {
    pub(crate) fn new(
        api: &Api,
        flags: &ElectionFlags,
        record: LeaderRecord,
        drivers: Vec<DriverName>,
        authority: Arc<Authority>,
    ) -> Self {
        let host = std::env::var("HOSTNAME")
            .or_else(|_| std::fs::read_to_string("/etc/hostname"))
            .unwrap_or_default();
        let terms = Terms {
            identity: format!("{IDENTITY_PREFIX}{}_{:016x}", host.trim(), fastrand::u64(..)),
            duration: flags.leader_elect_lease_duration,
            request_timeout: flags.leader_elect_renew_deadline / 2,
        };
        let (mode, leases) = (record.policy.mode, &flags.leases);
        let name = leases.name_in(mode);
        let main = Lease::new(api.clone(), leases.namespace(), name, terms.clone(), None);
        // Longer, so that after a kill the next leader has it before the stock attacher could.
        let terms = Terms { duration: terms.duration * 2, ..terms };
        let drivers = drivers.into_iter().filter(|_| mode != Mode::Monitor).map(|driver| {
            let lease = Lease::new(
                api.clone(),
                leases.namespace_of(&driver),
                &keys::attacher_lease(&driver),
                terms.clone(),
                Some(&main),
            );
            DriverLease { driver, lease, held: false }
        });
        Self {
            drivers: drivers.collect(),
            main,
            drop_in_for: None,
            authority,
            flags: flags.clone(),
            record,
            complaints: Complaints::default(),
        }
    }

    /// In a driver's own pod, Berth may have no right to another, and must not exclude other drivers'.
    pub(crate) fn take_only_the_drivers_lease(&mut self) {
        if let Some(DriverLease { driver, lease, .. }) = self.drivers.pop() {
            self.main.stand_for(lease);
            self.drop_in_for = Some(driver);
        }
    }

    /// Waits for the lease, holds it, and returns when it is lost.
    ///
    /// `tried` is set after the first attempt, so that a lone replica lists the cluster only once.
    pub(crate) async fn serve_one_term(
        &mut self,
        events: &mpsc::Sender<Message>,
        tried: &watch::Sender<bool>,
        counted: &watch::Receiver<Counted>,
        findings: &watch::Receiver<Findings>,
    ) {
        for driver in &mut self.drivers {
            driver.held = !self.flags.leader_elect;
        }
        // It counts only once this process leads.
        if let Some(driver) = self.drop_in_for.clone() {
            let _ = events.send(Event::DriverLease { driver, held: true }.into()).await;
        }
        if !self.flags.leader_elect {
            self.authority.grant_all();
            for DriverLease { driver, .. } in &self.drivers {
                let _ = events
                    .send(Event::DriverLease { driver: driver.clone(), held: true }.into())
                    .await;
            }
            let _ = events.send(Event::Elected.into()).await;
            tried.send_replace(true);
            return std::future::pending().await;
        }
        self.post(Counted::default(), Findings::default());
        let mut renewed = self.campaign(tried).await;
        let LeaderRecord { counted: earlier, findings: found, .. } =
            self.main.stored_record().unwrap_or_default();
        let _ = events.send(Message::OutagesEarlier(found.outages)).await;
        let _ = events.send(Event::ForcedEarlier(earlier.forced).into()).await;
        let _ = events
            .send(Message::Recovery(recovery::Input::RestartedEarlier(earlier.restarts)))
            .await;
        info!(lease = self.main.to_string(), "took the lease");
        self.hold_driver_leases(events).await;
        let _ = events.send(Event::Elected.into()).await;
        tried.send_replace(true);
        while let Ok(Some(at)) =
            timeout_at(renewed + self.flags.leader_elect_renew_deadline, self.renew(renewed)).await
        {
            renewed = at;
            self.post(counted.borrow().clone(), findings.borrow().clone());
            self.hold_driver_leases(events).await;
        }
        self.authority.revoke();
        warn!(lease = self.main.to_string(), "lost the lease; starting over as a standby");
    }

    /// Frees only the main lease. A driver's stays held for the next leader, so that the stock
    /// attacher cannot slip in between; with no next leader it runs out.
    pub(crate) async fn resign(&mut self) {
        if self.flags.leader_elect
            && !matches!(timeout(Duration::from_secs(2), self.main.release()).await, Ok(Ok(())))
        {
            warn!(lease = self.main.to_string(), "could not release the lease; it will run out");
        }
    }

    fn post(&mut self, counted: Counted, findings: Findings) {
        let record = LeaderRecord { counted, findings, ..self.record.clone() };
        self.main.record = self.drop_in_for.is_none().then_some(record);
    }

    fn grant_main(&self, renewed: Instant) {
        let until = renewed + self.flags.leader_elect_renew_deadline;
        self.authority.grant_main(until);
        if let Some(driver) = &self.drop_in_for {
            self.authority.grant_driver(driver, until);
        }
    }

    /// Returns the time at which the successful request was sent.
    async fn campaign(&mut self, tried: &watch::Sender<bool>) -> Instant {
        self.main.is_new_term = true;
        loop {
            let started = Instant::now();
            match self.main.hold(|| true).await {
                Ok(true) => {
                    self.main.is_new_term = false;
                    self.grant_main(started);
                    self.complaints = Complaints::default();
                    return started;
                }
                Ok(false) if self.complaints.is_new(format!("{:?}", self.main.holder())) => {
                    info!(
                        lease = self.main.to_string(),
                        holder = self.main.holder(),
                        "standing by"
                    );
                }
                Ok(false) => {}
                Err(error) => self.complaints.failure(&self.main, &error),
            }
            tried.send_replace(true);
            // Watching meanwhile shows whether a driver's lease has expired.
            join_all(self.drivers.iter_mut().map(|driver| driver.lease.observe())).await;
            let next = started + STANDBY_POLL.min(self.flags.leader_elect_retry_period);
            sleep_until(
                self.main
                    .expires_at()
                    .filter(|expiry| *expiry > started)
                    .map_or(next, |expiry| expiry.min(next)),
            )
            .await;
        }
    }

    /// `None` if another holds the lease, or the time to renew it has passed.
    async fn renew(&mut self, mut last_try: Instant) -> Option<Instant> {
        loop {
            sleep_until(last_try + self.flags.leader_elect_retry_period).await;
            last_try = Instant::now();
            match self.main.hold(|| self.authority.is_leader()).await {
                // If the lease lapsed, the term ends, because requests were refused during the
                // lapse.
                Ok(true) if self.authority.is_leader() => {
                    self.grant_main(last_try);
                    return Some(last_try);
                }
                Ok(_) => return None,
                Err(error) => self.complaints.failure(&self.main, &error),
            }
        }
    }

    async fn hold_driver_leases(&mut self, events: &mpsc::Sender<Message>) {
        let (started, authority) = (Instant::now(), &self.authority);
        let results = join_all(
            self.drivers.iter_mut().map(|driver| driver.lease.hold(|| authority.is_leader())),
        )
        .await;
        for (DriverLease { driver, lease, held }, result) in self.drivers.iter_mut().zip(results) {
            match result {
                Ok(true) => {
                    authority.grant_driver(driver, started + self.flags.leader_elect_renew_deadline)
                }
                Ok(false) => {
                    authority.grant_driver(driver, started);
                    if self.complaints.is_new(format!("{lease} {:?}", lease.holder())) {
                        warn!(
                            lease = lease.to_string(),
                            holder = lease.holder(),
                            "another attacher holds the driver's lease, and attaches its volumes"
                        );
                    }
                }
                Err(error) => self.complaints.failure(lease, &error),
            }
            if std::mem::replace(held, authority.holds_lease_of(driver)) != *held {
                info!(lease = lease.to_string(), held = *held, "the driver's lease changed hands");
                let _ = events
                    .send(Event::DriverLease { driver: driver.clone(), held: *held }.into())
                    .await;
            }
        }
    }
}
