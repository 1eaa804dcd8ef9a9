// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What only the RoCE personality has.

pub mod datagrams;
pub mod multicast;
pub mod paging;
pub mod placement;
pub mod port;
pub mod privilege;
pub mod reliable;
pub mod states;
pub mod unreliable;
pub mod xrc;

use crate::prelude::*;
use std::fs;

/// A number in the port's folder in sysfs.
#[track_caller]
fn port_number(file: &str) -> u64 {
    let text = fs::read_to_string(Device::sysfs().join("ports/1").join(file));
    text.expect(file).trim().parse().expect("a number")
}

/// How far one of the adapter's counters has moved.
pub struct Counter {
    name: &'static str,
    start: u64,
}

impl Counter {
    #[track_caller]
    pub fn start(name: &'static str) -> Self {
        // ib_core would else repeat a reading for 10 ms.
        let lifespan = Device::sysfs().join("ports/1/hw_counters/lifespan");
        fs::write(lifespan, "0").expect("the counters' lifespan");
        let start = Self { name, start: 0 }.gain();
        Self { name, start }
    }

    #[track_caller]
    pub fn gain(&self) -> u64 {
        // Even so it repeats one within a jiffy, which is at most 10 ms.
        std::thread::sleep(std::time::Duration::from_millis(11));
        port_number(&format!("hw_counters/{}", self.name)) - self.start
    }

    #[track_caller]
    fn reaches(&self, gain: u64) {
        until(self.name, || (self.gain() >= gain).then_some(()));
    }
}

/// Both sides: the active one runs `send`, and the passive one sees its adapter drop a packet.
#[track_caller]
fn dropped(side: &Side, send: impl FnOnce()) {
    if side.active {
        side.sync();
        send();
    } else {
        let drops = Counter::start("drops");
        side.sync();
        drops.reaches(1);
    }
    side.sync();
}

fn of_kind(kind: ibv_qp_type) -> Setup {
    Setup::with(|s| s.kind = kind)
}

fn bytes_in(mtu: ibv_mtu) -> usize {
    128 << mtu
}
