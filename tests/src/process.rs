//! Child processes that end with their owner.

use std::fs::{self, File};
use std::net::TcpListener;
use std::ops::Range;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::time::Duration;
use std::{env, io, mem};

use rustix::process::{Pid, Signal, kill_process};
use tokio::signal::unix::{SignalKind, signal};

use crate::eventually_some;

/// Killed when dropped. Prints the end of its log if that happens because a test failed.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn spawn(command: &mut Command, log: &Path) -> Self {
        let output =
            File::options().create(true).append(true).open(log).expect("the log can be opened");
        let errors = output.try_clone().expect("the log can be shared");
        let child = command.stdin(Stdio::null()).stdout(output).stderr(errors).spawn();
        Self {
            child: child.unwrap_or_else(|error| {
                panic!("cannot start {:?}: {error}", command.get_program())
            }),
            log: log.into(),
        }
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("the process exists");
    }

    /// As a power cut does: it gets no chance to release anything.
    pub fn kill(&self) {
        self.signal(Signal::KILL);
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("the process is a child")
    }

    pub async fn exited(&mut self) -> ExitStatus {
        eventually_some("the process has exited", async || self.exit_status()).await
    }

    /// Linux only.
    pub fn resident_kib(&self) -> Option<u64> {
        status_kib(self.id(), "VmRSS:")
    }

    /// Linux only.
    pub fn peak_resident_kib(&self) -> Option<u64> {
        status_kib(self.id(), "VmHWM:")
    }

    /// In user and kernel mode, to a hundredth of a second. Linux only.
    pub fn processor_time(&self) -> Option<Duration> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.id())).ok()?;
        let ticks = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
        let ticks: Option<u64> = ticks.map(|ticks| ticks.parse::<u64>().ok()).sum();
        Some(Duration::from_millis(ticks? * 10))
    }
}

/// A size from the kernel's account of a process.
pub fn status_kib(process: u32, field: &str) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix(field))?;
    line.split_whitespace().next()?.parse().ok()
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.log();
            let shown = if self.log.to_string_lossy().contains("/berth-") { 40 } else { 3 };
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "--- {}\n{}",
                self.log.display(),
                lines[lines.len().saturating_sub(shown)..].join("\n")
            );
        }
    }
}

/// A program from `KUBEBUILDER_ASSETS` or `PATH`, with an environment that holds no proxy and no
/// credentials.
pub fn program(name: &str) -> Command {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::var_os("KUBEBUILDER_ASSETS")
        .map(PathBuf::from)
        .into_iter()
        .chain(env::split_paths(&path));
    let found = folders.map(|folder| folder.join(name)).find(|file| file.is_file());
    let mut command = Command::new(
        found.unwrap_or_else(|| panic!("{name} is not on PATH; scripts/test installs it")),
    );
    command.arg0(name).env_clear().env("PATH", &path);
    command
}

#[derive(Debug)]
pub struct Finished {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

/// Runs a command to its end, while the simulators on this runtime go on answering.
pub async fn output_of(command: Command) -> Finished {
    let output = tokio::process::Command::from(command)
        .stdin(Stdio::null())
        .kill_on_drop(true)
        .output()
        .await
        .expect("the program starts");
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Finished { code: output.status.code().unwrap_or(-1), stdout, stderr }
}

/// Runs a command that must succeed, and returns what it printed.
pub async fn run(command: &mut Command) -> String {
    let shown = format!("{:?} {:?}", command.get_program(), command.get_args());
    let Finished { code, stdout, stderr } =
        output_of(mem::replace(command, Command::new(""))).await;
    assert_eq!(code, 0, "{shown} failed:\n{stdout}{stderr}");
    stdout
}

/// A program of this workspace, as it was built beside the running test or demo.
pub fn built_program(name: &str) -> PathBuf {
    let running = env::current_exe().expect("the running program has a path");
    let mut places = running.ancestors().skip(1).take(2).map(|folder| folder.join(name));
    let found = places.find(|file| file.is_file());
    found.unwrap_or_else(|| panic!("{name} is not built; scripts/test builds it"))
}

/// Asked at run time, since a cached build may serve several checkouts.
pub fn repository() -> PathBuf {
    let package = env::var_os("CARGO_MANIFEST_DIR").map(PathBuf::from);
    let start = package.unwrap_or_else(|| env::current_dir().expect("the folder exists"));
    let root = start.ancestors().find(|folder| folder.join("Cargo.lock").is_file());
    root.expect("this runs inside the repository").into()
}

/// Runs a demo until it ends or is interrupted. Either way it is dropped, which ends every process
/// that it started and removes their files.
pub async fn until_interrupted(story: impl Future<Output = io::Result<()>>) -> io::Result<()> {
    let kinds = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];
    let mut signals = kinds.into_iter().map(signal).collect::<io::Result<Vec<_>>>()?;
    let interrupted =
        futures::future::select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv())));
    tokio::select! {
        biased;
        _ = interrupted => {}
        result = story => result?,
    }
    println!("\nStopped, and cleaned up.");
    Ok(())
}

/// From below the ephemeral range, so that no outgoing connection takes it before it is used, and
/// from a block that this process has claimed, so that no other test run does.
pub fn free_port() -> u16 {
    const BLOCK: u16 = 50;
    static UNUSED: Mutex<Range<u16>> = Mutex::new(0..0);
    let bind = |port: u16| TcpListener::bind(("127.0.0.1", port)).ok();
    let mut unused = UNUSED.lock().expect("no holder panics");
    loop {
        if let Some(port) = unused.find(|port| bind(*port).is_some()) {
            return port;
        }
        let mut firsts = (20_000..32_000).step_by(BLOCK.into());
        let (first, claim) =
            firsts.find_map(|port| Some((port, bind(port)?))).expect("a free port");
        // Listening on a block's first port claims it until this process ends.
        std::mem::forget(claim);
        *unused = first + 1..first + BLOCK;
    }
}
