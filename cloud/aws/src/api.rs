//! The EC2 calls, each within the call budget and never retried by the SDK: a resent
//! `AttachVolume` would hide that the first one succeeded.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use aws_config::SdkConfig;
use aws_sdk_ec2::Client;
use aws_sdk_ec2::config::http::HttpResponse;
use aws_sdk_ec2::config::interceptors::BeforeDeserializationInterceptorContextMut;
use aws_sdk_ec2::config::retry::RetryConfig;
use aws_sdk_ec2::config::timeout::TimeoutConfig;
use aws_sdk_ec2::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_ec2::error::{BoxError, ProvideErrorMetadata, SdkError};
use aws_sdk_ec2::types::{Filter, InstanceType, VolumeStatusName};
use aws_smithy_types::body::SdkBody;
use berth_provider::{Access, Admission, Bucket, Budget, CallResult, Host, Quota, Urgency};
use berth_state::{Device, DiskId, MachineId, Reading};
use futures::future::join_all;
use tokio::time::{Instant, timeout};

use crate::error::{Error, Kind};
use crate::model::{Instance, Volume, age_of};

const DESCRIBE: Quota = Quota { access: Access::Read, capacity: 100, refill_per_second: 20.0 };
const MUTATE: Quota = Quota { access: Access::Write, capacity: 50, refill_per_second: 5.0 };
const CALL_TIMEOUT: Duration = Duration::from_secs(20);
/// An attach can do without the number of cards, so it does not wait long for it.
const CARDS_TIMEOUT: Duration = Duration::from_secs(3);
const CARDS_RETRY: Duration = Duration::from_secs(60);
const MAX_FILTER_VALUES: usize = 200;
const MAX_PAGES: usize = 500;
const MAX_REPLY_BYTES: usize = 64 << 20;
const MAX_REMEMBERED_ZONES: usize = 50_000;
/// In a zone outage, up to this many instances of unknown zone are asked for one by one.
const MAX_SINGLE_READS: usize = 16;

pub(crate) struct Api {
    client: Client,
    // EC2 has one bucket for each action.
    describe_instances: Bucket,
    describe_volumes: Bucket,
    describe_other: Bucket,
    attach: Bucket,
    pub detach: Bucket,
    zones: Mutex<HashMap<MachineId, String>>,
    cards: Mutex<HashMap<InstanceType, Arc<tokio::sync::Mutex<Cards>>>>,
}

#[derive(Clone, Copy, Default)]
enum Cards {
    #[default]
    NotAsked,
    Known(i32),
    FailedAt(Instant),
}

impl Api {
    pub(crate) fn new(config: &SdkConfig, endpoint_url: Option<&str>, host: Arc<dyn Host>) -> Self {
        let timeouts = TimeoutConfig::builder()
            .connect_timeout(Duration::from_secs(5))
            .operation_timeout(CALL_TIMEOUT);
        let mut config = aws_sdk_ec2::config::Builder::from(config)
            .retry_config(RetryConfig::disabled())
            .timeout_config(timeouts.build())
            .interceptor(ReplyLimit);
        if let Some(url) = endpoint_url {
            config = config.endpoint_url(url);
        }
        let budget = Budget::new(host);
        Self {
            client: Client::from_conf(config.build()),
            describe_instances: budget.bucket(DESCRIBE),
            describe_volumes: budget.bucket(DESCRIBE),
            describe_other: budget.bucket(DESCRIBE),
            attach: budget.bucket(MUTATE),
            detach: budget.bucket(MUTATE),
            zones: Mutex::default(),
            cards: Mutex::default(),
        }
    }

    /// Returns how old the new attachment seems, which is how far this clock is ahead of EC2's.
    pub(crate) async fn attach_volume(
        &self,
        machine: &MachineId,
        disk: &DiskId,
        device: &Device,
        card: Option<i32>,
        urgency: Urgency,
    ) -> Result<Duration, Error> {
        let request =
            self.client.attach_volume().instance_id(machine.as_str()).volume_id(disk.as_str());
        let request = request.device(device.as_str()).set_ebs_card_index(card);
        let reply = call("AttachVolume", self.attach.admit(urgency).await?, request.send()).await?;
        Ok(age_of(reply.attach_time))
    }

    /// Always names the instance, so that a late request cannot hit the volume's next holder.
    /// Returns the device that is being freed.
    pub(crate) async fn detach_volume(
        &self,
        admission: Admission,
        machine: &MachineId,
        disk: &DiskId,
        force: bool,
    ) -> Result<Option<Device>, Error> {
        let request =
            self.client.detach_volume().instance_id(machine.as_str()).volume_id(disk.as_str());
        let reply =
            call("DetachVolume", admission, request.set_force(force.then_some(true)).send())
                .await?;
        Ok(reply.device().map(Device::new))
    }

