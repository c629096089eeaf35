//! What a driver says of itself.

use std::time::Duration;

use berth_state::{DriverName, Failure};

use crate::connection::Connection;
use crate::hidden::Hidden;
use crate::messages::{
    Call, Capabilities, GetControllerCapabilities, GetPluginCapabilities, GetPluginInfo, Probe,
};
use crate::outcome::describe;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Identity {
    pub name: DriverName,
    pub publishes: bool,
    pub publishes_read_only: bool,
    pub lists_nodes: bool,
    pub tells_single_writers_apart: bool,
}

impl Identity {
    /// Fails until the driver is ready.
    pub(crate) async fn ask(connection: &Connection, limit: Duration) -> Result<Self, Failure> {
        if ask(connection, Probe {}, limit).await?.ready == Some(false) {
            return Err(Failure::new("it says that it is not ready"));
        }
        let name = driver_name(&ask(connection, GetPluginInfo {}, limit).await?.name)?;
        let services = ask(connection, GetPluginCapabilities {}, limit).await?;
        let calls = match services.has(Capabilities::CONTROLLER_SERVICE) {
            true => ask(connection, GetControllerCapabilities {}, limit).await?,
            false => Capabilities::default(),
        };
        let publishes = calls.has(Capabilities::PUBLISH_UNPUBLISH_VOLUME);
        Ok(Self {
            name,
            publishes,
            publishes_read_only: calls.has(Capabilities::PUBLISH_READONLY),
            lists_nodes: publishes
                && calls.has(Capabilities::LIST_VOLUMES)
                && calls.has(Capabilities::LIST_VOLUMES_PUBLISHED_NODES),
            tells_single_writers_apart: calls.has(Capabilities::SINGLE_NODE_MULTI_WRITER),
        })
    }
}

async fn ask<C: Call>(to: &Connection, call: C, limit: Duration) -> Result<C::Reply, Failure> {
    let failed = |status| Failure::new(describe::<C>(&status, &Hidden::default()));
    to.call(call, limit).await.map_err(failed)
}

/// It becomes part of a finalizer and of a Lease's name.
fn driver_name(name: &str) -> Result<DriverName, Failure> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if (1..=63).contains(&name.len()) && name.chars().all(is_allowed) {
        Ok(DriverName::new(name))
    } else {
        Err(Failure::new("its name is not 1 to 63 letters, digits, '-', '_' and '.'"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_could_not_be_a_drivers_is_refused() {
        assert_eq!(driver_name("csi.hetzner.cloud"), Ok("csi.hetzner.cloud".into()));
        for wrong in ["", "a/b", "a\nb", &"a".repeat(64)] {
            assert!(driver_name(wrong).is_err(), "{wrong}");
        }
    }
}
