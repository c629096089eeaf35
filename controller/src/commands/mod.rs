//! Commands that look at a cluster once. They need no running controller and change nothing.
//!
//! Each gathers, then interprets into one serializable value, then prints it as text or JSON.

mod ages;
mod broken_mount;
pub(crate) mod check;
mod comparison;
pub(crate) mod explain;
mod leases;
mod outlook;
mod power;
mod session;
pub(crate) mod status;
mod terminal;
pub(crate) mod verify;

/// The exit code of `verify` when it could not tell.
pub(crate) const CANNOT_TELL: u8 = 2;

pub(crate) fn completion(shell: clap_complete::Shell) -> anyhow::Result<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut crate::cli::command(), "berth", &mut script);
    terminal::write(&script).map(|()| 0)
}
