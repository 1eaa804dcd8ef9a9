// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Work in both directions at once, checked against what it would do one request at a time.

use super::*;
use fastrand::Rng;
use std::{collections::VecDeque, ops::Range};

/// The work requests that reach the peer.
pub const REMOTE_WORK: [WrType; 7] = [
    WrType::SEND,
    WrType::SEND_IMM,
    WrType::RDMA_WRITE,
    WrType::RDMA_WRITE_IMM,
    WrType::RDMA_READ,
    WrType::FETCH_ADD,
    WrType::COMPARE_SWAP,
];

/// The type and length of each request.
pub type Script = Vec<(WrType, u32)>;

/// The generators of a random test's cases: `usual` of them, unless `RNIC_SIM_CASES` asks for more.
pub fn seeds(usual: u64) -> impl Iterator<Item = Rng> {
    let cases = std::env::var("RNIC_SIM_CASES").map_or(usual, |text| text.parse().unwrap());
    (0..cases)
        .inspect(|seed| println!("seed {seed}"))
        .map(Rng::with_seed)
}

/// What a request is to complete with, and to leave in its buffer.
struct Expected {
    length: u32,
    extra: Extra,
    buffer: Region,
    bytes: Vec<u8>,
}

impl Expected {
    /// With a buffer that has a byte to spare.
    fn new(host: &mut Host, length: u32, extra: Extra, bytes: Vec<u8>) -> Self {
        Self {
            length,
            extra,
            buffer: host.blank(bytes.len() + 1),
            bytes,
        }
    }
}

/// One side's requests, and the receives that they take at the other.
struct Flow {
    requests: VecDeque<(SendRequest, Sge, Expected)>,
    receives: VecDeque<Expected>,
    /// The peer's memory, and what it is to hold in the end.
    target: (Region, Vec<u8>),
}

impl Flow {
    fn plan(pair: &mut Pair, side: usize, script: &Script, rng: &mut Rng) -> Self {
        let size = script.iter().map(|step| step.1).max().unwrap_or(0) as usize + 256;
        let (source, target) = (
            pair.host(side).filled(size),
            pair.host(1 - side).filled(size),
        );
        let (data, mut memory) = (pattern(size), pattern(size));
        let (mut requests, mut receives) = (VecDeque::new(), VecDeque::new());
        let mut reads: Vec<Range<usize>> = Vec::new();
        for &(kind, length) in script {
            let atomic = matches!(kind, WrType::FETCH_ADD | WrType::COMPARE_SWAP);
            let (length, step) = if atomic { (8, 8) } else { (length, 1) };
            let [from, to] = [(); 2].map(|()| {
                let start = rng.usize(..size - length as usize) / step * step;
                start..start + length as usize
            });
            let immediate = rng.u32(..).to_be_bytes();
            let mut request = work_on(kind, target.sge(to.start as u64, 0));
            let (mut fetched, mut sent) = (Vec::new(), Vec::new());
            match kind {
                WrType::SEND | WrType::SEND_IMM => sent = data[from.clone()].to_vec(),
                WrType::RDMA_WRITE | WrType::RDMA_WRITE_IMM => {
                    memory[to.clone()].copy_from_slice(&data[from.clone()]);
                }
                _ => fetched = memory[to.clone()].to_vec(),
            }
            if atomic {
                let (old, operand) = (u64::read_from_bytes(&fetched).unwrap(), rng.u64(..));
                let compare = old ^ rng.u64(..2);
                let new = match kind {
                    WrType::FETCH_ADD => old.wrapping_add(operand),
                    _ if compare == old => operand,
                    _ => old,
                };
                memory[to.clone()].copy_from_slice(new.as_bytes());
                request = with!(request, operand = operand, argument = compare);
            }
            // Without a fence, a read may see what later requests write.
            if kind == WrType::RDMA_READ {
                reads.push(to);
            } else if sent.is_empty() && reads.iter().any(|r| r.start < to.end && to.start < r.end)
            {
                request.header.flags |= HeaderFlags::READ_FENCE;
                reads.clear();
            }
            let extra = match kind {
                WrType::SEND => Some(Extra::None),
                WrType::SEND_IMM | WrType::RDMA_WRITE_IMM => Some(Extra::Immediate(immediate)),
                _ => None,
            };
            receives.extend(extra.map(|e| Expected::new(pair.host(1 - side), length, e, sent)));
            let expected = Expected::new(pair.host(side), length, Extra::None, fetched);
            let sge = match expected.bytes.is_empty() {
                true => source.sge(from.start as u64, length),
                false => expected.buffer.sge(0, length),
            };
            requests.push_back((with!(request, immediate = immediate), sge, expected));
        }
        Self {
            requests,
            receives,
            target: (target, memory),
        }
    }
}

