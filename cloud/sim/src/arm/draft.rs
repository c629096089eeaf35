//! The rules for each disk of an update, applied to a copy of the VM's entries.

use super::{
    body::Arrival,
    error::{Error, Result},
    key::Key,
    model::{Departure, Entry, LUNS, Link, ManagedDisk, Vm},
    spec::{Caching, DiskSettings},
    tenant::Tenant,
};

pub(super) const HELD: &str = "ConflictingUserInput";
const SMALLEST_UNCACHED_GB: u32 = 4096;

pub(super) struct Draft<'a> {
    tenant: &'a Tenant,
    vm: &'a Vm,
    pub(super) entries: Vec<Entry>,
}

impl<'a> Draft<'a> {
    pub(super) fn new(tenant: &'a Tenant, vm: &'a Vm) -> Self {
        let entries = vm.entries.clone();
        Self { tenant, vm, entries }
    }

    pub(super) fn attach(&mut self, arrival: &Arrival, link: Link) -> Result<u8> {
        let disk = self.disk(&arrival.id)?;
        let key = Key::new(&arrival.id);
        if let Some(refusal) = &disk.refusal {
            return Err(refusal.clone());
        }
        if disk.forbidden {
            let what = format!("an action on the linked scope '{}'", arrival.id);
            return Err(Error::forbidden("LinkedAuthorizationFailed", &what));
        }
        if let Some(entry) = self.entries.iter().find(|entry| entry.disk == key) {
            if entry.leaving.is_some() {
                let message = format!(
                    "Cannot attach data disk '{}' because it is currently being detached, or the \
                     last detach failed.",
                    disk.id
                );
                return Err(Error::conflict("AttachDiskWhileBeingDetached", message));
            }
            if entry.is_leftover() {
                self.entries.retain(|entry| entry.disk != key);
            } else if self.tenant.quirks.repeated_attach_fails {
                return Err(held_by(disk, &self.tenant.holder_id(self.vm)));
            } else {
                return Ok(entry.lun);
            }
        }
        self.check_free(disk)?;
        self.check_fit(disk, &arrival.settings)?;
        self.list(arrival, link)
    }

    /// Adds an entry if there is room, whatever the state of its disk.
    pub(super) fn list(&mut self, arrival: &Arrival, link: Link) -> Result<u8> {
        self.check_room()?;
        let lun = self.choose_lun(arrival.lun)?;
        self.entries.push(Entry {
            disk: Key::new(&arrival.id),
            spelling: arrival.id.clone(),
            lun,
            settings: arrival.settings.clone(),
            link,
            leaving: None,
        });
        Ok(lun)
    }

    pub(super) fn detach(&mut self, id: &str, how: Departure) -> Result<()> {
        self.disk(id)?;
        let fails_if_absent = self.tenant.quirks.absent_detach_fails;
        match self.entry(id) {
            Some(entry) => entry.leaving = entry.leaving.max(Some(how)),
            None if fails_if_absent => return Err(Error::not_found("NotFound", id)),
            None => {}
        }
        Ok(())
    }

    /// Drops the entry if its disk does not exist, and says whether it did.
    pub(super) fn drop_if_deleted(&mut self, id: &str) -> bool {
        let is_deleted = self.disk(id).is_err();
        self.entries.retain(|entry| !is_deleted || entry.disk != Key::new(id));
        is_deleted
    }

    pub(super) fn restate(&mut self, stated: &Arrival) -> Result<()> {
        self.disk(&stated.id)?;
        let Some(entry) = self.entry(&stated.id) else {
            return Ok(());
        };
        if stated.lun != Some(entry.lun.into()) {
            let message = "Changing property 'dataDisk.lun' is not allowed.";
            return Err(Error::conflict("PropertyChangeNotAllowed", message));
        }
        entry.settings = stated.settings.clone();
        entry.spelling = stated.id.clone();
        Ok(())
    }

    /// Lists a disk that could not be attached, if it is not listed yet and there is room.
    pub(super) fn leave_behind(&mut self, arrival: &Arrival) {
        if self.entry(&arrival.id).is_none() {
            self.list(arrival, Link::Failed).ok();
        }
    }

    /// Gives each leftover entry its disk if that is free by now, and drops the others. Those that
    /// are `asked` for anew are left to [`attach`](Self::attach).
    pub(super) fn retry_leftovers_but(&mut self, asked: &[Arrival]) {
        let is_asked = |entry: &Entry| asked.iter().any(|disk| Key::new(&disk.id) == entry.disk);
        let mut entries = std::mem::take(&mut self.entries);
        entries.retain_mut(|entry| {
            if !entry.is_leftover() || entry.leaving.is_some() || is_asked(entry) {
                return true;
            }
            entry.link = Link::Attaching;
            (self.disk(&entry.spelling)).is_ok_and(|disk| self.check_free(disk).is_ok())
        });
        self.entries = entries;
    }

