//! Takes one item from the queue, asks the plan about it, and carries the decision out.

use super::findings::{keys, update_same_disk_and_machine};
use super::{Engine, Item, discovery, refresh};
use crate::clock::Clock;
use crate::machine::Binding;
use crate::model::{Action, Batch, Direction, NodeName, NodeRequest, Note, PairKey, Time};
use crate::pair::{Blocker, Entry, Pair};
use crate::plan::{Decision, DetachPermit, Step, View, plan, plan_node};

impl Engine {
    pub(super) fn reconcile(&mut self, item: Item) {
        let Self { world, queue, requests, changed_nodes, .. } = self;
        if let (Some(changed), Item::Node(node) | Item::Pair(PairKey { node, .. })) =
            (changed_nodes, &item)
        {
            changed.insert(node.clone());
        }
        let wake_at = match &item {
            Item::Takeover(key) => return discovery::take_over(world, key),
            Item::Listed(node) => return discovery::adopt_listed(world, queue, node),
            Item::Wanted(key) => return discovery::ensure_wanted_pair(world, queue, key),
            Item::Attachment(name) => return discovery::identify_attachment(world, queue, name),
            // Making the pair queues it again.
            Item::Pair(key) if world.pairs.get(key).is_none() => {
                return discovery::ensure_wanted_pair(world, queue, key);
            }
            Item::Pair(key) => self.reconcile_pair(key),
            Item::Annotations => {
                let (turn, next_round) = world.limits.annotations.next_round(world.now);
                queue.add_pairs(&turn);
                next_round
            }
            Item::Retries => {
                let turn = world.limits.retries.next_turns();
                queue.add_pairs(&turn);
                if !turn.is_empty() {
                    queue.add(Item::Retries);
                }
                None
            }
            Item::Reminder(key) => View::new(world, key).and_then(|it| self.reporter.remind(&it)),
            Item::Pod(name) => self.reporter.remind_pod(world, name),
            Item::Pv(name) => self.pv_finalizers.reconcile(world, name, requests),
            Item::Node(name) => self.reconcile_node(name),
            Item::Verification(driver) => self.verifications.start_due(world, driver, requests),
            Item::Power(driver) => self.power_polls.start_due(world, driver, requests),
        };
        self.queue.set_timer(item, wake_at);
    }

    /// Returns when to look at the pair again.
    fn reconcile_pair(&mut self, key: &PairKey) -> Option<Time> {
        let Self { world, queue, reporter, .. } = self;
        let clock = Clock::at(world.now);
        refresh::pair(world, reporter, key, &clock)?;
        let before = View::new(world, key)?;
        let decision = plan(before, &clock);
        // Others may be waiting for the claim that an entry stands for.
        if before.pair.work.entry() == Entry::List && decision.entry != Entry::List {
            queue.add_pairs(world.pairs.waiting_for(before.pair));
        }
        let ended =
            world.pairs.update(key, |it| it.on_decision(decision.goal, decision.entry, world.now));
        world.pairs.set_blocker(key, decision.blocker);

        let view = View::new(world, key)?;
        reporter.on_decision(&view, &decision, ended);
        queue.set_timer(Item::Reminder(key.clone()), reporter.remind(&view));
        // A fence waits for the node's detaches, and a returning pod can call one off.
        if view.must_write_entry() || view.node.is_some_and(|node| node.fenced) {
            queue.add(Item::Node(key.node.clone()));
        }
        self.wait_for(key, &decision);
        let taken = self.take_step(key, &decision.step);
        debug_assert!(taken.is_some(), "{key} lacks what {:?} needs", decision.step);
        decision.wake_at
    }

    /// Starts the reads, and joins the queues, that the decision names.
    fn wait_for(
        &mut self,
        key: &PairKey,
        Decision { reads, blocker, .. }: &Decision,
    ) -> Option<()> {
        let Self { world, queue, .. } = self;
        if let Some(node) = &reads.node {
            world.node_states.entry(node).write.want_read();
            queue.add(Item::Node(node.clone()));
        }
        let pair = world.pairs.get(key)?;
        let cloud = world.clouds.of(pair.volume())?;
        let since = pair.work.abandoned_since().or(pair.work.since()).unwrap_or(world.now);
        for machine in &reads.power {
            self.power_polls.watch(
                world,
                queue,
                (&cloud.driver, machine),
                Item::Pair(key.clone()),
                since,
            );
        }
        if let Some(machine) = &reads.location {
            world.calls.start_read(&cloud.driver, machine.clone(), pair.disk(), world.now);
        }
        match blocker {
            Some(Blocker::RetryLimit) => world.limits.retries.wait(
                cloud,
                pair.machine()?,
                key,
                pair.cloud.last_failure()?.retry,
            ),
            Some(Blocker::AnnotationLimit) => {
                queue.set_timer(Item::Annotations, Some(world.limits.annotations.wait(key)))
            }
            _ => {}
        }
        Some(())
    }

    /// `None` means that the plan has asked for something impossible.
    fn take_step(&mut self, key: &PairKey, step: &Step) -> Option<()> {
        match step {
            Step::Rest | Step::Wait(_) => {}
            Step::Forget => self.forget_pair(key),
            Step::HandOver => self.hand_over(key)?,
            Step::Attach => self.start_attach(key)?,
            Step::Detach(permit) => {
                let batch = View::new(&self.world, key)?.detach_request(*permit)?;
                self.start_call(key, Direction::Detach, batch)?;
                update_same_disk_and_machine(
                    &mut self.world,
                    &mut self.queue,
                    key,
                    Pair::on_detach_by_other_pair,
                );
            }
            _ => self.send_request(key, step)?,
        }
        if let Some(permit) = step.permit() {
            let is_unmounted = permit == DetachPermit::Unmounted;
            self.world.pairs.update(key, |pair| pair.on_permit_used(is_unmounted, step.force()));
        }
        Some(())
    }

