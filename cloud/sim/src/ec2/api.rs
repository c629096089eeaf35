//! EC2's front door: credentials, rate limits, and the choice of action.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Mutex, MutexGuard},
    time::Instant,
};

use axum::{
    http::{header::AUTHORIZATION, request::Parts},
    response::{IntoResponse, Response},
};

use super::{
    Ec2,
    error::{Error, Result},
    model::{Attachment, Phase, cards_of_type},
    region::Region,
    request::{Action, Form},
    xml::{self, Xml},
};
use crate::{
    Call, CallKind, Change, Controls, Disk,
    bucket::Bucket,
    lock,
    server::{Api, Refusal},
};

#[derive(Default)]
pub(super) struct Service {
    region: Mutex<Region>,
    controls: Controls,
    buckets: Mutex<HashMap<(String, Category), Bucket>>,
    /// Per action, so that a client which takes turns between two still sees both ages in each.
    reads_served: Mutex<HashMap<String, u64>>,
}

pub(super) struct Request {
    name: String,
    action: Result<Action>,
    authentic: bool,
    dry_run: bool,
}

/// Decides the size of an action's bucket.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Category {
    Mutation,
    Describe,
    DescribeEverything,
}

impl Category {
    fn of(action: &Action) -> Self {
        match action {
            Action::Attach(_) | Action::Detach(_) | Action::Stop(_) => Self::Mutation,
            Action::DescribeInstances(query)
            | Action::DescribeVolumes(query)
            | Action::DescribeVolumeStatus(query)
                if query.asks_for_everything() =>
            {
                Self::DescribeEverything
            }
            _ => Self::Describe,
        }
    }

    fn bucket(self) -> Bucket {
        match self {
            Self::Mutation => Bucket::per_second(50, 5),
            Self::Describe => Bucket::per_second(100, 20),
            Self::DescribeEverything => Bucket::per_second(50, 10),
        }
    }
}

impl Service {
    /// The region, brought up to the present.
    pub(super) fn region(&self) -> MutexGuard<'_, Region> {
        let mut region = lock(&self.region);
        region.advance();
        region
    }

    fn serve(&self, request: Request, changes: &mut Vec<Change>) -> Result<Response> {
        if !request.authentic {
            return Err(Error::auth_failure());
        }
        let action = request.action?;
        self.charge(&request.name, Category::of(&action))?;
        if request.dry_run {
            return Err(Error::dry_run());
        }
        let mut region = self.region();
        let then = self.instant_to_show(&region, &request.name);
        let mut accepted = |region: &Region, kind, attachment: Attachment| -> Result<Xml> {
            let instance = region.instance(&attachment.instance)?;
            changes.push(Change {
                kind,
                machine: instance.machine.clone(),
                disk: disk(&attachment.volume),
                power: instance.status.state.power(),
            });
            Ok(xml::attachment(&attachment))
        };
        let reply = match action {
            Action::Attach(attach) => {
                let attachment = region.attach(attach, Phase::Attaching)?;
                accepted(&region, CallKind::Attach, attachment)?
            }
            Action::Detach(detach) => {
                let attachment = region.detach(&detach)?;
                accepted(&region, CallKind::Detach, attachment)?
            }
            Action::Stop(id) => {
                region.instance(&id)?;
                region.set_state(&id, self.controls.power_after_stop().into());
                Xml::default()
            }
            Action::DescribeInstances(query) => {
                xml::instances(region.describe_instances(&query, then)?)
            }
            Action::DescribeVolumes(query) => xml::volumes(region.describe_volumes(&query, then)?),
            Action::DescribeVolumeStatus(query) => {
                xml::volume_statuses(region.describe_volumes(&query, then)?)
            }
            Action::DescribeInstanceTypes(names) => xml::instance_types(instance_types(names)?),
        };
        Ok(reply.into_reply_to(&request.name))
    }

    fn charge(&self, action: &str, category: Category) -> Result<()> {
        let mut buckets = lock(&self.buckets);
        let bucket =
            buckets.entry((action.to_owned(), category)).or_insert_with(|| category.bucket());
        if self.controls.quotas_enforced() && bucket.take().is_err() {
            return Err(Refusal::Throttled.into());
        }
        Ok(())
    }

    /// While reads lag, the first of every two shows the present and the second the past.
    fn instant_to_show(&self, region: &Region, action: &str) -> Option<Instant> {
        let horizon = region.horizon()?;
        let mut reads_served = lock(&self.reads_served);
        let served = reads_served.entry(action.to_owned()).or_default();
        *served += 1;
        served.is_multiple_of(2).then_some(horizon)
    }

    /// Fills in the machine and the disks that a call is about.
    fn name_subjects(&self, call: &mut Call, action: &Action) {
        let (instance, volumes) = match action {
            Action::Attach(attach) => (Some(&attach.instance), vec![&attach.volume]),
            Action::Detach(detach) => (detach.instance.as_ref(), vec![&detach.volume]),
            Action::Stop(id) => (Some(id), Vec::new()),
            Action::DescribeInstances(query) => {
                let lone = query.named("instance-id").filter(|ids| ids.len() == 1);
                (lone.and_then(BTreeSet::first), Vec::new())
            }
            Action::DescribeVolumes(query) | Action::DescribeVolumeStatus(query) => {
                let named = query.named("volume-id");
                (None, named.into_iter().flatten().collect())
            }
            Action::DescribeInstanceTypes(_) => (None, Vec::new()),
        };
        call.disks = volumes.into_iter().map(|id| disk(id)).collect();
        call.machine =
            instance.and_then(|id| Some(self.region().instances.get(id)?.machine.clone()));
    }
}

impl Api for Service {
    type Request = Request;

    fn controls(&self) -> &Controls {
        &self.controls
    }

    fn parse(&self, head: &Parts, body: &[u8]) -> (Call, Request) {
        let form = Form::new(body);
        let request = Request {
            name: form.action_name().to_owned(),
            action: form.action(),
            authentic: access_key_id(head) == Some(Ec2::ACCESS_KEY_ID),
            dry_run: form.flag("DryRun"),
        };
        let kind = match form.action_name() {
            "AttachVolume" => CallKind::Attach,
            "DetachVolume" => CallKind::Detach,
            _ => CallKind::Read,
        };
        let mut call = Call::arriving(kind, &request.name);
        call.force = form.flag("Force") && (!call.is_power_off() || form.flag("SkipOsShutdown"));
        if let Ok(action) = &request.action {
            self.name_subjects(&mut call, action);
        }
        (call, request)
    }

    fn answer(&self, request: Request, changes: &mut Vec<Change>) -> Response {
        self.serve(request, changes).into_response()
    }

    fn refuse(&self, _: &Request, refusal: Refusal) -> Response {
        Error::from(refusal).into_response()
    }
}

/// The key that signed the request. The signature itself is the SDK's business and goes unchecked.
fn access_key_id(head: &Parts) -> Option<&str> {
    let authorization = head.headers.get(AUTHORIZATION)?.to_str().ok()?;
    let (_, scope) = authorization.split_once("Credential=")?;
    scope.split('/').next()
}

fn instance_types(names: BTreeSet<String>) -> Result<Vec<(String, u64)>> {
    let describe = |name: String| match cards_of_type(&name) {
        Some(cards) => Ok((name, cards)),
        None => Err(Error::client(
            "InvalidInstanceType",
            format!("The following supplied instance types do not exist: [{name}]"),
        )),
    };
    names.into_iter().map(describe).collect()
}

pub(super) fn disk(volume: &str) -> Disk {
    let handle = volume.to_owned();
    Disk { handle }
}
