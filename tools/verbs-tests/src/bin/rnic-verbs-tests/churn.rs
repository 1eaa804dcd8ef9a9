// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Connections that both sides take apart at once.

use crate::prelude::*;
use fastrand::Rng;
use std::hint;

tests! {
    both: [closing_races_destruction_1000_times],
    alone: [],
}

fn closing_races_destruction_1000_times(side: &Side) -> Outcome {
    race(side, 1000)
}

/// Each side closes in one of four ways, and destroys its QP and its id without waiting.
pub fn race(side: &Side, rounds: usize) -> Outcome {
    let (pd, cq) = (Pd::new()?, Cq::new(4)?);
    let mut random = Rng::with_seed(5 + u64::from(side.active));
    let mut round = |id: Id, start: fn(&Id, &ConnParam) -> Result| -> Outcome {
        let qp = Qp::new(QpSetup {
            id: Some(&id),
            ..QpSetup::small(&pd, &cq)
        })?;
        qp.post_receives(&[Receive::new(&[])])?;
        start(&id, &ConnParam::default())?;
        // On TCP, a reset can overtake the reply. On RoCE, two of ib_cm's workers can do the same
        // with the last message of connecting and the first of disconnecting.
        let event = id.event(TIMEOUT).expect("the outcome of connecting");
        let reset = match Device::is_roce() {
            true => event.kind == RDMA_CM_EVENT_DISCONNECTED && !side.active,
            false => event.status == -libc::ECONNRESET && side.link == Link::Tcp,
        };
        assert!(
            event.kind == RDMA_CM_EVENT_ESTABLISHED || reset,
            "status {}",
            event.status
        );
        (0..random.u32(..100_000) >> random.u32(..8)).for_each(|_| hint::spin_loop());
        match random.u8(..4) {
            _ if reset => {}
            0 => id.disconnect()?,
            1 => qp.move_to(IBV_QPS_ERR)?,
            2 => drop((id, qp.without_id())),
            _ => {}
        }
        Ok(())
    };
    if side.active {
        let [port] = side.recv();
        let address = (side.passive_address(false)?, port as u16).into();
        for _ in 0..rounds {
            round(Id::towards(address)?, Id::connect)?;
        }
    } else {
        let listener = side.listen(side.passive_address(false)?)?;
        for _ in 0..rounds {
            round(
                listener.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id,
                Id::accept,
            )?;
        }
    }
    assert_eq!(cq.poll(4), []);
    Ok(())
}
