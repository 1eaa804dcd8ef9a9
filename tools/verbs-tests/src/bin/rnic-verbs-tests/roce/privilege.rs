// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An ordinary user cannot send a message of the connection manager's.

use super::{port_number, Counter};
use crate::prelude::*;

tests! {
    both: [only_root_reaches_the_connection_manager],
    alone: [user_has_neither_a_controlled_q_key_nor_qp_1],
}

/// QP 1's Q_Key. Those with the top bit set are controlled.
const MANAGEMENT_QKEY: u32 = 0x8001_0000;
/// The kernel's name for the type of QP 1, which libibverbs leaves out.
const IB_QPT_GSI: ibv_qp_type = 1;

fn set_qkey(qp: &Qp, qkey: u32) -> Result {
    let attributes = ibv_qp_attr {
        qkey,
        ..Default::default()
    };
    qp.modify(IBV_QP_QKEY, attributes)
}

/// Sends the passive side a reply to a disconnect that it never asked for, which it only counts.
fn send_disconnect_reply(side: &Side, end: &Endpoint) -> Outcome {
    let mut mad = [0; 256];
    // The version of MADs, the class and its version, and the method Send; then the attribute.
    mad[..4].copy_from_slice(&[1, 7, 2, 3]);
    mad[17] = 0x16;
    let to = Destination {
        qkey: MANAGEMENT_QKEY,
        ..end.destination(gid_of(side.passive_address(false)?), 1)?
    };
    end.send_to(&to, &mad);
    Ok(())
}

fn only_root_reaches_the_connection_manager(side: &Side) -> Outcome {
    if !side.active {
        let replies = || port_number("cm_rx_msgs/drep");
        let (before, drops) = (replies(), Counter::start("drops"));
        side.sync();
        drops.reaches(1);
        sleep(QUIET_TIME);
        assert_eq!(replies(), before);
        side.sync();
        until("root's message", || (replies() == before + 1).then_some(()));
        return Ok(());
    }
    side.sync();
    let (user, _) = spawn_unprivileged(8 * MIB, |_| {
        send_disconnect_reply(side, &Endpoint::for_datagrams(&Setup::default())?)
    })?;
    assert!(user.wait().success());
    side.sync();
    let end = Endpoint::for_datagrams(&Setup::default())?;
    set_qkey(&end.qp, MANAGEMENT_QKEY)?;
    send_disconnect_reply(side, &end)
}

fn user_has_neither_a_controlled_q_key_nor_qp_1() -> Outcome {
    become_unprivileged(8 * MIB);
    let end = Endpoint::for_datagrams(&Setup::default())?;
    assert_eq!(set_qkey(&end.qp, MANAGEMENT_QKEY), Err(EPERM));
    assert_eq!(end.qp.query()?.0.qkey, QKEY);

    // A controlled Q_Key in a request stands for the QP's own.
    let receive = end.receive_datagram(8);
    let itself = Destination {
        qkey: MANAGEMENT_QKEY,
        ..end.destination(Device::get().gid(false)?, end.qp.number)?
    };
    end.send_to(&itself, b"own key");
    end.receives_from(&receive, end.qp.number, b"own key");

    assert!(end.qp.number > 1);
    let management = QpSetup {
        kind: IB_QPT_GSI,
        ..QpSetup::small(&end.pd, &end.send_cq)
    };
    assert_eq!(Qp::new(management).err(), Some(EOPNOTSUPP));
    Ok(())
}
