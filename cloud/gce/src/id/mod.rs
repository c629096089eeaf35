//! Resource paths. They come from the cluster and go into URLs, so each part is parsed strictly.

use std::fmt;
use std::str::FromStr;

use berth_state::{Device, DiskId, MachineId, Unserved};

/// What a migrated handle has in place of a part that its in-tree volume did not say.
const UNSPECIFIED: &str = "UNSPECIFIED";
const LONGEST_LABEL: usize = 63;

/// A project's ID, which is how the API's links name it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Project(String);

impl Project {
    /// Old projects have a domain in front, as in `example.com:shop`.
    fn parse(text: &str) -> Option<Self> {
        let (domain, name) = text.split_once(':').unwrap_or(("a", text));
        let well_formed = domain.len() <= 253 && domain.split('.').all(has_label_shape);
        (well_formed && is_name(name)).then(|| Self(text.into()))
    }
}

impl FromStr for Project {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::parse(&text.trim().to_ascii_lowercase())
            .ok_or("expected a project's ID such as my-shop-123, not its number or its title")
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Location {
    Zone(String),
    Region(String),
}

/// A project's zone or region. It prints as its path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Scope {
    project: Project,
    location: Location,
}

impl Scope {
    /// Quotas are kept for each project and region.
    pub(crate) fn quota_key(&self) -> String {
        format!("{}/{}", self.project.0, self.region())
    }

    pub(crate) fn whole_region(&self) -> Self {
        Self { project: self.project.clone(), location: Location::Region(self.region().into()) }
    }

    /// The zone that a link ends in, in this project.
    pub(crate) fn zone_at(&self, link: &str) -> Option<Self> {
        let (_, zone) = link.rsplit_once("/zones/").filter(|(_, zone)| is_name(zone))?;
        Some(Self { project: self.project.clone(), location: Location::Zone(zone.into()) })
    }

    fn region(&self) -> &str {
        match &self.location {
            Location::Zone(zone) => zone.rsplit_once('-').map_or(zone, |(region, _)| region),
            Location::Region(region) => region,
        }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.location {
            Location::Zone(zone) => write!(f, "projects/{}/zones/{zone}", self.project.0),
            Location::Region(region) => write!(f, "projects/{}/regions/{region}", self.project.0),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct InstancePath {
    pub(crate) zone: Scope,
    pub(crate) name: String,
}

impl InstancePath {
    pub(crate) fn parse(text: &str) -> Result<Self, Unserved> {
        let parse = || {
            let ["projects", project, "zones", zone, "instances", name] = parts(text)? else {
                return None;
            };
            let location = Location::Zone(zone.into());
            let scope = Scope { project: Project::parse(project)?, location };
            (is_name(zone) && is_name(name)).then(|| Self { zone: scope, name: name.into() })
        };
        parse().ok_or_else(|| {
            Unserved(
                "the machine is not a Compute Engine instance: expected \
                 projects/PROJECT/zones/ZONE/instances/NAME"
                    .into(),
            )
        })
    }

    pub(crate) fn from_link(link: &str) -> Option<Self> {
        Self::parse(path_of(link)).ok()
    }

    pub(crate) fn id(&self) -> MachineId {
        MachineId::new(self.to_string())
    }
}

impl fmt::Display for InstancePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/instances/{}", self.zone, self.name)
    }
}

/// A volume handle, which may leave its project or zone unspecified.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Handle {
    project: Option<Project>,
    /// In place of `project`.
    project_number: Option<u64>,
    /// The zone or the region.
    location: Option<String>,
    pub(crate) is_regional: bool,
    name: String,
}

impl Handle {
    pub(crate) fn parse(text: &str) -> Result<Self, Unserved> {
        let refuse = |cause: &str| Unserved(format!("the volume handle {cause}"));
        let malformed = || {
            refuse(
                "is not that of a persistent disk: expected projects/PROJECT_ID/zones/ZONE/disks/NAME \
                 or projects/PROJECT_ID/regions/REGION/disks/NAME, in lower case",
            )
        };
        let Some(["projects", project, kind @ ("zones" | "regions"), location, "disks", name]) =
            parts(text)
        else {
            return Err(malformed());
        };
        if location == "multi-zone" {
            return Err(refuse("is a multi-zone one, which Berth does not serve"));
        }
        let [project, location] = [project, location].map(|it| (it != UNSPECIFIED).then_some(it));
        if !is_name(name) || !location.is_none_or(is_name) {
            return Err(malformed());
        }
        let project_number = project.and_then(parse_number);
        let project = project.filter(|_| project_number.is_none());
        Ok(Self {
            project_number,
            project: project.map(|it| Project::parse(it).ok_or_else(malformed)).transpose()?,
            location: location.map(str::to_owned),
            is_regional: kind == "regions",
            name: name.into(),
        })
    }

