// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Runs jobs in the lab, and answers their probes. `guest.sh` describes the lines that they print.

use crate::{
    host::{self, Model},
    rows::{Kind, Setting},
};
use anyhow::{bail, ensure, Context, Result};
use std::{
    collections::HashMap,
    fs,
    io::{BufRead, BufReader, Read},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
};

const BUILD_NOTHING: &str =
    "--build=cc -O2 -Wall -Werror -shared -fPIC -o nothing.so /opt/rnic/src/tools/bench/nothing.c";

/// The `tools` folder of the checkout.
pub fn tools() -> &'static Path {
    let own = Path::new(env!("CARGO_MANIFEST_DIR"));
    own.parent().unwrap_or(own)
}

/// What every figure must be read with.
pub struct Conditions {
    pub accelerator: String,
    pub processor: String,
    pub cores: usize,
    pub nice: Option<u8>,
    pub repetitions: u8,
}

/// Values by job and field.
pub type Results<'a> = HashMap<(&'a str, String), f64>;

pub struct Lab {
    share: PathBuf,
    nice: Option<u8>,
    accelerator: Option<String>,
}

impl Lab {
    /// `share` is made anew for each run.
    pub fn new(share: PathBuf, nice: Option<u8>) -> Self {
        Self {
            share,
            nice,
            accelerator: None,
        }
    }

    pub fn conditions(&self, repetitions: u8) -> Conditions {
        Conditions {
            accelerator: self.accelerator.as_deref().unwrap_or("none").to_uppercase(),
            processor: host::processor(),
            cores: thread::available_parallelism().map_or(1, usize::from),
            nice: self.nice,
            repetitions,
        }
    }

    /// Runs the jobs in one boot. One that fails has no results.
    pub fn run<'a>(
        &mut self,
        setting: Setting,
        kind: Kind,
        jobs: &[&'a str],
    ) -> Result<Results<'a>> {
        let (guests, options): (_, &[_]) = match setting {
            Setting::Host => {
                let limits = host::limits()?.into_iter();
                return Ok(limits
                    .map(|(field, value)| ((jobs[0], field.into()), value))
                    .collect());
            }
            Setting::OneGuest => (1, &[BUILD_NOTHING]),
            Setting::TwoGuests => (2, &[]),
            Setting::TwoGuestsCrc => (2, &["--model-arg=--crc"]),
            Setting::TwoGuestsUcx => (2, &["--package=ucx-utils"]),
            Setting::NineGuests => (9, &["--memory=512"]),
            Setting::LargeGuest => (1, &["--memory=5120"]),
        };
        fs::create_dir_all(&self.share)?;
        let mut lab = Command::new(tools().join("rnic-lab"))
            .args(["run", "--timeout=900", "--nodes"])
            .arg(vec![kind.name(); guests].join(","))
            .args(options)
            .args(self.nice.map(|nice| format!("--nice={nice}")))
            .arg("--share")
            .arg(&self.share)
            .args(["--", "bash", "/opt/rnic/src/tools/bench/guest.sh"])
            .args(jobs)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .context("starting the lab")?;
        let (stdout, stderr) = lab
            .stdout
            .take()
            .zip(lab.stderr.take())
            .context("no pipes")?;
        let progress = thread::spawn(|| relay_progress(stderr));

        let results = self.collect(stdout, lab.id(), jobs);
        if results.is_err() {
            lab.kill()?;
        }
        let status = lab.wait()?;
        fs::remove_dir_all(&self.share)?;
        let results = results?;
        ensure!(status.success(), "the lab failed ({status})");
        self.accelerator = progress.join().ok().flatten();
        Ok(results)
    }

    fn collect<'a>(&self, output: impl Read, lab: u32, jobs: &[&'a str]) -> Result<Results<'a>> {
        let job = |number: &str| -> Result<_> {
            jobs.get(number.parse::<usize>()?)
                .copied()
                .context("no such job")
        };
        let mut results = Results::new();
        let mut resident_before = 0.0;
        for line in BufReader::new(output).lines() {
            match line?.split(' ').collect::<Vec<_>>()[..] {
                ["result", number, field, value] => {
                    results.insert(
                        (job(number)?, field.into()),
                        value.parse().unwrap_or(f64::NAN),
                    );
                }
                ["probe", number, ref probe @ ..] => {
                    let found = match probe {
                        ["limits"] => host::limits()?.into(),
                        ["unconnected", _] => {
                            resident_before = Model::under(lab)?.resident_kib()?;
                            Vec::new()
                        }
                        ["connected", count] => {
                            let model = Model::under(lab)?;
                            let grown = model.resident_kib()? - resident_before;
                            let each = grown / count.parse::<f64>()?;
                            vec![
                                ("model_memory", each),
                                // Both ends of each connection are in this model.
                                ("model_memory_qp", each / 2.0),
                                ("model_cpu", model.load()?),
                            ]
                        }
                        _ => bail!("a guest asked for the unknown probe {probe:?}"),
                    };
                    for (field, value) in found {
                        results.insert((job(number)?, field.into()), value);
                    }
                    fs::write(self.share.join(probe[0]), "")?;
                }
                ref other => eprintln!("{}", other.join(" ")),
            }
        }
        Ok(results)
    }
}

/// Passes the lab's messages on, and returns the accelerator that they name.
fn relay_progress(messages: impl Read) -> Option<String> {
    let mut accelerator = None;
    for line in BufReader::new(messages).lines().map_while(Result::ok) {
        eprintln!("{line}");
        if line.starts_with("rnic-lab: booting ") {
            accelerator = line.rsplit_once(" with ").map(|(_, name)| name.to_owned());
        }
    }
    accelerator
}
