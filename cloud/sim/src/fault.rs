//! Faults on demand, and the rules for which calls suffer them.

use std::time::Duration;

use crate::CallKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// A 403, with no effect.
    Forbidden,
    /// A 500, with no effect.
    ServerError,
    /// The cloud's own way of saying "too fast", with no effect.
    Throttle { retry_after: Option<Duration> },
    /// The request takes effect, then the connection breaks.
    LoseReply,
    /// The request takes effect only after this long, even if the client has gone by then.
    Delay(Duration),
}

/// Which calls suffer a fault: unless narrowed, all but token requests, until cleared.
#[derive(Clone, Debug)]
#[must_use = "a rule does nothing until it is injected"]
pub struct FaultRule {
    fault: Fault,
    kinds: Vec<CallKind>,
    to_spare: usize,
    remaining: Option<usize>,
    chance: f64,
    dice: fastrand::Rng,
}

impl FaultRule {
    pub fn new(fault: Fault) -> Self {
        Self {
            fault,
            kinds: Vec::new(),
            to_spare: 0,
            remaining: None,
            chance: 1.0,
            dice: fastrand::Rng::with_seed(0),
        }
    }

    /// Narrows the rule to calls of this kind. Repeat it to name several.
    pub fn on(mut self, kind: CallKind) -> Self {
        self.kinds.push(kind);
        self
    }

    /// Ends the rule once it has fired this often.
    pub fn times(mut self, count: usize) -> Self {
        self.remaining = Some(count);
        self
    }

    /// Lets this many matching calls pass first.
    pub fn after(mut self, count: usize) -> Self {
        self.to_spare = count;
        self
    }

    /// Fires with this probability. The draws are the same on every run.
    pub fn chance(mut self, probability: f64) -> Self {
        self.chance = probability;
        self
    }

    /// Picks another series of draws for [`chance`](Self::chance).
    pub fn seed(mut self, seed: u64) -> Self {
        self.dice.seed(seed);
        self
    }

    fn covers(&self, kind: CallKind) -> bool {
        if self.kinds.is_empty() { kind != CallKind::Token } else { self.kinds.contains(&kind) }
    }

    fn draw(&mut self, kind: CallKind) -> Option<Fault> {
        if !self.covers(kind) {
            return None;
        }
        if self.to_spare > 0 {
            self.to_spare -= 1;
            return None;
        }
        (self.dice.f64() < self.chance).then(|| {
            self.remaining = self.remaining.map(|count| count.saturating_sub(1));
            self.fault
        })
    }
}

#[derive(Default)]
pub(crate) struct Faults(Vec<FaultRule>);

impl Faults {
    pub(crate) fn add(&mut self, rule: FaultRule) {
        self.0.push(rule);
    }

    pub(crate) fn clear(&mut self) {
        self.0.clear();
    }

    pub(crate) fn draw(&mut self, kind: CallKind) -> Option<Fault> {
        self.0.retain(|rule| rule.remaining != Some(0));
        self.0.iter_mut().find_map(|rule| rule.draw(kind))
    }
}
