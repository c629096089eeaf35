//! Requests, as `azure_mgmt_compute` writes them.
//!
//! The SDK only builds requests, because its pipeline would log the token and lose `Retry-After`,
//! and its pollers report success too early. Its transport hands each one back as a [`Draft`].

use std::sync::Arc;

use async_trait::async_trait;
use azure_core::auth::{AccessToken, TokenCredential};
use azure_core::error::{Error, ErrorKind};
use azure_core::{Body, ClientOptions, HttpClient, RetryOptions, TransportOptions};
use azure_mgmt_compute::Client;
use azure_mgmt_compute::models::{
    AttachDetachDataDisksRequest, Resource, VirtualMachineScaleSetVm, VirtualMachineUpdate,
};
use berth_provider::http::Endpoint;
use berth_state::Failure;
use bytes::Bytes;
use futures::TryStreamExt;
use reqwest::Method;
use serde_json::{Value, json};
use url::Url;

use super::ArmError;
use crate::id::{DiskPath, Pool, VmPath};

const INSTANCE_VIEW: &str = "instanceView";

#[derive(Debug, thiserror::Error)]
#[error("a request that is yet to be sent")]
pub(super) struct Draft {
    pub(super) method: Method,
    pub(super) url: Url,
    pub(super) if_match: Option<String>,
    pub(super) body: Bytes,
}

impl Draft {
    pub(super) fn get(url: Url) -> Self {
        Self { method: Method::GET, url, if_match: None, body: Bytes::new() }
    }
}

/// A change to a VM's data disks.
pub(crate) enum Update {
    /// Names only the disks that come and go.
    Delta(AttachDetachDataDisksRequest),
    /// Replaces the list, unless the VM has changed since it had this ETag.
    WholeList { data_disks: Vec<Value>, etag: String },
}

/// The VMs that one listing is about.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Listing {
    /// With their disks and, in a uniform scale set, their status.
    Pool(Pool),
    /// The status of a subscription's VMs, save those in uniform scale sets.
    Statuses { subscription: String },
}

pub(super) struct Requests(Client);

impl Requests {
    pub(super) fn new(endpoint: &Endpoint) -> Self {
        let transport = TransportOptions::new(Arc::new(Offline));
        let options = ClientOptions::new(transport).retry(RetryOptions::none());
        Self(Client::new(endpoint.url().clone(), Arc::new(Offline), Vec::new(), options))
    }

    pub(super) async fn get_disk(&self, disk: &DiskPath) -> Result<Draft, ArmError> {
        let (disks, group) = (self.0.disks_client(), &disk.group);
        draft(disks.get(&group.subscription, &group.name, &disk.name).send().await)
    }

    pub(super) async fn get_vm(&self, vm: &VmPath) -> Result<Draft, ArmError> {
        let (subscription, group, scale_set) = parts(&vm.pool);
        match scale_set {
            None => {
                let get = self.0.virtual_machines_client().get(group, &vm.name, subscription);
                draft(get.expand(INSTANCE_VIEW).send().await)
            }
            Some(set) => {
                let vms = self.0.virtual_machine_scale_set_v_ms_client();
                let get = vms.get(group, set, &vm.name, subscription);
                draft(get.expand(INSTANCE_VIEW).send().await)
            }
        }
    }

    pub(super) async fn first_page(&self, listing: &Listing) -> Result<Draft, ArmError> {
        let vms = self.0.virtual_machines_client();
        match listing {
            Listing::Statuses { subscription } => {
                let list = vms.list_all(subscription).status_only("true");
                draft(list.into_stream().try_next().await)
            }
            Listing::Pool(pool) => match parts(pool) {
                (subscription, group, None) => {
                    draft(vms.list(group, subscription).into_stream().try_next().await)
                }
                (subscription, group, Some(set)) => {
                    let vms = self.0.virtual_machine_scale_set_v_ms_client();
                    let list = vms.list(group, set, subscription).expand(INSTANCE_VIEW);
                    draft(list.into_stream().try_next().await)
                }
            },
        }
    }

