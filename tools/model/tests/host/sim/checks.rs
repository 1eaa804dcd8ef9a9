// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What two adapters find when they compare the settings of paired QPs.

use super::*;
use rnic_model::Check;

const TO_RTR: Given = Given::new(0x12_9181);
const TO_RTS: Given = Given::new(0x1_2e01);

/// Reports the moves to RTS of a side that sends from, and expects, these PSNs.
fn bring_up(pair: &mut Pair, side: usize, (sq_psn, rq_psn, mtu): (u32, u32, u32)) {
    let (host, qp) = pair.side(side);
    let to_init = Given::STATE | Given::ACCESS_FLAGS | Given::PKEY_INDEX | Given::PORT;
    for (to, given) in [
        (QpState::INIT, to_init),
        (QpState::RTR, TO_RTR),
        (QpState::RTS, TO_RTS),
    ] {
        let request = request!(
            host,
            QpReport,
            qp_handle = qp.handle,
            given = given,
            to = to
        );
        host.call(with!(
            request,
            sq_psn = sq_psn,
            rq_psn = rq_psn,
            path_mtu = mtu
        ))
        .unwrap();
    }
}

fn findings(unwanted: &[Check], settings: [(u32, u32, u32); 2]) -> [Vec<String>; 2] {
    let mut sim = Sim::new(LAN, 0);
    sim.checks = Checks::all_but(unwanted);
    let mut pair = sim.pair([0, 1]).paired();
    for (side, own) in settings.into_iter().enumerate() {
        bring_up(&mut pair, side, own);
        pair.assert_carries(side);
    }
    [0, 1].map(|side| pair.host(side).why())
}

#[test]
fn psns_and_mtus_are_compared_across_the_wire() {
    assert_eq!(findings(&[], [(1, 2, 3), (2, 1, 3)]), [[""; 0]; 2]);
    let [first, second] = findings(&[], [(1, 2, 3), (5, 1, 4)]);
    assert_eq!(
        first,
        [
            "QP 2 (kernel): its rq_psn is 0x2, but its peer's sq_psn is 0x5 [psn]",
            "QP 2 (kernel): its path MTU is 1024, but its peer's is 2048 [mtu]",
        ]
    );
    assert_eq!(
        second,
        ["QP 2 (kernel): its path MTU is 2048, but its peer's is 1024 [mtu]"]
    );
}

#[test]
fn a_kind_can_be_switched_off() {
    let found = findings(&[Check::Mtu], [(1, 2, 3), (5, 1, 4)]);
    assert_eq!(found.map(|own| own.len()), [1, 0]);
}
