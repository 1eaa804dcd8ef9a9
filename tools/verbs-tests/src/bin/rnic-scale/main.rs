// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Measures how costs grow with the number of QPs and the size of memory, for `rnic-bench`.
//!
//! It prints the lines that `tools/bench/guest.sh` takes. But for [`incast`], it holds both ends of
//! every connection.

mod incast;

use rnic_verbs_tests::{
    harness::{flushed_qps, Failure, Outcome, Setup},
    verbs::{sys::*, *},
    wait::{until, TIMEOUT},
};
use std::{
    collections::HashMap,
    env, fs,
    path::Path,
    process::ExitCode,
    thread,
    time::{Duration, Instant},
};

const MIB: usize = 1 << 20;
const SPAN: Duration = Duration::from_secs(2);
/// Requests in a list, of which the last is signalled. Two lists are in flight.
const LIST: usize = 32;

/// Both ends of a connection.
struct Pair {
    sender: Qp,
    _target: Qp,
}

struct Bench {
    pd: Pd,
    cq: Cq,
    listener: Id,
}

/// Has the host measure something, and waits until it has.
fn probe(name: &str, argument: &str) {
    println!("probe {name} {argument}");
    until("the host", || Path::new(name).exists().then_some(()));
}

fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let start = Instant::now();
    (work(), start.elapsed().as_secs_f64())
}

fn write(memory: &Region, bytes: usize) -> Request {
    Request::new(Op::Write(memory.remote(bytes)), &[memory.sge(0, bytes)])
}

fn writes(memory: &Region, bytes: usize, count: usize) -> Vec<Request> {
    let unsignalled = (1..count).map(|_| write(memory, bytes).unsignalled());
    unsignalled.chain([write(memory, bytes)]).collect()
}

/// The least, in percent of the mean.
fn least_share(shares: &[f64]) -> f64 {
    let least = shares.iter().copied().fold(f64::INFINITY, f64::min);
    least * shares.len() as f64 / shares.iter().sum::<f64>() * 100.0
}

impl Bench {
    fn new() -> Outcome<Self> {
        Ok(Self {
            listener: Id::listening((Device::address(false), 0).into())?,
            pd: Pd::new()?,
            // siw's provider fails a queue whose mapping gets the offset 0x90000. This one covers it.
            cq: Cq::new(20_000)?,
        })
    }

    fn qp(&self, id: &Id) -> Result<Qp> {
        Qp::new(QpSetup {
            id: Some(id),
            capacity: Capacity {
                max_send_wr: 2 * LIST as u32,
                max_send_sge: 1,
                // siw refuses a QP that has no receive queue.
                max_recv_wr: 1,
                max_recv_sge: 1,
                ..Capacity::default()
            },
            ..QpSetup::small(&self.pd, &self.cq)
        })
    }

    fn connect(&self) -> Outcome<Pair> {
        let param = Setup::default().conn_param();
        let active = Id::towards(self.listener.local())?;
        let sender = self.qp(&active)?;
        active.connect(&param)?;
        let passive = self.listener.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id;
        let _target = self.qp(&passive)?;
        passive.accept(&param)?;
        for id in [active, passive] {
            id.expect(RDMA_CM_EVENT_ESTABLISHED);
        }
        Ok(Pair { sender, _target })
    }

    fn connect_many(&self, qps: usize) -> Outcome<(Vec<Pair>, f64)> {
        let (pairs, seconds) = timed(|| (0..qps / 2).map(|_| self.connect()).collect());
        Outcome::map(pairs, |pairs| (pairs, seconds))
    }

    /// Spins until there are completions.
    fn completions(&self, most: usize) -> Vec<Wc> {
        let mut since = None;
        for tries in 1u64.. {
            let wcs = self.cq.poll(most);
            if !wcs.is_empty() {
                assert!(wcs.iter().all(|wc| wc.status == IBV_WC_SUCCESS), "{wcs:?}");
                return wcs;
            }
            if tries % 100_000 == 0 && since.get_or_insert_with(Instant::now).elapsed() > TIMEOUT {
                break;
            }
        }
        panic!("timed out waiting for a completion");
    }

    /// Keeps two of `list` in flight on each QP, and returns how many each completed a second.
    fn load<'a>(
        &self,
        senders: impl IntoIterator<Item = &'a Qp>,
        list: &[Request],
    ) -> Outcome<Vec<f64>> {
        let senders = Vec::from_iter(senders);
        let mut done = HashMap::<_, _>::from_iter(senders.iter().map(|qp| (qp.number, (qp, 0.0))));
        let start = Instant::now();
        for qp in senders.iter().chain(&senders) {
            qp.post(list)?;
        }
        let mut in_flight = 2 * senders.len();
        while in_flight > 0 {
            let more = start.elapsed() < SPAN;
            for wc in self.completions(16) {
                let (qp, count) = done.get_mut(&wc.qp).expect("a QP that posted");
                *count += 1.0;
                match more {
                    true => qp.post(list)?,
                    false => in_flight -= 1,
                }
            }
        }
        let seconds = start.elapsed().as_secs_f64();
        Ok(done.values().map(|(_, count)| count / seconds).collect())
    }
}

