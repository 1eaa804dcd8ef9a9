// SPDX-License-Identifier: GPL-2.0

//! A key grants what it was registered for, until it is invalidated.

use super::prelude::*;

tests!("keys":
    local_invalidation_revokes,
    send_with_invalidate_revokes,
    read_with_invalidate_revokes,
    deregistration_revokes,
    invalidated_key_fails_locally,
    local_dma_key_is_denied_to_peers,
    global_remote_key_is_refused,
    key_of_another_domain_is_denied,
    rights_are_separate,
    read_needs_only_local_write,
);

/// A key works, `revoke` runs with this end's region and the peer's key, and the key is denied.
fn revokes(t: &Test<'_>, revoke: impl Fn(&Qp<'_>, &Region<'_>, Remote) -> Check) -> Check {
    for op in [Op::Write, Op::Read] {
        let qp = t.connect()?;
        let (region, peer) = t.expose(&qp, ALL_RIGHTS)?;
        t.reaches(&qp, peer, 0)?;
        revoke(&qp, &region, peer)?;
        t.denies(&qp, op(peer))?;
    }
    Ok(())
}

fn invalidate(qp: &Qp<'_>, region: &Region<'_>) -> Check {
    qp.completes(
        Work::new(1, Op::Invalidate(region.key()), &[]),
        IB_WC_LOCAL_INV,
        0,
    )
}

fn local_invalidation_revokes(t: &Test<'_>) -> Check {
    revokes(t, |qp, region, _| t.responder(|| invalidate(qp, region)))
}

fn send_with_invalidate_revokes(t: &Test<'_>) -> Check {
    revokes(t, |qp, region, peer| {
        t.responder(|| Ok(qp.receive(&[(2, &[])])?))?;
        t.requester(|| {
            qp.completes(
                Work::new(1, Op::SendInvalidate(peer.key), &[]),
                IB_WC_SEND,
                0,
            )
        })?;
        t.responder(|| {
            qp.recv_cq()
                .yields(qp.done(2, IB_WC_RECV, 0).invalidated(region.key()))
        })
    })
}

fn read_with_invalidate_revokes(t: &Test<'_>) -> Check {
    revokes(t, |qp, region, peer| {
        let sink = [piece(0, 100).under(region.key())];
        let read = Work::new(1, Op::ReadInvalidate(peer, region.key()), &sink);
        t.responder(|| qp.completes(read, IB_WC_RDMA_READ, 100))
    })
}

fn deregistration_revokes(t: &Test<'_>) -> Check {
    let qp = t.connect()?;
    let (region, peer) = t.expose(&qp, ALL_RIGHTS)?;
    t.reaches(&qp, peer, 0)?;
    drop(region);
    t.denies(&qp, Op::Write(peer))
}

fn invalidated_key_fails_locally(t: &Test<'_>) -> Check {
    let qp = t.connect()?;
    let (region, peer) = t.expose(&qp, ALL_RIGHTS)?;
    t.requester(|| {
        invalidate(&qp, &region)?;
        t.fill(0, t.data(0, 8))?;
        let wc = qp.attempt(Work::new(
            2,
            Op::Write(peer),
            &[piece(0, 8).under(region.key())],
        ))?;
        wc.is(qp.failed(2, IB_WC_RDMA_WRITE, IB_WC_LOC_PROT_ERR))
    })?;
    t.has_failed(&qp, t.is_requester())?;
    t.responder(|| t.is_blank(0, 8))
}

fn local_dma_key_is_denied_to_peers(t: &Test<'_>) -> Check {
    let peer = t.exchange(t.memory.unregistered())?;
    equal(peer.key, 0)?;
    t.denies(&t.connect()?, Op::Write(peer))?;
    t.denies(&t.connect()?, Op::Read(peer))
}

fn global_remote_key_is_refused(t: &Test<'_>) -> Check {
    t.requester(|| equal(t.device().try_global_remote_key(), Err(EOPNOTSUPP)))
}

fn key_of_another_domain_is_denied(t: &Test<'_>) -> Check {
    let qp = t.connect()?;
    let (_region, peer) = t.expose(&qp, ALL_RIGHTS)?;
    let domain = Domain::new(t.device(), PAGE as usize)?;
    let stranger = t.connect_in(&domain, &Shape::default())?;
    t.reaches(&qp, peer, 0)?;
    t.denies(&stranger, Op::Write(peer))
}

fn rights_are_separate(t: &Test<'_>) -> Check {
    let qp = t.connect()?;
    let (_region, peer) = t.expose(&qp, ALL_RIGHTS & !IB_ACCESS_REMOTE_READ)?;
    t.reaches(&qp, peer, 0)?;
    t.denies(&qp, Op::Read(peer))?;

    let qp = t.connect()?;
    let (_region, peer) = t.expose(&qp, ALL_RIGHTS & !IB_ACCESS_REMOTE_WRITE)?;
    t.denies(&qp, Op::Write(peer))
}

/// iWARP cards want remote write on a READ's sink. This one does not, nor does it add that right.
fn read_needs_only_local_write(t: &Test<'_>) -> Check {
    let qp = t.connect()?;
    let rights = if t.is_requester() {
        IB_ACCESS_REMOTE_READ
    } else {
        IB_ACCESS_LOCAL_WRITE
    };
    let (region, peer) = t.expose(&qp, rights)?;
    t.requester(|| t.fill(0, t.data(0, 5000)))?;
    t.responder(|| {
        let sink = [piece(100, 5000).under(region.key())];
        qp.completes(Work::new(1, Op::Read(peer), &sink), IB_WC_RDMA_READ, 5000)?;
        t.holds_only(100, t.data(0, 5000))
    })?;
    t.denies(&qp, Op::Write(peer))
}
