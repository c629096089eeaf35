//! What each instance type offers to volumes, asked once.

use std::time::Duration;

use aws_sdk_ec2::types::{InstanceType, InstanceTypeHypervisor, InstanceTypeInfo};
use berth_provider::{Urgency, lock};
use tokio::time::{Instant, timeout};

use super::{Api, call};
use crate::error::Error;
use crate::model::{Hardware, Instance};

/// An attach can do without the answer, so it does not wait long for it.
const LONGEST_WAIT: Duration = Duration::from_secs(3);
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Default)]
pub(super) enum Answer {
    #[default]
    NotAsked,
    Known(Hardware),
    FailedAt(Instant),
}

impl Api {
    /// The permission is optional. Without an answer, this is what every type offers.
    pub(crate) async fn hardware(&self, instance: &Instance) -> Hardware {
        let Some(kind) = &instance.kind else { return Hardware::LEAST };
        let entry = lock(&self.hardware).entry(kind.clone()).or_default().clone();
        let mut answer = entry.lock().await;
        match *answer {
            Answer::Known(hardware) => return hardware,
            Answer::FailedAt(at) if at.elapsed() < ASK_AGAIN_AFTER => return Hardware::LEAST,
            Answer::FailedAt(_) | Answer::NotAsked => {}
        }
        let info = timeout(LONGEST_WAIT, self.instance_type(kind)).await.ok().and_then(Result::ok);
        let read = info.map(|info| info.as_ref().map_or(Hardware::LEAST, hardware));
        *answer = read.map_or_else(|| Answer::FailedAt(Instant::now()), Answer::Known);
        read.unwrap_or(Hardware::LEAST)
    }

    pub(super) async fn instance_type(
        &self,
        kind: &InstanceType,
    ) -> Result<Option<InstanceTypeInfo>, Error> {
        let request = self.client.describe_instance_types().instance_types(kind.clone());
        let admission = self.describe_types.admit(Urgency::Shared).await?;
        let reply = call("DescribeInstanceTypes", admission, request.send()).await?;
        Ok(reply.instance_types.into_iter().flatten().next())
    }
}

/// An instance's own `hypervisor` says `xen` on Nitro too, so only its type can tell.
fn hardware(info: &InstanceTypeInfo) -> Hardware {
    let cards = info.ebs_info().and_then(|ebs| ebs.maximum_ebs_cards());
    Hardware {
        cards: cards.unwrap_or(1).clamp(1, 64),
        is_nitro: info.hypervisor() == Some(&InstanceTypeHypervisor::Nitro)
            || info.bare_metal() == Some(true),
    }
}
