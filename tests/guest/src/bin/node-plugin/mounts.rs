//! Formats, mounts and unmounts. Each step may be asked for twice.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, ensure};

/// What `blkid` exits with when it recognises nothing on a device.
const BLANK: i32 = 2;

pub(crate) fn stage(device: &Path, target: &str) -> anyhow::Result<()> {
    if is_mounted(target)? {
        return Ok(());
    }
    if Command::new("blkid").arg("--probe").arg(device).output()?.status.code() == Some(BLANK) {
        run(Command::new("mkfs.ext4").args(["-q", "-F", "-m0"]).arg(device))?;
    }
    fs::create_dir_all(target)?;
    run(Command::new("mount").args(["-t", "ext4"]).arg(device).arg(target))
}

pub(crate) fn bind(source: &str, target: &str) -> anyhow::Result<()> {
    if is_mounted(target)? {
        return Ok(());
    }
    fs::create_dir_all(target)?;
    run(Command::new("mount").args(["--bind", source, target]))
}

pub(crate) fn unmount(target: &str) -> anyhow::Result<()> {
    if is_mounted(target)? { run(Command::new("umount").arg(target)) } else { Ok(()) }
}

/// Unmounts, and removes the mount point.
pub(crate) fn remove(target: &str) -> anyhow::Result<()> {
    unmount(target)?;
    if fs::exists(target)? {
        fs::remove_dir(target)?;
    }
    Ok(())
}

fn is_mounted(target: &str) -> anyhow::Result<bool> {
    let table = fs::read_to_string("/proc/mounts")?;
    Ok(table.lines().any(|mount| mount.split(' ').nth(1) == Some(target)))
}

fn run(command: &mut Command) -> anyhow::Result<()> {
    let output = command.output().with_context(|| format!("cannot start {command:?}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed: {complaint}");
    Ok(())
}
