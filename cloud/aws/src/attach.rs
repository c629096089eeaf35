//! Attaching one volume.

use std::time::Duration;

use berth_provider::{Rank, Urgency};
use berth_state::{Attach, Batch, Device, ExplainedOutcome, Failure, MachineId, Outcome, Reading};
use futures::future::join;
use tokio::time::{Instant, sleep};

use crate::error::{self, KMS_ADVICE, Kind};
use crate::model::{Attachment, Instance, Phase, Volume};
use crate::{Ebs, READ_LAG};

/// An attach that takes longer is hanging on its device name.
const HANGS_AFTER: Duration = Duration::from_secs(90);
const FOLLOW_FOR: Duration = Duration::from_secs(300);
/// How long to look for the effect of a request whose reply was lost.
const LOST_REPLY_GRACE: Duration = Duration::from_secs(1);
const MAX_ROUNDS: usize = 10;
const INITIALIZATION_POLL: Duration = Duration::from_secs(5);

/// Reads the volume once and acts on it. `Ok` asks for another round.
type Round = Result<(), ExplainedOutcome>;

impl Ebs {
    pub(crate) async fn attach(
        &self,
        batch: &Batch,
        work: &Attach,
        rank: Rank,
    ) -> ExplainedOutcome {
        let attaching = Attaching { ebs: self, batch, work, machine: &batch.machine, rank };
        for _ in 0..MAX_ROUNDS {
            match attaching.round().await {
                Ok(()) => {}
                Err(ExplainedOutcome { outcome: Outcome::Attached(device), .. }) => {
                    return attaching.once_initialized(device).await.into();
                }
                Err(outcome) => return outcome,
            }
        }
        Outcome::Refused(Failure::new(format!(
            "EC2 did not attach the volume in {MAX_ROUNDS} attempts"
        )))
        .into()
    }
}

struct Attaching<'a> {
    ebs: &'a Ebs,
    batch: &'a Batch,
    work: &'a Attach,
    machine: &'a MachineId,
    rank: Rank,
}

