//! When to poll a cloud operation, so that its end is seen soon and few polls are spent.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::Duration;

use crate::lock;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// Hardly any attach or detach ends sooner.
const USUAL_MINIMUM: Duration = Duration::from_secs(1);
/// Also as fast as Azure's quota for one machine refills.
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
/// A pause is this part of the operation's age, so its end is seen a fourteenth late on average.
const PARTS_OF_THE_AGE: u32 = 7;
const REMEMBERED: usize = 16;
const ENOUGH_TO_LEARN: usize = 4;

/// Remembers how long recent operations took at least. Until an operation is nearly as old as the
/// quickest of them, it is polled rarely.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct PollTimes(Mutex<VecDeque<Duration>>);

impl PollTimes {
    /// The time until the next poll of an operation that was still under way at this age.
    pub fn pause_at(&self, age: Duration) -> Duration {
        let recent = lock(&self.0);
        let quickest = recent.iter().min().filter(|_| recent.len() >= ENOUGH_TO_LEARN);
        let may_end_at = quickest.map_or(Duration::ZERO, |it| *it * 7 / 8).max(USUAL_MINIMUM);
        // Doubling bounds the cost of an operation that is far quicker than the others.
        let rarely = may_end_at.saturating_sub(age).min(age.max(FIRST_PAUSE));
        rarely.max(age / PARTS_OF_THE_AGE).min(LONGEST_PAUSE)
    }

    /// `under_way_at` is the age at which an operation that has now ended was last seen running.
    pub fn record(&self, under_way_at: Duration) {
        let mut recent = lock(&self.0);
        recent.push_front(under_way_at);
        recent.truncate(REMEMBERED);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns how many polls it took, and when the end was seen.
    fn follow(times: &PollTimes, takes: f64) -> (u32, f64) {
        let (mut polls, mut last, mut age) = (1, Duration::ZERO, Duration::ZERO);
        while age.as_secs_f64() < takes {
            (polls, last, age) = (polls + 1, age, age + times.pause_at(age));
        }
        times.record(last);
        (polls, age.as_secs_f64())
    }

    fn after_several_of(takes: f64) -> PollTimes {
        let times = PollTimes::default();
        (0..2 * REMEMBERED).for_each(|_| _ = follow(&times, takes));
        times
    }

    #[test]
    fn an_end_between_1_and_30_seconds_is_seen_less_than_a_tenth_late_on_average() {
        let lateness = |takes: f64| follow(&PollTimes::default(), takes).1 / takes - 1.0;
        let mean = (10..=300).map(|tenths| lateness(f64::from(tenths) / 10.0)).sum::<f64>() / 291.0;
        assert!(mean < 0.08, "{mean}");
    }

    #[test]
    fn no_operation_takes_more_polls_than_azure_allows_one_machine() {
        for takes in 1..200 {
            let (polls, _) = follow(&PollTimes::default(), takes.into());
            assert!(polls < 45 + takes / 4, "{polls} polls in {takes} s");
        }
    }

    #[test]
    fn operations_that_take_alike_cost_half_the_polls_and_are_seen_as_soon() {
        let (unlearnt, _) = follow(&PollTimes::default(), 8.0);
        let (polls, seen) = follow(&after_several_of(8.0), 8.0);
        assert!(polls * 2 <= unlearnt && seen < 8.0 * 8.0 / 7.0, "{polls} polls, {seen} s");
    }

    #[test]
    fn a_cloud_that_gets_quicker_costs_one_operation_twice_its_time_at_most() {
        let times = after_several_of(20.0);
        assert!(follow(&times, 2.0).1 <= 4.0);
        assert!(follow(&times, 2.0).1 <= 2.0 * 8.0 / 7.0);
    }
}
