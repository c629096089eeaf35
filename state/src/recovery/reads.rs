//! The last answer to one kind of read, and whether another is under way.

use std::time::Duration;

use super::Wait;
use crate::machine::Span;
use crate::model::{Failure, Time};

const AGAIN_AFTER_FAILURE: Duration = Duration::from_secs(5);

#[derive(Clone, Hash)]
pub(super) struct Read<T> {
    asked: Option<Time>,
    last: Option<(Span, Result<T, Failure>)>,
}

impl<T> Default for Read<T> {
    fn default() -> Self {
        Self { asked: None, last: None }
    }
}

impl<T> Read<T> {
    /// The answer and when it was asked for, if that time passes the test. `Ok(None)` means that
    /// the read is to be sent.
    pub(super) fn answer(
        &self,
        is_new_enough: impl Fn(Time) -> bool,
        now: Time,
    ) -> Result<Option<(&T, Time)>, Wait> {
        match &self.last {
            Some((span, Ok(value))) if is_new_enough(span.asked) => Ok(Some((value, span.asked))),
            Some((span, Err(failure)))
                if self.is_in_flight() || now < span.answered + AGAIN_AFTER_FAILURE =>
            {
                Err(Wait::Failed(failure.clone()))
            }
            _ if self.is_in_flight() => Err(Wait::InProgress),
            _ => Ok(None),
        }
    }

    pub(super) fn is_in_flight(&self) -> bool {
        self.asked.is_some()
    }

    pub(super) fn on_sent(&mut self, now: Time) {
        self.asked = Some(now);
    }

    pub(super) fn on_answer(&mut self, answer: Result<T, Failure>, now: Time) {
        if let Some(asked) = self.asked.take() {
            self.last = Some((Span { asked, answered: now }, answer));
        }
    }

    /// A request that failed has shown that the answer may be out of date.
    pub(super) fn discard(&mut self) {
        self.last = None;
    }
}
