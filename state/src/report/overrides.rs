//! Finds the annotations and taints by which a person changes what Berth does.

use std::collections::BTreeSet;

use crate::model::{Node, NodeName, Override, PersistentVolume, PvName};
use crate::plan::View;
use crate::world::World;

pub(crate) fn all(world: &World) -> BTreeSet<Override> {
    let nodes = world.nodes.iter().flat_map(|(name, node)| on_node(name, node));
    nodes.chain(world.desired.pvs().overridden().flat_map(|(name, pv)| on_pv(name, pv))).collect()
}

pub(super) fn of_pair(view: &View<'_>) -> BTreeSet<Override> {
    let pvs = view.pv_names().filter_map(|name| Some((name, view.world.desired.pvs().get(name)?)));
    let node = view.node.into_iter().flat_map(|node| on_node(&view.key.node, node));
    node.chain(pvs.flat_map(|(name, pv)| on_pv(name, pv))).collect()
}

fn on_pv(name: &PvName, pv: &PersistentVolume) -> impl Iterator<Item = Override> {
    let force = pv.force_detach_from.clone().map(|it| Override::ForceDetach(name.clone(), it));
    pv.paused.then(|| Override::PausedVolume(name.clone())).into_iter().chain(force)
}

fn on_node(name: &NodeName, node: &Node) -> impl Iterator<Item = Override> {
    let taint = node.out_of_service.then(|| Override::OutOfService(name.clone()));
    node.paused.then(|| Override::PausedNode(name.clone())).into_iter().chain(taint)
}
