//! One thing that happened, with the objects that get an event and the names that it concerns.

use std::collections::BTreeSet;
use std::fmt::Display;

use berth_state::{
    Engine, Happened, Incident, NodeName, Note, Notice, Outage, PvName, Subject, Time, Users,
    recovery,
};

use crate::cluster::events::Involved;
use crate::election::PowerReading;
use crate::logging::{printable, shortened};

pub(crate) struct Announcement {
    pub on: Vec<Involved>,
    pub reason: &'static str,
    pub is_warning: bool,
    pub message: String,
    pub node: Option<NodeName>,
    pub users: Vec<Users>,
    /// Whether it belongs in the journal. An ordinary attach does not.
    pub is_history: bool,
    /// The outage that it begins or ends.
    pub outage: Option<Outage>,
    /// If that is earlier than now.
    pub at: Option<Time>,
}

pub(crate) struct Names {
    pub volumes: Vec<String>,
    /// These and the pods are `NAMESPACE/NAME`.
    pub claims: Vec<String>,
    pub pods: Vec<String>,
}

impl Announcement {
    fn new(on: Involved, reason: &'static str, is_warning: bool, message: impl Display) -> Self {
        let message = printable(&shortened(message));
        let (node, users, outage, at) = Default::default();
        Self {
            on: vec![on],
            reason,
            is_warning,
            message,
            node,
            users,
            is_history: true,
            outage,
            at,
        }
    }

    pub(crate) fn of_engine(notice: &Notice, engine: &Engine) -> Self {
        let Notice { subject, note } = notice;
        let message = engine.message(notice);
        let mut it = Self::new(Involved::of(subject), note.reason(), note.is_warning(), message);
        if let Subject::Node(node, _) = subject {
            it.node = Some(node.clone());
        }
        it.users = match note {
            Note::Attached { volume }
            | Note::AttachWaits { volume, .. }
            | Note::DetachWaits { volume, .. }
            | Note::Disagreement { volume, .. }
            | Note::RestartNeeded { volume }
            | Note::Recovering { volume, .. } => Vec::from_iter(
                engine.users_of_pv(&PvName::new(volume)).filter(|it| it.pv.is_some()),
            ),
            Note::Fenced | Note::FenceHeld | Note::Unfenced => {
                it.node.iter().flat_map(|node| engine.users_on(node)).collect()
            }
        };
        it.is_history = match note {
            Note::Attached { .. } => false,
            Note::AttachWaits { .. } => it.users.iter().any(|it| it.is_down),
            _ => true,
        };
        if let Note::Recovering { .. } = note { it.also_on_claims() } else { it }
    }

    pub(crate) fn of_recovery(notice: &recovery::Notice, engine: &Engine) -> Self {
        let (note, node) = (&notice.note, &notice.node);
        let on = note.pod().map_or_else(
            || Involved::node(node, notice.node_uid.as_ref()),
            |pod| Involved::of(&Subject::Pod(pod.clone())),
        );
        let mut it = Self::new(on, note.reason(), note.is_warning(), notice);
        (it.node, it.users) = (Some(node.clone()), engine.users_on(node));
        if let Some(pod) = note.pod() {
            it.users = engine.users_of_pod(node, &pod.name);
        }
        let skips_a_wait = note.pod().is_some() || matches!(note, recovery::Note::PoweredOff(_));
        if skips_a_wait { it.also_on_claims() } else { it }
    }

    /// The event goes on the claim, or else on the PersistentVolume or the Node.
    pub(crate) fn of_incident(incident: Incident) -> Self {
        let Incident { users, node, what, .. } = &incident;
        let pv = users.pv.clone().map(|(name, uid)| Involved::of(&Subject::Pv(name, uid)));
        let on = users.claim.as_ref().map(Involved::claim).or(pv);
        let on = on.unwrap_or_else(|| Involved::node(node, None));
        let mut it = Self::new(on, incident.reason(), incident.is_warning(), &incident);
        (it.outage, it.at) = match what {
            Happened::OutageBegan(outage) => (Some(outage.clone()), Some(outage.since)),
            Happened::OutageEnded(outage, _) => (Some(outage.clone()), None),
            _ => (None, None),
        };
        Self { node: Some(incident.node), users: vec![incident.users], ..it }
    }

    pub(crate) fn of_power(node: &NodeName, reading: &PowerReading) -> Self {
        let PowerReading { machine, state, .. } = reading;
        let message = format!("The cloud says that machine {machine} of node {node} {state}");
        let it = Self::new(Involved::node(node, None), "MachinePowerState", false, message);
        Self { node: Some(node.clone()), ..it }
    }

    fn also_on_claims(mut self) -> Self {
        self.on.extend(self.users.iter().filter_map(|it| it.claim.as_ref()).map(Involved::claim));
        self
    }
}

impl Names {
    pub(crate) fn of(users: &[Users]) -> Self {
        fn sorted(names: impl Iterator<Item = impl Display>) -> Vec<String> {
            BTreeSet::from_iter(names.map(shortened)).into_iter().collect()
        }
        Self {
            volumes: sorted(users.iter().map(|it| &it.volume)),
            claims: sorted(users.iter().filter_map(|it| Some(&it.claim.as_ref()?.name))),
            pods: sorted(users.iter().flat_map(|it| &it.pods)),
        }
    }
}
