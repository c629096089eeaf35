//! What happened, one line each, for people.

use std::fmt::{Arguments, Write};

use berth_state::*;

use crate::time::Clock;

pub(crate) struct Trace {
    clock: Clock,
    text: Option<String>,
}

impl Trace {
    pub(crate) fn new(clock: Clock, enabled: bool) -> Self {
        Self { clock, text: enabled.then(String::new) }
    }

    pub(crate) fn is_enabled(&self) -> bool {
        self.text.is_some()
    }

    pub(crate) fn text(&self) -> &str {
        self.text.as_deref().unwrap_or_default()
    }

    pub(crate) fn line(&mut self, who: &str, what: Arguments<'_>) {
        if let Some(text) = &mut self.text {
            let at = self.clock.elapsed().as_secs_f64();
            writeln!(text, "{at:9.3} {who:<8} {}", shorten(&what.to_string())).expect("a string");
        }
    }

    pub(crate) fn event(&mut self, who: &str, event: &Event) {
        if self.is_enabled() {
            self.line(who, format_args!("{}", describe(event)));
        }
    }
}

fn describe(event: &Event) -> String {
    match event {
        Event::Pod(change) => watch("Pod", change, pod),
        Event::Claim(change) => watch("Claim", change, |it| format!("bound={}", it.bound)),
        Event::Pv(change) => watch("PV", change, pv),
        Event::Node(change) => watch("Node", change, node),
        Event::CsiNode(change) => watch("CSINode", change, |it| format!("{:?}", it.ids)),
        Event::CsiDriver(change) => watch("CSIDriver", change, |it| format!("{it:?}")),
        Event::Attachment(change) => watch("VA", change, attachment),
        Event::AttachmentReply(_, Reply::Done(it)) => format!("reply {}", object(it, attachment)),
        Event::NodeReply(_, Reply::Done(it)) => format!("reply {}", object(it, node)),
        Event::PvReply(_, Reply::Done(it)) => format!("reply {}", object(it, pv)),
        other => format!("{other:?}"),
    }
}

fn watch<K: ToString, T>(kind: &str, change: &Watch<K, T>, content: fn(&T) -> String) -> String {
    match change {
        Watch::ListStarted => format!("{kind} list starts"),
        Watch::ListEnded(_) => format!("{kind} list ends"),
        Watch::Listed(it) | Watch::Applied(it) => format!("{kind} {}", object(it, content)),
        Watch::Deleted(it) => format!("{kind} {} is gone", it.key.to_string()),
    }
}

fn object<K: ToString, T>(object: &Object<K, T>, content: fn(&T) -> String) -> String {
    let content = object.content.as_ref().map_or_else(Failure::to_string, content);
    format!("{}@{} {content}", object.key.to_string(), object.revision.version.0)
}

fn pod(pod: &Pod) -> String {
    let volumes = pod.volumes.iter().map(|volume| match volume {
        PodVolume::Claim(claim) | PodVolume::OwnedClaim(claim) => claim.name.to_string(),
        PodVolume::Inline(Backing::Attachable(volume)) => volume.name.to_string(),
        PodVolume::Inline(other) => format!("{other:?}"),
    });
    let volumes: Vec<_> = volumes.collect();
    format!("on {:?} with {volumes:?}{}", pod.node, flags([(pod.terminated, "terminated")]))
}

fn pv(pv: &PersistentVolume) -> String {
    let flags =
        flags([(pv.finalizer, "finalizer"), (pv.deleting, "deleting"), (pv.paused, "paused")]);
    format!("force={:?}{flags}", pv.force_detach_from)
}

fn node(node: &Node) -> String {
    let flags = flags([
        (!node.ready, "not-ready"),
        (node.paused, "paused"),
        (node.out_of_service, "out-of-service"),
        (node.fenced, "fenced"),
    ]);
    format!(
        "attached={:?} in-use={:?} {:?}{flags}",
        node.attached.keys(),
        node.in_use,
        node.boot_id
    )
}

fn attachment(it: &Attachment) -> String {
    let flags = flags([
        (it.finalizer, "finalizer"),
        (it.deleted.is_some(), "deleting"),
        (it.status.attached, "attached"),
        (it.status.attach_error.is_some(), "attach-error"),
        (it.status.detach_error.is_some(), "detach-error"),
    ]);
    let source = it.source.pv().map_or("inline", PvName::as_str);
    let machine = it.record.as_ref().map(|record| &record.machine);
    format!("{source} on {} {machine:?} {:?}{flags}", it.node, it.status.metadata)
}

fn flags<const N: usize>(flags: [(bool, &str); N]) -> String {
    flags.iter().filter(|(set, _)| *set).flat_map(|(_, name)| [" ", name]).collect()
}

/// Cuts hashes and prefixes down to what tells two names apart.
fn shorten(line: &str) -> String {
    const HASH: usize = 64;
    let line = line.replace("kubernetes.io/csi/", "").replace('"', "");
    let mut parts = line.split("csi-");
    let mut short = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        match part.split_at_checked(HASH) {
            Some((hash, rest)) if hash.bytes().all(|it| it.is_ascii_hexdigit()) => {
                short.extend(["csi-", &hash[..4], rest]);
            }
            _ => short.extend(["csi-", part]),
        }
    }
    short
}
