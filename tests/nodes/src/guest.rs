//! One running virtual machine. Dropping it cuts its power.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs, io, mem};

use berth_guest::Driver;
use berth_sim::Disk;
use berth_tests::{Process, program, run};
use serde_json::json;
use tokio::net::UnixListener;

use crate::config_disk::prepared;
use crate::network::HostPorts;
use crate::qmp::Qmp;

/// The last five spare an emulated processor seconds of self-tests and false alarms.
const KERNEL_ARGUMENTS: &str = "console=ttyS0 quiet panic=-1 \
    mitigations=off nokaslr tsc=reliable no_timer_check cryptomgr.notests";

/// What a machine keeps from one boot to the next.
pub(crate) struct Hardware {
    pub(crate) folder: PathBuf,
    pub(crate) driver: Driver,
    pub(crate) ports: HostPorts,
    pub(crate) kubelet_port: u16,
}

impl Hardware {
    pub(crate) fn config_disk(&self) -> PathBuf {
        self.folder.join("config.img")
    }

    /// What kubelet and the node plugin have printed, over all boots.
    pub(crate) fn log(&self) -> PathBuf {
        self.folder.join("node.log")
    }

    pub(crate) async fn install_new_root_disk(&self) {
        let pristine = prepared("BERTH_GUEST").join("root.img");
        run(program("cp").arg("--sparse=always").arg(pristine).arg(self.root_disk())).await;
    }

    /// They take about 1 GB, and tell less than the logs.
    pub(crate) fn remove_system_disks(&self) {
        for disk in [self.root_disk(), self.config_disk()] {
            fs::remove_file(disk).ok();
        }
    }

    fn root_disk(&self) -> PathBuf {
        self.folder.join("root.img")
    }
}

pub(crate) struct Guest {
    qmp: Qmp,
    driver: Driver,
    /// By the cloud's name for the device, each with QEMU's name for it.
    plugged: BTreeMap<String, (Disk, String)>,
    disks_ever_plugged: u32,
    paused: bool,
    cut_off: bool,
    qemu: Process,
}

impl Guest {
    /// Its processor starts paused, so that its disks can be plugged in before it boots.
    pub(crate) async fn create(hardware: &Hardware) -> io::Result<Self> {
        let (guest, socket) = (prepared("BERTH_GUEST"), hardware.folder.join("qmp.sock"));
        fs::remove_file(&socket).ok();
        let listener = UnixListener::bind(&socket)?;
        let processor = match env::var("BERTH_GUEST_ACCEL").as_deref() {
            Ok("kvm") => ["-accel", "kvm", "-cpu", "host"],
            _ => ["-accel", "tcg,tb-size=512", "-cpu", "Nehalem"],
        };
        let drive =
            |file: PathBuf| format!("file={},format=raw,if=virtio,cache=unsafe", file.display());
        let log_file =
            |id: &str, file: &Path| format!("file,id={id},append=on,path={}", file.display());
        let console = hardware.folder.join("console.log");
        let mut qemu = program("qemu-system-x86_64");
        qemu.args(processor)
            .args(["-S", "-nodefaults", "-display", "none", "-no-reboot"])
            .args(["-machine", "pc", "-smp", "1", "-m", "1024"])
            .arg("-kernel")
            .arg(guest.join("kernel"))
            .arg("-initrd")
            .arg(guest.join("initramfs"))
            .args(["-append", KERNEL_ARGUMENTS, "-serial", "chardev:console"])
            .args(["-chardev", &log_file("console", &console)])
            .args(["-qmp", &format!("unix:{}", socket.display())])
            .args(["-drive", &drive(hardware.root_disk())])
            .args(["-drive", &drive(hardware.config_disk())])
            .args(["-device", "virtio-scsi-pci,id=scsi", "-device", "virtio-rng-pci"])
            .args(["-chardev", &log_file("log", &hardware.log())])
            .args(["-device", "virtio-serial-pci", "-device", "virtconsole,chardev=log"])
            .args([
                "-netdev",
                &hardware.ports.netdev(&guest.join("busybox"), hardware.kubelet_port),
            ])
            .args(["-device", "virtio-net-pci,netdev=net,romfile="]);
        let qemu = Process::spawn(&mut qemu, &console);
        let qmp = Qmp::accept(&listener).await;
        let qmp = qmp.map_err(|error| io::Error::other(format!("{error}:\n{}", qemu.log())))?;
        let (driver, plugged) = (hardware.driver, BTreeMap::new());
        Ok(Self { qmp, driver, plugged, disks_ever_plugged: 0, paused: true, cut_off: false, qemu })
    }

    pub(crate) async fn set_paused(&mut self, paused: bool) -> io::Result<()> {
        if mem::replace(&mut self.paused, paused) == paused {
            return Ok(());
        }
        self.qmp.run(if paused { "stop" } else { "cont" }, json!({})).await
    }

    pub(crate) async fn set_cut_off(&mut self, cut_off: bool) -> io::Result<()> {
        if mem::replace(&mut self.cut_off, cut_off) == cut_off {
            return Ok(());
        }
        self.qmp.run("set_link", json!({"name": "net", "up": !cut_off})).await
    }

    /// A guest's kernel panics, and QEMU exits, when its `/init` fails.
    pub(crate) fn ensure_running(&mut self) -> io::Result<()> {
        let crash = self.qemu.exit_status().map(|_| format!("QEMU exited:\n{}", self.qemu.log()));
        crash.map_or(Ok(()), |log| Err(io::Error::other(log)))
    }

    /// Does nothing if that device is taken. QEMU refuses an image that another guest can write to.
    pub(crate) async fn plug(&mut self, device: &str, disk: &Disk, image: &Path) -> io::Result<()> {
        if self.plugged.contains_key(device) {
            return Ok(());
        }
        self.disks_ever_plugged += 1;
        let id = format!("disk{}", self.disks_ever_plugged);
        // The host does not crash, so a guest's flush need not reach the host's own disk.
        let file = json!({"driver": "file", "filename": image, "locking": "on", "cache": {"no-flush": true}});
        self.qmp
            .run("blockdev-add", json!({"node-name": id, "driver": "raw", "file": file}))
            .await?;
        let mut properties = match self.driver {
            Driver::Azure => json!({"vendor": "Msft", "lun": device}),
            Driver::Aws => {
                json!({"vendor": "Amazon", "serial": device.trim_start_matches("/dev/")})
            }
            Driver::Gce => {
                json!({"vendor": "Google", "product": "PersistentDisk", "device_id": device})
            }
        };
        for (name, value) in [("driver", "scsi-hd"), ("scsi-id", "0"), ("id", &id), ("drive", &id)]
        {
            properties[name] = value.into();
        }
        self.qmp.run("device_add", properties).await?;
        self.plugged.insert(device.into(), (disk.clone(), id));
        Ok(())
    }

    /// Pulls out every other disk, mounted or not, and returns those.
    pub(crate) async fn keep_only(
        &mut self,
        disks: &BTreeMap<String, Disk>,
    ) -> io::Result<Vec<Disk>> {
        let is_leaving =
            |device: &String, (disk, _): &mut (Disk, String)| disks.get(device) != Some(disk);
        let leaving: Vec<_> = self.plugged.extract_if(.., is_leaving).map(|(_, it)| it).collect();
        for (_, id) in &leaving {
            self.qmp.delete_device(id).await?;
            self.qmp.run("blockdev-del", json!({"node-name": id})).await?;
        }
        Ok(leaving.into_iter().map(|(disk, _)| disk).collect())
    }
}