impl Attaching<'_> {
    async fn round(&self) -> Round {
        let (instance, volume) =
            join(self.ebs.instances.now(self.machine), self.ebs.volumes.now(&self.work.disk)).await;
        let instance = found(instance, Outcome::MachineGone)?;
        let volume = found(volume, Outcome::VolumeGone)?;
        if instance.terminated {
            return Err(Outcome::MachineGone.into());
        }
        if instance.boots_from(&self.work.disk) {
            return Err(Outcome::Refused(error::boot_disk(&self.work.disk)).into());
        }
        if let Some(attachment) = self.own_attachment(&volume) {
            return match attachment.phase {
                Phase::Attaching => {
                    self.follow(&attachment.device, attachment.card, Duration::ZERO).await
                }
                Phase::Attached | Phase::Detaching => self.wait_until_certain(attachment).await,
            };
        }
        self.send(&instance, &volume).await
    }

    async fn send(&self, instance: &Instance, volume: &Volume) -> Round {
        // EC2 itself refuses a second attach of any other kind of volume, and its refusal is never
        // stale.
        let holders = volume.holders_besides(self.machine);
        if volume.multi_attach && !self.work.shared && !holders.is_empty() {
            return Err(Outcome::HeldElsewhere(holders).into());
        }
        let (api, devices) = (&self.ebs.api, &self.ebs.devices);
        let hardware = api.hardware(instance).await;
        let place = devices
            .place(self.machine, instance, &self.batch.reserved, hardware)
            .ok_or_else(|| ExplainedOutcome::node_full(Failure::new("no device name is free")))?;
        let error = match api
            .attach_volume(self.machine, &self.work.disk, &place.device, place.card, self.rank)
            .await
        {
            Ok(skew) => return self.follow(&place.device, place.card, skew).await,
            Err(error) => error,
        };
        match error.kind {
            Kind::DeviceInUse => {
                devices.mark_bad(self.machine, &place.device);
                Ok(())
            }
            Kind::VolumeInUse => match self.ebs.volumes.now(&self.work.disk).await {
                Reading::Found(volume) if self.own_attachment(&volume).is_some() => Ok(()),
                Reading::Found(volume) if !volume.holders_besides(self.machine).is_empty() => {
                    Err(Outcome::HeldElsewhere(volume.holders_besides(self.machine)).into())
                }
                // It may be in use right here, by an earlier attach that no read shows yet.
                _ => Err(Outcome::Unknown(error.failure).into()),
            },
            Kind::ServerError | Kind::Ambiguous if self.shows_up_on(&place.device).await => {
                self.follow(&place.device, place.card, Duration::MAX).await
            }
            _ => Err(error.into()),
        }
    }

    fn own_attachment<'v>(&self, volume: &'v Volume) -> Option<&'v Attachment> {
        volume
            .on(self.machine)
            .filter(|attachment| !self.ebs.devices.is_ghost(self.machine, &attachment.device))
    }

    async fn shows_up_on(&self, device: &Device) -> bool {
        let started = Instant::now();
        while started.elapsed() < LOST_REPLY_GRACE {
            let Reading::Found(volume) = self.ebs.volumes.poll(&self.work.disk, started).await
            else {
                break;
            };
            if volume.on(self.machine).is_some_and(|attachment| attachment.device == *device) {
                return true;
            }
        }
        false
    }

    /// Follows an accepted attach. Its device name is new, so no stale read can show it as done.
    /// `skew` is the clock difference, which is subtracted from the age that EC2 reports.
    async fn follow(&self, device: &Device, card: Option<i32>, skew: Duration) -> Round {
        let started = Instant::now();
        let mut last_seen = started;
        while started.elapsed() < FOLLOW_FOR {
            let asked = Instant::now();
            let Reading::Found(volume) = self.ebs.volumes.poll(&self.work.disk, started).await
            else {
                continue;
            };
            let this_attachment = volume
                .on(self.machine)
                .filter(|it| it.device == *device && (card.is_none() || it.card == card));
            match this_attachment.map(|attachment| {
                (attachment.phase, attachment.age().saturating_sub(skew).max(started.elapsed()))
            }) {
                Some((Phase::Attached, _)) => return Err(Outcome::Attached(device.clone()).into()),
                Some((Phase::Attaching, age)) if age > HANGS_AFTER => {
                    return self.cancel(device).await;
                }
                Some(_) => last_seen = Instant::now(),
                // Rule 5: EC2 may have dropped it, but reads can also omit it for minutes.
                None if asked > last_seen + READ_LAG => {
                    let text = format!(
                        "EC2 accepted the attach, but does not show it; if the volume is \
                         encrypted, {KMS_ADVICE}"
                    );
                    return Err(Outcome::Unknown(Failure::new(text)).into());
                }
                None => {}
            }
        }
        Err(Outcome::Unknown(Failure::new(
            "EC2 accepted the attach, but its end could not be read",
        ))
        .into())
    }

    async fn cancel(&self, device: &Device) -> Round {
        tracing::warn!(volume = %self.work.disk, instance = %self.machine, %device, "cancelling an attach that hangs");
        let outcome = self.ebs.cancel_attach(self.machine, &self.work.disk, self.rank).await;
        self.ebs.devices.mark_bad(self.machine, device);
        match outcome {
            Outcome::Detached => Ok(()),
            _ => Err(Outcome::Unknown(Failure::new(format!(
                "the attach hangs on {device}, and could not be cancelled"
            )))
            .into()),
        }
    }

    /// The volume seems to be attached here already, or to be detaching. A state is believed only
    /// if it lasts longer than a read can be stale. Any change starts another round.
    async fn wait_until_certain(&self, seen: &Attachment) -> Round {
        let started = Instant::now();
        let volume = loop {
            let certain = started.elapsed() >= READ_LAG;
            let volume =
                found(self.ebs.volumes.poll(&self.work.disk, started).await, Outcome::VolumeGone)?;
            match volume
                .on(self.machine)
                .filter(|now| now.device == seen.device && now.phase == seen.phase)
            {
                None => break volume,
                Some(_) if !certain => {}
                Some(_) if seen.phase == Phase::Attached => {
                    return Err(Outcome::Attached(seen.device.clone()).into());
                }
                Some(_) => {
                    return Err(Outcome::Refused(Failure::new(
                        "the volume is still detaching from this instance",
                    ))
                    .into());
                }
            }
        };
        // Reads disagree with each other, so send the request, whose answer is never stale.
        self.send(
            &found(self.ebs.instances.now(self.machine).await, Outcome::MachineGone)?,
            &volume,
        )
        .await
    }

    /// Honours the stock driver's `blockAttachUntilInitialized`.
    async fn once_initialized(&self, device: Device) -> Outcome {
        let mut attributes = self.work.attributes.iter();
        if !attributes.any(|(key, value)| {
            key.eq_ignore_ascii_case("blockAttachUntilInitialized") && value == "true"
        }) {
            return Outcome::Attached(device);
        }
        let (started, urgency) = (Instant::now(), Urgency::Pod(self.batch.priority));
        while started.elapsed() < FOLLOW_FOR {
            match self.ebs.api.is_initializing(&self.work.disk, urgency).await {
                Ok(false) => return Outcome::Attached(device),
                Ok(true) => sleep(INITIALIZATION_POLL.min(started.elapsed())).await,
                Err(error) => return Outcome::Unknown(error.failure),
            }
        }
        Outcome::Unknown(Failure::new("the volume is attached, and still initializing"))
    }
}

fn found<T>(reading: Reading<T>, if_missing: Outcome) -> Result<T, Outcome> {
    match reading {
        Reading::Found(value) => Ok(value),
        Reading::NotFound => Err(if_missing),
        Reading::Unknown(failure) => Err(Outcome::Refused(failure)),
    }
}
