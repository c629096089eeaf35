//! What Berth is meant to reach, and whether it did.

use serde::Serialize;

use super::{Results, Row};
use crate::contender::Column::{self, Azure, Ec2, Lifted, Limit, Shipped};
use crate::work::lone::SLOW_CLOUD;

#[derive(Clone, Copy)]
enum Target {
    /// Another column's median, divided by Berth's, is at least this.
    Ahead(f64, Column),
    /// Berth's median, divided by another column's, is at most this.
    Near(f64, Column),
    /// The same, against the time that the cloud takes.
    NearCloud(f64),
    /// The same, against Berth's attach in a quiet cluster.
    NearQuiet(f64),
    /// In no sample does it exceed this, on EC2 and on Azure.
    AtMost(f64, f64),
    /// In no sample is it below this.
    AtLeast(f64),
}

const TARGETS: &[(Row, Target)] = &[
    (Row::Attach, Target::Ahead(20.0, Shipped)),
    (Row::Move, Target::Ahead(20.0, Shipped)),
    (Row::SlowAttach, Target::NearCloud(1.2)),
    // Berth's default share, a half, of the 100 and the 45 that the quotas allow at once.
    (Row::Polls, Target::AtMost(50.0, 22.0)),
    (Row::AttachAmidHeartbeats, Target::NearQuiet(2.0)),
    (Row::HeartbeatRate, Target::AtLeast(475.0)),
    (Row::Burst, Target::Ahead(5.0, Shipped)),
    (Row::Burst, Target::Ahead(1.0, Lifted)),
    (Row::Burst, Target::Near(1.25, Limit)),
    (Row::BurstUnderQuota, Target::Near(1.1, Limit)),
    (Row::Writes, Target::AtMost(4.0, 4.0)),
    (Row::Events, Target::AtMost(1.0, 1.0)),
    (Row::ColdStart, Target::Ahead(5.0, Shipped)),
    (Row::ColdStart, Target::Ahead(1.0, Lifted)),
    (Row::PeakMemory, Target::Ahead(10.0, Shipped)),
    (Row::ProcessorAtRest, Target::Ahead(50.0, Shipped)),
    (Row::VerificationCalls, Target::AtMost(5.0, 20.0)),
    (Row::LeaseProcessor, Target::AtMost(50.0, 50.0)),
    (Row::LeaseCalls, Target::AtMost(0.0, 0.0)),
];

#[derive(Serialize)]
pub(super) struct Verdict {
    pub row: Row,
    pub target: String,
    pub ec2: Option<Reached>,
    pub azure: Option<Reached>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(super) struct Reached {
    pub value: f64,
    #[serde(rename = "isRatio")]
    pub is_ratio: bool,
    /// `None` at any size but the one that the targets are set for.
    pub met: Option<bool>,
}

/// For each target whose figures were measured.
pub(super) fn verdicts(results: &Results) -> Vec<Verdict> {
    let verdicts = TARGETS.iter().map(|&(row, target)| Verdict {
        row,
        target: target.words(),
        ec2: target.judge(results, row, Ec2),
        azure: target.judge(results, row, Azure),
    });
    verdicts.filter(|verdict| verdict.ec2.or(verdict.azure).is_some()).collect()
}

impl Target {
    fn words(self) -> String {
        let name = |column: Column| column.title().to_lowercase().replace("stock, ", "");
        match self {
            Self::Ahead(1.0, column) => format!("ahead of {}", name(column)),
            Self::Ahead(times, column) => format!("{times}× ahead of {}", name(column)),
            Self::Near(times, column) => format!("at most {times}× the {}", name(column)),
            Self::NearCloud(times) => format!("at most {times}× the cloud"),
            Self::NearQuiet(times) => format!("at most {times}× one attach"),
            Self::AtLeast(least) => format!("at least {least}"),
            Self::AtMost(ec2, azure) if ec2 == azure => format!("at most {ec2}"),
            Self::AtMost(ec2, azure) => format!("at most {ec2} and {azure}"),
        }
    }

    fn judge(self, results: &Results, row: Row, berth: Column) -> Option<Reached> {
        let median = |row, column| Some(results.samples_beside(berth, row, column)?.median());
        let own = median(row, berth)?;
        let (value, allowed) = match self {
            Self::Ahead(times, column) => (median(row, column)? / own, times..=f64::INFINITY),
            Self::Near(times, column) => (own / median(row, column)?, 0.0..=times),
            Self::NearCloud(times) => (own / SLOW_CLOUD.as_secs_f64(), 0.0..=times),
            Self::NearQuiet(times) => (own / median(Row::Attach, berth)?, 0.0..=times),
            Self::AtLeast(least) => (results.samples(row, berth)?.range().0, least..=f64::INFINITY),
            Self::AtMost(ec2, azure) => (
                results.samples(row, berth)?.range().1,
                0.0..=if berth == Ec2 { ec2 } else { azure },
            ),
        };
        let met = results.size.is_full().then(|| allowed.contains(&value));
        Some(Reached { value, is_ratio: !matches!(self, Self::AtMost(..) | Self::AtLeast(_)), met })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::size::Size;

    fn burst_at(size: Size) -> Vec<Option<bool>> {
        let mut results = Results::new(size);
        for (column, seconds) in [(Ec2, 10.0), (Shipped, 70.0), (Lifted, 9.0), (Limit, 7.0)] {
            results.add(Row::Burst, column, seconds);
        }
        verdicts(&results).iter().map(|verdict| verdict.ec2.unwrap().met).collect()
    }

    #[test]
    fn a_target_is_met_or_missed_by_the_figures_of_the_same_run() {
        assert_eq!(burst_at(Size::FULL), [Some(true), Some(false), Some(false)]);
    }

    #[test]
    fn each_cloud_is_held_against_the_baseline_of_its_own_cluster() {
        let mut results = Results::new(Size::FULL);
        for (berth, baseline) in [(Ec2, 600.0), (Azure, 900.0)] {
            results.add_beside(berth, Row::PeakMemory, berth, 75.0);
            results.add_beside(berth, Row::PeakMemory, Shipped, baseline);
        }
        let Verdict { ec2, azure, .. } = verdicts(&results)[0];
        assert_eq!((ec2.unwrap().value, azure.unwrap().value), (8.0, 12.0));
    }

    #[test]
    fn a_quick_run_gives_ratios_and_no_verdict() {
        assert_eq!(burst_at(Size::QUICK), [None; 3]);
    }
}
