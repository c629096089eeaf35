//! Requests in EC2's query protocol.

use std::{
    collections::{BTreeSet, HashMap},
    str::FromStr,
};

use url::form_urlencoded;

use super::error::{Error, Resource, Result};

const MAX_FILTER_VALUES: usize = 200;

pub(super) enum Action {
    Attach(Attach),
    Detach(Detach),
    Stop(String),
    DescribeInstances(Query),
    DescribeVolumes(Query),
    DescribeVolumeStatus(Query),
    DescribeInstanceTypes(BTreeSet<String>),
}

pub(super) struct Attach {
    pub(super) instance: String,
    pub(super) volume: String,
    pub(super) device: String,
    pub(super) card: Option<u32>,
}

pub(super) struct Detach {
    pub(super) volume: String,
    pub(super) instance: Option<String>,
    pub(super) device: Option<String>,
    pub(super) force: bool,
}

pub(super) struct Query {
    pub(super) ids: BTreeSet<String>,
    pub(super) filters: Vec<Filter>,
    pub(super) max_results: Option<usize>,
    pub(super) token: Option<String>,
    pub(super) includes_managed: bool,
}

pub(super) struct Filter {
    pub(super) name: String,
    pub(super) values: BTreeSet<String>,
}

impl Query {
    /// The ids asked for, by list or else by the filter of this name.
    pub(super) fn named(&self, filter: &str) -> Option<&BTreeSet<String>> {
        let listed = Some(&self.ids).filter(|ids| !ids.is_empty());
        listed.or_else(|| self.filter(filter))
    }

    pub(super) fn filter(&self, name: &str) -> Option<&BTreeSet<String>> {
        let filter = self.filters.iter().find(|filter| filter.name == name)?;
        Some(&filter.values)
    }

    pub(super) fn asks_for_everything(&self) -> bool {
        self.ids.is_empty() && self.filters.is_empty() && self.max_results.is_none()
    }
}

pub(super) struct Form(HashMap<String, String>);

impl Form {
    pub(super) fn new(body: &[u8]) -> Self {
        Self(form_urlencoded::parse(body).into_owned().collect())
    }

    pub(super) fn action_name(&self) -> &str {
        self.0.get("Action").map_or("", String::as_str)
    }

    pub(super) fn flag(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|value| value == "true")
    }

    pub(super) fn action(&self) -> Result<Action> {
        match self.action_name() {
            "AttachVolume" => self.attach().map(Action::Attach),
            "DetachVolume" => self.detach().map(Action::Detach),
            "StopInstances" => self.required("InstanceId.1").map(Action::Stop),
            "DescribeInstances" => {
                (self.query(Resource::Instance, "InstanceId")).map(Action::DescribeInstances)
            }
            "DescribeVolumes" => {
                (self.query(Resource::Volume, "VolumeId")).map(Action::DescribeVolumes)
            }
            "DescribeVolumeStatus" => {
                (self.query(Resource::Volume, "VolumeId")).map(Action::DescribeVolumeStatus)
            }
            "DescribeInstanceTypes" => Ok(Action::DescribeInstanceTypes(self.list("InstanceType"))),
            other => Err(Error::client(
                "InvalidAction",
                format!("The action {other} is not valid for this web service."),
            )),
        }
    }

    fn attach(&self) -> Result<Attach> {
        let attach = Attach {
            instance: self.required("InstanceId")?,
            volume: self.required("VolumeId")?,
            device: self.required("Device")?,
            card: self.number("EbsCardIndex")?,
        };
        Resource::Volume.check_id(&attach.volume)?;
        Resource::Instance.check_id(&attach.instance)?;
        Ok(attach)
    }

    fn detach(&self) -> Result<Detach> {
        let detach = Detach {
            volume: self.required("VolumeId")?,
            instance: self.optional("InstanceId"),
            device: self.optional("Device"),
            force: self.flag("Force"),
        };
        Resource::Volume.check_id(&detach.volume)?;
        if let Some(instance) = &detach.instance {
            Resource::Instance.check_id(instance)?;
        }
        Ok(detach)
    }

    fn query(&self, resource: Resource, id_parameter: &str) -> Result<Query> {
        let query = Query {
            ids: self.list(id_parameter),
            filters: self.filters(),
            max_results: self.number("MaxResults")?,
            token: self.optional("NextToken"),
            includes_managed: self.flag("IncludeManagedResources"),
        };
        query.ids.iter().try_for_each(|id| resource.check_id(id))?;
        if query.max_results.is_some() && !query.ids.is_empty() {
            let message = format!("The parameter {id_parameter} cannot be used with maxResults");
            return Err(Error::client("InvalidParameterCombination", message));
        }
        let values: usize = query.filters.iter().map(|filter| filter.values.len()).sum();
        if values > MAX_FILTER_VALUES {
            let message = format!("A call may have at most {MAX_FILTER_VALUES} filter values");
            return Err(Error::client("FilterLimitExceeded", message));
        }
        Ok(query)
    }

    fn filters(&self) -> Vec<Filter> {
        let filter = |index: usize| {
            Some(Filter {
                name: self.optional(&format!("Filter.{index}.Name"))?,
                values: self.list(&format!("Filter.{index}.Value")),
            })
        };
        (1..).map_while(filter).collect()
    }

    fn list(&self, name: &str) -> BTreeSet<String> {
        let member = |index: usize| self.optional(&format!("{name}.{index}"));
        (1..).map_while(member).collect()
    }

    fn optional(&self, name: &str) -> Option<String> {
        self.0.get(name).cloned()
    }

    fn required(&self, name: &str) -> Result<String> {
        self.optional(name).ok_or_else(|| Error::missing(name))
    }

    fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let parse = |text: &String| {
            let invalid = |_| Error::invalid_value(format!("Invalid value '{text}' for {name}"));
            text.parse().map_err(invalid)
        };
        self.0.get(name).map(parse).transpose()
    }
}
