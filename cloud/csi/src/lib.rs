//! The provider for any CSI driver. It makes the calls of the stock external-attacher, through the
//! driver's socket.

mod connection;
mod dialect;
mod driver;
mod hidden;
mod identity;
mod listing;
mod messages;
mod outcome;
mod provider;
mod requests;
mod turns;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use berth_provider::{Host, Provider, SetupError};

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    pub socket: PathBuf,
    /// How long a driver may take to start.
    pub start_timeout: Duration,
    /// For each call.
    pub timeout: Duration,
    /// For a volume that names no file system.
    pub default_fs_type: String,
    /// For each page of the volume list. 0 leaves that to the driver.
    pub max_entries: u16,
}

impl Settings {
    /// `address` is a path, with or without `unix://`.
    pub fn new(address: &str) -> Self {
        let path = ["unix://", "unix:"].iter().find_map(|scheme| address.strip_prefix(scheme));
        Self {
            socket: path.unwrap_or(address).into(),
            start_timeout: Duration::from_secs(300),
            timeout: Duration::from_secs(15),
            default_fs_type: String::new(),
            max_entries: 0,
        }
    }
}

/// Waits until the driver is ready, and learns its name and capabilities.
pub async fn connect(
    settings: Settings,
    host: Arc<dyn Host>,
) -> Result<Arc<dyn Provider>, SetupError> {
    let driver = driver::Driver::wait_for(settings, host).await?;
    Ok(Arc::new(provider::Csi::new(driver)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_may_have_the_scheme_that_manifests_give_it() {
        for address in ["/csi/csi.sock", "unix:///csi/csi.sock", "unix:/csi/csi.sock"] {
            assert_eq!(Settings::new(address).socket, PathBuf::from("/csi/csi.sock"));
        }
    }
}
