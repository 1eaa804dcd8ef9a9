// SPDX-License-Identifier: GPL-2.0 OR MIT

//! QPs whose completions nobody polls.

use super::{output_of, Outcome};
use crate::{
    verbs::{sys::*, *},
    wait::until,
};

const FLUSHES: usize = 64;

/// Makes `count` QPs, and waits until their one CQ holds 64 flushes of each.
pub fn flushed_qps(count: usize) -> Outcome<Vec<Qp>> {
    // Flushes leave part of a deep CQ free.
    let (pd, cq) = (Pd::new()?, Cq::new((2 * count * FLUSHES) as u32)?);
    let receives = Vec::from_iter((0..FLUSHES).map(|_| Receive::new(&[])));
    let mut qps = Vec::new();
    for _ in 0..count {
        let mut setup = QpSetup::small(&pd, &cq);
        setup.capacity.max_recv_wr = FLUSHES as u32;
        let qp = Qp::in_init(setup)?;
        qp.post_receives(&receives)?;
        qp.move_to(IBV_QPS_ERR)?;
        qps.push(qp);
    }
    let pending = format!("drv_pending {} ", count * FLUSHES);
    until("the flushes", || {
        let cqs = output_of("rdma", &["-dd", "resource", "show", "cq"]).ok()?;
        cqs.contains(&pending).then_some(())
    });
    Ok(qps)
}
