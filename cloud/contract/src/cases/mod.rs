//! The behaviours, each a function that [`suite!`](crate::suite) turns into a test.

mod attach;
mod detach;
mod faults;
mod power_off;
mod reads;

pub use attach::*;
pub use detach::*;
pub use faults::*;
pub use power_off::*;
pub use reads::*;

use berth_sim::Machine;
use berth_state::Outcome;
use futures::future::join;

use crate::{Fixture, eventually};

fn machine(f: &Fixture, name: &str) -> Machine {
    f.cloud.add_machine(name, 8)
}

/// Holds the operation that `work` starts for as long as `meanwhile` takes, and checks that `work`
/// ends only after the release.
async fn while_held(
    f: &Fixture,
    work: impl Future<Output = Outcome>,
    meanwhile: impl Future<Output = ()>,
) -> Outcome {
    f.cloud.hold_operations(true);
    let work = async {
        let outcome = work.await;
        assert_eq!(f.cloud.operations_pending(), 0, "too early: {outcome:?}");
        outcome
    };
    let release = async {
        eventually(async || f.cloud.operations_pending() > 0).await;
        meanwhile.await;
        f.cloud.hold_operations(false);
    };
    join(work, release).await.0
}

/// Waits until the provider has had a few looks at the cloud.
async fn several_reads(f: &Fixture) {
    let before = f.reads();
    eventually(async || f.reads() >= before + 3).await;
}
