//! Many VMs in few calls.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use berth_provider::Rank;
use berth_provider::replies::{AtMost, MAX_PAGE_BYTES, MAX_RESOURCE_BYTES};
use berth_state::Failure;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::timeout;

use super::pacer::{Key, Meter};
use super::request::Draft;
use super::{Arm, ArmError, Call, Listing, Lookup};
use crate::id::VmPath;

/// 25,000 VMs, in the smallest pages that Azure is known to send.
const MAX_PAGES: u32 = 500;
/// Ten times the largest page that Azure is known to send.
const MAX_VMS_IN_A_PAGE: usize = 10_000;
const LONGEST_LISTING: Duration = Duration::from_secs(600);
/// Short, because the first page is this old when the caller gets it.
const LONGEST_GLANCE: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page<'a> {
    /// Each VM is parsed alone, so that an odd one spoils no other.
    #[serde(borrow)]
    value: AtMost<&'a RawValue, MAX_VMS_IN_A_PAGE>,
    next_link: Option<String>,
}

#[derive(Deserialize)]
struct Identity {
    id: String,
}

/// What a listing has shown so far.
struct Census<'a, T> {
    wanted: HashSet<&'a VmPath>,
    parse: fn(&[u8]) -> serde_json::Result<T>,
    found: HashMap<VmPath, Result<T, ArmError>>,
    /// An entry had no readable ID, so it may be any of the VMs that seem to be missing.
    has_unidentified_vm: bool,
    /// The count includes the page that is being requested.
    pages: u32,
}

/// What a listing showed without waiting for its quota.
pub(crate) struct Glance<T> {
    /// One for each VM, in their order. `None` proves nothing.
    pub(crate) found: Vec<Option<T>>,
    /// The fewest pages that it takes to see all the VMs.
    pub(crate) pages: u32,
    pub(crate) was_throttled: bool,
}

impl Arm {
    /// Whether the first page can be asked for without a wait.
    pub(crate) fn may_list(&self, listing: &Listing) -> bool {
        quota(listing).is_none_or(|quota| self.pacer.is_ready(&quota))
    }

    /// Whether this many pages need no wait, and leave verification some of the quota.
    pub(crate) fn can_spare_pages(&self, listing: &Listing, pages: u32) -> bool {
        quota(listing).is_none_or(|quota| self.pacer.can_spare(&quota, pages))
    }

    /// Lists for as long as the quota has room for another page.
    pub(crate) async fn glance<T: Clone>(
        &self,
        listing: &Listing,
        vms: &[VmPath],
        parse: fn(&[u8]) -> serde_json::Result<T>,
    ) -> Glance<T> {
        let mut census = Census::new(vms, parse);
        let may_go_on = || self.can_spare_pages(listing, 1);
        let paged = self.page_through(listing, &mut census, Rank::SHARED, may_go_on);
        let ended = timeout(LONGEST_GLANCE, paged).await;
        Glance {
            found: vms.iter().map(|vm| census.lookup(vm).ok().flatten()).collect(),
            pages: census.pages,
            was_throttled: matches!(ended, Ok(Err(ArmError::Throttled { .. }))),
        }
    }

    /// One lookup for each of `vms`, in their order. A page that fails fails them all.
    pub(crate) async fn list<T: Clone>(
        &self,
        listing: &Listing,
        vms: &[VmPath],
        parse: fn(&[u8]) -> serde_json::Result<T>,
        rank: Rank,
    ) -> Result<Vec<Lookup<T>>, ArmError> {
        let mut census = Census::new(vms, parse);
        let paged =
            timeout(LONGEST_LISTING, self.page_through(listing, &mut census, rank, || true));
        paged.await.map_err(|_| cut_short("took over ten minutes"))??;
        Ok(vms.iter().map(|vm| census.lookup(vm)).collect())
    }

    async fn page_through<T: Clone>(
        &self,
        listing: &Listing,
        census: &mut Census<'_, T>,
        rank: Rank,
        may_go_on: impl Fn() -> bool,
    ) -> Result<(), ArmError> {
        let subscription = match listing {
            Listing::Pool(pool) => &pool.group.subscription,
            Listing::Statuses { subscription } => subscription,
        };
        let budget = self.subscriptions.get(subscription).map_err(ArmError::NotSent)?;
        let call = Call { name: "ListVirtualMachines", quota: quota(listing) };
        let mut draft = self.requests.first_page(listing).await?;
        for number in 0..MAX_PAGES {
            census.pages += 1;
            if !may_go_on() {
                return Err(ArmError::Throttled { retry_after: None });
            }
            budget.lists.reserve_ranked(rank).await?;
            self.reserve_read(&budget, &call, rank).await?;
            let reply = match self.send(&budget.lists, &call, draft, MAX_PAGE_BYTES).await {
                // The scale set or the resource group is gone.
                Err(error) if number == 0 && error.is_not_found() => return Ok(()),
                reply => reply?,
            };
            let page: Page<'_> = serde_json::from_slice(&reply.body)
                .map_err(|_| ArmError::unreadable("a page of VMs"))?;
            page.value.entries.iter().for_each(|vm| census.count(vm.get().as_bytes()));
            let link = page.next_link.filter(|link| !link.is_empty());
            let Some(link) = link.filter(|_| !census.is_complete()) else {
                return Ok(());
            };
            let url = self.http.endpoint().own_link(&link);
            draft = Draft::get(url.ok_or_else(|| cut_short("continues at another host"))?);
        }
        Err(cut_short(&format!("has over {MAX_PAGES} pages")))
    }
}

impl<'a, T: Clone> Census<'a, T> {
    fn new(vms: &'a [VmPath], parse: fn(&[u8]) -> serde_json::Result<T>) -> Self {
        let wanted = vms.iter().collect();
        Self { wanted, parse, found: HashMap::new(), has_unidentified_vm: false, pages: 0 }
    }

    fn count(&mut self, json: &[u8]) {
        let identity = serde_json::from_slice::<Identity>(json).ok();
        match identity.and_then(|identity| VmPath::parse(&identity.id)) {
            Some(vm) if self.wanted.contains(&vm) => {
                let fits = json.len() <= MAX_RESOURCE_BYTES;
                let parsed = fits.then(|| (self.parse)(json).ok()).flatten();
                self.found.insert(vm, parsed.ok_or_else(|| ArmError::unreadable("the VM")));
            }
            Some(_) => {}
            None => self.has_unidentified_vm = true,
        }
    }

    fn is_complete(&self) -> bool {
        self.found.len() == self.wanted.len()
    }

    fn lookup(&self, vm: &VmPath) -> Lookup<T> {
        match self.found.get(vm) {
            None if self.has_unidentified_vm => Err(ArmError::unreadable("one of the listed VMs")),
            found => found.cloned().transpose(),
        }
    }
}

fn quota(listing: &Listing) -> Option<Key> {
    match listing {
        Listing::Pool(pool) if pool.scale_set.is_some() => {
            Some((Meter::ListScaleSet, pool.to_string()))
        }
        Listing::Pool(_) => None,
        Listing::Statuses { subscription } => Some((Meter::ListStatuses, subscription.clone())),
    }
}

fn cut_short(why: &str) -> ArmError {
    ArmError::Unclear(Failure::new(format!("the list of VMs {why}")))
}
