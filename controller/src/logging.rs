//! The log: text or JSON, on standard error.

use std::fmt::Display;
use std::io::IsTerminal;

use berth_state::{AttachmentName, AttachmentRequest, Direction, Measurement, Role, Subject};
use tracing::level_filters::LevelFilter;
use tracing::{debug, info, warn};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, fmt};

use crate::cluster::events::Entry;

/// What the API server allows in the note of an event.
const MAX_TEXT_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
}

/// Only Berth's own crates log, at every level. The SDKs would log tokens and signed requests, and
/// the Kubernetes client whole objects; their errors reach the log through Berth.
pub(crate) fn init(format: Format, level: LevelFilter) {
    let colour = wants_colour(&std::io::stderr());
    let layer =
        fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    let layer = match format {
        Format::Text => layer.with_ansi(colour).boxed(),
        Format::Json => layer.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry()
        .with(layer)
        .with(Targets::new().with_target("berth", level))
        .init();
}

pub(crate) fn wants_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Text from outside, without the control codes that a terminal would obey.
pub(crate) fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { ' ' } else { c }).collect()
}

/// Nothing limits the length of a handle or of a claim's name in a pod. The middle is left out,
/// because a message begins with its object and ends with its cause.
pub(crate) fn shortened(text: impl Display) -> String {
    let (text, half) = (text.to_string(), (MAX_TEXT_BYTES - '…'.len_utf8()) / 2);
    if text.len() <= MAX_TEXT_BYTES {
        return text;
    }
    let (head, tail) = (text.floor_char_boundary(half), text.ceil_char_boundary(text.len() - half));
    format!("{}…{}", &text[..head], &text[tail..])
}

pub(crate) fn event(Entry { subject, reason, is_warning, message }: &Entry) {
    let about = match subject {
        Subject::Pod(pod) => format!("pod/{}", pod.name),
        Subject::Pv(name, _) => format!("pv/{name}"),
        Subject::Node(name, _) => format!("node/{name}"),
        Subject::Attachment(name, _) => format!("volumeattachment/{name}"),
    };
    if *is_warning {
        warn!(about, reason, "{message}");
    } else if matches!(subject, Subject::Node(..)) {
        info!(about, reason, "{message}");
    } else {
        debug!(about, reason, "{message}");
    }
}

/// Where no pod is known, no event says why an attach fails.
pub(crate) fn status_error(name: &AttachmentName, request: &AttachmentRequest) {
    if let AttachmentRequest::SetStatus { status, .. } = request
        && let Some(error) = &status.attach_error
    {
        warn!(attachment = name.as_str(), cause = &*error.message, "the volume is not attached");
    }
}

/// String fields are printed escaped, so names from the cluster go there and not in the message.
pub(crate) fn measurement(measurement: &Measurement) {
    match measurement {
        Measurement::Operation { volume, node, direction, succeeded: true, took } => {
            let done = if *direction == Direction::Attach { "attached" } else { "detached" };
            info!(
                volume = shortened(&volume.name),
                node = node.as_str(),
                seconds = took.as_secs_f64(),
                "{done}"
            );
        }
        Measurement::Operation { volume, node, direction, .. } => {
            debug!(
                volume = shortened(&volume.name),
                node = node.as_str(),
                ?direction,
                "an attempt failed"
            );
        }
        Measurement::ForcedDetach { pair, force } => {
            warn!(
                volume = shortened(&pair.volume),
                node = pair.node.as_str(),
                reason = force.label(),
                "detaching without waiting for an unmount"
            );
        }
        Measurement::Disagreement { node, disk, drift, .. } => {
            warn!(
                disk = shortened(disk),
                node = node.as_str(),
                detail = shortened(drift),
                "the cloud disagrees with Kubernetes"
            );
        }
        Measurement::Repair { pair, .. } => {
            info!(volume = shortened(&pair.volume), node = pair.node.as_str(), "repairing")
        }
        Measurement::Fence { node, fenced } => {
            info!(node = node.as_str(), fenced, "changed the out-of-service taint")
        }
        Measurement::Sweep { driver, failure: Some(failure), .. } => {
            warn!(
                driver = driver.as_str(),
                cause = shortened(failure),
                "verification is incomplete"
            );
        }
        Measurement::Sweep { driver, took, .. } => {
            debug!(driver = driver.as_str(), seconds = took.as_secs_f64(), "verified")
        }
        Measurement::RoleChanged(Role::StandingDown(changed)) => warn!(
            changed = shortened(changed),
            "standing down: another program keeps changing what Berth owns; is the stock attach/detach controller or an attacher still running?"
        ),
        Measurement::RoleChanged(Role::Leading) => info!("leading, with every cache synced"),
        Measurement::RoleChanged(Role::Standby | Role::Syncing) => {}
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn control_codes_do_not_reach_the_terminal() {
        assert_eq!(super::printable("a\x1b[2J\nb\u{9b}é"), "a [2J b é");
    }

    #[test]
    fn a_long_text_keeps_both_ends_and_whole_characters() {
        let text = super::shortened(format!("claim {} is gone", "€".repeat(1000)));
        assert!(text.len() <= 1024 && text.starts_with("claim €") && text.ends_with("€ is gone"));
    }
}
