// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Measures rnic beside siw, rxe and the host's own limits.
//!
//! [`rows`] says what is measured and what is aimed for. [`lab`] boots the guests that run
//! `guest.sh`, and [`host`] measures the host when they ask. [`report`] and [`chart`] show it.

mod chart;
mod host;
mod lab;
mod report;
mod rows;
mod samples;

use anyhow::{ensure, Context, Result};
use clap::{value_parser, Parser};
use lab::Lab;
use rows::{Kind, Row};
use samples::Samples;
use std::{collections::BTreeMap, fs, path::PathBuf};

/// Measures both of rnic's personalities beside siw, rxe and the host's own limits. Run it on an
/// idle machine.
#[derive(Parser)]
#[command(name = "rnic-bench", version)]
struct Options {
    /// Measure only the rows whose names start like this [default: all]
    #[arg(value_name = "ROW")]
    rows: Vec<String>,
    /// The devices to measure, separated by commas
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    #[arg(default_value = "rnic,rnic-roce,siw,rxe")]
    devices: Vec<Kind>,
    /// How often to measure each row on each device
    #[arg(long, value_name = "N", default_value_t = 5)]
    #[arg(value_parser = value_parser!(u8).range(1..))]
    repetitions: u8,
    /// Measure each row once
    #[arg(long, conflicts_with = "repetitions")]
    quick: bool,
    /// Give the lab this --nice, for every device [default: the lab's]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(..=19))]
    nice: Option<u8>,
    /// Where to put results.json and the charts [default: tools/target/bench]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// List the rows, and measure nothing
    #[arg(long)]
    list: bool,
}

fn select(mut rows: Vec<Row>, prefixes: &[String]) -> Result<Vec<Row>> {
    for prefix in prefixes {
        let known = rows.iter().any(|row| row.name.starts_with(prefix));
        ensure!(known, "no row starts with '{prefix}'; see --list");
    }
    rows.retain(|row| prefixes.is_empty() || prefixes.iter().any(|p| row.name.starts_with(p)));
    Ok(rows)
}

/// Measures every row once on every device. Each device's turn follows the other's closely, so
/// that a drift in the host's speed touches all alike.
fn round(lab: &mut Lab, rows: &[Row], devices: &[Kind], samples: &mut Samples) -> Result<()> {
    let mut settings = BTreeMap::<_, Vec<_>>::new();
    for row in rows {
        settings.entry(row.setting).or_default().push(row);
    }
    for (setting, rows) in settings {
        for &kind in devices {
            let rows = rows.iter().filter(|row| row.applies_to(kind));
            let mut jobs: Vec<_> = rows.clone().map(|row| row.job.as_str()).collect();
            jobs.sort_unstable();
            jobs.dedup();
            if jobs.is_empty() {
                continue;
            }
            let results = lab.run(setting, kind, &jobs)?;
            for row in rows {
                let value = results.get(&(row.job.as_str(), row.field.to_owned()));
                samples.add(&row.name, kind, value.copied());
            }
        }
    }
    Ok(())
}

fn main() -> Result<()> {
    let options = Options::parse();
    let rows = select(rows::all(), &options.rows)?;
    if options.list {
        for row in &rows {
            println!("{:<28} {}, {}", row.name, row.title, row.unit);
        }
        return Ok(());
    }
    let out = options.out.unwrap_or(lab::tools().join("target/bench"));
    let in_out = || format!("--out: {}", out.display());
    fs::create_dir_all(&out).with_context(in_out)?;

    let mut lab = Lab::new(
        out.join(format!("share.{}", std::process::id())),
        options.nice,
    );
    let mut samples = Samples::default();
    let rounds = if options.quick {
        1
    } else {
        options.repetitions
    };
    for number in 1..=rounds {
        eprintln!("rnic-bench: round {number} of {rounds}");
        round(&mut lab, &rows, &options.devices, &mut samples)?;
        // An interrupted run keeps its finished rounds.
        let json = report::json(&rows, &samples, &lab.conditions(number));
        fs::write(out.join("results.json"), format!("{json:#}\n")).with_context(in_out)?;
    }
    for (file, chart) in chart::all(&rows, &samples, &lab.conditions(rounds)) {
        fs::write(out.join(file), chart).with_context(in_out)?;
    }
    print!(
        "{}",
        report::table(&rows, &samples, &lab.conditions(rounds))
    );
    eprintln!("rnic-bench: the results are in {}", out.display());
    ensure!(
        samples.failures() == 0,
        "measurements failed: {}",
        samples.failures()
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_are_chosen_by_prefix() {
        let chosen = select(rows::all(), &["nvme-r".into()]).unwrap();
        let names: Vec<_> = chosen.iter().map(|row| &row.name).collect();
        assert_eq!(
            names,
            ["nvme-read", "nvme-read-interrupts", "nvme-read-loop"]
        );
        assert!(select(rows::all(), &["nvme".into(), "nope".into()]).is_err());
    }
}
