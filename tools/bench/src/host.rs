// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The host's own limits.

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

pub fn processor() -> String {
    let text = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    let name = fields.find(|(key, _)| key.trim() == "model name");
    name.map_or("unknown", |(_, value)| value.trim()).into()
}
