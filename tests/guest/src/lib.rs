//! What the programs inside the virtual nodes and the tests on the host agree on.

mod record;

use std::net::{Ipv4Addr, SocketAddrV4};

pub use record::{DamagedRecord, Record};
use serde::{Deserialize, Serialize};

/// The file that the writer appends to, at the top of its volume.
pub const RECORDS_FILE: &str = "records";
/// Where a pod reaches the test that listens to its [`Report`]s.
pub const REPORTS_ADDRESS: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(10, 0, 0, 5), 7000);

/// What the writer tells the host, as one line of JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub volume: String,
    pub node: String,
    /// The pod's UID.
    pub pod: String,
    pub outcome: Outcome,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    /// Before its first write, it found this many intact records of its own volume.
    ReadBack(u64),
    /// This is the acknowledgement: the record with this number was written and synced.
    Synced(u64),
    Failed(String),
}

/// The node plugin's settings.
#[derive(Serialize, Deserialize)]
pub struct PluginConfig {
    pub driver: Driver,
    pub node_id: String,
}

/// The real node plugin whose way of finding a disk is followed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Driver {
    Aws,
    Azure,
    Gce,
}

impl Driver {
    pub fn name(self) -> &'static str {
        match self {
            Self::Aws => "ebs.csi.aws.com",
            Self::Azure => "disk.csi.azure.com",
            Self::Gce => "pd.csi.storage.gke.io",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        [Self::Aws, Self::Azure, Self::Gce].into_iter().find(|driver| driver.name() == name)
    }
}
