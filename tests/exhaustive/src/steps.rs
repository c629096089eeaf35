//! What can happen next in a state, and what it does.

use std::sync::Arc;

use berth_state::{Mode, ObjectKind, Time};

use crate::kubelet::Kubelet;
use crate::messages::{Call, Request};
use crate::names::{Disk, Host, Pair};
use crate::stock::StockWrite;
use crate::world::{Content, Environment, WATCHED, World};
use crate::{Bounds, clock};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Step {
    /// The API server or the cloud carries out a request.
    Serve(Call),
    /// The same, for the lost write at this index.
    ServeLost(Call, usize),
    Reply(Call),
    /// Berth gets one event of a watch.
    Watch(ObjectKind),
    ReportInUse(Pair),
    Unmount(Pair),
    Stock(StockWrite, Pair),
    MovePod(Disk),
    /// A long wait delays every message that is under way, and each of those is a fault.
    JumpToDeadline,

    // Each of these is one fault.
    /// Berth is told that the call failed. A write may take effect anyway, before or after that.
    Lose(Call),
    /// From now on the message may arrive at any step, however much later.
    DelayCall(Call),
    /// The same for each event, until the watch has caught up.
    DelayWatch(ObjectKind),
    Crash,
    PowerOff(Host),
}

impl World {
    pub(crate) fn steps(&self, bounds: &Bounds) -> Vec<Step> {
        let urgent = if bounds.any_order { None } else { self.env.urgent_steps() };
        let mut steps = urgent.unwrap_or_else(|| self.all_steps(bounds));
        steps.retain(|step| self.faults_in(*step) <= self.env.faults_left);
        steps
    }

    fn all_steps(&self, bounds: &Bounds) -> Vec<Step> {
        let (env, mut steps) = (&self.env, Vec::new());
        for (&call, message) in &env.calls {
            match message.content {
                Content::Request(_) => steps.extend([Step::Serve(call), Step::Lose(call)]),
                Content::Reply(_) => steps.push(Step::Reply(call)),
            }
        }
        let busy_watches = WATCHED.into_iter().filter(|kind| !env.watch(*kind).events.is_empty());
        steps.extend(busy_watches.map(Step::Watch));
        steps.extend(env.lost_writes());
        for pair in bounds.disks().iter().flat_map(|disk| disk.route()) {
            let kubelet = env.kubelets[pair.index()];
            steps.extend(kubelet.can_report().then_some(Step::ReportInUse(pair)));
            steps.extend(kubelet.can_unmount(pair, &env.api).then_some(Step::Unmount(pair)));
            if bounds.mode == Mode::Attacher {
                steps.extend(StockWrite::due(pair, &env.api).map(|it| Step::Stock(it, pair)));
            }
        }
        let unmoved = bounds.disks().iter().copied().filter(|disk| !env.has_moved(*disk));
        steps.extend(unmoved.map(Step::MovePod));
        if self.next_deadline().is_some() && !(self.is_long_wait() && env.has_api_request()) {
            steps.push(Step::JumpToDeadline);
        }
        steps.push(Step::Crash);
        let left_hosts = bounds.disks().iter().map(|disk| disk.route()[0].host);
        steps.extend(left_hosts.filter(|host| !env.cloud.is_off(*host)).map(Step::PowerOff));
        steps
    }

    pub(crate) fn faults_in(&self, step: Step) -> u8 {
        match step {
            Step::Lose(_) | Step::DelayCall(_) | Step::DelayWatch(_) => 1,
            Step::Crash | Step::PowerOff(_) => 1,
            Step::JumpToDeadline if self.is_long_wait() => self.env.messages_on_time(),
            _ => 0,
        }
    }

    fn is_long_wait(&self) -> bool {
        self.next_deadline().is_some_and(|it| clock::ticks_until(it, self.now()) > 0)
    }

    /// `None` if the step is not one of [`Self::steps`].
    pub(crate) fn after(&self, step: Step, bounds: &Bounds) -> Option<Self> {
        let (mut next, now) = (self.clone(), self.now());
        let env = &mut next.env;
        env.faults_left -= self.faults_in(step);
        match step {
            Step::Serve(call) => env.serve(call, now)?,
            Step::ServeLost(_, index) => {
                env.lost.remove(index).0.serve(&mut env.api, &mut env.cloud, now);
            }
            Step::Reply(call) => next.deliver_reply(call)?,
            Step::Watch(kind) => {
                let event = env.watch_mut(kind).pop()?;
                next.run_berth(Some(&event), now);
            }
            Step::ReportInUse(pair) => env.kubelets[pair.index()].report(pair, &mut env.api),
            Step::Unmount(pair) => env.kubelets[pair.index()].unmount(pair, &mut env.api),
            Step::Stock(write, pair) => write.apply(pair, &mut env.api, now),
            Step::MovePod(disk) => env.move_pod(disk),
            Step::JumpToDeadline => next.jump()?,
            Step::Lose(call) => env.lose(call, now)?,
            Step::DelayCall(call) => env.calls.get_mut(&call)?.is_late = true,
            Step::DelayWatch(kind) => env.watch_mut(kind).is_late = true,
            Step::Crash => {
                for message in std::mem::take(&mut env.calls).into_values() {
                    message.content.request().inspect(|request| env.abandon(request, now));
                }
                next.berth = env.start_berth(bounds, now);
            }
            Step::PowerOff(host) => env.power_off(host),
        }
        let Environment { api, kubelets, lost, .. } = &mut next.env;
        for pair in Pair::ALL {
            kubelets[pair.index()].mount_if_possible(pair, api);
        }
        lost.retain(|(request, _)| !request.is_outdated(api));
        Some(next)
    }

