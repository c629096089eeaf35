//! Printing. Every piece of text passes through [`printable`], so none can carry a control code.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use serde::Serialize;
use tokio::time::{Instant, sleep};

use crate::cli::Output;
use crate::logging::{printable, wants_colour};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tone {
    Bad,
    Doubtful,
    Good,
    Plain,
}

pub(super) struct Page {
    text: String,
    colour: bool,
}

impl Page {
    pub(super) fn line(&mut self, tone: Tone, line: impl AsRef<str>) {
        let line = printable(line.as_ref());
        let (on, off) = match tone {
            _ if !self.colour => ("", ""),
            Tone::Bad => ("\x1b[31m", "\x1b[0m"),
            Tone::Doubtful => ("\x1b[33m", "\x1b[0m"),
            Tone::Good => ("\x1b[32m", "\x1b[0m"),
            Tone::Plain => ("", ""),
        };
        self.text.extend([on, line.trim_end(), off, "\n"]);
    }

    pub(super) fn gap(&mut self) {
        self.text.push('\n');
    }

    pub(super) fn table<const N: usize>(
        &mut self,
        header: [&str; N],
        rows: impl IntoIterator<Item = (Tone, [String; N])>,
    ) {
        let rows: Vec<_> =
            [(Tone::Plain, header.map(str::to_owned))].into_iter().chain(rows).collect();
        let width = |column: usize| {
            rows.iter().map(|(_, cells)| cells[column].chars().count()).max().unwrap_or(0)
        };
        let widths: [usize; N] = std::array::from_fn(width);
        for (tone, cells) in &rows {
            let padded = cells
                .iter()
                .zip(widths)
                .map(|(cell, width)| format!("{cell}{}", " ".repeat(width - cell.chars().count())));
            self.line(*tone, padded.collect::<Vec<_>>().join("  "));
        }
    }
}

pub(super) fn print<T: Serialize>(
    output: Output,
    value: &T,
    as_text: fn(&T, &mut Page),
) -> anyhow::Result<()> {
    let mut page = Page { text: String::new(), colour: wants_colour(&io::stdout()) };
    match output {
        Output::Text => as_text(value, &mut page),
        // JSON escapes the low control codes itself, and not the high ones.
        Output::Json => {
            page.colour = false;
            serde_json::to_string_pretty(value)?
                .lines()
                .for_each(|line| page.line(Tone::Plain, line));
        }
    }
    write(page.text.as_bytes())
}

/// It is not an error if a reader such as `head` closes the pipe early.
pub(super) fn write(bytes: &[u8]) -> anyhow::Result<()> {
    match io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Shows a running count on a terminal once the work has taken a second.
pub(super) async fn with_progress<T>(doing: &str, work: impl Future<Output = T>) -> T {
    let (started, mut shown) = (Instant::now(), false);
    let mut work = std::pin::pin!(work);
    loop {
        tokio::select! {
            result = &mut work => {
                let _ = write!(io::stderr(), "{}", if shown { "\r\x1b[K" } else { "" });
                return result;
            }
            () = sleep(Duration::from_secs(1)), if io::stderr().is_terminal() => {
                shown = write!(io::stderr(), "\r{doing}… {} s", started.elapsed().as_secs()).is_ok();
            }
        }
    }
}

pub(super) fn age(seconds: u64) -> String {
    match seconds {
        ..120 => format!("{seconds}s"),
        120..7200 => format!("{}m", seconds / 60),
        7200..172_800 => format!("{}h", seconds / 3600),
        _ => format!("{}d", seconds / 86_400),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_berths_own_colour_reaches_the_terminal() {
        let render = |colour| {
            let mut page = Page { text: String::new(), colour };
            page.table(["A", "B"], [(Tone::Bad, ["x\x1b[2J".into(), "y\n".into()])]);
            page.text
        };
        assert_eq!(render(false), "A      B\nx [2J  y\n");
        assert_eq!(render(true), "A      B\n\x1b[31mx [2J  y\x1b[0m\n");
    }
}