    /// EC2 answers a permitted dry run with an error of its own.
    pub(crate) async fn dry_run(&self, machine: &MachineId, disk: &DiskId) -> Result<(), Error> {
        let admit = || self.describe_other.admit(Urgency::Shared);
        let attach =
            self.client.attach_volume().instance_id(machine.as_str()).volume_id(disk.as_str());
        let detach =
            self.client.detach_volume().instance_id(machine.as_str()).volume_id(disk.as_str());
        let results = [
            call("AttachVolume", admit().await?, attach.device("/dev/xvdaa").dry_run(true).send())
                .await
                .map(drop),
            call("DetachVolume", admit().await?, detach.dry_run(true).send()).await.map(drop),
        ];
        results
            .into_iter()
            .filter_map(Result::err)
            .find(|error| error.kind != Kind::DryRun)
            .map_or(Ok(()), Err)
    }

    /// By filter, since one unknown ID in a plain list fails the whole call.
    pub(crate) async fn volumes(&self, ids: &[DiskId]) -> Vec<(DiskId, Reading<Volume>)> {
        let chunks = ids.chunks(MAX_FILTER_VALUES).map(async |chunk| {
            let request =
                self.client.describe_volumes().filters(filter("volume-id", chunk)).max_results(500);
            let found = pages(|token| async {
                let admission = self.describe_volumes.admit(Urgency::Shared).await?;
                let page = call(
                    "DescribeVolumes",
                    admission,
                    request.clone().set_next_token(token).send(),
                )
                .await?;
                Ok((page.volumes().iter().filter_map(Volume::parse).collect(), page.next_token))
            });
            readings(chunk, found.await)
        });
        join_all(chunks).await.concat()
    }

    pub(crate) async fn instances(
        &self,
        ids: &[MachineId],
        urgency: Urgency,
    ) -> Vec<(MachineId, Reading<Instance>)> {
        let chunks = ids.chunks(MAX_FILTER_VALUES).map(async |chunk| {
            let request = self
                .client
                .describe_instances()
                .filters(filter("instance-id", chunk))
                .max_results(1000);
            match pages(|token| self.instance_page(request.clone().set_next_token(token), urgency))
                .await
            {
                Err(error) if matches!(error.kind, Kind::ServerError | Kind::Ambiguous) => {
                    self.instances_by_zone(chunk, urgency).await
                }
                found => readings(chunk, found),
            }
        });
        join_all(chunks).await.concat()
    }

    /// While a zone is out, only calls that list instances of other zones by ID succeed.
    async fn instances_by_zone(
        &self,
        ids: &[MachineId],
        urgency: Urgency,
    ) -> Vec<(MachineId, Reading<Instance>)> {
        let mut by_zone = BTreeMap::<Option<String>, Vec<MachineId>>::new();
        for id in ids {
            by_zone.entry(self.zones().get(id).cloned()).or_default().push(id.clone());
        }
        let groups = by_zone.iter().flat_map(|(zone, ids)| {
            ids.chunks(if zone.is_none() && ids.len() <= MAX_SINGLE_READS { 1 } else { ids.len() })
        });
        join_all(
            groups.map(async |group| readings(group, self.instances_by_id(group, urgency).await)),
        )
        .await
        .concat()
    }

    async fn instances_by_id(
        &self,
        ids: &[MachineId],
        urgency: Urgency,
    ) -> Result<Vec<(MachineId, Instance)>, Error> {
        let list = |ids: Vec<String>| {
            let request = self.client.describe_instances().set_instance_ids(Some(ids));
            pages(move |token| self.instance_page(request.clone().set_next_token(token), urgency))
        };
        match list(ids.iter().map(MachineId::to_string).collect()).await {
            // The message names the IDs that spoiled the call.
            Err(error) if error.kind == Kind::InstanceNotFound => {
                let rest: Vec<_> = ids
                    .iter()
                    .map(MachineId::to_string)
                    .filter(|id| !error.failure.0.contains(id.as_str()))
                    .collect();
                if rest.is_empty() { Ok(Vec::new()) } else { list(rest).await }
            }
            found => found,
        }
    }

    async fn instance_page(
        &self,
        request: aws_sdk_ec2::operation::describe_instances::builders::DescribeInstancesFluentBuilder,
        urgency: Urgency,
    ) -> Result<Page<(MachineId, Instance)>, Error> {
        let page = call(
            "DescribeInstances",
            self.describe_instances.admit(urgency).await?,
            request.send(),
        )
        .await?;
        let instances = page.reservations().iter().flat_map(|reservation| reservation.instances());
        let instances: Vec<_> = instances.filter_map(Instance::parse).collect();
        let mut zones = self.zones();
        if zones.len() > MAX_REMEMBERED_ZONES {
            zones.clear();
        }
        zones.extend(
            instances
                .iter()
                .filter_map(|(id, instance)| Some((id.clone(), instance.zone.clone()?))),
        );
        Ok((instances, page.next_token))
    }