    fn deliver_reply(&mut self, call: Call) -> Option<()> {
        let Content::Reply(reply) = self.env.calls.remove(&call)?.content else { return None };
        self.run_berth(Some(&reply), self.now());
        Some(())
    }

    fn jump(&mut self) -> Option<()> {
        if self.is_long_wait() {
            self.env.delay_all_messages();
        }
        let now = clock::jump(self.now(), self.next_deadline()?);
        self.env.lost.retain(|(_, until)| now < *until);
        self.run_berth(None, now);
        Some(())
    }
}

impl Environment {
    fn serve(&mut self, call: Call, now: Time) -> Option<()> {
        let message = self.calls.get_mut(&call)?;
        let reply = message.content.request()?.serve(&mut self.api, &mut self.cloud, now);
        message.content = Content::Reply(Arc::new(reply));
        Some(())
    }

    fn lose(&mut self, call: Call, now: Time) -> Option<()> {
        let message = self.calls.get_mut(&call)?;
        let request = message.content.request()?.clone();
        message.content = Content::Reply(Arc::new(request.failure()));
        self.abandon(&request, now);
        Some(())
    }

    fn abandon(&mut self, request: &Arc<Request>, now: Time) {
        let lifetime = request.lifetime().filter(|_| !self.is_needless_detach(request));
        self.lost.extend(lifetime.map(|lifetime| (request.clone(), now + lifetime)));
    }

    fn move_pod(&mut self, disk: Disk) {
        let [_, target] = disk.route();
        self.api.place_pod(target);
        if !self.cloud.is_off(target.host) {
            // No disk leaves that host, so a later report would show nothing new.
            self.kubelets[target.index()].report(target, &mut self.api);
        }
    }

    fn power_off(&mut self, host: Host) {
        self.cloud.power_off(host);
        for disk in Disk::ALL {
            self.kubelets[Pair { disk, host }.index()] = Kubelet::Idle;
        }
        self.api.nodes.edit(host.node(), |node| node.ready = false);
    }

    /// A watch event, a reply and a read come before all else, unless a fault strikes.
    fn urgent_steps(&self) -> Option<Vec<Step>> {
        if let Some(kind) = WATCHED.into_iter().find(|kind| self.watch(*kind).is_on_time()) {
            return Some(vec![Step::Watch(kind), Step::DelayWatch(kind)]);
        }
        let mut on_time = self.calls.iter().filter(|(_, message)| !message.is_late);
        on_time.find_map(|(&call, message)| match &message.content {
            Content::Reply(_) => {
                // If it was the reply that was lost, the write comes before the failure.
                let is_same = |step: &Step| matches!(step, Step::ServeLost(it, _) if *it == call);
                let steps = [Step::Reply(call), Step::DelayCall(call)].into_iter();
                Some(steps.chain(self.lost_writes().filter(is_same)).collect())
            }
            Content::Request(request) if request.lifetime().is_none() => {
                Some(vec![Step::Serve(call), Step::Lose(call)])
            }
            Content::Request(_) => None,
        })
    }

    fn lost_writes(&self) -> impl Iterator<Item = Step> {
        let lost = self.lost.iter().enumerate();
        lost.map(|(index, (request, _))| Step::ServeLost(request.call(), index))
    }

    /// No request to the API server outlasts a long wait, unless it is lost.
    fn has_api_request(&self) -> bool {
        let mut calls = self.calls.iter();
        calls.any(|(call, it)| call.is_to_api_server() && it.content.request().is_some())
    }

    fn messages_on_time(&self) -> u8 {
        let calls = self.calls.values().map(|message| !message.is_late);
        let watches = WATCHED.map(|kind| self.watch(kind).is_on_time());
        calls.chain(watches).map(u8::from).sum()
    }

    fn delay_all_messages(&mut self) {
        self.calls.values_mut().for_each(|message| message.is_late = true);
        for kind in WATCHED {
            let watch = self.watch_mut(kind);
            watch.is_late = !watch.events.is_empty();
        }
    }
}
