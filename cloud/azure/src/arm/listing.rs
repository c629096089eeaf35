//! Many VMs in few calls.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use berth_provider::Urgency;
use berth_state::Failure;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::timeout;

use super::pacer::{Key, Meter};
use super::request::Draft;
use super::{Arm, ArmError, Call, Listing, Lookup};
use crate::id::VmPath;

/// 25,000 VMs, in the smallest pages that Azure is known to send.
const MAX_PAGES: usize = 500;
const LONGEST_LISTING: Duration = Duration::from_secs(600);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page<'a> {
    /// Each VM is parsed alone, so that an odd one spoils no other.
    #[serde(borrow)]
    value: Vec<&'a RawValue>,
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
    has_stranger: bool,
}

impl Arm {
    /// Whether the first page can be asked for without a wait.
    pub(crate) fn may_list(&self, listing: &Listing) -> bool {
        quota(listing).is_none_or(|quota| self.pacer.is_ready(&quota))
    }

    /// One lookup for each of `vms`, in their order. A page that fails fails them all.
    pub(crate) async fn list<T: Clone>(
        &self,
        listing: &Listing,
        vms: &[VmPath],
        parse: fn(&[u8]) -> serde_json::Result<T>,
        urgency: Urgency,
    ) -> Result<Vec<Lookup<T>>, ArmError> {
        let mut census = Census {
            wanted: vms.iter().collect(),
            parse,
            found: HashMap::new(),
            has_stranger: false,
        };
        let paged = timeout(LONGEST_LISTING, self.page_through(listing, &mut census, urgency));
        paged.await.map_err(|_| cut_short("took over ten minutes"))??;
        Ok(vms.iter().map(|vm| census.lookup(vm)).collect())
    }

    async fn page_through<T: Clone>(
        &self,
        listing: &Listing,
        census: &mut Census<'_, T>,
        urgency: Urgency,
    ) -> Result<(), ArmError> {
        let subscription = match listing {
            Listing::Pool(pool) => &pool.group.subscription,
            Listing::Statuses { subscription } => subscription,
        };
        let budget = self.subscriptions.get(subscription)?;
        let call = Call { name: "ListVirtualMachines", quota: quota(listing) };
        let mut draft = self.requests.first_page(listing).await?;
        for number in 0..MAX_PAGES {
            budget.lists.reserve(urgency).await?;
            let reply = match self.read(subscription, &call, draft, urgency).await {
                // The scale set or the resource group is gone.
                Err(error) if number == 0 && error.is_not_found() => return Ok(()),
                reply => reply?,
            };
            let page: Page<'_> = serde_json::from_slice(&reply.body)
                .map_err(|_| ArmError::unreadable("a page of VMs"))?;
            page.value.iter().for_each(|vm| census.count(vm.get().as_bytes()));
            let link = page.next_link.filter(|link| !link.is_empty());
            let Some(link) = link.filter(|_| !census.is_complete()) else {
                return Ok(());
            };
            let url = self.http.endpoint().own_link(&link);
            draft = Draft::get(url.ok_or_else(|| cut_short("goes on at another host"))?);
        }
        Err(cut_short(&format!("has over {MAX_PAGES} pages")))
    }
}

impl<T: Clone> Census<'_, T> {
    fn count(&mut self, json: &[u8]) {
        let identity = serde_json::from_slice::<Identity>(json).ok();
        match identity.and_then(|identity| VmPath::parse(&identity.id)) {
            Some(vm) if self.wanted.contains(&vm) => {
                let parsed = (self.parse)(json).map_err(|_| ArmError::unreadable("the VM"));
                self.found.insert(vm, parsed);
            }
            Some(_) => {}
            None => self.has_stranger = true,
        }
    }

    fn is_complete(&self) -> bool {
        self.found.len() == self.wanted.len()
    }

    fn lookup(&self, vm: &VmPath) -> Lookup<T> {
        match self.found.get(vm) {
            None if self.has_stranger => Err(ArmError::unreadable("one of the listed VMs")),
            found => found.cloned().transpose(),
        }
    }
}

fn quota(listing: &Listing) -> Option<Key> {
    match listing {
        Listing::Pool(pool) if pool.scale_set.is_some() => {
            Some((Meter::ListScaleSet, pool.to_string()))
        }
        _ => None,
    }
}

fn cut_short(why: &str) -> ArmError {
    ArmError::Unclear(Failure::new(format!("the list of VMs {why}")))
}
