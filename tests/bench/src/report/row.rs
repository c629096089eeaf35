//! The things that are measured, and their units.

use serde::Serialize;

use super::samples::Samples;
use crate::size::Size;
use crate::work::lone::SLOW_CLOUD;
use crate::work::slow_cloud::{DRAINED_DISKS, SWEPT_SECONDS};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Row {
    Attach,
    Move,
    SlowAttach,
    Polls,
    Lateness,
    Drain,
    AttachAmidHeartbeats,
    HeartbeatRate,
    Burst,
    BurstUnderQuota,
    Writes,
    Events,
    ColdStart,
    PeakMemory,
    ServerProcessor,
    ProcessorAtRest,
    VerificationCalls,
    VerificationTime,
    LongestSlice,
    Takeover,
    LargestColdStart,
    LargestPeakMemory,
    LargestLongestSlice,
    LeaseProcessor,
    LeaseRate,
    LeaseCalls,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Unit {
    Seconds,
    Mebibytes,
    Millicores,
    Percent,
    Count,
}

impl Row {
    pub(crate) fn title(self, size: Size) -> String {
        let (pods, nodes) = (size.burst_pods(), size.burst_nodes);
        match self {
            Self::Attach => "One attach".into(),
            Self::Move => "One move".into(),
            Self::SlowAttach => format!("One attach, cloud takes {} s", SLOW_CLOUD.as_secs()),
            Self::Polls => "Polls in that time".into(),
            Self::AttachAmidHeartbeats => "One attach amid heartbeats".into(),
            Self::HeartbeatRate => "Heartbeats a second there".into(),
            Self::Burst => format!("{pods} pods on {nodes} nodes"),
            Self::BurstUnderQuota => format!("{pods} pods under EC2's quota"),
            Self::Writes => "Writes per attach".into(),
            Self::Events => "Events per attach".into(),
            Self::ColdStart => format!("Cold start, {} nodes", size.large_nodes),
            Self::PeakMemory => "Peak memory".into(),
            Self::ProcessorAtRest => "CPU at rest".into(),
            Self::VerificationCalls => "Calls per verification".into(),
            Self::Lateness => {
                format!("The end of an operation of 1 to {SWEPT_SECONDS} s is seen late by")
            }
            Self::Drain => {
                format!("Drain of {DRAINED_DISKS} disks, cloud takes {} s", SLOW_CLOUD.as_secs())
            }
            Self::ServerProcessor => "API server CPU for the start and the watches".into(),
            Self::VerificationTime => "One verification takes".into(),
            Self::LongestSlice => "Longest pause of the reconciler, at most".into(),
            Self::Takeover => "The standby has attached, after a kill".into(),
            Self::LargestColdStart => format!("Cold start, {} nodes", size.largest_nodes),
            Self::LargestPeakMemory => "Peak memory there".into(),
            Self::LargestLongestSlice => "Longest pause there, at most".into(),
            Self::LeaseProcessor => format!("CPU to watch {} Leases", size.largest_nodes),
            Self::LeaseRate => "Renewals a second there".into(),
            Self::LeaseCalls => "Cloud calls there".into(),
        }
    }

    pub(crate) fn unit(self) -> Unit {
        match self {
            Self::Attach
            | Self::Move
            | Self::SlowAttach
            | Self::AttachAmidHeartbeats
            | Self::Burst
            | Self::BurstUnderQuota
            | Self::Drain
            | Self::ServerProcessor
            | Self::VerificationTime
            | Self::LongestSlice
            | Self::Takeover
            | Self::LargestColdStart
            | Self::LargestLongestSlice
            | Self::ColdStart => Unit::Seconds,
            Self::Lateness => Unit::Percent,
            Self::PeakMemory | Self::LargestPeakMemory => Unit::Mebibytes,
            Self::ProcessorAtRest | Self::LeaseProcessor => Unit::Millicores,
            Self::Polls
            | Self::HeartbeatRate
            | Self::Writes
            | Self::Events
            | Self::VerificationCalls
            | Self::LeaseRate
            | Self::LeaseCalls => Unit::Count,
        }
    }
}

impl Unit {
    pub(crate) fn show(self, value: f64) -> String {
        let (scale, symbol) = self.scale_for(value);
        format!("{}{symbol}", rounded(value * scale))
    }

    /// The median, then the least and the most if they differ.
    pub(crate) fn show_spread(self, samples: &Samples) -> String {
        let ((least, most), median) = (samples.range(), samples.median());
        let [least, most] = [least, most].map(|value| rounded(value * self.scale_for(median).0));
        let median = self.show(median);
        if least == most { median } else { format!("{median} ({least}–{most})") }
    }

    fn scale_for(self, value: f64) -> (f64, &'static str) {
        match self {
            Self::Seconds if value < 0.001 => (1e6, " µs"),
            Self::Seconds if value < 1.0 => (1e3, " ms"),
            Self::Seconds => (1.0, " s"),
            Self::Mebibytes => (1.0, " MiB"),
            Self::Millicores => (1.0, " mCPU"),
            Self::Percent => (1.0, "%"),
            Self::Count => (1.0, ""),
        }
    }
}

/// To three significant digits, or a whole number.
pub(crate) fn rounded(value: f64) -> String {
    let decimals = [100.0, 10.0].into_iter().filter(|bound| value < *bound).count();
    format!("{value:.0$}", if value.fract() == 0.0 { 0 } else { decimals })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spread_is_shown_in_the_unit_of_its_median() {
        let mut samples = Samples::default();
        [0.01234, 0.7, 1.25].into_iter().for_each(|value| samples.push(value));
        assert_eq!(Unit::Seconds.show_spread(&samples), "700 ms (12.3–1250)");
    }
}
