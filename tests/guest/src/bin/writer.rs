//! A pod that appends records to its volume, syncs each, and then tells the host.
//!
//! Like a careless database, it does not mind whose records it finds there. Noticing that is left
//! to the judge. With no arguments it only waits, and so serves as the pods' sandbox too.

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, bail};
use berth_guest::{Outcome, RECORDS_FILE, REPORTS_ADDRESS, Record, Report};
use tokio::signal::unix::{SignalKind, signal};

const PAUSE: Duration = Duration::from_millis(200);

struct Writer {
    folder: PathBuf,
    volume: String,
    node: String,
    pod: String,
    host: TcpStream,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    // A container's first process is not ended by a signal that it does not handle.
    let mut terminate = signal(SignalKind::terminate())?;
    match &env::args().skip(1).collect::<Vec<_>>()[..] {
        [] => {}
        [folder, volume, node, pod] => {
            let host = TcpStream::connect(REPORTS_ADDRESS).context("cannot reach the host")?;
            let [volume, node, pod] = [volume, node, pod].map(String::clone);
            let writer = Writer { folder: folder.into(), volume, node, pod, host };
            thread::spawn(move || {
                let Err(error) = writer.run();
                eprintln!("cannot report to the host: {error}");
                std::process::exit(1);
            });
        }
        _ => bail!("usage: writer [FOLDER VOLUME NODE POD_UID]"),
    }
    terminate.recv().await;
    Ok(())
}

impl Writer {
    /// A failure of the disk does not end it, so that the pod stays Running and Ready.
    fn run(mut self) -> io::Result<std::convert::Infallible> {
        let mut last = None;
        loop {
            let attempt = match last {
                None => self.read_back().map(|count| (count, Outcome::ReadBack(count))),
                Some(last) => self.append(last + 1).map(|()| (last + 1, Outcome::Synced(last + 1))),
            };
            match attempt {
                Ok((number, outcome)) => {
                    last = Some(number);
                    self.report(outcome)?;
                }
                Err(error) => self.report(Outcome::Failed(error.to_string()))?,
            }
            thread::sleep(PAUSE);
        }
    }

    fn read_back(&self) -> io::Result<u64> {
        open(&self.folder)?;
        // A new file lasts only once its folder is synced.
        File::open(&self.folder)?.sync_all()?;
        let text = fs::read_to_string(self.folder.join(RECORDS_FILE))?;
        let records = text.lines().filter_map(|line| line.parse::<Record>().ok());
        Ok(records.filter(|record| record.volume == self.volume).count() as u64)
    }

    fn append(&self, number: u64) -> io::Result<()> {
        let record = Record { volume: self.volume.clone(), number, pod: self.pod.clone() };
        let mut file = open(&self.folder)?;
        file.write_all(format!("{record}\n").as_bytes())?;
        file.sync_all()
    }

    fn report(&mut self, outcome: Outcome) -> io::Result<()> {
        let [volume, node, pod] = [&self.volume, &self.node, &self.pod].map(String::clone);
        let line = serde_json::to_string(&Report { volume, node, pod, outcome })? + "\n";
        self.host.write_all(line.as_bytes())
    }
}

fn open(folder: &Path) -> io::Result<File> {
    File::options().create(true).append(true).open(folder.join(RECORDS_FILE))
}
