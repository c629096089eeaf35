//! `berth status`

use std::collections::{BTreeMap, BTreeSet};

use berth_state::{
    CsiNode, Device, Direction, DiskId, DriverName, Inspection, NodeName, PairReport, PvName,
    Verdict, Wait,
};
use serde::Serialize;

use super::ages::Ages;
use super::broken_mount::BrokenMount;
use super::comparison::{Answer, Comparison, Extent, compare};
use super::session::{Session, is_in_namespace};
use super::terminal::{self, Page, Tone, age};
use super::{outlook, power};
use crate::cli::QueryFlags;
use crate::cluster::raw::{self, Selector, items, name_of, text};
use crate::cluster::slim::Kind;

#[derive(Serialize)]
struct Report {
    attachments: Vec<Row>,
    slots: Vec<Slots>,
    recovery: Vec<outlook::Row>,
    notes: Vec<String>,
}

#[derive(Default, Serialize)]
struct Row {
    volume: String,
    node: String,
    pods: Vec<String>,
    device: Option<Device>,
    state: &'static str,
    /// One of the reasons of the metric `berth_waiting_volumes`, `due` or `restart-needed`.
    reason: Option<&'static str>,
    message: Option<String>,
    seconds: Option<u64>,
}

#[derive(Serialize)]
struct Slots {
    node: NodeName,
    driver: DriverName,
    used: u64,
    limit: Option<u64>,
}

pub(crate) async fn run(flags: &QueryFlags) -> anyhow::Result<u8> {
    let session = Session::open(flags).await?;
    let mut inspection = session.inspect().await?;
    power::read_holders(&session, &mut inspection).await;
    let (namespace, mut pairs) = (flags.namespace.as_deref(), inspection.pairs());
    let mut slots = slots(&session, &inspection, &pairs).await?;
    pairs.retain(|pair| is_in_namespace(namespace, &inspection, pair.pv.as_ref(), &pair.pods));
    let nodes: BTreeSet<_> = pairs.iter().map(|pair| &pair.key.node).collect();
    slots.retain(|slots| namespace.is_none() || nodes.contains(&slots.node));
    let Comparison { answers, missing, .. } =
        compare(&session, &inspection, &pairs, Extent::Pairs).await?;
    let ages = Ages::gather(&session, &inspection).await;
    let is_shown = |node: &NodeName| namespace.is_none() || nodes.contains(node);
    let recovery = outlook::on_nodes(&session, &mut inspection, &answers, is_shown).await?;

    let mut rows: Vec<_> =
        pairs.iter().map(|pair| row(pair, answers.get(&pair.key), &ages)).collect();
    for (pod, node, cause) in inspection.unresolved() {
        let pods = std::slice::from_ref(&pod);
        if is_in_namespace(namespace, &inspection, None, pods) {
            let row = Row {
                volume: "?".into(),
                node: node.to_string(),
                pods: vec![pod.name.to_string()],
                state: "attaching",
                seconds: ages.of_pods(pods),
                ..Row::default()
            };
            rows.push(row.waiting(&Wait::Unresolved(cause)));
        }
    }
    for (name, unidentified) in inspection.strays().filter(|_| namespace.is_none()) {
        let message = Some(format!(
            "VolumeAttachment {name} matches no known volume, so Berth leaves it alone"
        ));
        let volume = unidentified.source.pv().map_or("?", PvName::as_str).into();
        rows.push(Row {
            volume,
            node: unidentified.node.to_string(),
            state: "unknown",
            reason: Some("unreadable"),
            message,
            ..Row::default()
        });
    }
    rows.sort_by_key(|row| (row.reason.is_none(), std::cmp::Reverse(row.seconds)));

    let failures = answers.values().filter_map(|answer| {
        if let Answer::Unknown(failure) = answer { Some(failure.to_string()) } else { None }
    });
    let notes = BTreeSet::from_iter(failures.chain(session.unusable_clouds.iter().cloned()));
    let notes = notes.into_iter().map(|cause| format!("The cloud could not be asked: {cause}"));
    let missing = missing.iter().map(|(machine, missing)| format!("Machine {machine} {missing}."));
    let unverified = session.unverified_drivers().map(|sentence| format!("{sentence}."));
    let notes = missing.chain(notes).chain(unverified).collect();
    terminal::print(
        flags.output,
        &Report { attachments: rows, slots, recovery, notes },
        Report::as_text,
    )
    .map(|()| 0)
}

