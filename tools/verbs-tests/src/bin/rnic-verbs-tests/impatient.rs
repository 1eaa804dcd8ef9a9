// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What differs when the model has `--no-receive-wait`.

use crate::{faults, prelude::*};

tests! {
    both: [],
    alone: [],
    iwarp: [send_does_not_wait_for_a_receive],
}

fn send_does_not_wait_for_a_receive(side: &Side) -> Outcome {
    let other = side.connect(&Setup::default())?;
    let c = side.connect(&Setup::default())?;
    let send = side
        .active
        .then(|| c.start(Op::Send, &[c.memory.sge(0, 8)]));
    // After this the send has had its turn.
    other.ping_pong();
    if let Some(send) = send {
        assert_eq!(c.qp.state(), IBV_QPS_ERR);
        c.peer_refuses(&send, IBV_WC_REM_OP_ERR);
    }
    faults::assert_failed(&c);
    Ok(())
}
