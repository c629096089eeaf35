//! Kubernetes without Berth: the API server, kubelets, the stock programs and the workload.

mod api;
mod kubelet;
mod leases;
mod nodes;
mod owners;
mod stock;
mod traits;
mod workload;

use berth_state::*;

pub use self::api::{Api, Store};
pub(crate) use self::kubelet::{Kubelet, Mount};
pub(crate) use self::stock::Stock;
pub use self::traits::{Marks, NodeTraits};
pub(crate) use self::traits::{map_change, with_content};
pub(crate) use self::workload::attachment_name;
pub use self::workload::{
    FOREIGN_DRIVER, allow_take_over, claim_name, cloud_volume, csi_volume, iscsi_volume,
    many_node_volume,
};
use crate::World;

impl World {
    /// The models have no ticks: each looks at the world a little after something that concerns it.
    pub(crate) fn wake_models(&mut self, event: &Event) {
        let node = match event {
            Event::Pod(change) => content(change).and_then(|pod| pod.node.as_ref()),
            Event::Attachment(change) => content(change).map(|attachment| &attachment.node),
            Event::Node(Watch::Applied(node) | Watch::Deleted(node)) => {
                self.evict_if_out_of_service(&node.key);
                Some(&node.key)
            }
            _ => None,
        };
        if let Some(node) = node {
            self.wake_kubelets_of(node);
        }
        self.wake_stock();
    }
}

fn content<K, T>(change: &Watch<K, T>) -> Option<&T> {
    match change {
        Watch::Applied(object) | Watch::Deleted(object) => object.content.as_ref().ok(),
        _ => None,
    }
}
