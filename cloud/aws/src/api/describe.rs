//! Listings of many volumes and instances, also while a zone is out.
//!
//! An account can hide the instances and volumes that AWS manages, so each listing asks for them.

use std::collections::BTreeMap;

use aws_sdk_ec2::operation::describe_instances::builders::DescribeInstancesFluentBuilder;
use aws_sdk_ec2::types::Filter;
use berth_provider::{Page, Urgency, all_pages, lock};
use berth_state::{DiskId, MachineId, Reading};
use futures::future::join_all;

use super::{Api, call};
use crate::error::{Error, Kind};
use crate::model::{Instance, Volume};

const MAX_FILTER_VALUES: usize = 200;
const MAX_REMEMBERED_ZONES: usize = 50_000;
/// In a zone outage, up to this many instances of unknown zone are asked for one by one.
const MAX_SINGLE_READS: usize = 16;

impl Api {
    /// By filter, since one unknown ID in a plain list fails the whole call.
    pub(crate) async fn volumes(&self, ids: &[DiskId]) -> Vec<(DiskId, Reading<Volume>)> {
        let chunks = ids.chunks(MAX_FILTER_VALUES).map(async |chunk| {
            let request = self.lister.describe_volumes().include_managed_resources(true);
            let request = request.filters(filter("volume-id", chunk)).max_results(500);
            let found = all_pages(|token| async {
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
                .lister
                .describe_instances()
                .filters(filter("instance-id", chunk))
                .max_results(1000);
            match all_pages(|token| {
                self.instance_page(request.clone().set_next_token(token), urgency)
            })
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
            by_zone.entry(lock(&self.zones).get(id).cloned()).or_default().push(id.clone());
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
            let request = self.lister.describe_instances().set_instance_ids(Some(ids));
            all_pages(move |token| {
                self.instance_page(request.clone().set_next_token(token), urgency)
            })
        };
        match list(ids.iter().map(MachineId::to_string).collect()).await {
            // The message names the IDs that made the call fail.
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
        request: DescribeInstancesFluentBuilder,
        urgency: Urgency,
    ) -> Result<Page<(MachineId, Instance)>, Error> {
        let page = call(
            "DescribeInstances",
            self.describe_instances.admit(urgency).await?,
            request.include_managed_resources(true).send(),
        )
        .await?;
        let instances = page.reservations().iter().flat_map(|reservation| reservation.instances());
        let instances: Vec<_> = instances.filter_map(Instance::parse).collect();
        let mut zones = lock(&self.zones);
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
