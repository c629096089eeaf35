//! What an operator can do about each wait.

use berth_state::{Direction, Drift, Mode, Node, NodeName, PairReport, Unresolved, Wait};

use crate::cluster::keys::OUT_OF_SERVICE_TAINT;
use crate::commands::broken_mount::BrokenMount;

pub(super) const CHECK_THE_CONTROLLER: &str =
    "If this lasts, no controller is acting: run `berth check`, and read its log.";

pub(super) fn for_unresolved(cause: &Unresolved) -> String {
    match cause {
        Unresolved::ClaimMissing(claim) => {
            format!("Create the claim {claim}, or correct its name in the pod.")
        }
        Unresolved::ClaimUnbound(claim) => format!(
            "See why it is not bound: kubectl describe pvc {} -n {}",
            claim.name, claim.namespace
        ),
        Unresolved::ClaimNotOwned(claim) => {
            format!(
                "Rename the pod's volume. Claim {claim} belongs to something else, and deleting it may delete its data."
            )
        }
        Unresolved::PvMissing(pv) => {
            format!("Restore the PersistentVolume {pv}, or make the claim again.")
        }
        Unresolved::PvBoundElsewhere(pv) => {
            format!("Compare the claimRef of PersistentVolume {pv} with the claim's UID.")
        }
        Unresolved::FlexVolume => "Move the volume to its vendor's CSI driver.".into(),
        Unresolved::Invalid(_) => "Make the volume again with a valid source.".into(),
    }
}

pub(super) fn for_broken_mount(broken: &BrokenMount<'_>) -> Vec<String> {
    let mut lines = vec![
        "A new pod on the node can inherit the dead mount. Keep pods away until the volume has left the node's volumesInUse and is detached, then check the data:".to_owned(),
    ];
    lines.extend(broken.commands().iter().map(|command| format!("  {command}")));
    lines.push(
        "If a pod comes back despite the cordon, as a DaemonSet's does, reboot the node instead."
            .into(),
    );
    lines
}

pub(super) fn for_drift(drift: &Drift) -> String {
    match drift {
        Drift::Dangling { holder } => format!("If nothing uses the disk on {holder}, detach it there."),
        _ => "Berth repairs this unless it only monitors. A pod that had the disk mounted then needs a new mount; run this command again to see how.".into(),
    }
}

pub(super) fn for_wait(
    wait: &Wait,
    pair: &PairReport,
    mode: Mode,
    object: Option<&Node>,
) -> Vec<String> {
    let node = &pair.key.node;
    let line = match wait {
        Wait::StillMounted(_) | Wait::ForcedLimit | Wait::OnFormerMachine(..) => return ways_to_end_a_hold(wait, pair, mode, object),
        Wait::NodeMissing | Wait::CsiNodeMissing(_) | Wait::Unserved(_) | Wait::MachineGone | Wait::VolumeGone
            if pair.direction == Direction::Detach && pair.pv.is_some() && mode != Mode::Monitor =>
        {
            return force(pair, mode, "Berth cannot find out whether the disk is still attached. If that cannot be fixed, and you are sure that no machine writes to the disk, force the detach:");
        }
        Wait::Unresolved(cause) | Wait::PossiblyWanted(cause) => for_unresolved(cause),
        Wait::Disagreement(drift) => for_drift(drift),
        Wait::HeldByNode(other) => format!("The volume must leave node {other} first. If a pod there still uses it, delete one of the two."),
        Wait::HeldElsewhere(_) => "Detach the disk from that machine once nothing uses it there.".into(),
        Wait::NodeFull => format!("Move this pod, or another with a disk, off node {node}."),
        Wait::NodeMissing => format!("Delete the pod, so that it is scheduled to a node other than {node}."),
        Wait::NodeUnmanaged => format!("Run the kubelet of node {node} with --enable-controller-attach-detach."),
        Wait::CsiNodeMissing(driver) => format!("Look at the node plugin of {driver}: kubectl get pods -A --field-selector spec.nodeName={node}"),
        Wait::Unserved(_) | Wait::Unreadable(_) => "Correct the object, or leave this driver to its stock attacher.".into(),
        Wait::PvDeleting => "A volume that is being deleted is not attached again. Give the pod another volume.".into(),
        Wait::Paused => format!("Remove the annotation berth/paused from the PersistentVolume or from node {node}."),
        Wait::RepairLimit => "Find what detaches the disk in the cloud's audit log. Then move the pod to another node, or wait up to an hour for the next repair.".into(),
        Wait::Throttled => "Find what else uses this account's quota. Berth retries by itself.".into(),
        Wait::MachineGone | Wait::VolumeGone | Wait::Refused(_) | Wait::OutcomeUnknown(_) | Wait::ExternalAttacherFailed(_) => {
            "Fix the cause above. The call is retried automatically.".into()
        }
        Wait::ExternalAttacher => "If this lasts, read the log of the driver's attacher.".into(),
        Wait::OtherFinalizer => "Find the program that owns the other finalizer on the VolumeAttachment.".into(),
        Wait::Detaching if pair.direction == Direction::Detach && mode != Mode::Monitor => return force(pair, mode, "If the cloud never finishes, force it. Unwritten data is lost:"),
        Wait::ApiFailure(_)
        | Wait::Settling
        | Wait::DeviceContested(_)
        | Wait::AwaitingAttachment
        | Wait::Attaching
        | Wait::Detaching
        | Wait::MachineBusy
        | Wait::Confirming
        | Wait::Writing
        | Wait::NodeStatus => CHECK_THE_CONTROLLER.into(),
    };
    vec![line]
}

