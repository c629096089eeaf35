//! What is wrong with one volume on one node. `status` and `explain` both take it from here.

use berth_state::{
    Direction, Failure, Holder, Inspection, Mode, PairReport, UNMOUNT_TIMEOUT, Verdict, Wait,
};

use super::ages::Ages;
use super::broken_mount::BrokenMount;
use super::comparison::{Answer, Comparison};
use super::power::PowerStates;
use super::session::Session;
use crate::election::PowerState;

pub(super) struct Facts<'a> {
    pub session: &'a Session,
    pub inspection: &'a Inspection,
    pub comparison: &'a Comparison,
    pub power: &'a PowerStates,
    pub ages: &'a Ages,
}

pub(super) struct Problem {
    pub reason: &'static str,
    pub message: String,
    pub seconds: Option<u64>,
    /// One remedy. Lines after the first are commands.
    pub remedy: Vec<String>,
}

impl Facts<'_> {
    /// By this command's own read, or else by the leader's last.
    pub(super) fn disagreement(&self, pair: &PairReport) -> Option<Problem> {
        let message = match self.comparison.answers.get(&pair.key) {
            Some(Answer::Differs(drift)) => drift.to_string(),
            Some(Answer::Agrees | Answer::InFlux) => return None,
            _ => self.session.leaders_disagreement(pair)?.message.clone(),
        };
        let seconds = self.outage_of(pair);
        Some(Problem {
            reason: "disagreement",
            message,
            seconds,
            remedy: self.for_disagreement(pair),
        })
    }

    pub(super) fn problem(&self, pair: &PairReport) -> Option<Problem> {
        let waiting = |reason, message, remedy| {
            Some(Problem { reason, message, seconds: self.ages.of_pair(pair), remedy })
        };
        match &pair.verdict {
            Verdict::Settled => self.dead_node(pair).or_else(|| self.broken_mount(pair)),
            _ if let Some(message) = self.stock_controllers_turn(pair) => {
                waiting("stock-controller", message, self.for_stock_controller(pair))
            }
            Verdict::Due(step) => {
                waiting("due", format!("Berth has yet to {step}"), self.for_work_under_way())
            }
            Verdict::Waiting(wait) => {
                let wait = self.with_power(pair, wait);
                waiting(wait.label(), self.describe(pair, &wait), self.for_wait(pair, &wait))
            }
        }
    }

    pub(super) fn is_down(&self, pair: &PairReport) -> bool {
        !self.inspection.node(&pair.key.node).is_some_and(|node| node.ready)
    }

    pub(super) fn power_of(&self, pair: &PairReport) -> Option<PowerState> {
        self.power.of(pair).map(|it| it.state)
    }

    fn dead_node(&self, pair: &PairReport) -> Option<Problem> {
        Some(pair).filter(|pair| self.is_down(pair) && !pair.pods.is_empty())?;
        let node = &pair.key.node;
        let state = self.inspection.node(node).map_or("does not exist", |_| "is not Ready");
        let power = self.power_of(pair).map_or("was not read".into(), |it| it.to_string());
        Some(Problem {
            reason: "node-down",
            message: format!("node {node} {state}, and its machine {power}"),
            seconds: self.outage_of(pair),
            remedy: self.for_dead_node(pair),
        })
    }

    fn broken_mount(&self, pair: &PairReport) -> Option<Problem> {
        let broken = BrokenMount::of(pair)?;
        let (message, remedy) = (broken.to_string(), self.for_broken_mount(&broken));
        Some(Problem {
            reason: BrokenMount::REASON,
            message,
            seconds: self.outage_of(pair),
            remedy,
        })
    }

    fn outage_of(&self, pair: &PairReport) -> Option<u64> {
        let outage = self.session.findings()?.outages.get(pair.pv.as_ref()?)?;
        Some(self.session.age_of(outage.since))
    }

    /// The plan is made as for `controller` mode. In the others, some of its steps are not Berth's.
    fn stock_controllers_turn(&self, pair: &PairReport) -> Option<String> {
        let (mode, node) = (self.session.policy.mode, &pair.key.node);
        let is_its_step = matches!(
            pair.verdict,
            Verdict::Waiting(Wait::NodeStatus)
                | Verdict::Due("create the VolumeAttachment" | "delete the VolumeAttachment")
        );
        let is_stopped = self.power_of(pair) == Some(PowerState::Stopped);
        let step = match (pair.direction, &pair.attachment) {
            _ if mode == Mode::Controller || !is_its_step => return None,
            (Direction::Attach, None) => "make the VolumeAttachment".into(),
            (Direction::Attach, Some(_)) => "list it in volumesAttached".into(),
            (Direction::Detach, None) => {
                "see that it is detached, which it checks once a minute".into()
            }
            (Direction::Detach, Some(_)) if is_stopped && mode == Mode::Attacher => return None,
            (Direction::Detach, Some(_)) if pair.in_use && self.is_down(pair) => {
                format!("detach it, at most {} s after its pod has gone", UNMOUNT_TIMEOUT.as_secs())
            }
            (Direction::Detach, Some(_)) => "delete the VolumeAttachment".into(),
        };
        let power = if is_stopped { format!("node {node} is off; ") } else { String::new() };
        Some(format!("{power}waiting for the stock controller to {step}"))
    }

    /// A command that was given no cloud cannot tell what the leader has read.
    fn with_power(&self, pair: &PairReport, wait: &Wait) -> Wait {
        let is_served = |driver| self.session.drivers().any(|it| it == driver);
        let has_record = pair.attachment.as_ref().is_some_and(|(_, it)| it.record.is_some());
        let (Wait::StillMounted(Holder::NoProvider), None) = (wait, &pair.machine) else {
            return wait.clone();
        };
        match self.power_of(pair) {
            Some(PowerState::Running) => Wait::StillMounted(Holder::Running),
            Some(PowerState::Changing) => Wait::StillMounted(Holder::Changing),
            Some(PowerState::Hibernated) => Wait::StillMounted(Holder::Hibernated),
            _ if has_record || pair.driver.as_ref().is_some_and(is_served) => {
                let cause = Failure::new("this command was given no --cloud-provider");
                Wait::StillMounted(Holder::Unreadable(cause))
            }
            _ => wait.clone(),
        }
    }

    fn describe(&self, pair: &PairReport, wait: &Wait) -> String {
        let attachment = pair.attachment.as_ref().map(|(_, it)| it);
        match wait {
            Wait::Detaching if attachment.is_some_and(|it| !it.status.attached) => {
                "cancelling an attach that never succeeded".into()
            }
            Wait::StillMounted(_) if self.power_of(pair) == Some(PowerState::Stopped) => {
                format!("node {} is off, and has not reported the unmount", pair.key.node)
            }
            Wait::VolumeGone
                if let Some(disk) = pair.disk.as_ref().filter(|_| self.finds_machine(pair)) =>
            {
                format!("disk {disk} does not exist, though these credentials find the machine")
            }
            _ => wait.to_string(),
        }
    }

    pub(super) fn finds_machine(&self, pair: &PairReport) -> bool {
        self.power_of(pair)
            .is_some_and(|it| !matches!(it, PowerState::NotFound | PowerState::Unreadable))
    }
}