    pub(crate) fn or_project(self, project: Option<&Project>) -> Self {
        let default = project.filter(|_| self.project_number.is_none());
        Self { project: self.project.or_else(|| default.cloned()), ..self }
    }

    /// The path of `disk` with the project number that this handle has, if it has one.
    pub(crate) fn by_project_number(&self, disk: &DiskPath) -> Option<DiskPath> {
        let project = Project(self.project_number?.to_string());
        Some(disk.with_scope(Scope { project, location: disk.scope.location.clone() }))
    }

    pub(crate) fn leaves_zone_open(&self) -> bool {
        self.location.is_none() && !self.is_regional
    }

    /// A disk attaches only within its own zone or region, so only the instance's can serve.
    pub(crate) fn on(self, instance: &InstancePath) -> Self {
        let near = match &instance.zone.location {
            Location::Zone(zone) if !self.is_regional => zone,
            _ => instance.zone.region(),
        };
        let location = self.location.clone().or_else(|| Some(near.into()));
        Self { location, project_number: None, ..self }.or_project(Some(&instance.zone.project))
    }

    /// The name under which the node plugin looks for the disk.
    pub(crate) fn device(&self) -> Device {
        device(&self.name, self.is_regional)
    }

    pub(crate) fn id(&self) -> DiskId {
        let number = self.project_number.map(|number| number.to_string());
        let project = self.project.as_ref().map(|project| &project.0).or(number.as_ref());
        let project = project.map_or(UNSPECIFIED, String::as_str);
        let kind = if self.is_regional { "regions" } else { "zones" };
        let location = self.location.as_deref().unwrap_or(UNSPECIFIED);
        DiskId::new(format!("projects/{project}/{kind}/{location}/disks/{}", self.name))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct DiskPath {
    pub(crate) scope: Scope,
    name: String,
}

impl DiskPath {
    pub(crate) fn parse(text: &str) -> Result<Self, Unserved> {
        let Handle { project: Some(project), location: Some(place), is_regional, name, .. } =
            Handle::parse(text)?
        else {
            return Err(Unserved("the disk's project or zone is not known".into()));
        };
        let location = if is_regional { Location::Region(place) } else { Location::Zone(place) };
        Ok(Self { scope: Scope { project, location }, name })
    }

    pub(crate) fn from_link(link: &str) -> Option<Self> {
        Self::parse(path_of(link)).ok()
    }

    pub(crate) fn with_scope(&self, scope: Scope) -> Self {
        Self { scope, name: self.name.clone() }
    }

    pub(crate) fn device(&self) -> Device {
        device(&self.name, matches!(self.scope.location, Location::Region(_)))
    }

    pub(crate) fn id(&self) -> DiskId {
        DiskId::new(self.to_string())
    }
}

impl fmt::Display for DiskPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/disks/{}", self.scope, self.name)
    }
}

fn device(name: &str, is_regional: bool) -> Device {
    if is_regional { Device::new(format!("{name}_regional")) } else { Device::new(name) }
}

/// Refuses a sign or a leading zero, so that each project number has only one form.
fn parse_number(text: &str) -> Option<u64> {
    text.parse().ok().filter(|number: &u64| number.to_string() == text)
}

fn parts(path: &str) -> Option<[&str; 6]> {
    path.splitn(7, '/').collect::<Vec<_>>().try_into().ok()
}

/// Links start with a host and a version that need not be those of the endpoint.
fn path_of(link: &str) -> &str {
    let is_absolute = link.contains("://");
    link.find("/projects/").filter(|_| is_absolute).map_or(link, |slash| &link[slash + 1..])
}

/// The name of a Compute Engine resource, by RFC 1035.
pub(crate) fn is_name(text: &str) -> bool {
    has_label_shape(text) && text.starts_with(|first: char| first.is_ascii_lowercase())
}

fn has_label_shape(text: &str) -> bool {
    (1..=LONGEST_LABEL).contains(&text.len())
        && !text.ends_with('-')
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

#[cfg(test)]
mod tests;