fn row(pair: &PairReport, answer: Option<&Answer>, ages: &Ages) -> Row {
    let row = Row {
        volume: pair.title.clone(),
        node: pair.key.node.to_string(),
        pods: pair.pods.iter().map(|pod| pod.name.to_string()).collect(),
        // A CSI driver's publish context is opaque, and the volume's ID stands in for the device.
        device: pair
            .device
            .clone()
            .filter(|it| Some(it.as_str()) != pair.disk.as_ref().map(DiskId::as_str)),
        state: if pair.direction == Direction::Attach { "attaching" } else { "detaching" },
        seconds: ages.of_pair(pair),
        ..Row::default()
    };
    match (answer, &pair.verdict) {
        (Some(Answer::Differs(drift)), _) => {
            Row { state: "differs", seconds: None, ..row.waiting(&drift.clone().into()) }
        }
        (_, Verdict::Settled) => {
            let broken = BrokenMount::of(pair);
            Row {
                state: "attached",
                reason: broken.as_ref().map(|_| BrokenMount::REASON),
                message: broken.as_ref().map(BrokenMount::to_string),
                seconds: None,
                ..row
            }
        }
        (_, Verdict::Waiting(wait)) => row.waiting(wait),
        (_, Verdict::Due(step)) => Row {
            reason: Some("due"),
            message: Some(format!("the controller has yet to {step}")),
            ..row
        },
    }
}

impl Row {
    fn waiting(self, wait: &Wait) -> Self {
        Self { reason: Some(wait.label()), message: Some(wait.to_string()), ..self }
    }
}

/// Every VolumeAttachment takes a slot, whatever its state or namespace, as the scheduler counts.
async fn slots(
    session: &Session,
    inspection: &Inspection,
    pairs: &[PairReport],
) -> anyhow::Result<Vec<Slots>> {
    let mut counts = BTreeMap::<(NodeName, DriverName), (u64, Option<u64>)>::new();
    let csi_nodes = raw::list(&session.api, CsiNode::PATH, Selector::All, Some).await?;
    for node in &csi_nodes {
        for driver in
            items(&node["spec"]["drivers"]).filter(|driver| driver["allocatable"]["count"].is_u64())
        {
            let key = (name_of(node).into(), text(&driver["name"]).into());
            counts.entry(key).or_default().1 = driver["allocatable"]["count"].as_u64();
        }
    }
    let attachments = pairs.iter().filter_map(|pair| pair.attachment.as_ref()).map(|(_, it)| it);
    for attachment in attachments.chain(inspection.strays().map(|(_, it)| it)) {
        counts.entry((attachment.node.clone(), attachment.driver.clone())).or_default().0 += 1;
    }
    let mut slots: Vec<_> = counts
        .into_iter()
        .map(|((node, driver), (used, limit))| Slots { node, driver, used, limit })
        .collect();
    slots.sort_by_key(|slots| !slots.is_full());
    Ok(slots)
}

impl Slots {
    fn is_full(&self) -> bool {
        self.limit.is_some_and(|limit| self.used >= limit)
    }
}

impl Report {
    fn as_text(&self, page: &mut Page) {
        let or_dash = |cell: Option<String>| {
            cell.filter(|cell| !cell.is_empty()).unwrap_or_else(|| "-".into())
        };
        let tone = |bad: bool| if bad { Tone::Bad } else { Tone::Plain };
        let attachments = self.attachments.iter().map(|row| {
            let cells = [
                Some(row.volume.clone()),
                Some(row.node.clone()),
                Some(row.pods.join(",")),
                row.device.as_ref().map(Device::to_string),
                Some(row.state.into()),
                row.seconds.map(age),
                row.message.clone(),
            ];
            (tone(row.reason.is_some()), cells.map(or_dash))
        });
        page.table(["VOLUME", "NODE", "PODS", "DEVICE", "STATE", "FOR", "REASON"], attachments);
        page.gap();
        let slots = self.slots.iter().map(|it| {
            (
                tone(it.is_full()),
                [
                    it.node.to_string(),
                    it.driver.to_string(),
                    it.used.to_string(),
                    or_dash(it.limit.map(|limit| limit.to_string())),
                ],
            )
        });
        page.table(["NODE", "DRIVER", "USED", "LIMIT"], slots);
        outlook::draw(&self.recovery, page);
        for note in &self.notes {
            page.gap();
            page.line(Tone::Doubtful, note);
        }
    }
}
