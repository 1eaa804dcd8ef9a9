// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Measurements of the host: its own limits, and what the model takes of it.

use anyhow::{Context, Result};
use std::{
    fs,
    hint::black_box,
    io::{self, Read, Write},
    net::{Ipv4Addr, TcpListener, TcpStream},
    thread,
    time::{Duration, Instant},
};

const MIB: usize = 1 << 20;
const SPAN: Duration = Duration::from_secs(2);

/// How often per second `step` can run.
fn rate(mut step: impl FnMut() -> io::Result<()>) -> io::Result<f64> {
    let (start, mut steps) = (Instant::now(), 0.0);
    while start.elapsed() < SPAN {
        step()?;
        steps += 1.0;
    }
    Ok(steps / start.elapsed().as_secs_f64())
}

fn memcpy() -> io::Result<f64> {
    let (from, mut to) = (vec![1u8; MIB], vec![2u8; MIB]);
    rate(|| {
        black_box(&mut to).copy_from_slice(black_box(&from));
        Ok(())
    })
}

fn tcp() -> io::Result<f64> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let mut sender = TcpStream::connect(listener.local_addr()?)?;
    let (mut receiver, _) = listener.accept()?;
    receiver.set_read_timeout(Some(10 * SPAN))?;
    // It ends when the receiver is closed.
    thread::spawn(move || {
        let data = vec![1; MIB];
        while sender.write_all(&data).is_ok() {}
    });
    let mut data = vec![0; MIB];
    rate(|| receiver.read_exact(&mut data))
}

/// What the host can do with buffers of 1 MiB now, in MiB/s.
pub fn limits() -> Result<[(&'static str, f64); 2]> {
    let tcp = tcp().context("measuring TCP on loopback")?;
    Ok([("memcpy", memcpy()?), ("tcp", tcp)])
}

/// The value of a `key: value` line in a file of `/proc`.
fn field(path: &str, key: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    let (_, value) = fields.find(|(name, _)| name.trim() == key)?;
    Some(value.trim().into())
}

pub fn processor() -> String {
    field("/proc/cpuinfo", "model name").unwrap_or("unknown".into())
}

fn status(pid: u32, key: &str) -> Option<String> {
    field(&format!("/proc/{pid}/status"), key)
}

/// A running `rnic-model`.
pub struct Model(u32);

impl Model {
    /// The one that the process `lab` has started.
    pub fn under(lab: u32) -> Result<Self> {
        let parent = |&pid: &u32| status(pid, "PPid")?.parse().ok();
        fs::read_dir("/proc")?
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
            .filter(|&pid| status(pid, "Name").is_some_and(|name| name == "rnic-model"))
            .find(|&pid| std::iter::successors(Some(pid), parent).any(|pid| pid == lab))
            .map(Self)
            .context("the lab has no model")
    }

    /// Its own memory. The guest's is shared, and counts elsewhere.
    pub fn resident_kib(&self) -> Result<f64> {
        let size = status(self.0, "RssAnon").context("the model has ended")?;
        Ok(size.trim_end_matches(" kB").parse()?)
    }

    fn cpu_seconds(&self) -> Result<f64> {
        // The time in user and in kernel mode, in hundredths of a second.
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.0))?;
        let times = stat.split(' ').skip(13).take(2).map(str::parse::<f64>);
        Ok(times.sum::<Result<f64, _>>()? / 100.0)
    }

    /// The percentage of a core that it takes during the next few seconds.
    pub fn load(&self) -> Result<f64> {
        let (before, span) = (self.cpu_seconds()?, 2 * SPAN);
        thread::sleep(span);
        Ok((self.cpu_seconds()? - before) / span.as_secs_f64() * 100.0)
    }
}
