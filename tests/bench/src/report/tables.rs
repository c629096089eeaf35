//! The results as Markdown tables. One with no rows is `None`.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::once;

use super::Results;
use super::row::rounded;
use super::samples::Samples;
use super::targets::{self, Verdict};
use crate::contender::Column;
use crate::outages::{PATIENCE, Remedy};

type Cells = Vec<String>;

pub(super) fn figures(results: &Results) -> Option<String> {
    let columns: BTreeSet<_> = results.rows.values().flat_map(BTreeMap::keys).collect();
    let verdicts = targets::verdicts(results);
    let rows = results.rows.iter().map(|(row, measured)| {
        let cell = |column: &&Column| measured.get(column).map(|it| row.unit().show_spread(it));
        let cells = columns.iter().map(cell).map(Option::unwrap_or_default);
        let targets: Vec<_> = verdicts.iter().filter(|it| it.row == *row).map(verdict).collect();
        once(row.title(results.size)).chain(cells).chain([targets.join("; ")]).collect()
    });
    let titles = columns.iter().map(|column| column.title());
    let titles = once("Median (least–most)").chain(titles).chain(["Target, and the worst cloud"]);
    table(titles.map(String::from).collect(), rows.collect())
}

fn verdict(Verdict { target, worst, is_ratio, met, .. }: &Verdict) -> String {
    let reached = if *is_ratio { format!(": {}×", rounded(*worst)) } else { String::new() };
    if *met == Some(false) {
        format!("**{target}{reached}, missed**")
    } else {
        format!("{target}{reached}")
    }
}

pub(super) fn outages(results: &Results) -> Option<String> {
    let rows = results.outages.iter().map(|(fault, remedies)| {
        let cell = |(remedy, times): (&Remedy, &Vec<Option<f64>>)| {
            let worst = times.iter().map(|it| it.unwrap_or(f64::INFINITY)).fold(0.0, f64::max);
            let shown = match worst.is_finite() {
                true => format!("{worst:.1} s"),
                false => format!("over {} s", PATIENCE.as_secs()),
            };
            match fault.target(*remedy).filter(|target| worst > target.as_secs_f64()) {
                Some(target) => format!("**{shown}, missed {} s**", target.as_secs()),
                None => shown,
            }
        };
        once(fault.title().into()).chain(remedies.iter().map(cell)).collect()
    });
    let titles = once("The longest outage").chain(Remedy::ALL.map(Remedy::title));
    table(titles.map(String::from).collect(), rows.collect())
}

pub(super) fn growth(results: &Results) -> Option<String> {
    let rows = results.growth.iter().map(|(cost, sizes)| {
        let cells = sizes.values().map(|samples| cost.unit().show_spread(samples));
        let mut medians = sizes.values().rev().map(Samples::median);
        let ratio = medians.next().zip(medians.next()).map(|(last, before)| last / before);
        let ratio = ratio.map(|ratio| format!("{}×", rounded(ratio)));
        once(cost.title().into()).chain(cells).chain(ratio).collect()
    });
    let titles = results.size.growth_nodes.map(|nodes| format!("{nodes} nodes"));
    table(
        once("The state machine alone".into()).chain(titles).chain(["Last step".into()]).collect(),
        rows.collect(),
    )
}

fn table(titles: Cells, rows: Vec<Cells>) -> Option<String> {
    rows.first()?;
    let width = |column: usize| {
        let cells = once(&titles).chain(&rows).filter_map(|cells| cells.get(column));
        cells.map(|cell| cell.chars().count()).max().unwrap_or_default()
    };
    let rule = (0..titles.len()).map(|column| "-".repeat(width(column))).collect();
    let line = |cells: &Cells| {
        let cells = cells.iter().enumerate().map(|(at, cell)| format!("| {cell:0$} ", width(at)));
        cells.chain(["|\n".into()]).collect::<String>()
    };
    Some([&titles, &rule].into_iter().chain(&rows).map(line).collect())
}
