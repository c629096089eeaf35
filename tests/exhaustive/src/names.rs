//! The two nodes and the two volumes, and what Kubernetes and the cloud call them.

use std::fmt;
use std::sync::LazyLock;

use berth_state::{AttachmentName, DiskId, DriverName, MachineId, NodeName, VolumeName};

pub(crate) static DRIVER: LazyLock<DriverName> = LazyLock::new(|| "cloud".into());

/// A Node and its machine, which have the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Host {
    A,
    B,
}

/// A disk. Its PersistentVolume, its claim and its pod have the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Disk {
    X,
    Y,
}

/// One disk on one host.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Pair {
    pub disk: Disk,
    pub host: Host,
}

impl Host {
    pub(crate) const ALL: [Self; 2] = [Self::A, Self::B];

    pub(crate) fn name(self) -> &'static str {
        ["a", "b"][self as usize]
    }

    pub(crate) fn node(self) -> &'static NodeName {
        static NAMES: LazyLock<[NodeName; 2]> =
            LazyLock::new(|| Host::ALL.map(|host| host.name().into()));
        &NAMES[self as usize]
    }

    pub(crate) fn machine(self) -> MachineId {
        self.name().into()
    }

    pub(crate) fn named(name: &str) -> Self {
        find(Self::ALL, |host| host.name() == name)
    }
}

impl Disk {
    pub(crate) const ALL: [Self; 2] = [Self::X, Self::Y];

    pub(crate) fn name(self) -> &'static str {
        ["x", "y"][self as usize]
    }

    pub(crate) fn id(self) -> DiskId {
        self.name().into()
    }

    pub(crate) fn volume(self) -> &'static VolumeName {
        static NAMES: LazyLock<[VolumeName; 2]> =
            LazyLock::new(|| Disk::ALL.map(|disk| VolumeName::csi(&DRIVER, &disk.name().into())));
        &NAMES[self as usize]
    }

    pub(crate) fn named(name: &str) -> Self {
        find(Self::ALL, |disk| disk.name() == name)
    }

    /// Where its pod starts, and where it moves to. Two pods swap their hosts.
    pub(crate) fn route(self) -> [Pair; 2] {
        let hosts = if self == Self::X { [Host::A, Host::B] } else { [Host::B, Host::A] };
        hosts.map(|host| Pair { disk: self, host })
    }
}

impl Pair {
    pub(crate) const ALL: [Self; 4] = [
        Self { disk: Disk::X, host: Host::A },
        Self { disk: Disk::X, host: Host::B },
        Self { disk: Disk::Y, host: Host::A },
        Self { disk: Disk::Y, host: Host::B },
    ];

    pub(crate) fn index(self) -> usize {
        2 * self.disk as usize + self.host as usize
    }

    pub(crate) fn attachment(self) -> &'static AttachmentName {
        static NAMES: LazyLock<[AttachmentName; 4]> = LazyLock::new(|| {
            Pair::ALL.map(|it| AttachmentName::of(&it.disk.name().into(), &DRIVER, it.host.node()))
        });
        &NAMES[self.index()]
    }

    pub(crate) fn of_attachment(name: &AttachmentName) -> Self {
        find(Self::ALL, |pair| pair.attachment() == name)
    }
}

impl fmt::Debug for Pair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} on {:?}", self.disk, self.host)
    }
}

#[expect(clippy::expect_used, reason = "a panic fails the check, as an invented name should")]
fn find<T: Copy, const N: usize>(all: [T; N], is_named: impl Fn(T) -> bool) -> T {
    all.into_iter().find(|it| is_named(*it)).expect("Berth uses only this cluster's names")
}
