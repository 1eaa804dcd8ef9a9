// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Posts one work request of each kind, and prints the `byte_len` of its completion.

use rnic_verbs_tests::{
    harness::{Failure, Outcome, Runner, Setup, Side},
    verbs::{sys::*, *},
};
use std::{env, process::ExitCode};

const MIB: usize = 1 << 20;
const MESSAGE: usize = 13;
const RECEIVE: usize = 8192;

fn row(name: &str, posted: usize, byte_len: usize) {
    println!("{name:<12} {posted:>12} {byte_len:>10}");
}

fn show(side: &Side) -> Outcome {
    let c = side.connect(&Setup::with(|s| s.bytes = 2 * MIB))?;
    let receive = c.receive(&[c.memory.sge(MIB + PAGE, RECEIVE)]);
    side.sync();
    if !side.active {
        let wc = c.recv_cq.wait();
        side.send([wc.byte_len as u64]);
        assert_eq!(wc, c.recv_wc(&receive, MESSAGE));
        return Ok(());
    }

    let window = Window::new(&c.pd, IBV_MW_TYPE_2)?;
    let binding = Binding::new(&window, &c.memory, 0..PAGE, IBV_ACCESS_REMOTE_READ);
    let key = binding.key;
    let moving = |op, bytes| Request::new(op, &[c.memory.sge(0, bytes)]);
    println!("{:<12} {:>12} {:>10}", "opcode", "bytes posted", "byte_len");
    for (name, request) in [
        ("SEND", moving(Op::Send, MESSAGE)),
        ("RDMA_WRITE", moving(Op::Write(c.remote), 4097)),
        ("RDMA_READ", moving(Op::Read(c.remote), MIB + 1)),
        ("FETCH_ADD", moving(Op::FetchAdd(c.remote, 1), 8)),
        ("COMP_SWAP", moving(Op::CompareSwap(c.remote, 0, 1), 8)),
        ("BIND_MW", Request::new(Op::Bind(binding), &[])),
        ("LOCAL_INV", Request::new(Op::Invalidate(key), &[])),
    ] {
        let request = c.post(request);
        let wc = c.send_cq.wait();
        row(name, request.bytes(), wc.byte_len);
        assert_eq!(wc, c.send_wc(&request, IBV_WC_SUCCESS));
    }
    let [received] = side.recv();
    row("RECV of SEND", RECEIVE, received as usize);
    Ok(())
}

fn main() -> ExitCode {
    if env::args_os().len() > 1 {
        eprintln!("usage: rnic-completions");
        return ExitCode::from(2);
    }
    Runner::main(|runner| match runner.run(show)? {
        complaints if complaints.is_empty() || !runner.is_active() => Ok(()),
        complaints => Err(Failure(complaints)),
    })
}
