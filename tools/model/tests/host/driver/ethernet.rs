// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A simulated Ethernet between any number of adapters, which logs frames and mistreats them.

use super::*;
use rnic_model::port::{Claim, Ethernet};
use std::{
    collections::VecDeque,
    mem,
    os::fd::BorrowedFd,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

/// The frames that one poll shows to an adapter.
const BATCH: usize = 64;

/// A frame on its way.
pub struct Flight {
    pub frame: Vec<u8>,
    /// A copy arrives for each, so much later than it should.
    pub delays: Vec<Duration>,
}

type Rule = Box<dyn FnMut(&Packet, &mut Flight) + Send>;

#[derive(Default)]
pub struct Port {
    mac: [u8; 6],
    queue: VecDeque<Vec<u8>>,
    queued: usize,
    /// The most bytes that were ever queued.
    pub most_queued: usize,
    /// When the link takes another frame.
    free: Option<Instant>,
    /// A flush has left frames behind, so the port asks for a poll when the link is free.
    blocked: bool,
    arrived: VecDeque<Vec<u8>>,
    /// The frames that the adapter has passed on to its guest.
    pub passed: Vec<Vec<u8>>,
}

pub struct Segment {
    now: Instant,
    /// One way.
    pub latency: Duration,
    /// The time for which each frame occupies its sender's link.
    pub pace: Duration,
    /// A port has room while fewer bytes than this are queued.
    pub room: usize,
    pub ports: Vec<Port>,
    /// What the adapters have sent.
    log: Vec<Packet>,
    /// How many of those had a wrong ICRC.
    pub spoiled: usize,
    rules: Vec<Rule>,
    /// By the time of arrival, and then in order. Each has the port that it is for.
    flying: BTreeMap<(Instant, u64), (usize, Vec<u8>)>,
    serial: u64,
}

impl Segment {
    fn flush(&mut self, node: usize) -> bool {
        let before = self.ports[node].queued;
        while self.ports[node].free.is_none_or(|time| time <= self.now) {
            let port = &mut self.ports[node];
            let Some(frame) = port.queue.pop_front() else {
                break;
            };
            port.queued -= frame.len();
            port.free = Some(self.now + self.pace);
            self.carry(node, frame);
        }
        let port = &mut self.ports[node];
        port.blocked = port.queued > 0;
        port.queued < before
    }

    fn carry(&mut self, from: usize, frame: Vec<u8>) {
        let (packet, intact) = Packet::parse(&frame);
        let delays = vec![Duration::ZERO];
        let mut flight = Flight { frame, delays };
        for rule in &mut self.rules {
            rule(&packet, &mut flight);
        }
        for (node, port) in self.ports.iter().enumerate() {
            if node != from && (packet.to_mac == port.mac || packet.to_mac[0] & 1 == 1) {
                for delay in &flight.delays {
                    self.serial += 1;
                    let key = (self.now + self.latency + *delay, self.serial);
                    self.flying.insert(key, (node, flight.frame.clone()));
                }
            }
        }
        self.spoiled += usize::from(!intact);
        self.log.push(packet);
    }

    fn next_event(&self) -> Option<Instant> {
        let blocked = self.ports.iter().filter(|port| port.blocked);
        let arrival = self.flying.first_key_value().map(|(key, _)| key.0);
        blocked.filter_map(|port| port.free).chain(arrival).min()
    }

    fn advance_to(&mut self, now: Instant) {
        self.now = now;
        while let Some(first) = self.flying.first_entry().filter(|e| e.key().0 <= now) {
            let (node, frame) = first.remove();
            self.ports[node].arrived.push_back(frame);
        }
    }

    /// Whether a real port's descriptor would be readable.
    fn is_ready(&self, node: usize) -> bool {
        let port = &self.ports[node];
        !port.arrived.is_empty() || (port.blocked && port.free <= Some(self.now))
    }
}

#[derive(Clone)]
pub struct Wire(Arc<Mutex<Segment>>);

impl Wire {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Segment {
            now: Instant::now(),
            latency: Duration::from_micros(10),
            pace: Duration::ZERO,
            room: usize::MAX,
            ports: Vec::new(),
            log: Vec::new(),
            spoiled: 0,
            rules: Vec::new(),
            flying: BTreeMap::new(),
            serial: 0,
        })))
    }

    pub fn lock(&self) -> MutexGuard<'_, Segment> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A RoCE adapter on the next port, which has not been started.
    pub fn attach(&self) -> Host {
        let node = self.lock().ports.len();
        let mac = mac_of(node);
        let port = Port::default();
        self.lock().ports.push(Port { mac, ..port });
        let config = with!(Config::new(mac), protocol = Protocol::Roce);
        let device = Device::with_ethernet(&config, Box::new(Plug(self.clone(), node)));
        let mut host = Host::attach(device.unwrap());
        host.now = self.lock().now;
        host
    }

    /// Has `rule` decide the fate of each frame from now on, after the earlier rules.
    pub fn rule(&self, rule: impl FnMut(&Packet, &mut Flight) + Send + 'static) {
        self.lock().rules.push(Box::new(rule));
    }

    /// Loses the next `count` packets that match.
    pub fn lose(&self, mut count: usize, matches: impl Fn(&Packet) -> bool + Send + 'static) {
        self.rule(move |packet, flight| {
            if count > 0 && matches(packet) {
                count -= 1;
                flight.delays.clear();
            }
        });
    }

    pub fn heal(&self) {
        self.lock().rules.clear();
    }

    /// Has a frame arrive at a port now. Its adapter is yet to be woken.
    pub fn deliver(&self, node: usize, frame: Vec<u8>) {
        self.lock().ports[node].arrived.push_back(frame);
    }

    /// Empties the log.
    pub fn take(&self) -> Vec<Packet> {
        mem::take(&mut self.lock().log)
    }

    /// The hosts are those on the ports, in order.
    pub fn advance(&self, hosts: &mut [Host], time: Duration) {
        let end = hosts[0].now + time;
        while hosts[0].now < end {
            self.clone().run(hosts, end - hosts[0].now);
        }
    }

    fn settle(&self, hosts: &mut [Host]) {
        for (node, host) in hosts.iter_mut().enumerate() {
            host.settle();
            let mut left = usize::MAX;
            // An adapter that has stopped takes nothing.
            while self.lock().is_ready(node) && self.lock().ports[node].arrived.len() < left {
                left = self.lock().ports[node].arrived.len();
                host.wake();
                host.settle();
            }
        }
    }
}

