//! Lists and their pages.

use std::{
    collections::BTreeMap,
    ops::Bound::{Excluded, Unbounded},
};

use serde_json::{Value, json};
use url::form_urlencoded::Serializer;

use super::{
    error::{Error, Result},
    json::{Detail, Shown, scale_set_id},
    key::Key,
    model::Vm,
    request::{Collection, Request},
    spec::VmKind,
    tenant::Tenant,
};

/// The smallest that has been seen.
const DEFAULT_PAGE_SIZE: usize = 50;
const SKIP_TOKEN: &str = "$skiptoken";

impl Tenant {
    pub(super) fn list(&self, collection: Collection, request: &Request) -> Result<Value> {
        let key = &request.key;
        self.check_containers(key)?;
        let members = format!("{key}/");
        if collection == Collection::Disks {
            let show = |disk| self.show_disk(disk, Shown::InList);
            return self.page(&self.disks, &members, request, |_| true, show);
        }

        let filter = request.parameter("$filter").map(str::to_ascii_lowercase);
        let in_scale_set = collection == Collection::ScaleSetVms;
        if request.detail() != Detail::Model && filter.is_none() && !in_scale_set {
            let message = "$expand can only be used together with a $filter on a scale set.";
            return Err(Error::invalid_parameter("$expand", message));
        }
        let belongs = |vm: &Vm| match (vm.placement.kind, &filter) {
            (VmKind::Uniform, _) => in_scale_set,
            (_, None) => true,
            (VmKind::Standalone, Some(_)) => false,
            (VmKind::Flexible, Some(filter)) => {
                (filter.trim_end_matches('\'')).ends_with(Key::new(&scale_set_id(vm)).as_str())
            }
        };
        let status_only = request.parameter("statusOnly") == Some("true");
        let (prefix, detail) = match collection {
            Collection::SubscriptionVms if status_only && !self.quirks.ignores_status_only => {
                (format!("{}/", key.subscription()), Detail::StatusOnly)
            }
            Collection::SubscriptionVms => (format!("{}/", key.subscription()), request.detail()),
            _ => (members, request.detail()),
        };
        let show = |vm| self.show_vm(vm, detail, Shown::InList);
        self.page(&self.vms, &prefix, request, belongs, show)
    }

    fn page<'a, R>(
        &self,
        all: &'a BTreeMap<Key, R>,
        prefix: &str,
        request: &Request,
        belongs: impl Fn(&R) -> bool,
        show: impl Fn(&'a R) -> Value,
    ) -> Result<Value> {
        let (number, after) = match request.parameter(SKIP_TOKEN) {
            None => (1, prefix),
            Some(token) => (token.split_once(':'))
                .and_then(|(number, after)| Some((number.parse::<usize>().ok()?, after)))
                .ok_or_else(|| Error::invalid_parameter(SKIP_TOKEN, "The token is invalid."))?,
        };
        if self.failing_page == Some(number) {
            return Err(Error::internal());
        }
        let mut members = (all.range::<str, _>((Excluded(after), Unbounded)))
            .take_while(|(key, _)| key.as_str().starts_with(prefix))
            .filter(|(_, resource)| belongs(resource));
        let size = self.page_size.unwrap_or(DEFAULT_PAGE_SIZE);
        let items: Vec<_> = members.by_ref().take(size).collect();

        let mut page = json!({});
        page["value"] = items.iter().map(|(_, resource)| show(resource)).collect();
        if let Some((last, _)) = members.next().and(items.last()) {
            let query = Serializer::new(String::new())
                .extend_pairs(request.query.iter().filter(|(name, _)| *name != SKIP_TOKEN))
                .append_pair(SKIP_TOKEN, &format!("{}:{last}", number.saturating_add(1)))
                .finish();
            let base = self.link_base(request);
            page["nextLink"] = format!("{base}{}?{query}", request.path).into();
        }
        Ok(page)
    }

    /// What the links in a reply begin with.
    pub(super) fn link_base(&self, request: &Request) -> String {
        let own = || format!("http://{}", request.header("host").unwrap_or_default());
        self.link_base.clone().unwrap_or_else(own)
    }
}
