//! The small disk that tells a guest which node it is. Changing it needs no new root disk.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use berth_guest::{Driver, PluginConfig};
use berth_sim::Machine;
use berth_tests::{ControlPlane, built_program, program, run};
use serde_json::json;

use crate::network::API_SERVER;

/// An archive that `scripts/nodes.sh` packs. A guest knows it as `local.test/NAME`.
#[derive(Clone, Copy)]
pub(crate) enum Image {
    Writer,
    Berth,
    Postgresql,
}

impl Image {
    fn file_name(self) -> &'static str {
        match self {
            Self::Writer => "writer.tar",
            Self::Berth => "berth.tar",
            Self::Postgresql => "postgresql.tar",
        }
    }
}

pub(crate) struct ConfigDisk<'a> {
    pub(crate) plane: &'a ControlPlane,
    pub(crate) machine: &'a Machine,
    pub(crate) driver: Driver,
    pub(crate) kubelet_port: u16,
    pub(crate) images: &'a [Image],
}

impl ConfigDisk<'_> {
    pub(crate) async fn write(&self, image: &Path) -> io::Result<()> {
        let files = tempfile::tempdir()?;
        let (folder, name) = (files.path(), &self.machine.node_name);
        let plugin = PluginConfig { driver: self.driver, node_id: self.machine.node_id.clone() };
        fs::write(folder.join("hostname"), name)?;
        fs::write(folder.join("plugin.json"), serde_json::to_vec(&plugin)?)?;
        fs::write(folder.join("kubelet.json"), self.kubelet_config())?;
        fs::copy(built_program("node-plugin"), folder.join("node-plugin"))?;
        self.plane.write_kubelet_credentials(name, &format!("https://{API_SERVER}"), folder);
        fs::create_dir(folder.join("images"))?;
        for file in self.images.iter().map(|image| image.file_name()) {
            fs::copy(prepared("BERTH_GUEST_IMAGES").join(file), folder.join("images").join(file))?;
        }
        run(program("mke2fs").args(["-q", "-t", "ext2", "-d"]).arg(folder).arg(image).arg("1G"))
            .await;
        Ok(())
    }

    /// Every period and timeout is kubelet's default, unless `BERTH_KUBELET_TICK` names another tick.
    fn kubelet_config(&self) -> String {
        json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "port": self.kubelet_port,
            "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
            "authorization": {"mode": "AlwaysAllow"},
            "nodeStatusUpdateFrequency": env::var("BERTH_KUBELET_TICK").unwrap_or("10s".into()),
            // It would follow the tick otherwise.
            "nodeStatusReportFrequency": "5m",
            "cgroupDriver": "cgroupfs",
            "makeIPTablesUtilChains": false,
            "resolvConf": "",
            "clusterDNS": ["127.0.0.1"],
            // No image can be pulled again.
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"memory.available": "10Mi"},
        })
        .to_string()
    }
}

/// A folder that `scripts/nodes.sh` has filled, and named in this variable.
pub(crate) fn prepared(variable: &str) -> PathBuf {
    let missing = || panic!("{variable} is not set. Run this with `scripts/test --nodes`.");
    env::var_os(variable).unwrap_or_else(missing).into()
}
