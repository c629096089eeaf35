//! Detaching one volume.

use std::time::Duration;

use berth_provider::Rank;
use berth_state::{Detach, Device, DiskId, Failure, MachineId, Outcome, Power, Reading};
use futures::future::join;
use tokio::time::Instant;

use crate::error::{self, Error, Kind};
use crate::model::{Phase, Volume};
use crate::{Ebs, READ_LAG};

/// Short, so that a stuck detach shows its reason soon, and can be forced.
const FOLLOW_FOR: Duration = Duration::from_secs(60);
/// Failing polls are tolerated for longer, since giving up could mean sending the detach again.
const FOLLOW_BLIND_FOR: Duration = Duration::from_secs(300);
/// No read is so stale that it misses an attachment of this age. The value allows for clock skew.
const OLDER_THAN_ANY_READ: Duration = Duration::from_secs(300);
const MAX_ROUNDS: usize = 3;

impl Ebs {
    pub(crate) async fn detach(&self, machine: &MachineId, work: &Detach, rank: Rank) -> Outcome {
        let mut detaching =
            Detaching { ebs: self, machine, work, rank, device: None, in_motion: false };
        let outcome = detaching.run().await.unwrap_or_else(Outcome::from);
        match (outcome, &detaching.device) {
            (Outcome::Detached, Some(device)) => {
                self.devices.mark_freed(machine, device);
                Outcome::Detached
            }
            (Outcome::Refused(failure), _) if detaching.in_motion => Outcome::Unknown(failure),
            (Outcome::Throttled { .. }, _) if detaching.in_motion => {
                Outcome::Unknown(Failure::new("EC2 throttled the check that the detach has ended"))
            }
            (Outcome::NotStopped, _) if detaching.in_motion => Outcome::Unknown(Failure::new(
                "the instance is no longer stopped, and the detach is not known to have ended",
            )),
            (outcome, _) => outcome,
        }
    }

    pub(crate) async fn cancel_attach(
        &self,
        machine: &MachineId,
        disk: &DiskId,
        rank: Rank,
    ) -> Outcome {
        let work = Detach { disk: disk.clone(), force: false, only_if_stopped: false };
        self.detach(machine, &work, rank).await
    }
}

struct Detaching<'a> {
    ebs: &'a Ebs,
    machine: &'a MachineId,
    work: &'a Detach,
    rank: Rank,
    device: Option<Device>,
    /// A detach was accepted, or seen under way.
    in_motion: bool,
}

enum Followed {
    /// Two reads in a row show the volume off the instance.
    Gone,
    /// A read did not find the volume itself, which proves nothing (rule 6).
    Missing,
    StillAttached,
    GaveUp(Failure),
}