    fn start_attach(&mut self, key: &PairKey) -> Option<()> {
        let (view, now) = (View::new(&self.world, key)?, self.world.now);
        let (batch, holders) = (view.attach_request()?, keys(view.forced_holders()));
        if view.last_refusal().is_some() {
            let cloud = view.cloud()?.clone();
            self.world.limits.retries.admit(&cloud, &batch.machine, key);
        }
        self.world.pairs.update_all(&holders, |holder| holder.cloud.forget_location(now));
        self.start_call(key, Direction::Attach, batch)
    }

    fn start_call(&mut self, key: &PairKey, direction: Direction, batch: Batch) -> Option<()> {
        let world = &mut self.world;
        world.calls.start_change(
            world.clouds.of(world.pairs.get(key)?.volume())?,
            key,
            batch,
            world.now,
        );
        world.pairs.update(key, |pair| pair.cloud.on_call_started(direction));
        Some(())
    }

    fn hand_over(&mut self, key: &PairKey) -> Option<()> {
        let (view, now) = (View::new(&self.world, key)?, self.world.now);
        // An attach that is under way may fail, and then must not take the disk for absent.
        let attaching = view
            .same_disk_and_machine()
            .filter(|it| it.pair.cloud.call() == Some(Direction::Attach));
        let adopters = keys(view.adopters().chain(attaching));
        self.world.pairs.update_all(&adopters, |adopter| adopter.cloud.forget_location(now));
        self.world.pairs.update(key, |pair| pair.cloud.on_left());
        self.queue.add_for_pair(&self.world, key);
        Some(())
    }

    fn send_request(&mut self, key: &PairKey, step: &Step) -> Option<()> {
        let (view, now) = (View::new(&self.world, key)?, self.world.now);
        let (name, request) =
            (view.pair.attachment_name()?.clone(), view.attachment_request(step)?);
        let device = match step {
            Step::SetStatus(status) => {
                view.cloud().and_then(|it| it.published_device(status, Some(view.pair.disk())))
            }
            _ => None,
        };
        let about = view.revision().cloned();
        self.world.pairs.update(key, |pair| pair.write.on_sent(&request, about, device, now));
        self.requests.push(Action::Attachment(name, request));
        match step {
            Step::Create(source, binding) => {
                self.world.pairs.bind(key, binding.clone(), &self.world.clouds);
                if let Some(pv) = source.pv() {
                    self.queue.add(Item::Pv(pv.clone()));
                }
            }
            Step::Bind(binding) => self.note_recovery(key, binding)?,
            Step::Annotate(_) => self.world.limits.annotations.admit(now),
            _ => {}
        }
        Some(())
    }

    fn note_recovery(&mut self, key: &PairKey, Binding { machine, .. }: &Binding) -> Option<()> {
        let view = View::new(&self.world, key)?;
        // Berth binds to a machine other than the node's only because that one holds the disk.
        let is_recovery = !view.target().is_ok_and(|it| it.machine == *machine)
            && view.pair.machine().is_some_and(|it| it != machine);
        if is_recovery {
            self.reporter.notify_pods(
                &view,
                &Note::Recovering { volume: view.pair.title(), holder: machine.clone() },
            );
            self.world
                .pairs
                .update(key, |pair| pair.write.expect_late_update(None, self.world.now));
        }
        Some(())
    }

    fn forget_pair(&mut self, key: &PairKey) {
        self.queue.add_for_pair(&self.world, key);
        if let Some(pv) = self.world.pairs.get(key).and_then(|pair| pair.pv()) {
            self.queue.add(Item::Pv(pv.clone()));
        }
        self.world.pairs.remove(key, &self.world.clouds);
        self.reporter.incidents.iter_mut().for_each(|it| it.on_pair_forgotten(key, self.world.now));
        self.queue.add(Item::Node(key.node.clone()));
    }

    /// Returns when to look at the node again.
    fn reconcile_node(&mut self, name: &NodeName) -> Option<Time> {
        let Self { world, queue, .. } = self;
        let decision = match plan_node(world, name) {
            Ok(decision) => decision,
            Err(backoff_ends) => return backoff_ends,
        };
        self.reporter.on_node_decision(world, name, decision.is_fence_held);
        if let Some((driver, machine)) = &decision.power {
            let since = world.node_states.get(name).and_then(|it| it.history.unready_since());
            self.power_polls.watch(
                world,
                queue,
                (driver, machine),
                Item::Node(name.clone()),
                since.unwrap_or(world.now),
            );
        }
        match decision.request {
            Some(request) => {
                if let NodeRequest::SetFence { fenced, .. } = request {
                    self.reporter.on_fence_sent(name, fenced);
                    if fenced {
                        world.limits.fences.admit(name, world.now);
                    }
                }
                world.node_states.entry(name).write.on_sent(
                    request.clone(),
                    world.nodes.uid(name).cloned(),
                    world.now,
                );
                self.requests.push(Action::Node(name.clone(), request));
            }
            None => self.forget_node_if_unused(name),
        }
        decision.wake_at
    }

    pub(super) fn forget_node_if_unused(&mut self, name: &NodeName) {
        let world = &mut self.world;
        let is_unused = world.nodes.uid(name).is_none()
            && world.node_states.machines_of(name).next().is_none()
            && world.pairs.on_node(name).next().is_none()
            && world.node_states.get(name).is_some_and(|it| it.write.in_flight().is_none());
        if is_unused {
            world.node_states.remove(name);
            self.reporter.on_node_forgotten(name);
        }
    }
}
