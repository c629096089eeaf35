//! What an operator can do about each problem: one remedy, which follows from the facts at hand.

use berth_state::{Direction, Mode, NodeName, PairReport, Unresolved, Wait};

use super::broken_mount::BrokenMount;
use super::diagnosis::Facts;
use crate::cluster::keys::OUT_OF_SERVICE_TAINT;
use crate::election::PowerState;

pub(super) fn for_unresolved(cause: &Unresolved) -> String {
    match cause {
        Unresolved::ClaimMissing(claim) => {
            format!("Create the claim {claim}, or correct its name in the pod.")
        }
        Unresolved::ClaimUnbound(claim) => format!(
            "See why it is not bound: kubectl describe pvc {} -n {}",
            claim.name, claim.namespace
        ),
        Unresolved::ClaimNotOwned(claim) => format!(
            "Rename the pod's volume. Claim {claim} belongs to something else, and deleting it may delete its data."
        ),
        Unresolved::PvMissing(pv) => format!(
            "The disk may still exist. Recreate the PersistentVolume {pv} with the disk's ID. A new claim would get an empty disk."
        ),
        Unresolved::PvBoundElsewhere(pv) => {
            format!("Compare the claimRef of PersistentVolume {pv} with the claim's UID.")
        }
        Unresolved::FlexVolume => "Move the volume to its vendor's CSI driver.".into(),
        Unresolved::Invalid(_) => "Make the volume again with a valid source.".into(),
    }
}

/// `cloud` is the name of its page in the manual, if that is known.
pub(super) fn for_cloud_failure(message: &str, cloud: Option<&str>) -> String {
    let message = message.to_ascii_lowercase();
    let has_any = |words: &[&str]| words.iter().any(|word| message.contains(word));
    if has_any(&["log in", "credential", "authfailure", "unauthenticated"]) {
        "The cloud does not accept the credentials. Replace them, and restart Berth.".into()
    } else if has_any(&["authoriz", "forbidden", "permission", "denied"]) {
        let page =
            cloud.map_or("the cloud's page".into(), |it| format!("docs/{it}.md#permissions"));
        format!(
            "Allow Berth's identity the action that the message names. All are listed in {page}."
        )
    } else {
        "Correct in the cloud what its message names. Berth tries again by itself.".into()
    }
}