impl Detaching<'_> {
    async fn run(&mut self) -> Result<Outcome, Error> {
        let (api, disk) = (&self.ebs.api, &self.work.disk);
        let mut refusal = None;
        for _ in 0..MAX_ROUNDS {
            // The queueing comes first, so that the reads below are fresh when the call is made.
            api.detach.reserve_ranked(self.rank).await?;
            let (instance, volume) =
                join(self.ebs.instances.now(self.machine), self.ebs.volumes.now(disk)).await;
            let instance = match instance {
                Reading::Unknown(failure) => return Ok(Outcome::Refused(failure)),
                Reading::Found(instance) if instance.boots_from(disk) => {
                    return Ok(Outcome::Refused(error::boot_disk(disk)));
                }
                Reading::Found(instance)
                    if self.work.only_if_stopped && instance.power != Power::Stopped =>
                {
                    return Ok(Outcome::NotStopped);
                }
                Reading::Found(instance) => Some(instance),
                Reading::NotFound if self.work.only_if_stopped => {
                    return Ok(self.without_instance(volume).await);
                }
                Reading::NotFound => None,
            };
            let attachment = match &volume {
                Reading::Found(volume) => volume.on(self.machine),
                Reading::NotFound | Reading::Unknown(_) => None,
            };
            self.device =
                self.device.take().or(attachment.map(|attachment| attachment.device.clone()));

            let is_old =
                attachment.is_some_and(|attachment| attachment.age() > OLDER_THAN_ANY_READ);
            if instance.as_ref().is_some_and(|instance| instance.terminated) && attachment.is_none()
            {
                return Ok(Outcome::Detached);
            }

            if attachment.is_some_and(|attachment| attachment.phase == Phase::Detaching)
                && !self.work.force
            {
                self.in_motion = true;
            } else {
                match api
                    .detach_volume(
                        api.detach.admit_reserved().await?,
                        self.machine,
                        disk,
                        self.work.force,
                    )
                    .await
                {
                    Ok(device) => {
                        (self.in_motion, self.device) = (true, device.or(self.device.take()))
                    }
                    Err(error) => match (error.kind, &volume) {
                        (Kind::NotAttached, _) => return Ok(Outcome::Detached),
                        // Rule 6: the engine would take `VolumeGone` for the end of the detach.
                        (Kind::VolumeNotFound, _)
                            if instance.as_ref().is_some_and(|it| it.lists(disk)) =>
                        {
                            return Ok(Outcome::Refused(Failure::new(
                                "EC2 does not find the volume, but the instance still lists it",
                            )));
                        }
                        (Kind::VolumeNotFound, _) if instance.is_some() => {
                            return Ok(Outcome::Detached);
                        }
                        // An instance that is being terminated releases the volume by itself, and
                        // never takes it back.
                        (Kind::InstanceNotFound | Kind::WrongState, Reading::Found(_)) => {
                            return Ok(match self.follow(false).await {
                                Followed::Gone if is_old || instance.is_none() => Outcome::Detached,
                                Followed::Gone | Followed::Missing => {
                                    refusal = Some(error.failure);
                                    continue;
                                }
                                Followed::StillAttached | Followed::GaveUp(_) => {
                                    Outcome::Refused(error.failure)
                                }
                            });
                        }
                        _ => return Err(error),
                    },
                }
            }

            match self.follow(true).await {
                Followed::Gone if is_old => return Ok(Outcome::Detached),
                // A stale read from before a recent attach also shows the volume as detached. The
                // next round calls `DetachVolume`, whose refusal is never stale.
                Followed::Gone | Followed::Missing | Followed::StillAttached => {}
                Followed::GaveUp(failure) => return Ok(Outcome::Unknown(failure)),
            }
        }
        let still_there = || {
            Outcome::Unknown(Failure::new(
                "EC2 accepted the detach, and still shows the volume attached",
            ))
        };
        Ok(refusal.map_or_else(still_there, Outcome::Refused))
    }

    /// Rule 6: an instance that is not found may be running where these credentials cannot see it,
    /// so nothing is sent. One that is really gone releases its volumes by itself.
    async fn without_instance(&self, volume: Reading<Volume>) -> Outcome {
        match volume {
            Reading::Unknown(failure) => Outcome::Refused(failure),
            Reading::NotFound => Outcome::MachineGone,
            Reading::Found(volume) if volume.on(self.machine).is_some() => Outcome::Refused(
                Failure::new("the instance is not found, but the volume is still attached to it"),
            ),
            Reading::Found(_) => match self.follow(false).await {
                Followed::Gone => Outcome::Detached,
                Followed::Missing | Followed::StillAttached => Outcome::MachineGone,
                Followed::GaveUp(failure) => Outcome::Refused(failure),
            },
        }
    }

    async fn follow(&self, accepted: bool) -> Followed {
        let started = Instant::now();
        let mut gone_before = false;
        loop {
            let asked = started.elapsed();
            let reading = if gone_before {
                self.ebs.volumes.now(&self.work.disk).await
            } else {
                self.ebs.volumes.poll(&self.work.disk, started).await
            };
            let phase = match reading {
                Reading::Found(volume) => {
                    volume.on(self.machine).map(|attachment| attachment.phase)
                }
                Reading::NotFound => return Followed::Missing,
                Reading::Unknown(failure) if asked > FOLLOW_BLIND_FOR => {
                    return Followed::GaveUp(failure);
                }
                Reading::Unknown(_) => {
                    gone_before = false;
                    continue;
                }
            };
            match phase {
                None if gone_before => return Followed::Gone,
                Some(Phase::Attached) if accepted && asked > READ_LAG => {
                    return Followed::StillAttached;
                }
                Some(_) if asked > FOLLOW_FOR => {
                    return Followed::GaveUp(Failure::new(
                        "the volume is stuck detaching; the guest may still have it open",
                    ));
                }
                _ => gone_before = phase.is_none(),
            }
        }
    }
}
