//! Kubelet's half of the handshake, for one volume. It mounts as early as a real one could, and
//! unmounts as late, so every mount that a real one could have is here.

use crate::api::Api;
use crate::names::Pair;

#[derive(Clone, Copy, Default, PartialEq, Hash)]
pub(crate) enum Kubelet {
    #[default]
    Idle,
    /// It has seen the pod, and may go on even after the pod is deleted.
    Wanted,
    /// The volume is in `volumesInUse`.
    Reported,
    /// It has found the volume in `volumesAttached`, and does not look there again.
    Admitted,
    Mounted,
}

impl Kubelet {
    pub(crate) fn can_report(self) -> bool {
        self == Self::Wanted
    }

    pub(crate) fn can_unmount(self, pair: Pair, api: &Api) -> bool {
        !matches!(self, Self::Idle | Self::Wanted) && !api.has_pod(pair)
    }

    pub(crate) fn report(&mut self, Pair { disk, host }: Pair, api: &mut Api) {
        *self = Self::Reported;
        api.nodes.edit(host.node(), |node| node.in_use.extend([disk.volume().clone()]));
    }

    pub(crate) fn unmount(&mut self, Pair { disk, host }: Pair, api: &mut Api) {
        *self = Self::Idle;
        api.nodes.edit(host.node(), |node| node.in_use.retain(|it| it != disk.volume()));
    }

    pub(crate) fn mount_if_possible(&mut self, pair: Pair, api: &Api) {
        if *self == Self::Reported && api.is_listed(pair) {
            *self = Self::Admitted;
        }
        if *self == Self::Admitted && api.is_attached(pair) {
            *self = Self::Mounted;
        }
    }
}