impl Pair {
    /// Posts each side's script and its receives at random times, and checks all that comes of it.
    ///
    /// With `starve`, side 1 starts once it has refused a message, and posts no receive until all
    /// its own requests have completed.
    pub fn check_work(&mut self, scripts: &[Script; 2], starve: bool, rng: &mut Rng) {
        let mut flows = [0, 1].map(|side| Flow::plan(self, side, &scripts[side], rng));
        // By side: the requests that are posted, and the receives.
        let mut posted: [[VecDeque<(u64, Expected)>; 2]; 2] = Default::default();
        let mut refused = !starve;
        // iWARP must be done before a message stops waiting for its receive. RoCE may lose packets.
        let seconds = if self.host(0).is_roce() { 60 } else { 9 };
        let deadline = self.now() + Duration::from_secs(seconds);
        while (flows.iter()).any(|flow| flow.requests.len() + flow.receives.len() > 0)
            || posted.iter().flatten().any(|queue| !queue.is_empty())
        {
            assert!(self.now() < deadline, "the work is stuck");
            refused = refused || self.host(1).counter(Counter::RECEIVE_WAITS) > 0;
            let starving = starve && flows[1].requests.len() + posted[1][0].len() > 0;
            let mut idle = true;
            for side in 0..2 {
                let count = rng.usize(..8).min(flows[side].requests.len());
                if side == 0 || refused {
                    for (request, sge, expected) in flows[side].requests.drain(..count) {
                        posted[side][0].push_back((self.post(side, request, &[sge]), expected));
                        idle = false;
                    }
                }
                let count = rng.usize(..3).min(flows[1 - side].receives.len());
                if side == 0 || !starving {
                    for expected in flows[1 - side].receives.drain(..count) {
                        let id = self.post_receive(side, &[expected.buffer.whole()]);
                        posted[side][1].push_back((id, expected));
                        idle = false;
                    }
                }
                self.check_completions(side, &mut posted[side]);
            }
            self.advance(Duration::from_micros(
                rng.u64(1..if idle { 5000 } else { 500 }),
            ));
        }

        // On standard iWARP a write completes before it is placed. These messages follow the last.
        self.assert_carries(0);
        for (side, flow) in flows.iter().enumerate() {
            flow.target.0.area.assert_holds(0, &flow.target.1);
            assert_eq!(self.host(side).events(), []);
        }
    }

    fn check_completions(&mut self, side: usize, posted: &mut [VecDeque<(u64, Expected)>; 2]) {
        let (host, qp) = self.side(side);
        for entry in host.entries(qp.cq) {
            let queue = &mut posted[usize::from(entry.header.id == WrType::RECV.get())];
            let (found, (id, expected)) = (host.retire(&entry), queue.pop_front().unwrap());
            assert_eq!(
                (found.wr_id, found.status, found.byte_len, found.extra),
                (id, Status::OK, expected.length, expected.extra),
                "{:?} on side {side}",
                found.opcode
            );
            expected.buffer.area.assert_holds(0, &expected.bytes);
        }
    }
}
