//! The suite that every provider passes, on each kind of VM, with every quirk off and on.

use berth_contract::{Fixture, TestHost};
use berth_provider::BudgetSettings;
use berth_sim::{Quirks, VmKind};

use crate::support::Azure;

async fn fixture(kind: VmKind, quirks: Quirks) -> Fixture {
    // With half of its list quota, one scale set of 1,000 would take a minute.
    let settings = BudgetSettings { read_share: 1.0, ..BudgetSettings::default() };
    Azure::start(kind, quirks, TestHost::with_settings(settings)).await.fixture
}

macro_rules! suites {
    ($($name:ident: $kind:ident, $quirks:ident;)*) => {$(
        mod $name {
            use super::*;

            async fn azure() -> Fixture {
                fixture(VmKind::$kind, Quirks::$quirks()).await
            }

            berth_contract::suite!(azure);
        }
    )*};
}

suites! {
    standalone: Standalone, none;
    standalone_with_quirks: Standalone, all;
    uniform: Uniform, none;
    uniform_with_quirks: Uniform, all;
    flexible: Flexible, none;
    flexible_with_quirks: Flexible, all;
}