    pub(super) async fn update(&self, vm: &VmPath, update: Update) -> Result<Draft, ArmError> {
        match update {
            Update::Delta(delta) => self.attach_detach(vm, delta).await,
            // The SDK's models would drop fields of other people's disks, so the body is replaced.
            Update::WholeList { data_disks, etag } => {
                let body = json!({"properties": {"storageProfile": {"dataDisks": data_disks}}});
                Ok(Draft {
                    if_match: Some(etag),
                    body: body.to_string().into(),
                    ..self.empty_update(vm).await?
                })
            }
        }
    }

    /// Never the scale set's own `powerOff`, which stops all its VMs unless it is given their IDs.
    pub(super) async fn power_off(&self, vm: &VmPath) -> Result<Draft, ArmError> {
        let (subscription, group, scale_set) = parts(&vm.pool);
        match scale_set {
            None => {
                let stop =
                    self.0.virtual_machines_client().power_off(group, &vm.name, subscription);
                draft(stop.skip_shutdown(true).send().await)
            }
            Some(set) => {
                let vms = self.0.virtual_machine_scale_set_v_ms_client();
                draft(
                    vms.power_off(group, set, &vm.name, subscription)
                        .skip_shutdown(true)
                        .send()
                        .await,
                )
            }
        }
    }

    async fn attach_detach(
        &self,
        vm: &VmPath,
        delta: AttachDetachDataDisksRequest,
    ) -> Result<Draft, ArmError> {
        let (subscription, group, scale_set) = parts(&vm.pool);
        match scale_set {
            None => {
                let vms = self.0.virtual_machines_client();
                draft(
                    vms.attach_detach_data_disks(group, &vm.name, delta, subscription).send().await,
                )
            }
            Some(set) => {
                let vms = self.0.virtual_machine_scale_set_v_ms_client();
                draft(
                    vms.attach_detach_data_disks(group, set, &vm.name, delta, subscription)
                        .send()
                        .await,
                )
            }
        }
    }

    async fn empty_update(&self, vm: &VmPath) -> Result<Draft, ArmError> {
        let (subscription, group, scale_set) = parts(&vm.pool);
        match scale_set {
            None => {
                let vms = self.0.virtual_machines_client();
                draft(
                    vms.update(group, &vm.name, VirtualMachineUpdate::new(), subscription)
                        .send()
                        .await,
                )
            }
            Some(set) => {
                let vms = self.0.virtual_machine_scale_set_v_ms_client();
                let model = VirtualMachineScaleSetVm::new(Resource::new(String::new()));
                draft(vms.update(group, set, &vm.name, model, subscription).send().await)
            }
        }
    }
}

fn parts(pool: &Pool) -> (&str, &str, Option<&str>) {
    (&pool.group.subscription, &pool.group.name, pool.scale_set.as_deref())
}

fn draft<T>(sent: azure_core::Result<T>) -> Result<Draft, ArmError> {
    let draft = sent.err().and_then(|error| error.into_downcast().ok());
    draft.ok_or_else(|| ArmError::NotSent(Failure::new("the Azure SDK wrote no request")))
}

/// The SDK's transport and credential: it has no network and no token.
#[derive(Debug)]
struct Offline;

#[async_trait]
impl HttpClient for Offline {
    async fn execute_request(
        &self,
        request: &azure_core::Request,
    ) -> azure_core::Result<azure_core::Response> {
        let (Ok(method), Body::Bytes(body)) =
            (request.method().to_string().parse(), request.body())
        else {
            return Err(ErrorKind::DataConversion.into_error());
        };
        let draft = Draft { method, body: body.clone(), ..Draft::get(request.url().clone()) };
        Err(Error::new(ErrorKind::Other, draft))
    }
}

#[async_trait]
impl TokenCredential for Offline {
    async fn get_token(&self, _: &[&str]) -> azure_core::Result<AccessToken> {
        Ok(AccessToken::new("", std::time::UNIX_EPOCH.into()))
    }

    async fn clear_cache(&self) -> azure_core::Result<()> {
        Ok(())
    }
}
