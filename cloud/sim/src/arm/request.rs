//! Requests, routed without regard to case.

use std::collections::BTreeMap;

use axum::http::{HeaderMap, request::Parts};
use url::form_urlencoded;

use super::{
    body::Update,
    error::{Error, Result},
    json::Detail,
    key::{Key, serial_of},
};

pub(super) type Parameters = BTreeMap<String, String>;

pub(super) struct Request {
    pub(super) route: Route,
    /// The resource or collection that the path names, without any action on it.
    pub(super) key: Key,
    pub(super) path: String,
    pub(super) query: Parameters,
    pub(super) raw_query: String,
    headers: HeaderMap,
}

pub(super) enum Route {
    Login { tenant: String, form: Parameters },
    ManagedIdentity,
    GetVm,
    GetInstanceView,
    GetDisk,
    List(Collection),
    Update(Verb, Result<Update>),
    PowerOff,
    Poll(u64),
    Unknown,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Collection {
    SubscriptionVms,
    GroupVms,
    ScaleSetVms,
    Disks,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verb {
    Delta,
    Put,
    Patch,
}

impl Request {
    pub(super) fn new(head: &Parts, body: &[u8]) -> Self {
        let path = head.uri.path().to_owned();
        let raw_query = head.uri.query().unwrap_or_default().to_owned();
        let route = route(head.method.as_str(), &path.to_ascii_lowercase(), body);
        let resource = match (&route, path.rsplit_once('/')) {
            (
                Route::GetInstanceView | Route::PowerOff | Route::Update(Verb::Delta, _),
                Some((vm, _)),
            ) => vm,
            _ => &path,
        };
        Self {
            route,
            key: Key::new(resource),
            query: parameters(raw_query.as_bytes()),
            headers: head.headers.clone(),
            path,
            raw_query,
        }
    }

    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub(super) fn parameter(&self, name: &str) -> Option<&str> {
        self.query.get(name).map(String::as_str)
    }

    pub(super) fn detail(&self) -> Detail {
        match self.parameter("$expand") {
            Some(view) if view.eq_ignore_ascii_case("instanceView") => Detail::ModelAndStatus,
            _ => Detail::Model,
        }
    }
}

impl Route {
    /// The name under which a call is logged.
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Login { .. } => "Token",
            Self::ManagedIdentity => "ManagedIdentityToken",
            Self::GetVm => "GetVm",
            Self::GetInstanceView => "GetInstanceView",
            Self::GetDisk => "GetDisk",
            Self::List(Collection::SubscriptionVms) => "ListSubscriptionVms",
            Self::List(Collection::GroupVms) => "ListGroupVms",
            Self::List(Collection::ScaleSetVms) => "ListScaleSetVms",
            Self::List(Collection::Disks) => "ListDisks",
            Self::Update(Verb::Delta, _) => "AttachDetachDataDisks",
            Self::Update(Verb::Put, _) => "PutVm",
            Self::Update(Verb::Patch, _) => "PatchVm",
            Self::PowerOff => "PowerOff",
            Self::Poll(_) => "GetOperation",
            Self::Unknown => "Unknown",
        }
    }

    pub(super) fn is_for_a_token(&self) -> bool {
        matches!(self, Self::Login { .. } | Self::ManagedIdentity)
    }
}

fn route(method: &str, path: &str, body: &[u8]) -> Route {
    let (scope, resource) =
        (path.split_once("/providers/microsoft.compute/")).unwrap_or((path, ""));
    let [scope, resource] = [scope, resource].map(|part| part.split('/').collect::<Vec<_>>());
    match (method, &scope[..], &resource[..]) {
        ("POST", ["", tenant, "oauth2", "v2.0", "token"], _) => {
            Route::Login { tenant: (*tenant).to_owned(), form: parameters(body) }
        }
        ("GET", ["", "metadata", "identity", "oauth2", "token"], _) => Route::ManagedIdentity,
        ("GET", ["", "subscriptions", _], ["virtualmachines"]) => {
            Route::List(Collection::SubscriptionVms)
        }
        ("GET", ["", "subscriptions", _], ["locations", _, "operations", id]) => {
            serial_of(id).map_or(Route::Unknown, Route::Poll)
        }
        (_, ["", "subscriptions", _, "resourcegroups", _], _) => {
            route_in_group(method, &resource, body)
        }
        _ => Route::Unknown,
    }
}

fn route_in_group(method: &str, segments: &[&str], body: &[u8]) -> Route {
    let (uniform, segments) = match segments {
        ["virtualmachinescalesets", _, rest @ ..] => (true, rest),
        _ => (false, segments),
    };
    match (method, segments) {
        ("GET", ["disks"]) if !uniform => Route::List(Collection::Disks),
        ("GET", ["disks", _]) if !uniform => Route::GetDisk,
        ("GET", ["virtualmachines"]) if uniform => Route::List(Collection::ScaleSetVms),
        ("GET", ["virtualmachines"]) => Route::List(Collection::GroupVms),
        ("GET", ["virtualmachines", _]) => Route::GetVm,
        ("GET", ["virtualmachines", _, "instanceview"]) => Route::GetInstanceView,
        ("POST", ["virtualmachines", _, "attachdetachdatadisks"]) => {
            Route::Update(Verb::Delta, Update::delta(body))
        }
        ("POST", ["virtualmachines", _, "poweroff"]) => Route::PowerOff,
        ("PUT", ["virtualmachines", _]) if uniform => {
            Route::Update(Verb::Put, Update::whole_list(body))
        }
        ("PUT", ["virtualmachines", _]) => {
            Route::Update(Verb::Put, Update::whole_list(body).and_then(with_location))
        }
        ("PATCH", ["virtualmachines", _]) if uniform => {
            Route::Update(Verb::Patch, Err(Error::not_offered()))
        }
        ("PATCH", ["virtualmachines", _]) => Route::Update(Verb::Patch, Update::whole_list(body)),
        _ => Route::Unknown,
    }
}

fn with_location(update: Update) -> Result<Update> {
    match &update {
        Update::WholeList { body, .. } if !body.contains_key("location") => {
            Err(Error::bad_request("LocationRequired", "The location property is required."))
        }
        _ => Ok(update),
    }
}

fn parameters(encoded: &[u8]) -> Parameters {
    form_urlencoded::parse(encoded).into_owned().collect()
}