    /// Fails if there are leftover entries and none of them is on its way out.
    pub(super) fn check_leftovers(&self) -> Result<()> {
        let leftovers = || self.entries.iter().filter(|entry| entry.is_leftover());
        match leftovers().next() {
            Some(entry) if leftovers().all(|entry| entry.leaving.is_none()) => {
                self.check_free(self.disk(&entry.spelling)?)?;
                let message = format!("The last attach of disk '{}' failed.", entry.spelling);
                Err(Error::conflict("AttachDiskWhileBeingDetached", message))
            }
            _ => Ok(()),
        }
    }

    fn entry(&mut self, id: &str) -> Option<&mut Entry> {
        let key = Key::new(id);
        self.entries.iter_mut().find(|entry| entry.disk == key)
    }

    fn disk(&self, id: &str) -> Result<&'a ManagedDisk> {
        let found = self.tenant.disks.get(&Key::new(id));
        found.ok_or_else(|| Error::not_found("NotFound", id))
    }

    fn check_free(&self, disk: &ManagedDisk) -> Result<()> {
        let holders = self.tenant.managed_by(disk);
        let mut listings = self.tenant.listings(disk);
        let contended = self.tenant.quirks.shared_attaches_conflict
            && listings.any(|(_, entry)| entry.link == Link::Attaching);
        match holders.first() {
            Some(holder) if contended || holders.len() >= disk.spec.max_shares => {
                Err(held_by(disk, holder))
            }
            _ => Ok(()),
        }
    }

    fn check_fit(&self, disk: &ManagedDisk, settings: &DiskSettings) -> Result<()> {
        let (id, spec) = (&disk.id, &disk.spec);
        if spec.zone.is_some() && spec.zone != self.vm.placement.zone {
            let message = format!("Disk {id} is not in the same zone as the VM.");
            return Err(Error::bad_request("BadRequest", message));
        }
        let uncached = spec.size_gb >= SMALLEST_UNCACHED_GB
            || matches!(&*spec.sku, "PremiumV2_LRS" | "UltraSSD_LRS")
            || (disk.is_shared() && self.tenant.quirks.shared_disks_refuse_caching);
        if uncached && settings.caching != Caching::None {
            let message = format!("Only caching type 'None' is supported for disk {id}.");
            return Err(Error::invalid_parameter("dataDisk.caching", message));
        }
        if let (Some(sent), Some(own)) = (&settings.encryption_set, &spec.encryption_set)
            && !sent.eq_ignore_ascii_case(own)
        {
            let message = format!("Disk {id} is encrypted with another disk encryption set.");
            return Err(Error::invalid_parameter("diskEncryptionSet.id", message));
        }
        Ok(())
    }

    fn check_room(&self) -> Result<()> {
        let leaving_count = self.tenant.quirks.leaving_disks_fill_slots;
        let filled = (self.entries.iter()).filter(|entry| leaving_count || entry.leaving.is_none());
        if filled.count() < self.vm.slots {
            return Ok(());
        }
        let message = format!(
            "The maximum number of data disks allowed to be attached to a VM of this size is {}.",
            self.vm.slots
        );
        Err(Error::conflict("OperationNotAllowed", message))
    }

    fn choose_lun(&self, asked: Option<i64>) -> Result<u8> {
        let invalid = |message| Error::invalid_parameter("dataDisk.lun", message);
        let is_free = |lun: &u8| self.entries.iter().all(|entry| entry.lun != *lun);
        let Some(asked) = asked else {
            let lowest = (0..LUNS).find(is_free);
            return lowest.ok_or_else(|| invalid("No LUN is free.".to_owned()));
        };
        match u8::try_from(asked).ok().filter(|lun| *lun < LUNS) {
            Some(lun) if is_free(&lun) => Ok(lun),
            Some(lun) => Err(invalid(format!("A disk at LUN {lun} already exists."))),
            None => Err(invalid(format!("LUN {asked} is out of range."))),
        }
    }
}

fn held_by(disk: &ManagedDisk, holder: &str) -> Error {
    let message = format!(
        "Disk '{}' cannot be attached as the disk is already owned by VM '{holder}'.",
        disk.id
    );
    Error::conflict(HELD, message)
}
