//! What Berth is meant to reach, and whether it did.

use serde::Serialize;

use super::{Results, Row};
use crate::contender::Column::{self, Lifted, Limit, Shipped};
use crate::work::slow_cloud::quickest_drain;

#[derive(Clone, Copy)]
enum Target {
    /// Another column's median, divided by Berth's, is at least this.
    Ahead(f64, Column),
    /// Berth's median, divided by another column's, is at most this.
    Near(f64, Column),
    /// The same, against what the cloud's own rules allow.
    NearCloud(f64),
    /// The same, against a row of the smaller cluster, in proportion to the nodes.
    InProportionTo(Row),
    /// In no sample does it exceed this.
    AtMost(f64),
}

const TARGETS: &[(Row, Target)] = &[
    (Row::Attach, Target::Near(1.25, Limit)),
    (Row::Move, Target::Near(1.25, Limit)),
    // Berth's default share, a half, of the 100 that EC2 allows at once.
    (Row::Polls, Target::AtMost(50.0)),
    (Row::Lateness, Target::AtMost(10.0)),
    (Row::Drain, Target::NearCloud(1.2)),
    (Row::AttachAmidHeartbeats, Target::Near(1.25, Limit)),
    (Row::Burst, Target::Near(1.15, Limit)),
    (Row::BurstUnderQuota, Target::Near(1.1, Limit)),
    (Row::Writes, Target::AtMost(4.0)),
    (Row::Events, Target::AtMost(1.0)),
    (Row::ColdStart, Target::Ahead(4.0, Lifted)),
    (Row::ColdStart, Target::Near(1.25, Limit)),
    (Row::PeakMemory, Target::Ahead(20.0, Lifted)),
    (Row::ServerProcessor, Target::Near(1.0, Lifted)),
    (Row::ProcessorAtRest, Target::Ahead(50.0, Shipped)),
    (Row::VerificationCalls, Target::AtMost(20.0)),
    (Row::LongestSlice, Target::AtMost(0.01)),
    (Row::LargestColdStart, Target::InProportionTo(Row::ColdStart)),
    (Row::LargestPeakMemory, Target::InProportionTo(Row::PeakMemory)),
    (Row::LargestLongestSlice, Target::AtMost(0.01)),
    (Row::LeaseProcessor, Target::AtMost(50.0)),
    (Row::LeaseCalls, Target::AtMost(0.0)),
];

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Verdict {
    pub row: Row,
    pub target: String,
    /// Of Berth's columns.
    pub worst: f64,
    pub is_ratio: bool,
    /// `None` at any size but the one that the targets are set for.
    pub met: Option<bool>,
}

/// For each target whose figures were measured.
pub(super) fn verdicts(results: &Results) -> Vec<Verdict> {
    TARGETS.iter().filter_map(|&(row, target)| target.judge(results, row)).collect()
}

impl Target {
    fn words(self, row: Row, bound: f64) -> String {
        let name = |column: Column| column.title().to_lowercase().replace("stock, ", "");
        match self {
            Self::Ahead(_, column) => format!("{bound}× ahead of {}", name(column)),
            Self::Near(_, column) => format!("at most {bound}× {}", name(column)),
            Self::NearCloud(_) => format!("at most {bound}× what the cloud allows"),
            Self::InProportionTo(_) => format!("at most {bound}× the smaller cluster's"),
            Self::AtMost(_) => format!("at most {}", row.unit().show(bound)),
        }
    }

    fn judge(self, results: &Results, row: Row) -> Option<Verdict> {
        let median = |row, column| Some(results.samples(row, column)?.median());
        let reached = |berth: Column| {
            let own = median(row, berth)?;
            Some(match self {
                Self::Ahead(_, column) => median(row, column)? / own,
                Self::Near(_, column) => own / median(row, column)?,
                Self::NearCloud(_) => own / quickest_drain(berth).as_secs_f64(),
                Self::InProportionTo(smaller) => own / median(smaller, berth)?,
                Self::AtMost(_) => results.samples(row, berth)?.range().1,
            })
        };
        let bound = match self {
            Self::Ahead(bound, _)
            | Self::Near(bound, _)
            | Self::NearCloud(bound)
            | Self::AtMost(bound) => bound,
            Self::InProportionTo(_) => {
                (results.size.largest_nodes / results.size.large_nodes) as f64
            }
        };
        let columns = results.rows.get(&row)?.keys().copied().filter(|it| it.is_berth());
        let is_a_floor = matches!(self, Self::Ahead(..));
        let worst =
            columns.filter_map(reached).reduce(if is_a_floor { f64::min } else { f64::max })?;
        let is_met = if is_a_floor { worst >= bound } else { worst <= bound };
        let (target, is_ratio) = (self.words(row, bound), !matches!(self, Self::AtMost(_)));
        Some(Verdict {
            row,
            target,
            worst,
            is_ratio,
            met: results.size.is_full().then_some(is_met),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::size::Size;

    fn cold_start_at(size: Size) -> Vec<(f64, Option<bool>)> {
        let mut results = Results::new(size);
        for (column, seconds) in
            [(Column::Ec2, 2.0), (Column::Gce, 3.0), (Lifted, 15.0), (Limit, 2.0)]
        {
            results.add(Row::ColdStart, column, seconds);
        }
        verdicts(&results).iter().map(|verdict| (verdict.worst, verdict.met)).collect()
    }

    #[test]
    fn a_target_is_met_or_missed_by_the_worst_cloud_of_the_same_run() {
        assert_eq!(cold_start_at(Size::FULL), [(5.0, Some(true)), (1.5, Some(false))]);
    }

    #[test]
    fn a_quick_run_gives_ratios_and_no_verdict() {
        assert_eq!(cold_start_at(Size::QUICK), [(5.0, None), (1.5, None)]);
    }
}
