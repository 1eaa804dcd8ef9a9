// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What differs when the model has `--no-receive-wait`.

use crate::{faults, prelude::*};

tests! {
    both: [send_does_not_wait_for_a_receive],
    alone: [],
}

fn send_does_not_wait_for_a_receive(side: &Side) -> Outcome {
    let c = side.connect(&Setup::default())?;
    if side.active {
        let send = c.start(Op::Send, &[c.memory.sge(0, 8)]);
        // Commands take turns with work, so the send has had its turn after two of them.
        assert_eq!([c.qp.state(), c.qp.state()][1], IBV_QPS_ERR);
        c.peer_refuses(&send, IBV_WC_REM_OP_ERR);
    }
    faults::aftermath(&c);
    Ok(())
}
