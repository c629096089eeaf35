//! Carries out recovery's requests. The commands that show what recovery would do share the reads.

mod placement;
mod pods;
mod snapshot;

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_provider::{PowerOff, Provider};
use berth_state::recovery::{Answer, CloudMachine, PowerOffOutcome, Request, Settings};
use berth_state::{DriverName, Failure, NodeName, Reading};

pub(crate) use self::snapshot::check_selectors;
use crate::clock::Clock;
use crate::cluster::api::Api;
use crate::cluster::requests::Requests;

pub(crate) struct Reader {
    api: Api,
    providers: BTreeMap<DriverName, Arc<dyn Provider>>,
    settings: Settings,
    lists: placement::SharedLists,
}

impl Reader {
    pub(crate) fn new(
        api: Api,
        providers: BTreeMap<DriverName, Arc<dyn Provider>>,
        settings: Settings,
    ) -> Self {
        Self { api, providers, settings, lists: placement::SharedLists::default() }
    }

    /// `None` for a request that would change something.
    pub(crate) async fn read(&self, node: &NodeName, request: &Request) -> Option<Answer> {
        Some(match request {
            Request::Snapshot { pods, with_lease } => {
                Answer::Snapshot(self.snapshot(node, pods, *with_lease).await.map(Box::new))
            }
            Request::Placement(pods) => Answer::Placement(self.placement(node, pods).await),
            Request::LocalDisks(machine) => Answer::LocalDisks(match self.provider(machine) {
                Ok(provider) => provider.has_local_disks(&machine.id).await,
                Err(failure) => Err(failure),
            }),
            Request::Locate(machine, disk) => {
                let reading = match self.provider(machine) {
                    Ok(it) => it.locate(&machine.id, std::slice::from_ref(disk)).await.pop(),
                    Err(_) => None,
                };
                let unanswered = || Reading::Unknown(Failure::new("the provider gave no answer"));
                Answer::Located(disk.clone(), reading.map_or_else(unanswered, |(_, it)| it))
            }
            _ => return None,
        })
    }

    fn provider(
        &self,
        CloudMachine { driver, .. }: &CloudMachine,
    ) -> Result<&dyn Provider, Failure> {
        let provider = self.providers.get(driver).map(Arc::as_ref);
        provider.ok_or_else(|| Failure::new(format!("no --cloud-provider serves {driver}")))
    }
}

pub(crate) struct Executor {
    pub reader: Reader,
    pub requests: Requests,
    pub clock: Clock,
}

impl Executor {
    pub(crate) async fn execute(&self, node: &NodeName, request: Request) -> Option<Answer> {
        let requests = &self.requests;
        Some(match request {
            Request::SetRecord { at, record } => {
                Answer::RecordSet(requests.set_record(node, &at, record.as_ref()).await)
            }
            Request::ForceDelete { pod, until } => {
                let result = pods::force_delete(requests, &pod, self.clock.instant_of(until)).await;
                Answer::Deleted(pod.at.uid, result)
            }
            Request::Delete(pod) => {
                let result = pods::delete(requests, &pod).await;
                Answer::Deleted(pod.at.uid, result)
            }
            Request::PowerOff { machine, may_lose_local_data, until } => {
                let mut request = PowerOff::new(machine.id.clone(), self.clock.instant_of(until));
                request.may_lose_local_data = may_lose_local_data;
                Answer::PowerOff(match self.reader.provider(&machine) {
                    Ok(provider) => provider.power_off(&request).await,
                    Err(failure) => PowerOffOutcome::Refused(failure),
                })
            }
            read => return self.reader.read(node, &read).await,
        })
    }
}
