//! Everything that can go wrong, and how often it does.

use std::time::Duration;

use crate::World;

macro_rules! faults {
    ($($group:ident { $($(#[$doc:meta])* $name:ident,)* })*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Fault {
            $($($(#[$doc])* $name,)*)*
        }

        impl Fault {
            $(pub const $group: &[Self] = &[$(Self::$name),*];)*
        }
    };
}

faults! {
    // Each strikes a share of the requests, calls or watch events.
    IN_TRANSIT {
        CrashAfterRequest,
        LateWatchEvent,
        RefusedRequest,
        LostReply,
        LateReply,
        /// The connection breaks at once, and the request takes effect within its timeout.
        LateWrite,
        Throttling,
        RefusedCall,
        /// The outcome is unknown, and the call may reach the cloud within the settling time.
        LostCall,
        SlowOperation,
        /// The provider stops following an operation that goes on.
        AbandonedOperation,
        FailedRead,
        OldRead,
        SlowRead,
        /// The stock controller loses track of an unfinished VolumeAttachment whose pod has left.
        ForgottenAttachment,
        /// A request of recovery waits in Berth's queue for up to five seconds.
        SlowApiServer,
        /// A stopped machine boots just after the cloud has been asked about it.
        BootAfterPowerRead,
    }
    // Each happens at a moment of its own.
    INCIDENTS {
        Crash,
        /// The leader is frozen, and may lose its lease before it wakes.
        LeaderPause,
        /// A restart with credentials that find nothing.
        WrongAccount,
        /// For a while the cloud answers every call with "not found".
        NothingFound,
        DriverLeaseLapse,
        /// Events are skipped, and a list takes their place.
        BrokenWatch,
        /// One kind can be neither listed nor watched.
        LostWatch,
        PowerOff,
        Hibernation,
        Partition,
        /// One or two machines are cut off, and the cloud can neither read nor change them. Their
        /// pods move, and a person may force their disks.
        ZoneOutage,
        StuckUnmount,
        NodeDeleted,
        /// Another machine takes a node's name.
        MachineReplaced,
        DiskPulled,
        DiskMoved,
        DisksSwapped,
        AttachmentDeleted,
        ListingEdited,
        RecordForged,
        ObjectGarbled,
        ClaimUnbound,
        OutOfServiceTaint,
        ForceAnnotation,
        PauseAnnotation,
        /// A machine with a mount is cut off for up to three minutes.
        Hang,
        /// All machines but one lose power at once.
        ZoneLost,
        /// Every machine is cut off at once.
        AllNodesSilent,
        StalledLeaseWatch,
        LostLeaseWatch,
        /// A node's clock jumps by up to a day.
        ClockSkew,
        /// A restart with other parts of recovery on.
        FlagsChanged,
        ContainerRestart,
    }
}

const KINDS: usize = Fault::IN_TRANSIT.len() + Fault::INCIDENTS.len();

pub(crate) struct Faults {
    /// How long a request waits inside Berth before it is refused.
    pub queueing: Duration,
    rates: [f64; KINDS],
    counts: [u64; KINDS],
}

impl Default for Faults {
    fn default() -> Self {
        Self { queueing: Duration::ZERO, rates: [0.0; KINDS], counts: [0; KINDS] }
    }
}

impl Faults {
    pub(crate) fn counts(&self) -> impl Iterator<Item = (Fault, u64)> {
        Fault::IN_TRANSIT.iter().chain(Fault::INCIDENTS).copied().zip(self.counts)
    }
}

impl World {
    pub fn set_queueing(&mut self, time: Duration) {
        self.faults.queueing = time;
    }

    /// The share, from 0 to 1, that one of [`Fault::IN_TRANSIT`] strikes from now on.
    pub fn set_rate(&mut self, fault: Fault, rate: f64) {
        self.faults.rates[fault as usize] = rate;
    }

    pub(crate) fn strikes(&mut self, fault: Fault) -> bool {
        let rate = self.faults.rates[fault as usize];
        let strikes = rate > 0.0 && self.rng.f64() < rate;
        if strikes {
            self.count(fault);
        }
        strikes
    }

    pub(crate) fn count(&mut self, fault: Fault) {
        self.faults.counts[fault as usize] += 1;
        self.trace.line("fault", format_args!("{fault:?}"));
    }
}
