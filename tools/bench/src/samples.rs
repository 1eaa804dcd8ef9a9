// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The measured values, and how they compare with the aims.

use crate::rows::{Aim, Kind, Row};
use std::collections::BTreeMap;

/// The measurements of one row on one device.
#[derive(Default)]
pub struct Series {
    /// In rising order.
    pub values: Vec<f64>,
    pub failures: usize,
}

impl Series {
    pub fn median(&self) -> Option<f64> {
        let count = self.values.len();
        Some((self.values.get(count / 2)? + self.values[(count - 1) / 2]) / 2.0)
    }

    /// Half the range, as a part of the median.
    pub fn spread(&self) -> Option<f64> {
        let median = self
            .median()
            .filter(|&m| m != 0.0 && self.values.len() > 1)?;
        Some((self.values.last()? - self.values[0]) / 2.0 / median)
    }
}

#[derive(Default)]
pub struct Samples(BTreeMap<(String, Kind), Series>);

/// What rnic reached, in the terms of an aim.
#[derive(Debug, PartialEq)]
pub struct Verdict {
    pub reached: f64,
    pub met: bool,
}

impl Samples {
    /// Adds a value, or the failure to get one.
    pub fn add(&mut self, row: &str, kind: Kind, value: Option<f64>) {
        let series = self.0.entry((row.into(), kind)).or_default();
        match value.filter(|value| value.is_finite()) {
            Some(value) => series.values.push(value),
            None => series.failures += 1,
        }
        series.values.sort_by(f64::total_cmp);
    }

    pub fn series(&self, row: &str, kind: Kind) -> Option<&Series> {
        self.0.get(&(row.into(), kind))
    }

    pub fn median(&self, row: &str, kind: Kind) -> Option<f64> {
        self.series(row, kind)?.median()
    }

    pub fn failures(&self) -> usize {
        self.0.values().map(|series| series.failures).sum()
    }

    /// `None` if something that the aim refers to has not been measured.
    pub fn judge(&self, row: &Row, kind: Kind, aim: Aim) -> Option<Verdict> {
        let ours = self.median(&row.name, kind)?;
        let lead_over = |peer| {
            let theirs = self.median(&row.name, peer)?;
            Some(match row.lower_is_better() {
                true => theirs / ours,
                false => ours / theirs,
            })
        };
        let (reached, met) = match aim {
            Aim::Peer(times) => {
                let lead = lead_over(Kind::Siw)?.min(lead_over(Kind::Rxe)?);
                (lead, lead >= times)
            }
            Aim::Over(other, times) => {
                let lead = lead_over(other)?;
                (lead, lead >= times)
            }
            Aim::Limit(limit, part) => {
                let reached = ours / self.median(limit, Kind::Rnic)?;
                (reached, reached >= part)
            }
            Aim::Own(other, part) => {
                let reached = ours / self.median(other, kind)?;
                (reached, reached >= part)
            }
            Aim::AtLeast(bound) => (ours, ours >= bound),
            Aim::AtMost(bound) => (ours, ours <= bound),
        };
        reached.is_finite().then_some(Verdict { reached, met })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(name: &str, values: [Option<f64>; 3]) -> Option<Verdict> {
        let mut samples = Samples::default();
        for (kind, value) in [Kind::Rnic, Kind::Siw, Kind::Rxe].into_iter().zip(values) {
            samples.add(name, kind, value);
        }
        let rows = crate::rows::all();
        let row = rows.iter().find(|row| row.name == name).unwrap();
        samples.judge(row, Kind::Rnic, row.aims.last().unwrap().1)
    }

    #[test]
    fn the_median_and_spread_leave_failures_out() {
        let mut samples = Samples::default();
        for value in [
            Some(9.0),
            None,
            Some(1.0),
            Some(3.0),
            Some(f64::NAN),
            Some(5.0),
        ] {
            samples.add("row", Kind::Siw, value);
        }
        let series = samples.series("row", Kind::Siw).unwrap();
        assert_eq!((series.median(), series.spread()), (Some(4.0), Some(1.0)));
        assert_eq!(samples.failures(), 2);
    }

    #[test]
    fn rnic_is_held_against_the_better_peer() {
        let verdict = |reached, met| Some(Verdict { reached, met });
        let values = [Some(10.0), Some(20.0), Some(40.0)];
        assert_eq!(judge("nvme-read", values), verdict(0.25, false));
        assert_eq!(judge("local-latency-send", values), verdict(2.0, false));
        let values = [Some(2.0), Some(20.0), Some(40.0)];
        assert_eq!(judge("local-latency-send", values), verdict(10.0, true));
    }

    #[test]
    fn there_is_no_verdict_without_both_peers() {
        assert_eq!(judge("nvme-read", [Some(9.0), Some(1.0), None]), None);
    }
}
