// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Every other node writes to node 0, which compares their shares.

use super::{Bench, MIB, SPAN};
use rnic_verbs_tests::{
    harness::{Outcome, Setup},
    verbs::{sys::*, *},
    wait::until,
};
use std::{env, fs, net::SocketAddr, path::Path, thread};

const PORT: u16 = 18500;
/// Node 0 makes these files, in the folder that all nodes share.
const LISTENING: &str = "listening";
const MEASURED: &str = "measured";

pub fn run(bench: &Bench) -> Outcome {
    let peers = env::var("RNIC_PEERS").expect("the lab's variables");
    let peers = Vec::from_iter(peers.split(' ').map(|own| own.parse().expect("an address")));
    let sink = SocketAddr::new(peers[0], PORT);
    match sink.ip() == Device::address(false) {
        true => receive(bench, sink, peers.len() - 1),
        false => send(bench, sink),
    }
}

/// Each sender has 1 MiB of the sink's, and counts its WRITEs in the word after that.
fn receive(bench: &Bench, address: SocketAddr, senders: usize) -> Outcome {
    let listener = Id::listening(address)?;
    fs::write(LISTENING, "")?;
    let (mut ends, mut ids) = (Vec::new(), Vec::new());
    for _ in 0..senders {
        let memory = Region::allocate(&bench.pd, MIB + 8)?;
        memory.write(MIB, &[0; 8]);
        let id = listener.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id;
        let (qp, Remote { address, key }) = (bench.qp(&id)?, memory.remote(0));
        id.accept(&ConnParam {
            data: [address, key.into()].map(u64::to_be_bytes).concat(),
            ..Setup::default().conn_param()
        })?;
        id.expect(RDMA_CM_EVENT_ESTABLISHED);
        ends.push((qp, memory));
        ids.push(id);
    }
    let count = |(_, memory): &(Qp, Region)| u64::from_ne_bytes(memory.read(MIB)) as f64;
    let all_send = || ends.iter().all(|end| count(end) > 0.0);
    until("every sender", || all_send().then_some(()));

    let (before, span) = (Vec::from_iter(ends.iter().map(count)), 3 * SPAN);
    thread::sleep(span);
    let shares = Vec::from_iter(ends.iter().zip(before).map(|(end, old)| count(end) - old));
    let lost = ends.iter().filter(|(qp, _)| qp.state() != IBV_QPS_RTS);
    println!("lost {}", lost.count());
    println!(
        "mib_per_s {}",
        shares.iter().sum::<f64>() / span.as_secs_f64()
    );
    println!("least_share {}", super::least_share(&shares));

    fs::write(MEASURED, "")?;
    for id in ids {
        id.expect(RDMA_CM_EVENT_DISCONNECTED);
    }
    Ok(())
}

fn send(bench: &Bench, sink: SocketAddr) -> Outcome {
    until("the sink", || Path::new(LISTENING).exists().then_some(()));
    let (id, memory) = (Id::towards(sink)?, Region::allocate(&bench.pd, MIB + 8)?);
    let qp = bench.qp(&id)?;
    id.connect(&Setup::default().conn_param())?;
    let data = id.expect(RDMA_CM_EVENT_ESTABLISHED).param.data;
    let word = |at: usize| u64::from_be_bytes(*data[at..].first_chunk().expect("a region"));
    let (address, key) = (word(0), word(8) as u32);
    let remote = Remote { address, key };
    let list = [
        Request::new(Op::Write(remote), &[memory.sge(0, MIB)]).unsignalled(),
        Request::new(Op::FetchAdd(remote.at(MIB), 1), &[memory.sge(MIB, 8)]),
    ];
    while !Path::new(MEASURED).exists() {
        bench.load([&qp], &list)?;
    }
    Ok(id.disconnect()?)
}