impl Facts<'_> {
    fn mode(&self) -> Mode {
        self.session.policy.mode
    }

    /// What to do if no Berth leads, or else the remedy that assumes one.
    fn if_berth_runs(&self, remedy: impl Into<String>) -> Vec<String> {
        vec![match self.session.lack_of_leader() {
            Some(lack) => {
                format!("Start Berth, since {lack}. If its pods fail, their log says why.")
            }
            None => remedy.into(),
        }]
    }

    pub(super) fn for_work_under_way(&self) -> Vec<String> {
        let pod = self.session.live_leader().and_then(|it| it.pod());
        let log = pod.map(|(namespace, name)| format!(": kubectl logs {name} -n {namespace}"));
        let log = log.unwrap_or_else(|| ".".into());
        self.if_berth_runs(format!(
            "Wait. If it takes more than two minutes, read Berth's log{log}"
        ))
    }

    pub(super) fn for_stock_controller(&self, pair: &PairReport) -> Vec<String> {
        let is_held = pair.attachment.is_some() && pair.direction == Direction::Detach;
        if is_held && self.power_of(pair) == Some(PowerState::Stopped) {
            return self.taint(&pair.key.node);
        }
        vec![
            "Wait. If it takes more than two minutes, read the log of kube-controller-manager."
                .into(),
        ]
    }

    pub(super) fn for_disagreement(&self, pair: &PairReport) -> Vec<String> {
        let node = &pair.key.node;
        let awaits_lease =
            pair.driver.as_ref().is_some_and(|it| self.session.unleased.contains(it));
        match self.mode() {
            _ if self.session.recovery.restart_broken_pods && !awaits_lease => {
                self.if_berth_runs("Wait: Berth replaces the pods. Check their data afterwards.")
            }
            Mode::Monitor => vec![format!(
                "In monitor mode nothing repairs this. Move the pod off node {node}, and check its data."
            )],
            _ if awaits_lease => vec![format!(
                "Nothing repairs this while the stock attacher holds the driver's lease. Move the pod off node {node}, and check its data."
            )],
            _ => self.if_berth_runs(
                "Wait: Berth repairs this. Then run this command again, to see how the pod gets a new mount.",
            ),
        }
    }

    pub(super) fn for_broken_mount(&self, broken: &BrokenMount<'_>) -> Vec<String> {
        let first = "A new pod on the node can inherit the dead mount. Keep pods away until the volume has left the node, and then check the data. For a DaemonSet's pod, reboot the node instead:";
        [first.into()]
            .into_iter()
            .chain(broken.commands().iter().map(|it| format!("  {it}")))
            .collect()
    }

    pub(super) fn for_dead_node(&self, pair: &PairReport) -> Vec<String> {
        let (node, machine) = (&pair.key.node, self.machine_of(pair));
        let Some(object) = self.inspection.node(node) else {
            return vec![format!(
                "Wait: node {node} is gone, so Kubernetes removes its pods within about a minute."
            )];
        };
        let will_fence = self.session.policy.fence_nodes && self.session.live_leader().is_some();
        let line = match self.power_of(pair) {
            _ if object.fenced || object.out_of_service => {
                format!(
                    "Wait: node {node} is tainted out-of-service, so Kubernetes removes its pods."
                )
            }
            Some(PowerState::Stopped) => return self.taint(node),
            Some(PowerState::Running | PowerState::Hibernated) => {
                let then = if will_fence {
                    "Berth then moves the pod."
                } else {
                    "Then run this command again."
                };
                format!("{} {then}", power_off(&machine))
            }
            Some(PowerState::Changing) => format!("Wait until {machine} has started or stopped."),
            _ => format!(
                "Find out in the cloud whether {machine} is off. This command does so with --cloud-provider."
            ),
        };
        vec![line]
    }

    pub(super) fn for_wait(&self, pair: &PairReport, wait: &Wait) -> Vec<String> {
        let node = &pair.key.node;
        let can_force = pair.direction == Direction::Detach && self.mode() != Mode::Monitor;
        let line = match wait {
            Wait::StillMounted(_) | Wait::ForcedLimit | Wait::OnFormerMachine(..) => return self.for_hold(pair, wait),
            Wait::NodeMissing | Wait::CsiNodeMissing(_) | Wait::Unserved(_) | Wait::MachineGone | Wait::VolumeGone if can_force && pair.pv.is_some() => {
                return force(pair, "Berth cannot find out whether the disk is still attached. Once you are sure that no machine writes to it:");
            }
            Wait::Unresolved(cause) | Wait::PossiblyWanted(cause) => for_unresolved(cause),
            Wait::Disagreement(_) => return self.for_disagreement(pair),
            Wait::HeldByNode(other) => return self.for_holder(pair, other),
            Wait::HeldElsewhere(_) => "Berth does not take a disk that no VolumeAttachment records. Unmount it on that machine, and detach it there in the cloud.".into(),
            Wait::NodeFull => format!("Move this pod, or another with a disk, off node {node}."),
            Wait::NodeMissing => format!("Delete the pod, so that it is scheduled to a node other than {node}."),
            Wait::NodeUnmanaged => format!("Run the kubelet of node {node} with --enable-controller-attach-detach."),
            Wait::CsiNodeMissing(driver) => format!("Look at the node plugin of {driver}: kubectl get pods -A --field-selector spec.nodeName={node}"),
            Wait::Unserved(_) | Wait::Unreadable(_) => "Correct the field that the message names.".into(),
            Wait::PvDeleting => "A volume that is being deleted is not attached again. Give the pod another volume.".into(),
            Wait::Paused if self.inspection.node(node).is_some_and(|it| it.paused) => format!("Once the work by hand is done: berth resume node/{node}"),
            Wait::Paused => format!("Once the work by hand is done: berth resume pv/{}", pair.title),
            Wait::RepairLimit => "Find in the cloud's audit log what detaches the disk, and stop it. Berth repairs it again within an hour.".into(),
            Wait::Throttled => "Find what else uses this account's quota. Berth tries again by itself.".into(),
            Wait::VolumeGone if self.finds_machine(pair) => "Find in the cloud's audit log whether the disk was deleted. If so, restore it from a snapshot under a new PersistentVolume.".into(),
            Wait::VolumeGone => "Look in the cloud whether the disk was deleted, or is in another account or region than Berth's.".into(),
            Wait::MachineGone => format!("If the machine was deleted, delete its Node too: kubectl delete node {node}"),
            Wait::Refused(failure) | Wait::ExternalAttacherFailed(failure) => for_cloud_failure(&failure.0, self.session.cloud_of(pair.driver.as_ref())),
            Wait::ExternalAttacher => "Wait. If it takes more than two minutes, read the log of the driver's attacher.".into(),
            Wait::OtherFinalizer => "Find the program that owns the other finalizer on the VolumeAttachment.".into(),
            Wait::ApiFailure(_) => "Test Berth's rights: berth check".into(),
            Wait::Detaching if can_force && self.ages.of_pair(pair).is_some_and(|it| it >= 600) && self.session.lack_of_leader().is_none() => {
                return force(pair, "The cloud has not finished in ten minutes. Force it, which loses unwritten data:");
            }
            Wait::OutcomeUnknown(_)
            | Wait::Settling
            | Wait::DeviceContested(_)
            | Wait::AwaitingAttachment
            | Wait::Attaching
            | Wait::Detaching
            | Wait::MachineBusy
            | Wait::Confirming
            | Wait::Writing
            | Wait::NodeStatus => return self.for_work_under_way(),
        };
        vec![line]
    }

    /// The remedy is that of the attachment in the way.
    fn for_holder(&self, pair: &PairReport, node: &NodeName) -> Vec<String> {
        let pairs = self.inspection.pairs();
        let mut there = pairs.iter().filter(|it| it.key.node == *node);
        let holder = there.find(|it| {
            it.key.volume == pair.key.volume || (it.disk.is_some() && it.disk == pair.disk)
        });
        match holder.and_then(|it| self.problem(it).filter(|it| it.reason != "held-by-node")) {
            Some(problem) => problem.remedy,
            None => vec![format!(
                "A pod on node {node} uses the volume too. Delete one of the two pods."
            )],
        }
    }

    fn for_hold(&self, pair: &PairReport, wait: &Wait) -> Vec<String> {
        let (node, machine) = (&pair.key.node, self.machine_of(pair));
        let is_former = matches!(wait, Wait::OnFormerMachine(..));
        let is_monitor = self.mode() == Mode::Monitor;
        match self.power_of(pair) {
            Some(PowerState::Stopped) if is_monitor => self.taint(node),
            Some(PowerState::Stopped) => self.for_work_under_way(),
            _ if !self.is_down(pair) && !is_former => vec![format!(
                "Let kubelet unmount {}. If it does not, its log on node {node} says what keeps the mount busy.",
                pair.title
            )],
            Some(PowerState::Running | PowerState::Changing | PowerState::Hibernated) => {
                let then = if is_monitor {
                    "Berth only monitors, and the stock controller detaches after six minutes even if it runs."
                } else {
                    "Berth then detaches the disk within seconds."
                };
                vec![format!("{} {then}", power_off(&machine))]
            }
            _ if is_monitor => vec![format!(
                "Make sure in the cloud that {machine} is off. The stock controller detaches after six minutes even if it runs."
            )],
            _ => force(pair, &format!("Make sure in the cloud that {machine} is off. Then:")),
        }
    }

    fn machine_of(&self, pair: &PairReport) -> String {
        match self.power.of(pair).map(|it| &it.machine).or(pair.machine.as_ref()) {
            Some(machine) => format!("machine {machine}"),
            None => format!("the machine of node {}", pair.key.node),
        }
    }

    /// For a node whose machine is stopped.
    fn taint(&self, node: &NodeName) -> Vec<String> {
        let Some(object) = self.inspection.node(node) else {
            return vec!["Wait: the stock controller detaches it within six minutes.".into()];
        };
        // Berth's own taint has the same key, but is not a confirmation by the operator.
        let overwrite = if object.fenced { " --overwrite" } else { "" };
        let why = match self.session.policy.fence_nodes {
            true => "Berth has not done so itself",
            false => {
                "Berth would do so itself with --fence-nodes, the chart's fenceNodes, which is off"
            }
        };
        let mut lines = vec![
            format!("Node {node} is off, so it is safe to taint it while it stays off. {why}:"),
            format!(
                "  kubectl taint node {node} {OUT_OF_SERVICE_TAINT}=nodeshutdown:NoExecute{overwrite}"
            ),
            format!(
                "  kubectl taint node {node} {OUT_OF_SERVICE_TAINT}-    # once its pods have moved, and before it starts"
            ),
        ];
        lines.extend(self.power.caveat(node));
        lines
    }
}

fn power_off(machine: &str) -> String {
    format!(
        "Power off {machine} in the cloud, unless kubelet is about to come back: it may still write to the disk."
    )
}

fn force(pair: &PairReport, condition: &str) -> Vec<String> {
    let node = &pair.key.node;
    let command = match &pair.pv {
        Some(pv) => format!("  berth force-detach pv/{pv} --node {node}"),
        None => {
            format!("  kubectl taint node {node} {OUT_OF_SERVICE_TAINT}=nodeshutdown:NoExecute")
        }
    };
    vec![condition.into(), command]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_login_and_a_refused_action_have_different_remedies() {
        let remedy = |message| for_cloud_failure(message, Some("aws"));
        assert!(remedy("cannot log in with the client secret").contains("Replace them"));
        assert!(remedy("EC2 AttachVolume: UnauthorizedOperation").contains("aws.md#permissions"));
        assert!(remedy("the volume is in another zone").starts_with("Correct in the cloud"));
    }
}
