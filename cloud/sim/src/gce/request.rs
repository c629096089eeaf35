//! What a request asks for.

use std::time::Instant;

use axum::http::{HeaderMap, request::Parts};
use serde::{Deserialize, de::DeserializeOwned};
use url::form_urlencoded;

use super::{
    Gce,
    error::{Cause, Error, Result},
    link::{Link, region_of},
    spec::{AccessMode, AttachMode, Permission, QuotaGroup},
    work::{Attach, Work},
};

pub(super) enum Route {
    Token,
    Metadata,
    Compute(Method),
    Unknown,
}

pub(super) enum Method {
    GetInstance(Link),
    ListInstances,
    AggregateInstances,
    AttachDisk(Link),
    DetachDisk(Link),
    Stop(Link),
    GetDisk(Link),
    UpdateDisk(Link),
    SetLabels(Link),
    GetOperation(Link),
    WaitForOperation(Link),
    ListOperations,
    GetRegion(String),
    ListZones,
}

impl Method {
    /// The API's name for it, what it needs, and what it is charged to.
    pub(super) fn terms(&self) -> (&'static str, Permission, QuotaGroup) {
        use Permission as P;
        use QuotaGroup::{HeavyReads, Reads, Writes};
        match self {
            Self::GetInstance(_) => ("instances.get", P::InstancesGet, Reads),
            Self::ListInstances => ("instances.list", P::InstancesList, Reads),
            Self::AggregateInstances => ("instances.aggregatedList", P::InstancesList, HeavyReads),
            Self::AttachDisk(_) => ("instances.attachDisk", P::InstancesAttachDisk, Writes),
            Self::DetachDisk(_) => ("instances.detachDisk", P::InstancesDetachDisk, Writes),
            // `Permission` has no variant for its own right, and a fault stands in for its lack.
            Self::Stop(_) => ("instances.stop", P::InstancesGet, Writes),
            Self::GetDisk(disk) if disk.is_regional() => ("regionDisks.get", P::DisksGet, Reads),
            Self::GetDisk(_) => ("disks.get", P::DisksGet, Reads),
            Self::UpdateDisk(_) => ("disks.update", P::DisksUpdate, Writes),
            // `Permission` has no variant for its own right, which is checked when it is served.
            Self::SetLabels(_) => ("disks.setLabels", P::DisksGet, Writes),
            Self::GetOperation(_) => ("zoneOperations.get", P::ZoneOperationsGet, Reads),
            Self::WaitForOperation(_) => ("zoneOperations.wait", P::ZoneOperationsGet, HeavyReads),
            Self::ListOperations => ("zoneOperations.list", P::ZoneOperationsList, Reads),
            Self::GetRegion(_) => ("regions.get", P::RegionsGet, Reads),
            Self::ListZones => ("zones.list", P::ZonesList, Reads),
        }
    }

    fn of(verb: &str, project: &str, rest: &[&str]) -> Option<Self> {
        Some(match (verb, rest) {
            ("GET", ["aggregated", "instances"]) => Self::AggregateInstances,
            ("GET", ["regions", region]) => Self::GetRegion((*region).to_owned()),
            ("GET", ["regions", region, "disks", name]) => {
                Self::GetDisk(Link::regional(project, region, "disks", name))
            }
            ("POST", ["regions", region, "disks", name, "setLabels"]) => {
                Self::SetLabels(Link::regional(project, region, "disks", name))
            }
            ("GET", ["zones"]) => Self::ListZones,
            ("GET", ["zones", _, "instances"]) => Self::ListInstances,
            ("GET", ["zones", _, "operations"]) => Self::ListOperations,
            (_, ["zones", zone, collection, name, action @ ..]) => {
                let link = Link::zonal(project, zone, collection, name);
                match (verb, *collection, action) {
                    ("GET", "instances", []) => Self::GetInstance(link),
                    ("POST", "instances", ["attachDisk"]) => Self::AttachDisk(link),
                    ("POST", "instances", ["detachDisk"]) => Self::DetachDisk(link),
                    ("POST", "instances", ["stop"]) => Self::Stop(link),
                    ("GET", "disks", []) => Self::GetDisk(link),
                    ("PATCH", "disks", []) => Self::UpdateDisk(link),
                    ("POST", "disks", ["setLabels"]) => Self::SetLabels(link),
                    ("GET", "operations", []) => Self::GetOperation(link),
                    ("POST", "operations", ["wait"]) => Self::WaitForOperation(link),
                    _ => return None,
                }
            }
            _ => return None,
        })
    }
}

