//! Which resources a describe call returns: id lists, filters and pages.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound::{Excluded, Unbounded},
    time::Instant,
};

use super::{
    error::{Error, Resource, Result},
    model::{Attachment, Instance, InstanceStatus, Visibility, Volume},
    region::Region,
    request::Query,
};

const MIN_RESULTS: usize = 5;
const MAX_INSTANCES: usize = 1000;
const MAX_VOLUMES: usize = 500;

pub(super) struct Page<T> {
    pub(super) items: Vec<T>,
    pub(super) token: Option<String>,
}

pub(super) struct InstanceView<'a> {
    pub(super) instance: &'a Instance,
    pub(super) status: &'a InstanceStatus,
}

pub(super) struct VolumeView<'a> {
    pub(super) id: &'a str,
    pub(super) volume: &'a Volume,
    pub(super) attachments: Vec<&'a Attachment>,
}

impl VolumeView<'_> {
    pub(super) fn state(&self) -> &'static str {
        self.volume.state(!self.attachments.is_empty())
    }
}

/// A resource as one read sees it.
trait View {
    const RESOURCE: Resource;
    const FILTERS: &[&str];

    fn id(&self) -> &str;

    fn visibility(&self) -> Visibility;

    /// The values that one of [`FILTERS`](Self::FILTERS) is compared with.
    fn values(&self, filter: &str) -> Vec<&str>;
}

impl View for InstanceView<'_> {
    const RESOURCE: Resource = Resource::Instance;
    const FILTERS: &'static [&'static str] = &[
        "instance-id",
        "instance-state-name",
        "availability-zone",
        "block-device-mapping.volume-id",
    ];

    fn id(&self) -> &str {
        self.instance.id()
    }

    fn visibility(&self) -> Visibility {
        self.instance.visibility
    }

    fn values(&self, filter: &str) -> Vec<&str> {
        let attachments = self.status.attachments.iter();
        match filter {
            "instance-id" => vec![self.id()],
            "instance-state-name" => vec![self.status.state.name()],
            "availability-zone" => vec![&self.instance.zone],
            "block-device-mapping.volume-id" => attachments.map(|held| &*held.volume).collect(),
            _ => Vec::new(),
        }
    }
}

impl View for VolumeView<'_> {
    const RESOURCE: Resource = Resource::Volume;
    const FILTERS: &'static [&'static str] = &[
        "volume-id",
        "status",
        "availability-zone",
        "attachment.instance-id",
        "attachment.status",
    ];

    fn id(&self) -> &str {
        self.id
    }

    fn visibility(&self) -> Visibility {
        self.volume.visibility
    }

    fn values(&self, filter: &str) -> Vec<&str> {
        let attachments = self.attachments.iter();
        match filter {
            "volume-id" => vec![self.id],
            "status" => vec![self.state()],
            "availability-zone" => vec![&self.volume.zone],
            "attachment.instance-id" => attachments.map(|held| &*held.instance).collect(),
            "attachment.status" => attachments.map(|held| held.phase.name()).collect(),
            _ => Vec::new(),
        }
    }
}

