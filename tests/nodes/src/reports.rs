//! Collects what the writers report.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use berth_guest::{Outcome, Record, Report};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::task::JoinSet;

use crate::network::listen_on_loopback;

pub(crate) struct Reports {
    pub(crate) port: u16,
    heard: Arc<Mutex<Vec<(Instant, Report)>>>,
    _task: JoinSet<()>,
}

impl Reports {
    pub(crate) async fn listen() -> Self {
        let (listener, port) = listen_on_loopback().await;
        let (heard, mut task) = (Arc::<Mutex<Vec<_>>>::default(), JoinSet::new());
        let shared = heard.clone();
        task.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (mut lines, heard) = (BufReader::new(stream).lines(), shared.clone());
                tokio::spawn(async move {
                    while let Ok(Some(line)) = lines.next_line().await {
                        // A power cut can end a report halfway.
                        lock(&heard)
                            .extend(serde_json::from_str(&line).map(|it| (Instant::now(), it)));
                    }
                });
            }
        });
        Self { port, heard, _task: task }
    }

    /// In the order of their arrival.
    pub(crate) fn about(&self, volume: &str) -> Vec<Report> {
        lock(&self.heard)
            .iter()
            .map(|(_, it)| it)
            .filter(|it| it.volume == volume)
            .cloned()
            .collect()
    }

    pub(crate) fn first_write_of(&self, pod: &str) -> Option<Instant> {
        let is_write = |it: &Report| it.pod == pod && matches!(it.outcome, Outcome::Synced(_));
        lock(&self.heard).iter().find_map(|(at, report)| is_write(report).then_some(*at))
    }

    pub(crate) fn acknowledged(&self, volume: &str) -> Vec<Record> {
        let record = |Report { volume, pod, outcome, .. }| match outcome {
            Outcome::Synced(number) => Some(Record { volume, number, pod }),
            Outcome::ReadBack(_) | Outcome::Failed(_) => None,
        };
        self.about(volume).into_iter().filter_map(record).collect()
    }
}

fn lock<T>(heard: &Mutex<T>) -> MutexGuard<'_, T> {
    heard.lock().unwrap_or_else(PoisonError::into_inner)
}