pub(super) fn for_pod_on_dead_node(node: &NodeName, object: Option<&Node>) -> Vec<String> {
    let Some(object) = object else {
        return vec![format!("Node {node} is gone, so Kubernetes soon removes the pod by itself.")];
    };
    let mut lines = vec![format!(
        "Bring node {node} back, or power its machine off. With --fence-nodes Berth does the rest; without:"
    )];
    lines.extend(taint(node, object));
    lines
}

fn ways_to_end_a_hold(
    wait: &Wait,
    pair: &PairReport,
    mode: Mode,
    object: Option<&Node>,
) -> Vec<String> {
    let (node, volume) = (&pair.key.node, &pair.title);
    let machine = pair.machine.as_ref().map_or_else(
        || format!("the machine of node {node}"),
        |machine| format!("machine {machine}"),
    );
    let mut lines = Vec::new();
    if mode == Mode::Monitor {
        lines.push(format!("Let kubelet unmount {volume}. Berth only monitors: on a node that is not Ready the stock controller detaches after six minutes, even if {machine} runs."));
    } else {
        lines.push(format!("Let kubelet unmount {volume}, or power off {machine}."));
        let condition = "Only if you are sure that the machine no longer writes to this disk:";
        lines.extend(force(pair, mode, condition));
    }
    // A Ready node has other running pods, and its taint says nothing about a former machine.
    if let Some(object) = object.filter(|object| !object.ready)
        && !matches!(wait, Wait::OnFormerMachine(..))
    {
        lines.extend(taint(node, object));
    }
    lines
}

fn taint(node: &NodeName, object: &Node) -> [String; 3] {
    // Berth's own taint has the same key, but is not a confirmation by the operator.
    let overwrite = if object.fenced { " --overwrite" } else { "" };
    [
        "Only if you are sure that it writes to no disk at all, as this evicts every pod there:"
            .into(),
        format!(
            "  kubectl taint node {node} {OUT_OF_SERVICE_TAINT}=nodeshutdown:NoExecute{overwrite}"
        ),
        format!("  kubectl taint node {node} {OUT_OF_SERVICE_TAINT}-    # afterwards"),
    ]
}

fn force(pair: &PairReport, mode: Mode, condition: &str) -> Vec<String> {
    let Some(pv) = &pair.pv else { return Vec::new() };
    let annotate = format!("  kubectl annotate pv {pv} berth/force-detach");
    let mut lines = vec![condition.into(), format!("{annotate}={}", pair.key.node)];
    // An attacher detaches only for a deletion, and the stock controller is waiting for the unmount.
    if let (Mode::Attacher, Some((name, attachment))) = (mode, &pair.attachment)
        && attachment.deleted.is_none()
        && pair.pods.is_empty()
    {
        lines.push(format!("  kubectl delete volumeattachment {name}"));
    }
    lines.push(format!("{annotate}-    # afterwards"));
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_taint_command_replaces_berths_own_taint() {
        let command = |fenced| {
            let [_, command, _] = taint(&"n1".into(), &Node { fenced, ..Node::default() });
            command
        };
        assert!(command(true).ends_with(":NoExecute --overwrite"));
        assert!(command(false).ends_with(":NoExecute"));
    }

    #[test]
    fn nobody_is_told_to_taint_a_node_that_is_gone() {
        assert!(!for_pod_on_dead_node(&"n1".into(), None).concat().contains("taint"));
    }
}