impl Region {
    pub(super) fn describe_instances(
        &self,
        query: &Query,
        then: Option<Instant>,
    ) -> Result<Page<InstanceView<'_>>> {
        let is_down = |id| {
            let instance = self.instances.get(id);
            instance.is_some_and(|instance| self.zones_down.contains(&instance.zone))
        };
        // A filter is applied after every zone has been asked, so only an id list avoids one.
        if !self.zones_down.is_empty() && (query.ids.is_empty() || query.ids.iter().any(is_down)) {
            return Err(Error::unavailable());
        }
        if query.max_results.is_some_and(|asked| asked > MAX_INSTANCES) {
            let message = format!("The parameter maxResults must be at most {MAX_INSTANCES}");
            return Err(Error::invalid_value(message));
        }
        let named = query.named("instance-id");
        self.page(&self.instances, named, query, MAX_INSTANCES, |_, instance| {
            let status = instance.status.as_of(then);
            InstanceView { instance, status }
        })
    }

    pub(super) fn describe_volumes(
        &self,
        query: &Query,
        then: Option<Instant>,
    ) -> Result<Page<VolumeView<'_>>> {
        let on_instances = query.filter("attachment.instance-id").map(|ids| {
            (ids.iter().filter_map(|id| self.instances.get(id)))
                .flat_map(|instance| &instance.status.as_of(then).attachments)
                .map(|held| held.volume.clone())
                .collect()
        });
        let named = query.named("volume-id").or(on_instances.as_ref());
        self.page(&self.volumes, named, query, MAX_VOLUMES, |id, volume| VolumeView {
            id,
            volume,
            attachments: if volume.hides_attachments {
                Vec::new()
            } else {
                self.attachments(id, then)
            },
        })
    }

    /// Only the `named` resources are visited, if there are any, so that a narrow question stays
    /// cheap in a large fleet.
    fn page<'a, R, V: View>(
        &self,
        all: &'a BTreeMap<String, R>,
        named: Option<&BTreeSet<String>>,
        query: &Query,
        largest_page: usize,
        view: impl Fn(&'a str, &'a R) -> V,
    ) -> Result<Page<V>> {
        check::<R, V>(all, query)?;
        let after = match query.token.as_deref().map(|token| token.split_once(':')) {
            None => "",
            Some(Some(("after", id))) => id,
            Some(Some(("gap", id))) => {
                let (items, token) = (Vec::new(), Some(format!("after:{id}")));
                return Ok(Page { items, token });
            }
            Some(_) => return Err(Error::client("InvalidPaginationToken", "Invalid token")),
        };
        let rest = (Excluded(after), Unbounded);
        let candidates: Box<dyn Iterator<Item = _>> = match named {
            Some(ids) => {
                Box::new((ids.range::<str, _>(rest)).filter_map(|id| all.get_key_value(id)))
            }
            None => Box::new(all.range::<str, _>(rest)),
        };
        let mut matching = candidates
            .map(|(id, resource)| view(id, resource))
            .filter(|view| is_listed(view, query) && passes_filters(view, query));

        let asked = query.max_results.map(|asked| asked.min(largest_page));
        let short = self.page_size.filter(|_| query.ids.is_empty());
        let size = asked.into_iter().chain(short).min().unwrap_or(usize::MAX);
        let mut items: Vec<_> = matching.by_ref().take(size).collect();
        let next = if short.is_some() { "gap" } else { "after" };
        let token = (matching.next().and(items.last())).map(|last| format!("{next}:{}", last.id()));
        // EC2 promises no order, so a client must not get away with relying on one.
        items.reverse();
        Ok(Page { items, token })
    }
}

fn check<R, V: View>(all: &BTreeMap<String, R>, query: &Query) -> Result<()> {
    if query.max_results.is_some_and(|asked| asked < MIN_RESULTS) {
        let message = format!("The parameter maxResults must be at least {MIN_RESULTS}");
        return Err(Error::invalid_value(message));
    }
    let mut names = query.filters.iter().map(|filter| filter.name.as_str());
    if let Some(name) = names.find(|name| !V::FILTERS.contains(name)) {
        let message = format!("The filter '{name}' is invalid");
        return Err(Error::invalid_value(message));
    }
    let ids = query.ids.iter().map(String::as_str);
    let unknown: Vec<_> = ids.filter(|id| !all.contains_key(*id)).collect();
    if !unknown.is_empty() {
        return Err(V::RESOURCE.not_found(&unknown));
    }
    Ok(())
}

fn is_listed(view: &impl View, query: &Query) -> bool {
    match view.visibility() {
        Visibility::Listed => true,
        Visibility::Managed => query.includes_managed,
        Visibility::Unlisted | Visibility::Unfindable => false,
    }
}

fn passes_filters(view: &impl View, query: &Query) -> bool {
    query.filters.iter().all(|filter| {
        let values = view.values(&filter.name);
        values.into_iter().any(|value| filter.values.contains(value))
    })
}
