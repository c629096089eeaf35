//! Rate quotas, which come back whole on the minute rather than little by little.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use super::{
    error::{Error, Result},
    request::Request,
    spec::QuotaGroup,
};

const MINUTE: Duration = Duration::from_mins(1);
/// `filtered_list_cost_overhead`: a filter that discards more rows than this is charged for them.
const FREE_ROWS: u32 = 10_000;
const ROWS_PER_MINUTE: u32 = 750_000;

#[derive(PartialEq, Eq, Hash)]
struct Account {
    project: String,
    /// `None` for calls that name no zone or region.
    region: Option<String>,
    group: QuotaGroup,
}

/// Minutes count from the simulator's start, so that no test depends on the time of day.
pub(super) struct Quotas {
    pub(super) limits: HashMap<QuotaGroup, u32>,
    spent: HashMap<Account, u32>,
    /// By project and region.
    rows_discarded: HashMap<(String, Option<String>), u32>,
    minute_ends: Instant,
}

impl Default for Quotas {
    fn default() -> Self {
        let limits =
            [(QuotaGroup::Reads, 1500), (QuotaGroup::HeavyReads, 750), (QuotaGroup::Writes, 1500)];
        Self {
            limits: limits.into(),
            spent: HashMap::new(),
            rows_discarded: HashMap::new(),
            minute_ends: Instant::now() + MINUTE,
        }
    }
}

impl Quotas {
    pub(super) fn charge(&mut self, request: &Request, group: QuotaGroup) -> Result<()> {
        while self.minute_ends <= Instant::now() {
            self.minute_ends += MINUTE;
            self.spent.clear();
            self.rows_discarded.clear();
        }
        let region = request.region().map(str::to_owned);
        let account = Account { project: request.project.clone(), region, group };
        let spent = self.spent.entry(account).or_default();
        if self.limits.get(&group).is_some_and(|limit| *spent >= *limit) {
            return Err(Error::over_quota());
        }
        *spent += 1;
        Ok(())
    }

    /// For a listing that has just been [charged](Self::charge) as a call.
    pub(super) fn charge_for_filter(&mut self, request: &Request, rows: u32) -> Result<()> {
        let account = (request.project.clone(), request.region().map(str::to_owned));
        let discarded = self.rows_discarded.entry(account).or_default();
        if rows > FREE_ROWS {
            let total = discarded.checked_add(rows).filter(|total| *total <= ROWS_PER_MINUTE);
            *discarded = total.ok_or_else(Error::over_quota)?;
        }
        Ok(())
    }

    pub(super) fn end_minute(&mut self) {
        self.minute_ends = Instant::now();
    }
}
