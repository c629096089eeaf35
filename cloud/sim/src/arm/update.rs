//! Accepting or refusing an update as a whole.

use axum::http::StatusCode;

use super::{
    body::{Arrival, Plan, Update},
    draft::{Draft, HELD},
    error::{Error, Result},
    key::Key,
    model::{Entry, Link, Vm},
    spec::{DeltaCall, DiskSettings},
    tenant::Tenant,
};
use crate::{CallKind, Change, Disk};

impl Tenant {
    /// Accepts an update, and returns the serial of its operation.
    pub(super) fn update(
        &mut self,
        key: &Key,
        update: &Update,
        if_match: Option<&str>,
        changes: &mut Vec<Change>,
    ) -> Result<u64> {
        if let Update::Delta(_) = update {
            self.check_delta_offered(key)?;
        }
        self.let_rival_write(key);
        let vm = self.vm(key)?;
        self.check_open(vm, if_match)?;
        let (entries, outcome) = self.judge(vm, &update.plan(&vm.entries))?;
        changes.extend(entries.iter().filter_map(|entry| self.change(vm, entry)));

        self.edit_entries(key, |old| *old = entries);
        let sound = outcome.is_ok();
        let serial = self.operations.start(key.clone(), outcome);
        if let Some(vm) = self.vms.get_mut(key) {
            self.operations.preempt(vm.operation.replace(serial));
            if sound {
                update.overwrite(&mut vm.other_fields);
            }
        }
        Ok(serial)
    }

    pub(super) fn attach_at_once(
        &mut self,
        key: &Key,
        disk: &Disk,
        lun: Option<i64>,
    ) -> Result<u8> {
        let mut draft = Draft::new(self, self.vm(key)?);
        let lun = draft.attach(&plain_arrival(disk, lun), Link::Attached)?;
        let entries = draft.entries;
        self.edit_entries(key, |old| *old = entries);
        Ok(lun)
    }

    pub(super) fn leave_failed_entry(&mut self, key: &Key, disk: &Disk) -> Result<u8> {
        let vm = self.vm(key)?;
        let disk_key = Key::from(disk);
        if !self.disks.contains_key(&disk_key) {
            return Err(Error::not_found("NotFound", &disk.handle));
        }
        let old_lun = vm.entry(&disk_key).map(|entry| entry.lun.into());
        let mut draft = Draft::new(self, vm);
        draft.entries.retain(|entry| entry.disk != disk_key);
        let lun = draft.list(&plain_arrival(disk, old_lun), Link::Failed)?;
        let entries = draft.entries;
        self.edit_entries(key, |old| *old = entries);
        Ok(lun)
    }

    fn check_delta_offered(&self, key: &Key) -> Result<()> {
        match self.delta_call {
            DeltaCall::Offered
                if self.quirks.uniform_lacks_delta_call && key.scale_set().is_some() =>
            {
                Err(Error::not_offered())
            }
            DeltaCall::Offered => Ok(()),
            DeltaCall::NotOffered => Err(Error::not_offered()),
            DeltaCall::Forbidden => {
                let kind = key.scale_set().map_or("", |_| "virtualMachineScaleSets/");
                let what = format!(
                    "action 'Microsoft.Compute/{kind}virtualMachines/attachDetachDataDisks/action' \
                     over scope '{key}'"
                );
                Err(Error::forbidden("AuthorizationFailed", &what))
            }
            DeltaCall::Refused { status, code } => {
                let status = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_REQUEST);
                Err(Error::new(
                    status,
                    code,
                    self.delta_refusal.unwrap_or("The action is not supported."),
                ))
            }
        }
    }

    fn let_rival_write(&mut self, key: &Key) {
        if let Some(vm) = self.vms.get_mut(key)
            && let Some((disk, lun)) = vm.troubles.rival_attach.take()
        {
            // A rival that is refused has changed nothing, and has nobody to tell.
            self.attach_at_once(key, &disk, lun.map(i64::from)).ok();
        }
    }

    fn check_open(&self, vm: &Vm, if_match: Option<&str>) -> Result<()> {
        if vm.troubles.deleting {
            let message = format!("VM '{}' is marked for deletion.", vm.name());
            return Err(Error::conflict("OperationNotAllowed", message));
        }
        if if_match.is_some_and(|etag| etag != "*" && etag != vm.etag()) {
            if self.quirks.stale_etag_conflicts {
                return Err(Error::concurrent_request());
            }
            let status = StatusCode::PRECONDITION_FAILED;
            let message = "The etag in If-Match is not that of the resource.";
            return Err(Error::new(status, "PreconditionFailed", message));
        }
        if vm.operation.is_some() && self.quirks.concurrent_update_conflicts {
            return Err(Error::concurrent_request());
        }
        Ok(())
    }

    /// Refuses at once, or gives the VM's new entries and the outcome that its operation will have.
    fn judge(&self, vm: &Vm, plan: &Plan) -> Result<(Vec<Entry>, Result<()>)> {
        let quirks = self.quirks;
        let mut draft = Draft::new(self, vm);
        let mut errors = Vec::new();
        errors.extend(plan.restate.iter().filter_map(|disk| draft.restate(disk).err()));
        for (id, how) in &plan.detach {
            if !(plan.omitted.contains(id) && draft.drop_if_deleted(id)) {
                errors.extend(draft.detach(id, *how).err());
            }
        }
        if !quirks.leftover_breaks_updates {
            draft.retry_leftovers_but(&plan.attach);
        } else if let Err(error) = draft.check_leftovers() {
            return defer(error, quirks.errors_inside_operation, vm.entries.clone());
        }
        let mut held = Vec::new();
        for arrival in &plan.attach {
            if let Err(error) = draft.attach(arrival, Link::Attaching) {
                held.extend((error.code == HELD).then_some(arrival));
                errors.push(error);
            }
        }

        // Rights are checked before Compute sees the request, so they never fail an operation.
        if let Some(error) = errors.iter().find(|e| e.status == StatusCode::FORBIDDEN) {
            return Err(error.clone());
        }
        let Some(error) = errors.into_iter().next() else {
            return Ok((draft.entries, Ok(())));
        };
        if !quirks.bad_disk_spares_batch {
            draft = Draft::new(self, vm);
        }
        if quirks.failed_attach_leaves_entry {
            for arrival in held {
                draft.leave_behind(arrival);
            }
        }
        let late = quirks.errors_inside_operation || quirks.bad_disk_spares_batch;
        defer(error, late, draft.entries)
    }

    /// What is new about an entry, to an observer.
    fn change(&self, vm: &Vm, entry: &Entry) -> Option<Change> {
        let before = vm.entry(&entry.disk);
        let kind = if entry.leaving != before.and_then(|before| before.leaving) {
            CallKind::Detach
        } else if entry.link == Link::Attaching && before.is_none_or(Entry::is_leftover) {
            CallKind::Attach
        } else {
            return None;
        };
        Some(Change {
            kind,
            machine: vm.machine.clone(),
            disk: self.handle(&entry.spelling),
            power: vm.power.into(),
        })
    }
}

/// Moves an error into the operation if it is to come `late`.
fn defer(error: Error, late: bool, entries: Vec<Entry>) -> Result<(Vec<Entry>, Result<()>)> {
    if late { Ok((entries, Err(error))) } else { Err(error) }
}

fn plain_arrival(disk: &Disk, lun: Option<i64>) -> Arrival {
    Arrival { id: disk.handle.clone(), lun, settings: DiskSettings::default() }
}