pub(super) struct Request {
    pub(super) route: Route,
    /// For Compute Engine, from `projects/` on.
    pub(super) path: String,
    pub(super) project: String,
    pub(super) body: Vec<u8>,
    pub(super) arrived: Instant,
    query: Vec<(String, String)>,
    headers: HeaderMap,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AttachBody {
    source: String,
    device_name: Option<String>,
    mode: Option<AttachMode>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct UpdateBody {
    access_mode: AccessMode,
}

impl Request {
    pub(super) fn new(head: &Parts, body: &[u8]) -> Self {
        let (verb, path) = (head.method.as_str(), head.uri.path());
        let segments: Vec<_> = path.split('/').skip(1).collect();
        let (route, project) = match (verb, &segments[..]) {
            ("POST", ["token"]) => (Route::Token, ""),
            ("GET", ["computeMetadata", "v1", ..]) => (Route::Metadata, ""),
            (_, ["compute", "v1", "projects", project, rest @ ..]) => {
                let project = if *project == Gce::PROJECT_NUMBER { Gce::PROJECT } else { project };
                (Method::of(verb, project, rest).map_or(Route::Unknown, Route::Compute), project)
            }
            _ => (Route::Unknown, ""),
        };
        let query = head.uri.query().unwrap_or_default();
        Self {
            route,
            path: path.strip_prefix("/compute/v1/").unwrap_or(path).to_owned(),
            project: project.to_owned(),
            body: body.to_vec(),
            arrived: Instant::now(),
            query: form_urlencoded::parse(query.as_bytes()).into_owned().collect(),
            headers: head.headers.clone(),
        }
    }

    /// An empty parameter counts as absent.
    pub(super) fn parameter(&self, name: &str) -> Option<&str> {
        let found = self.query.iter().find(|(key, value)| key == name && !value.is_empty());
        found.map(|(_, value)| value.as_str())
    }

    pub(super) fn flag(&self, name: &str) -> bool {
        self.parameter(name) == Some("true")
    }

    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub(super) fn zone(&self) -> Option<&str> {
        self.location("zones")
    }

    pub(super) fn region(&self) -> Option<&str> {
        self.zone().map(region_of).or_else(|| self.location("regions"))
    }

    fn location(&self, scope: &str) -> Option<&str> {
        let mut segments = self.path.split('/').skip(2);
        segments.next().filter(|found| *found == scope).and(segments.next())
    }

    pub(super) fn request_id(&self) -> Result<Option<&str>> {
        match self.parameter("requestId") {
            Some(id) if !is_nonzero_uuid(id) => {
                Err(Error::invalid("requestId", id, "Must be a UUID that is not zero."))
            }
            id => Ok(id),
        }
    }

    /// A `forceAttach` in the body is ignored, as Compute Engine ignores it.
    pub(super) fn attach(&self) -> Result<Work> {
        let AttachBody { source, device_name, mode } = self.json()?;
        let disk = Link::of_source(&source)
            .ok_or_else(|| Error::invalid("resource.source", &source, "The URL is malformed."))?;
        let (mode, force) = (mode.unwrap_or_default(), self.flag("forceAttach"));
        Ok(Work::Attach(Attach { disk, device: device_name, mode, force }))
    }

    pub(super) fn detach(&self) -> Result<Work> {
        let device = (self.parameter("deviceName"))
            .ok_or_else(|| Cause::Invalid.saying("Required field 'deviceName' not specified"))?;
        Ok(Work::Detach { device: device.to_owned() })
    }

    pub(super) fn update(&self) -> Result<Work> {
        let mask = self.parameter("paths").or(self.parameter("updateMask")).unwrap_or_default();
        if mask != "accessMode" {
            return Err(Error::invalid("updateMask", mask, "Only accessMode can be updated."));
        }
        Ok(Work::SetAccessMode(self.json::<UpdateBody>()?.access_mode))
    }

    pub(super) fn json<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.body)
            .map_err(|error| Cause::Invalid.saying(format!("Invalid JSON payload: {error}")))
    }
}

fn is_nonzero_uuid(id: &str) -> bool {
    id.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && id.chars().all(|c| c == '-' || c.is_ascii_hexdigit())
        && id.contains(|c| c != '-' && c != '0')
}
