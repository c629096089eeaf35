//! QEMU's control socket.

use std::io;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::timeout;

const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) struct Qmp(BufReader<UnixStream>);

impl Qmp {
    pub(crate) async fn accept(listener: &UnixListener) -> io::Result<Self> {
        let (stream, _) = timeout(PATIENCE, listener.accept()).await??;
        let mut qmp = Self(BufReader::new(stream));
        qmp.run("qmp_capabilities", json!({})).await?;
        Ok(qmp)
    }

    /// The error of a refused command is in QEMU's own words.
    pub(crate) async fn run(&mut self, command: &str, arguments: Value) -> io::Result<()> {
        self.send(command, arguments).await?;
        self.read_until(|message| message.get("return").is_some()).await
    }

    /// Returns once QEMU has let go of the device, which may be before or after it answers.
    pub(crate) async fn delete_device(&mut self, id: &str) -> io::Result<()> {
        self.send("device_del", json!({"id": id})).await?;
        let (mut answered, mut deleted) = (false, false);
        self.read_until(|message| {
            answered |= message.get("return").is_some();
            deleted |= message["event"] == "DEVICE_DELETED" && message["data"]["device"] == id;
            answered && deleted
        })
        .await
    }

    async fn send(&mut self, command: &str, arguments: Value) -> io::Result<()> {
        let request = json!({"execute": command, "arguments": arguments});
        self.0.write_all(format!("{request}\n").as_bytes()).await
    }

    async fn read_until(&mut self, mut is_last: impl FnMut(&Value) -> bool) -> io::Result<()> {
        let reading = async {
            let mut lines = (&mut self.0).lines();
            while let Some(line) = lines.next_line().await? {
                let message: Value = serde_json::from_str(&line)?;
                if let Some(refusal) = message["error"]["desc"].as_str() {
                    return Err(io::Error::other(refusal));
                }
                if is_last(&message) {
                    return Ok(());
                }
            }
            Err(io::Error::other("QEMU has exited"))
        };
        timeout(PATIENCE, reading).await?
    }
}
