//! The log: text or JSON, on standard error.

use std::fmt::Display;
use std::io::IsTerminal;

use berth_state::{
    AttachmentName, AttachmentRequest, Direction, Engine, Measurement, NodeName, PairKey, Role,
    Users,
};
use tracing::level_filters::LevelFilter;
use tracing::{debug, info, warn};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, fmt};

use crate::history::{Announcement, Names};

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

pub(crate) fn announcement(announcement: &Announcement) {
    let Announcement { reason, message, .. } = announcement;
    let about = announcement.on.first().map(ToString::to_string);
    let node = announcement.node.as_ref().map(NodeName::as_str);
    let Fields { pv, pvc, pod } = Fields::of(&announcement.users);
    if announcement.is_warning {
        warn!(about, reason, node, pv, pvc, pod, "{message}");
    } else if announcement.is_history {
        info!(about, reason, node, pv, pvc, pod, "{message}");
    } else {
        debug!(about, reason, node, pv, pvc, pod, "{message}");
    }
}

/// Who is affected. A field that would be empty is left out.
struct Fields {
    pv: Option<String>,
    pvc: Option<String>,
    pod: Option<String>,
}

impl Fields {
    fn of(users: &[Users]) -> Self {
        let Names { volumes, claims, pods } = Names::of(users);
        let field = |names: Vec<String>| (!names.is_empty()).then(|| shortened(names.join(",")));
        Self { pv: field(volumes), pvc: field(claims), pod: field(pods) }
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
pub(crate) fn measurement(measurement: &Measurement, engine: &Engine) {
    let fields = |pair: &PairKey| Fields::of(engine.users_of_pair(pair).as_slice());
    match measurement {
        Measurement::Operation { volume, node, direction, succeeded: true, took } => {
            let done = if *direction == Direction::Attach { "attached" } else { "detached" };
            let Fields { pv, pvc, pod } =
                fields(&PairKey { node: node.clone(), volume: volume.name.clone() });
            info!(
                volume = shortened(&volume.name),
                node = node.as_str(),
                pv,
                pvc,
                pod,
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
        // Its event has a line, with the evidence.
        Measurement::ForcedDetach { .. } => {}
        Measurement::Disagreement { node, disk, drift, .. } => {
            warn!(
                disk = shortened(disk),
                node = node.as_str(),
                detail = shortened(drift),
                "the cloud disagrees with Kubernetes"
            );
        }
        Measurement::Repair { pair, .. } => {
            let (Fields { pv, pvc, pod }, node) = (fields(pair), pair.node.as_str());
            info!(volume = shortened(&pair.volume), node, pv, pvc, pod, "repairing")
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
