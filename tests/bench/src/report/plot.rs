//! The rows that have a baseline, as bars from zero with a line for the spread.

use std::error::Error;
use std::path::Path;

use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::{Results, Row};
use crate::contender::Column;

const ROWS: [Row; 6] =
    [Row::Attach, Row::Move, Row::Burst, Row::ColdStart, Row::PeakMemory, Row::ProcessorAtRest];
const FONT: &str = "sans-serif";
/// In pixels, within a panel.
const BARS_FROM: i32 = 130;
const LONGEST_BAR: f64 = 230.0;
const BAR_PITCH: i32 = 22;

type Drawn = Result<(), Box<dyn Error>>;

pub(super) fn draw(results: &Results, file: &Path) -> Drawn {
    let page = SVGBackend::new(file, (900, 600)).into_drawing_area();
    page.fill(&WHITE)?;
    let rows = ROWS.into_iter().filter(|row| results.rows.contains_key(row));
    for (panel, row) in page.split_evenly((3, 2)).iter().zip(rows) {
        draw_row(panel, results, row)?;
    }
    Ok(page.present()?)
}

fn draw_row(panel: &DrawingArea<SVGBackend<'_>, Shift>, results: &Results, row: Row) -> Drawn {
    let label = |side| TextStyle::from((FONT, 15)).pos(Pos::new(side, VPos::Center));
    let columns = &results.rows[&row];
    let most = columns.values().map(|samples| samples.range().1).fold(f64::MIN_POSITIVE, f64::max);
    let x_of = |value: f64| BARS_FROM + (value / most * LONGEST_BAR).ceil() as i32;

    let heading = TextStyle::from((FONT, 18, FontStyle::Bold));
    panel.draw_text(&row.title(results.size), &heading, (12, 12))?;
    for ((column, samples), y) in columns.iter().zip((2..).map(|line| line * BAR_PITCH + 4)) {
        let (median, (least, most)) = (samples.median(), samples.range());
        panel.draw_text(column.title(), &label(HPos::Right), (BARS_FROM - 8, y))?;
        let corners = [(BARS_FROM, y - 8), (x_of(median), y + 8)];
        panel.draw(&Rectangle::new(corners, colour(*column).filled()))?;
        panel.draw(&PathElement::new([(x_of(least), y), (x_of(most), y)], BLACK))?;
        panel.draw_text(&row.unit().show(median), &label(HPos::Left), (x_of(most) + 6, y))?;
    }
    Ok(())
}

fn colour(column: Column) -> RGBColor {
    match column {
        Column::Ec2 | Column::Azure | Column::ScaleSet | Column::Gce => RGBColor(0, 114, 178),
        Column::Shipped | Column::Lifted => RGBColor(230, 159, 0),
        Column::Limit => RGBColor(160, 160, 160),
    }
}
