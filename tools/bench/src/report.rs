// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The results as a table and as JSON.

use crate::{
    lab::Conditions,
    rows::{Aim, Kind, Row},
    samples::{Samples, Series},
};
use serde_json::{json, Map, Value};

/// The version of the JSON's layout.
const FORMAT: u32 = 1;

/// At least three significant digits, and no exponent.
fn number(value: f64) -> String {
    let decimals = [100.0, 10.0]
        .iter()
        .filter(|&&bound| value.abs() < bound)
        .count();
    format!("{value:.decimals$}")
}

fn cell(series: Option<&Series>) -> String {
    let Some(series) = series else {
        return String::new();
    };
    let mut text = series.median().map(number).unwrap_or_default();
    if let Some(spread) = series.spread() {
        text += &format!(" ±{:.0}%", spread * 100.0);
    }
    if series.failures > 0 {
        text += &format!(" ({} failed)", series.failures);
    }
    text
}

/// The aims that can be judged.
fn verdicts(row: &Row, samples: &Samples) -> String {
    let texts = row.aims.iter().filter_map(|&(kind, aim)| {
        let verdict = samples.judge(row, kind, aim)?;
        let word = if verdict.met { "meets" } else { "SHORT of" };
        let reached = verdict.reached;
        let text = match aim {
            Aim::Peer(times) => format!("{}x the better peer, {word} {times}x", number(reached)),
            Aim::Over(other, times) => {
                format!("{}x {}, {word} {times}x", number(reached), other.name())
            }
            Aim::Limit(limit, part) | Aim::Own(limit, part) => {
                format!(
                    "{:.0}% of {limit}, {word} {:.0}%",
                    reached * 100.0,
                    part * 100.0
                )
            }
            Aim::AtLeast(bound) => format!("{word} at least {bound}"),
            Aim::AtMost(bound) => format!("{word} at most {bound}"),
        };
        Some(format!("{}: {text}", kind.name()))
    });
    texts.collect::<Vec<_>>().join("; ")
}

impl Conditions {
    pub fn caption(&self) -> String {
        let setting = (self.nice).map_or("the lab's defaults".into(), |nice| {
            format!("guests at nice {nice}")
        });
        format!(
            "{} on {} cores of {}; {setting}; medians of {}",
            self.accelerator, self.cores, self.processor, self.repetitions
        )
    }
}

fn widest<'a>(column: impl Iterator<Item = &'a str>) -> usize {
    column.map(|text| text.chars().count()).max().unwrap_or(0)
}

pub fn table(rows: &[Row], samples: &Samples, conditions: &Conditions) -> String {
    let names = Kind::ALL.map(|kind| kind.name().to_owned());
    let mut lines = vec![("Work", "Unit", names, "Aims".to_owned())];
    lines.extend(rows.iter().map(|row| {
        let cells = Kind::ALL.map(|kind| cell(samples.series(&row.name, kind)));
        (&*row.title, row.unit, cells, verdicts(row, samples))
    }));
    let work_width = widest(lines.iter().map(|line| line.0));
    let unit_width = widest(lines.iter().map(|line| line.1));

    let mut text = format!("{}, ± half the range\n\n", conditions.caption());
    for (work, unit, cells, aims) in &lines {
        let mut line = format!("{work:work_width$}  {unit:unit_width$}  ");
        for (column, cell) in cells.iter().enumerate() {
            let width = widest(lines.iter().map(|line| &*line.2[column]));
            line += &format!("{cell:>width$}  ");
        }
        text += (line + aims).trim_end();
        text.push('\n');
    }
    if conditions.accelerator == "TCG" {
        text += "\nUnder TCG, siw and rxe run emulated while rnic's model runs natively.\n";
    }
    text
}

fn row_json(row: &Row, samples: &Samples) -> Value {
    let devices = Kind::ALL.into_iter().filter_map(|kind| {
        let series = samples.series(&row.name, kind)?;
        let figures = json!({
            "values": series.values,
            "median": series.median(),
            "spread": series.spread(),
            "failures": series.failures,
        });
        Some((kind.name().to_owned(), figures))
    });
    let aims = row.aims.iter().map(|&(kind, aim)| {
        let (against, bound) = match aim {
            Aim::Peer(times) => ("better peer", times),
            Aim::Over(other, times) => (other.name(), times),
            Aim::Limit(limit, part) | Aim::Own(limit, part) => (limit, part),
            Aim::AtLeast(bound) => ("at least", bound),
            Aim::AtMost(bound) => ("at most", bound),
        };
        let (reached, met) = samples
            .judge(row, kind, aim)
            .map(|v| (v.reached, v.met))
            .unzip();
        json!({
            "device": kind.name(),
            "against": against,
            "aim": bound,
            "reached": reached,
            "met": met,
        })
    });
    json!({
        "name": row.name,
        "title": row.title,
        "unit": row.unit,
        "devices": devices.collect::<Map<_, _>>(),
        "aims": aims.collect::<Value>(),
    })
}

pub fn json(rows: &[Row], samples: &Samples, conditions: &Conditions) -> Value {
    json!({
        "format": FORMAT,
        "accelerator": conditions.accelerator,
        "processor": conditions.processor,
        "cores": conditions.cores,
        "nice": conditions.nice,
        "repetitions": conditions.repetitions,
        "rows": rows.iter().map(|row| row_json(row, samples)).collect::<Value>(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missed_aim_and_a_failure_both_show() {
        let mut samples = Samples::default();
        samples.add("host-memcpy-idle", Kind::Rnic, Some(20000.0));
        for (kind, value) in Kind::ALL.into_iter().zip([9000.0, 13000.0, 180.0, 29.0]) {
            samples.add("local-write", kind, Some(value));
        }
        samples.add("local-write", Kind::Rxe, None);
        let rows = crate::rows::all();
        let row = rows.iter().find(|row| row.name == "local-write").unwrap();
        assert_eq!(
            verdicts(row, &samples),
            "rnic: 45% of host-memcpy-idle, SHORT of 60%; rnic-roce: 65% of host-memcpy-idle, meets 60%"
        );
        assert_eq!(
            cell(samples.series(&row.name, Kind::Rxe)),
            "29.0 (1 failed)"
        );
        assert_eq!(row_json(row, &samples)["aims"][0]["met"], false);
    }

    #[test]
    fn roce_is_held_against_rxe_alone() {
        let mut samples = Samples::default();
        samples.add("wire-write", Kind::RnicRoce, Some(294.0));
        samples.add("wire-write", Kind::Rxe, Some(6.0));
        let rows = crate::rows::all();
        let row = rows.iter().find(|row| row.name == "wire-write").unwrap();
        assert_eq!(
            verdicts(row, &samples),
            "rnic-roce: 49.0x rxe, SHORT of 100x"
        );
    }
}
