// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Bandwidth and latency against message size, as SVG with two logarithmic axes.

use crate::{
    lab::Conditions,
    rows::{Curve, Kind, Row, SIZES},
    samples::Samples,
};

/// The edges of the plot, in a picture of 640 by 400.
const LEFT: f64 = 70.0;
const RIGHT: f64 = 570.0;
const TOP: f64 = 60.0;
const BOTTOM: f64 = 350.0;

/// In the order of [`Kind::ALL`].
const COLOURS: [&str; Kind::ALL.len()] = ["#0072b2", "#cc79a7", "#d55e00", "#009e73"];

/// A device's points: sizes and values.
type Line = (Kind, Vec<(u32, f64)>);

/// The charts that have been measured, with their file names.
pub fn all(
    rows: &[Row],
    samples: &Samples,
    conditions: &Conditions,
) -> Vec<(&'static str, String)> {
    let charts = [
        (
            Curve::Bandwidth,
            "bandwidth.svg",
            "RDMA WRITE bandwidth in one guest, MiB/s",
        ),
        (
            Curve::Latency,
            "latency.svg",
            "RDMA READ latency in one guest, µs",
        ),
    ];
    let drawn = charts.into_iter().filter_map(|(curve, file, title)| {
        let lines = Kind::ALL.map(|kind| {
            let points = rows.iter().filter_map(|row| {
                let (_, size) = row.point.filter(|point| point.0 == curve)?;
                Some((size, samples.median(&row.name, kind).filter(|&v| v > 0.0)?))
            });
            (kind, points.collect())
        });
        Some((file, draw(title, &conditions.caption(), &lines)?))
    });
    drawn.collect()
}

fn text(x: f64, y: f64, style: &str, words: &str) -> String {
    let words = words.replace('&', "&amp;").replace('<', "&lt;");
    format!(r#"<text x="{x:.1}" y="{y:.1}" {style}>{words}</text>"#)
}

fn draw(title: &str, caption: &str, lines: &[Line]) -> Option<String> {
    let decades = lines
        .iter()
        .flat_map(|(_, points)| points)
        .map(|point| point.1.log10());
    let low = decades.clone().min_by(f64::total_cmp)?.floor();
    let high = decades.max_by(f64::total_cmp)?.floor() + 1.0;
    let y = |decade: f64| BOTTOM - (decade - low) / (high - low) * (BOTTOM - TOP);
    let [first, last] = [SIZES[0], SIZES[SIZES.len() - 1]].map(|(size, _)| f64::from(size));
    let x = |size: u32| LEFT + (f64::from(size) / first).log(last / first) * (RIGHT - LEFT);

    let (centred, right) = (r#"text-anchor="middle""#, r#"text-anchor="end""#);
    let mut parts = vec![
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 400""#.into(),
        r#"font-family="sans-serif" font-size="12">"#.into(),
        r#"<rect width="640" height="400" fill="white"/>"#.into(),
        text(LEFT, 24.0, r#"font-size="15" font-weight="bold""#, title),
        text(LEFT, 42.0, r#"fill="dimgray""#, caption),
        text((LEFT + RIGHT) / 2.0, 390.0, centred, "Message size, bytes"),
    ];
    for decade in low as i32..=high as i32 {
        let y = y(decade.into());
        parts.push(format!(
            r#"<path d="M{LEFT} {y:.1}H{RIGHT}" stroke="gainsboro"/>"#
        ));
        parts.push(text(
            LEFT - 8.0,
            y + 4.0,
            right,
            &10f64.powi(decade).to_string(),
        ));
    }
    parts.extend(SIZES.map(|(size, label)| text(x(size), BOTTOM + 18.0, centred, label)));

    // The peers' lines may meet, so each name keeps clear of those before it.
    let mut names: Vec<f64> = Vec::new();
    for ((kind, points), colour) in lines.iter().zip(COLOURS) {
        let places: Vec<_> = points
            .iter()
            .map(|&(size, v)| (x(size), y(v.log10())))
            .collect();
        let Some(&(end, mut level)) = places.last() else {
            continue;
        };
        let path: Vec<_> = places
            .iter()
            .map(|(x, y)| format!("{x:.1},{y:.1}"))
            .collect();
        parts.push(format!(
            r#"<polyline points="{}" fill="none" stroke="{colour}" stroke-width="2"/>"#,
            path.join(" ")
        ));
        let dot =
            |(x, y): &_| format!(r#"<circle cx="{x:.1}" cy="{y:.1}" r="3" fill="{colour}"/>"#);
        parts.extend(places.iter().map(dot));
        while names.iter().any(|other| (other - level).abs() < 12.0) {
            level += 1.0;
        }
        names.push(level);
        parts.push(text(
            end + 10.0,
            level + 4.0,
            &format!(r#"fill="{colour}""#),
            kind.name(),
        ));
    }
    parts.push("</svg>\n".into());
    Some(parts.join("\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn points_land_on_logarithmic_axes() {
        let line = (Kind::Rnic, vec![(64, 1.0), (8192, 10.0)]);
        let svg = draw("", "R&D", &[line]).unwrap();
        assert!(svg.contains(r#"points="70.0,350.0 320.0,205.0""#), "{svg}");
        assert!(svg.contains("R&amp;D"));
        assert_eq!(draw("", "", &[(Kind::Siw, Vec::new())]), None);
    }
}
