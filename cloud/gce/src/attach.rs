//! Attaching one disk.

use berth_provider::Rank;
use berth_state::{Attach, Batch, Failure, Outcome};
use futures::future::try_join;

use crate::api::{Api, Change, Error, Kind};
use crate::id::{DiskPath, Handle, InstancePath};
use crate::model::{Disk, Instance, Mode};
use crate::{ambiguous_zone, cleanup_label, project_number};

pub(crate) async fn attach(
    api: &Api,
    batch: &Batch,
    work: &Attach,
    rank: Rank,
) -> Result<Outcome, Error> {
    let attaching = Attaching {
        api,
        batch,
        work,
        path: InstancePath::parse(batch.machine.as_str())?,
        disk: DiskPath::parse(work.disk.as_str())?,
        mode: if work.read_only { Mode::ReadOnly } else { Mode::ReadWrite },
        rank,
    };
    attaching.run().await
}

struct Attaching<'a> {
    api: &'a Api,
    batch: &'a Batch,
    work: &'a Attach,
    path: InstancePath,
    disk: DiskPath,
    mode: Mode,
    rank: Rank,
}

enum Finding {
    /// No request is needed, or none could succeed.
    Decided(Outcome),
    Attachable {
        force: bool,
    },
}

impl Attaching<'_> {
    async fn run(&self) -> Result<Outcome, Error> {
        let Self { api, path, disk, mode, rank, .. } = self;
        let turn = api.turn(path, disk, *rank).await?;
        let handle = Handle::parse(self.work.named_disk.as_str())?;
        if let Some(by_number) = handle.by_project_number(disk)
            && let Some(outcome) = project_number::mismatch(api, &by_number, disk, *rank).await?
        {
            return Ok(outcome);
        }
        if handle.leaves_zone_open() {
            ambiguous_zone::rule_out(api, disk, *rank).await?;
        }
        let force = match self.look(self.work.shared).await? {
            Finding::Decided(outcome) => return Ok(outcome),
            Finding::Attachable { force } => force,
        };
        if force {
            tracing::warn!(%disk, instance = %path, "taking a regional disk from its holder");
        }
        match turn.change(Change::Attach { mode: *mode, force }).await {
            Ok(()) => Ok(Outcome::Attached(disk.device())),
            // The error does not say what is missing, and the user may be this very instance.
            Err(error) if matches!(error.kind, Kind::InUse | Kind::NotFound) => {
                match self.look(false).await? {
                    Finding::Decided(outcome) => Ok(outcome),
                    Finding::Attachable { .. } => Err(error),
                }
            }
            Err(error) => Err(error),
        }
    }

    async fn look(&self, may_share: bool) -> Result<Finding, Error> {
        let Self { api, path, disk, rank, .. } = self;
        let read = || try_join(api.instance(path, *rank), api.disk(disk, *rank));
        let (instance, found) = read().await?;
        let finding = self.judge(instance, found.as_ref(), may_share)?;
        let will_be_used =
            matches!(finding, Finding::Attachable { .. } | Finding::Decided(Outcome::Attached(_)));
        let Some(labelled) = found.filter(|it| will_be_used && cleanup_label::is_on(it)) else {
            return Ok(finding);
        };
        cleanup_label::replace(api, disk, &labelled, *rank).await?;
        // That took time, in which the holders may have changed.
        let (instance, found) = read().await?;
        self.judge(instance, found.as_ref(), may_share)
    }

    fn judge(
        &self,
        instance: Option<Instance>,
        found: Option<&Disk>,
        may_share: bool,
    ) -> Result<Finding, Error> {
        let Self { path, disk, .. } = self;
        let Some(instance) = instance else { return Ok(Finding::Decided(Outcome::MachineGone)) };
        if let Some(entry) = instance.data_disk(disk)? {
            return Ok(Finding::Decided(if entry.mode == self.mode {
                Outcome::Attached(entry.device_name.clone())
            } else {
                let mode = if entry.mode == Mode::ReadOnly { "read-only" } else { "for writing" };
                Outcome::Refused(Failure::new(format!(
                    "the disk is already attached {mode}, which is not what its volume asks for"
                )))
            }));
        }
        let Some(found) = found else { return Ok(Finding::Decided(Outcome::VolumeGone)) };
        let holders = found.holders_besides(path);
        let force =
            !holders.is_empty() && holders.iter().all(|it| self.work.take_from.contains(it));
        if !(holders.is_empty() || force || may_share) {
            return Ok(Finding::Decided(Outcome::HeldElsewhere(holders)));
        }
        self.check_device(&instance)?;
        Ok(Finding::Attachable { force })
    }

    /// Rule 4: the name cannot be chosen, so a disk whose name is taken has to wait.
    fn check_device(&self, instance: &Instance) -> Result<(), Failure> {
        let device = self.disk.device();
        let is_reserved = self.batch.reserved.contains(&device)
            && self.work.former_device.as_ref() != Some(&device);
        let owner = match instance.at(&device) {
            Some(entry) => entry.disk().map_or_else(|| "a local disk".into(), |it| it.to_string()),
            None if is_reserved => "another volume".into(),
            None => return Ok(()),
        };
        Err(Failure::new(format!(
            "the device name {device} belongs to {owner} on this instance; two disks of one name \
             cannot share a node"
        )))
    }
}
