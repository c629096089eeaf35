//! The EC2 calls, each within the call budget and never retried by the SDK: a resent
//! `AttachVolume` would hide that the first one succeeded.

mod describe;
mod hardware;
mod reply_limit;
mod stop;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use aws_config::SdkConfig;
use aws_sdk_ec2::Client;
use aws_sdk_ec2::config::http::HttpResponse;
use aws_sdk_ec2::config::retry::RetryConfig;
use aws_sdk_ec2::config::timeout::TimeoutConfig;
use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_ec2::types::{InstanceType, VolumeStatusName};
use berth_provider::replies::BodyReader;
use berth_provider::{Access, Admission, Bucket, Budget, CallResult, Host, Quota, Rank, Urgency};
use berth_state::{Device, DiskId, MachineId};

use self::hardware::Answer;
use self::reply_limit::ReplyLimit;
use crate::error::{Error, Kind};
use crate::model::age_of;

const DESCRIBE: Quota = Quota { access: Access::Read, capacity: 100, refill_per_second: 20.0 };
const MUTATE: Quota = Quota { access: Access::Write, capacity: 50, refill_per_second: 5.0 };
const CALL_TIMEOUT: Duration = Duration::from_secs(20);

pub(crate) struct Api {
    client: Client,
    /// The same, for replies that may be as large as a page.
    lister: Client,
    // EC2 has one bucket for each action.
    describe_instances: Bucket,
    describe_volumes: Bucket,
    describe_types: Bucket,
    describe_status: Bucket,
    dry_runs: Bucket,
    attach: Bucket,
    pub detach: Bucket,
    stop: Bucket,
    zones: Mutex<HashMap<MachineId, String>>,
    hardware: Mutex<HashMap<InstanceType, Arc<tokio::sync::Mutex<Answer>>>>,
}

impl Api {
    pub(crate) fn new(config: &SdkConfig, endpoint_url: Option<&str>, host: Arc<dyn Host>) -> Self {
        let timeouts = TimeoutConfig::builder()
            .connect_timeout(Duration::from_secs(5))
            .operation_timeout(CALL_TIMEOUT);
        let mut config = aws_sdk_ec2::config::Builder::from(config)
            .retry_config(RetryConfig::disabled())
            .timeout_config(timeouts.build());
        if let Some(url) = endpoint_url {
            config = config.endpoint_url(url);
        }
        let (budget, bodies) = (Budget::new(host), BodyReader::default());
        let client = |limit| Client::from_conf(config.clone().interceptor(limit).build());
        Self {
            client: client(ReplyLimit::of_one_resource(&bodies)),
            lister: client(ReplyLimit::of_a_page(&bodies)),
            describe_instances: budget.separate_bucket(DESCRIBE),
            describe_volumes: budget.separate_bucket(DESCRIBE),
            describe_types: budget.separate_bucket(DESCRIBE),
            describe_status: budget.separate_bucket(DESCRIBE),
            dry_runs: budget.separate_bucket(DESCRIBE),
            attach: budget.separate_bucket(MUTATE),
            detach: budget.separate_bucket(MUTATE),
            stop: budget.separate_bucket(MUTATE),
            zones: Mutex::default(),
            hardware: Mutex::default(),
        }
    }

    /// Returns how old the new attachment seems, which is how far this clock is ahead of EC2's.
    pub(crate) async fn attach_volume(
        &self,
        machine: &MachineId,
        disk: &DiskId,
        device: &Device,
        card: Option<i32>,
        rank: Rank,
    ) -> Result<Duration, Error> {
        let request =
            self.client.attach_volume().instance_id(machine.as_str()).volume_id(disk.as_str());
        let request = request.device(device.as_str()).set_ebs_card_index(card);
        self.attach.reserve_ranked(rank).await?;
        let reply =
            call("AttachVolume", self.attach.admit_reserved().await?, request.send()).await?;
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
        let admit = || self.dry_runs.admit(Urgency::Shared);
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

    pub(crate) async fn is_initializing(
        &self,
        disk: &DiskId,
        urgency: Urgency,
    ) -> Result<bool, Error> {
        let request = self.client.describe_volume_status().volume_ids(disk.as_str());
        let reply = call(
            "DescribeVolumeStatus",
            self.describe_status.admit(urgency).await?,
            request.send(),
        )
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

#[cfg(test)]
mod tests {
    use aws_config::BehaviorVersion;
    use berth_contract::TestHost;
    use tokio::time::Instant;

    use super::*;

    /// No request is sent.
    #[tokio::test(start_paused = true)]
    async fn a_throttled_action_pauses_no_other() {
        let config = SdkConfig::builder().behavior_version(BehaviorVersion::latest()).build();
        let api = Api::new(&config, Some("http://127.0.0.1:1"), TestHost::new());
        let admission = api.attach.admit(Urgency::Shared).await.unwrap();
        admission.finish("AttachVolume", CallResult::Throttled { retry_after: None });

        let throttled = Instant::now();
        for bucket in [&api.detach, &api.describe_instances, &api.describe_volumes] {
            bucket.admit(Urgency::Shared).await.unwrap();
        }
        assert_eq!(throttled.elapsed(), Duration::ZERO);
        api.attach.admit(Urgency::Shared).await.unwrap();
        assert!(throttled.elapsed() > Duration::ZERO);
    }
}