impl Medium for Wire {
    /// Goes on to the next frame or timer.
    fn run(&mut self, hosts: &mut [Host], most: Duration) {
        let now = hosts[0].now;
        self.settle(hosts);
        let timers = hosts.iter().map(|host| match host.activity {
            Activity::Asleep(time) => time,
            _ => Some(now + timing::QP_WATCH / 2),
        });
        let times = timers.chain([self.lock().next_event()]).flatten();
        let next = times.fold(now + most, Ord::min);
        let next = next.max(now + Duration::from_nanos(1));
        self.lock().advance_to(next);
        hosts.iter_mut().for_each(|host| host.now = next);
        self.settle(hosts);
    }
}

/// An adapter's end of a port.
struct Plug(Wire, usize);

impl Ethernet for Plug {
    fn has_room(&self) -> bool {
        let segment = self.0.lock();
        segment.ports[self.1].queued < segment.room
    }

    fn send(&mut self, length: usize, fill: &mut dyn FnMut(&mut [u8])) {
        // A byte that the adapter does not write then shows.
        let mut frame = vec![0xaa; length];
        fill(&mut frame);
        let port = &mut self.0.lock().ports[self.1];
        port.queued += length;
        port.most_queued = port.most_queued.max(port.queued);
        port.queue.push_back(frame);
    }

    fn flush(&mut self) {
        self.0.lock().flush(self.1);
    }

    fn poll(&mut self, mut claim: Option<Claim<'_>>) -> bool {
        let mut moved = self.0.lock().flush(self.1);
        for _ in 0..BATCH {
            let Some(frame) = self.0.lock().ports[self.1].arrived.pop_front() else {
                break;
            };
            moved = true;
            if !claim.as_mut().is_some_and(|claim| claim(&frame)) {
                self.0.lock().ports[self.1].passed.push(frame);
            }
        }
        moved
    }

    fn fd(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}
