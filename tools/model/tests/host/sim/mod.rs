// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The transports on a simulated network: no sockets, and one virtual clock for both adapters.

mod checks;
mod paired;
mod slow;
mod tcp;
mod timeouts;
mod workloads;

use crate::driver::*;
use rnic_model::{Activity, Checks, Device};
use std::{cell::Cell, rc::Rc};
use tcp::{Link, Node, Shared};

const SECOND: Duration = Duration::from_secs(1);
const IPS: [&str; 2] = ["192.0.2.1", "192.0.2.2"];
const LAN: Link = Link {
    latency: Duration::from_micros(100),
    buffer: 64 << 10,
    mss: 1448,
    splits: false,
};

#[derive(Clone)]
struct Sim {
    tcp: Shared,
    /// The model of side 1 is stopped. Its host's TCP goes on.
    frozen: Rc<Cell<bool>>,
    /// The misuse that the adapters look for.
    checks: Checks,
}

impl Sim {
    fn new(link: Link, seed: u64) -> Self {
        Self {
            tcp: Shared::new(link, seed),
            frozen: Rc::default(),
            checks: Checks::default(),
        }
    }

    /// Unconnected QPs at these of the [`IPS`], which are on one adapter if they are the same.
    fn pair_with(&self, at: [usize; 2], crc: bool, shared: bool) -> Pair {
        let ips = at.map(|index| IPS[index].to_owned());
        let host = |node: usize| {
            let mut config = Config::new(MAC);
            config.nets = vec!["192.0.2.0/24".parse().unwrap()];
            config.checks = self.checks;
            config.crc = crc && node == 0;
            let network = Box::new(Node(self.tcp.clone(), node));
            let mut host = Host::attach(Device::with_network(&config, network).unwrap());
            host.bring_up(MODES);
            host.configure(SetOption::ADD_ADDR, &ips[node], 24).unwrap();
            host
        };
        let mut hosts = Vec::from_iter((0..=usize::from(at[0] != at[1])).map(host));
        let now = hosts[hosts.len() - 1].now;
        hosts.iter_mut().for_each(|host| host.now = now);
        self.tcp.lock().advance_to(now);
        Pair::new(self.clone(), hosts, ips, shared)
    }

    fn pair(&self, at: [usize; 2]) -> Pair {
        self.pair_with(at, false, false)
    }

    fn settle(&self, hosts: &mut [Host]) {
        for (node, host) in hosts.iter_mut().enumerate() {
            if !self.tcp.lock().edges[node].is_empty() {
                host.wake();
            }
            host.settle();
        }
    }
}

impl Medium for Sim {
    /// Goes on to the next packet or timer.
    fn run(&mut self, hosts: &mut [Host], most: Duration) {
        let (now, running) = (hosts[0].now, hosts.len() - usize::from(self.frozen.get()));
        self.settle(&mut hosts[..running]);
        let timers = hosts[..running].iter().map(|host| match host.activity {
            Activity::Asleep(time) => time,
            _ => Some(now + timing::WATCH / 2),
        });
        let times = timers.chain([self.tcp.lock().next_arrival()]).flatten();
        let next = times.fold(now + most, Ord::min);
        let next = next.max(now + Duration::from_nanos(1));
        self.tcp.lock().advance_to(next);
        hosts.iter_mut().for_each(|host| host.now = next);
        self.settle(&mut hosts[..running]);
    }
}