fn qps(bench: &Bench) -> Outcome {
    let memory = Region::allocate(&bench.pd, 2 * MIB)?;
    let (small, large) = (writes(&memory, 64, LIST), writes(&memory, MIB / 4, 4));
    let pair = bench.connect()?;
    let busy = [&pair.sender];
    let rate_alone = bench.load(busy, &small)?[0];
    let bandwidth_alone = bench.load(busy, &large)?[0];

    probe("unconnected", "0");
    let (mut idle, few) = bench.connect_many(400)?;
    let (more, rest) = bench.connect_many(3600)?;
    idle.extend(more);
    println!("connect {}", (few + rest) / few);
    probe("connected", &idle.len().to_string());

    let rate = bench.load(busy, &small)?[0];
    println!("rate_beside_idle {}", rate / rate_alone * 100.0);
    let shares = bench.load(idle[..1000].iter().map(|pair| &pair.sender), &large)?;
    let total = shares.iter().sum::<f64>();
    println!("busy_bandwidth {}", total / bandwidth_alone * 100.0);
    println!("least_share {}", least_share(&shares));
    Ok(())
}

/// Sets connections up, one after another, and then closes them all.
fn connections(bench: &Bench) -> Outcome {
    const COUNT: usize = 1000;
    // The first also pays for the emulator's translation of the code.
    bench.connect()?;
    let (closed, seconds) = timed(|| bench.connect_many(2 * COUNT).map(drop));
    closed.map(|()| println!("per_s {}", COUNT as f64 / seconds))
}

fn memory(bench: &Bench) -> Outcome {
    let buffer = Buffer::new(4096 * MIB)?;
    let register = |bytes| timed(|| Region::new(&bench.pd, &buffer, 0..bytes, ALL_RIGHTS));
    // The first registration also pays for the emulator's translation of the code.
    register(400 * MIB).0?;
    let (region, small) = register(400 * MIB);
    drop(region?);
    let (region, large) = register(4096 * MIB);
    let region = region?;
    println!("register {}", large / small);

    let [bulk, urgent] = [bench.connect()?, bench.connect()?];
    let mut waits = [0.0; 2];
    // The first pass maps the pages into the model.
    for _ in 0..2 {
        let start = Instant::now();
        bulk.sender.post(&[write(&region, 1024 * MIB)])?;
        urgent.sender.post(&[write(&region, 64)])?;
        for _ in 0..2 {
            let is_urgent = bench.completions(1)[0].qp == urgent.sender.number;
            waits[usize::from(is_urgent)] = start.elapsed().as_secs_f64();
        }
    }
    println!("overtake {}", waits[1] / waits[0] * 100.0);
    Ok(())
}

fn paging(bench: &Bench) -> Outcome {
    const PAGED: u32 = ALL_RIGHTS | IBV_ACCESS_ON_DEMAND;
    let buffer = Buffer::untouched(65536 * MIB)?;
    let mut times = [Vec::new(), Vec::new()];
    for turn in 0..402 {
        let bytes = [64 * MIB, buffer.size()][turn % 2];
        let (region, seconds) = timed(|| Region::new(&bench.pd, &buffer, 0..bytes, PAGED));
        times[turn % 2].push(region.map(|_| seconds)?);
    }
    let [small, large] = times.map(|mut times| {
        times.sort_by(f64::total_cmp);
        times[times.len() / 2]
    });
    println!("register {}", large / small);

    let paged = Region::new(&bench.pd, &buffer, 0..buffer.size(), PAGED)?;
    let (pinned, pair) = (Region::allocate(&bench.pd, 2 * MIB)?, bench.connect()?);
    let mut rates = [0.0; 2];
    for (region, turn) in [&pinned, &paged, &paged, &pinned]
        .into_iter()
        .zip([0, 1, 1, 0])
    {
        rates[turn] += bench.load([&pair.sender], &writes(region, MIB, 4))?[0];
    }
    println!("bandwidth {}", rates[1] / rates[0] * 100.0);
    Ok(())
}

/// Destroys QPs whose flushes wait in one CQ.
fn destroy(_: &Bench) -> Outcome {
    let seconds = |count| flushed_qps(count).map(|qps| timed(|| drop(qps)).1);
    // The first pass also pays for the emulator's translation of the code.
    seconds(100)?;
    let (few, many) = (seconds(100)?, seconds(1000)?);
    println!(
        "destroy_100 {few}\ndestroy_1000 {many}\ndestroy {}",
        many / few
    );
    Ok(())
}

fn doorbells() -> Outcome<u64> {
    // The kernel keeps its counters for 10 ms.
    thread::sleep(Duration::from_millis(50));
    let device = env::var("RNIC_DEV").unwrap_or_default();
    let path = format!("/sys/class/infiniband/{device}/ports/1/hw_counters/doorbells");
    let count = fs::read_to_string(path)?.trim().parse();
    count.map_err(|_| Failure("the doorbell counter is no number".into()))
}

/// A million WRITEs between two marks, for a tracer to count the system calls.
fn data_path(bench: &Bench) -> Outcome {
    let memory = Region::allocate(&bench.pd, PAGE)?;
    let (pair, list) = (bench.connect()?, writes(&memory, 64, LIST));
    let before = doorbells()?;
    println!("start");
    pair.sender.post(&list)?;
    for _ in 1..1_000_000 / LIST {
        pair.sender.post(&list)?;
        bench.completions(1);
    }
    bench.completions(1);
    println!("end");
    println!("doorbells {}", doorbells()? - before);
    Ok(())
}

fn main() -> ExitCode {
    let measure = match env::args().skip(1).collect::<Vec<_>>().join(" ").as_str() {
        "qps" => qps,
        "connections" => connections,
        "incast" => incast::run,
        "memory" => memory,
        "paging" => paging,
        "destroy" => destroy,
        "data-path" => data_path,
        _ => {
            eprintln!("usage: rnic-scale qps|connections|incast|memory|paging|destroy|data-path");
            return ExitCode::from(2);
        }
    };
    if let Err(Failure(why)) = Bench::new().and_then(|bench| measure(&bench)) {
        eprintln!("rnic-scale: {why}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