    /// How many EBS cards an instance has. The permission is optional; without an answer, one.
    pub(crate) async fn cards(&self, instance: &Instance) -> i32 {
        let Some(kind) = &instance.kind else { return 1 };
        let entry = self
            .cards
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(kind.clone())
            .or_default()
            .clone();
        let mut cards = entry.lock().await;
        match *cards {
            Cards::Known(count) => return count,
            Cards::FailedAt(failed) if failed.elapsed() < CARDS_RETRY => return 1,
            Cards::FailedAt(_) | Cards::NotAsked => {}
        }
        let count = timeout(CARDS_TIMEOUT, self.read_cards(kind)).await.ok().and_then(Result::ok);
        *cards = count.map_or_else(|| Cards::FailedAt(Instant::now()), Cards::Known);
        count.unwrap_or(1)
    }

    async fn read_cards(&self, kind: &InstanceType) -> Result<i32, Error> {
        let request = self.client.describe_instance_types().instance_types(kind.clone());
        let reply = call(
            "DescribeInstanceTypes",
            self.describe_other.admit(Urgency::Shared).await?,
            request.send(),
        )
        .await?;
        let count =
            reply.instance_types().first().and_then(|info| info.ebs_info()?.maximum_ebs_cards());
        Ok(count.unwrap_or(1).clamp(1, 64))
    }

    pub(crate) async fn is_initializing(
        &self,
        disk: &DiskId,
        urgency: Urgency,
    ) -> Result<bool, Error> {
        let request = self.client.describe_volume_status().volume_ids(disk.as_str());
        let reply =
            call("DescribeVolumeStatus", self.describe_other.admit(urgency).await?, request.send())
                .await?;
        let mut details = reply
            .volume_statuses()
            .iter()
            .filter_map(|volume| volume.volume_status())
            .flat_map(|status| status.details());
        Ok(details.any(|detail| {
            detail.name() == Some(&VolumeStatusName::InitializationState)
                && detail.status() != Some("completed")
        }))
    }

    fn zones(&self) -> MutexGuard<'_, HashMap<MachineId, String>> {
        self.zones.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn call<T, E>(
    action: &'static str,
    admission: Admission,
    request: impl Future<Output = Result<T, SdkError<E, HttpResponse>>>,
) -> Result<T, Error>
where
    E: ProvideErrorMetadata + std::error::Error + 'static,
{
    // The SDK's futures are tens of kilobytes, and every waiting operation would carry them.
    let result = Box::pin(request).await.map_err(|error| Error::from_sdk(action, &error));
    let class = match &result {
        Ok(_) => CallResult::Succeeded,
        Err(error) if error.kind == Kind::Throttled => CallResult::Throttled { retry_after: None },
        Err(_) => CallResult::Failed,
    };
    admission.finish(action, class);
    result
}

type Page<T> = (Vec<T>, Option<String>);

/// A page may be short or empty and still have a successor.
async fn pages<T, F: Future<Output = Result<Page<T>, Error>>>(
    page: impl Fn(Option<String>) -> F,
) -> Result<Vec<T>, Error> {
    let (mut all, mut token) = (Vec::new(), None);
    for _ in 0..MAX_PAGES {
        let (items, next) = page(token).await?;
        all.extend(items);
        token = next.filter(|next| !next.is_empty());
        if token.is_none() {
            return Ok(all);
        }
    }
    Err(Error::ambiguous(format!("an EC2 listing went past the limit of {MAX_PAGES} pages")))
}

/// Only a complete listing can say that something is not there.
fn readings<K: Ord + Clone, V: Clone>(
    ids: &[K],
    found: Result<Vec<(K, V)>, Error>,
) -> Vec<(K, Reading<V>)> {
    let found = found.map(BTreeMap::from_iter);
    let reading = |id| match &found {
        Ok(found) => found.get(id).cloned().map_or(Reading::NotFound, Reading::Found),
        Err(error) => Reading::Unknown(error.failure.clone()),
    };
    ids.iter().map(|id| (id.clone(), reading(id))).collect()
}

fn filter(name: &str, values: &[impl ToString]) -> Filter {
    Filter::builder()
        .name(name)
        .set_values(Some(values.iter().map(ToString::to_string).collect()))
        .build()
}

#[derive(Debug)]
struct ReplyLimit;

impl Intercept for ReplyLimit {
    fn name(&self) -> &'static str {
        "ReplyLimit"
    }

    fn modify_before_deserialization(
        &self,
        context: &mut BeforeDeserializationInterceptorContextMut<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let body = context.response_mut().take_body();
        *context.response_mut().body_mut() =
            SdkBody::from_body_1_x(http_body_util::Limited::new(body, MAX_REPLY_BYTES));
        Ok(())
    }
}
