// SPDX-License-Identifier: GPL-2.0

//! Every opcode moves the right bytes, and reports the right `byte_len` at both ends.

use super::prelude::*;

tests!("lengths":
    send,
    send_solicited,
    send_with_immediate,
    send_with_invalidate,
    send_inline,
    write,
    write_with_immediate,
    write_inline,
    read,
    read_with_invalidate,
    fetch_and_add,
    compare_and_swap,
    register_and_invalidate,
    mixed_batch,
    gathered_send,
    scattered_receive,
    empty_lists,
);

/// Empty, one byte, odd, across pages, across many segments, and above 1 MiB.
const SIZES: [u32; 6] = [0, 1, 13, 4097, 70_001, (1 << 20) + 4099];
const INLINE_SIZES: [u32; 4] = [0, 1, 13, 64];

/// Both are unaligned, and so near the end of a page that all but the smallest sizes cross it.
const SOURCE: usize = PAGE as usize - 3;
const SINK: usize = 2 * PAGE as usize - 5;

const IMMEDIATE: [u8; 4] = [0x11, 0x22, 0x33, 0x44];

/// Sends one message into a larger receive. `extra` adds what the receive must report besides.
fn message(
    t: &Test<'_>,
    qp: &Qp<'_>,
    size: u32,
    how: (Op<'_>, c_int),
    extra: &dyn Fn(Wc) -> Wc,
) -> Check {
    let data = t.data(size as usize % 251, size);
    t.clear()?;
    t.responder(|| Ok(qp.receive(&[(2, &[piece(SINK, size + 999)])])?))?;
    t.requester(|| {
        t.fill(SOURCE, data)?;
        qp.completes(
            Work::new(1, how.0, &[piece(SOURCE, size)]).with(how.1),
            IB_WC_SEND,
            size,
        )
    })?;
    t.responder(|| {
        qp.recv_cq().yields(extra(qp.done(2, IB_WC_RECV, size)))?;
        t.holds_only(SINK, data)
    })
}

fn plain_sends(t: &Test<'_>, sizes: &[u32], flags: c_int) -> Check {
    let qp = t.connect()?;
    sizes
        .iter()
        .try_for_each(|&size| message(t, &qp, size, (Op::Send, flags), &|wc| wc))
}

fn send(t: &Test<'_>) -> Check {
    plain_sends(t, &SIZES, 0)
}

fn send_solicited(t: &Test<'_>) -> Check {
    plain_sends(t, &SIZES, IB_SEND_SOLICITED)
}

fn send_inline(t: &Test<'_>) -> Check {
    plain_sends(t, &INLINE_SIZES, IB_SEND_INLINE)
}

/// Each size, without and with a solicited event.
fn variants() -> impl Iterator<Item = (u32, c_int)> {
    SIZES
        .into_iter()
        .flat_map(|size| [(size, 0), (size, IB_SEND_SOLICITED)])
}

fn send_with_immediate(t: &Test<'_>) -> Check {
    let qp = t.connect()?;
    variants().try_for_each(|(size, flags)| {
        let how = (Op::SendImmediate(IMMEDIATE), flags);
        message(t, &qp, size, how, &|wc| wc.immediate(IMMEDIATE))
    })
}

fn send_with_invalidate(t: &Test<'_>) -> Check {
    let qp = t.connect()?;
    variants().try_for_each(|(size, flags)| {
        let (region, peer) = t.expose(&qp, ALL_RIGHTS)?;
        let how = (Op::SendInvalidate(peer.key), flags);
        message(t, &qp, size, how, &|wc| wc.invalidated(region.key()))
    })
}

fn plain_writes(t: &Test<'_>, sizes: &[u32], flags: c_int) -> Check {
    let qp = t.connect()?;
    let (_region, peer) = t.expose(&qp, ALL_RIGHTS)?;
    for (round, &size) in sizes.iter().enumerate() {
        let (data, list) = (t.data(round, size), [piece(SOURCE, size)]);
        t.requester(|| {
            t.fill(SOURCE, data)?;
            let write = Work::new(1, Op::Write(peer.at(SINK)), &list).with(flags);
            qp.completes(write, IB_WC_RDMA_WRITE, size)?;
            qp.settle()
        })?;
        t.responder(|| t.holds_only(SINK, data))?;
    }
    qp.recv_cq().stays_empty()?;
    t.meet()
}

fn write(t: &Test<'_>) -> Check {
    plain_writes(t, &SIZES, 0)
}

fn write_inline(t: &Test<'_>) -> Check {
    plain_writes(t, &INLINE_SIZES, IB_SEND_INLINE)
}

/// The receive reports the bytes written, however small it is, and its own buffer is untouched.
fn write_with_immediate(t: &Test<'_>) -> Check {
    let qp = t.connect()?;
    let (_region, peer) = t.expose(&qp, ALL_RIGHTS)?;
    for size in Iterator::chain(SIZES.into_iter(), [5000]) {
        let (data, list) = (t.data(size as usize % 251, size), [piece(SOURCE, size)]);
        t.clear()?;
        t.responder(|| Ok(qp.receive(&[(2, &[piece(0, 16)])])?))?;
        t.requester(|| {
            t.fill(SOURCE, data)?;
            let write = Work::new(1, Op::WriteImmediate(peer.at(SINK), IMMEDIATE), &list);
            qp.completes(write, IB_WC_RDMA_WRITE, size)
        })?;
        t.responder(|| {
            qp.recv_cq().yields(
                qp.done(2, IB_WC_RECV_RDMA_WITH_IMM, size)
                    .immediate(IMMEDIATE),
            )?;
            t.is_blank(0, 16)?;
            t.holds_only(SINK, data)
        })?;
    }
    Ok(())
}

/// Calls `read` for each size with the place to read from, and checks what arrives at `SINK`.
fn reads(t: &Test<'_>, read: impl Fn(&Qp<'_>, Remote, u32) -> Check) -> Check {
    let qp = t.connect()?;
    let (_region, peer) = t.expose(&qp, ALL_RIGHTS)?;
    for (round, size) in SIZES.into_iter().enumerate() {
        t.responder(|| t.fill(SOURCE, t.data(round, size + 64)))?;
        t.requester(|| {
            read(&qp, peer.at(SOURCE), size)?;
            t.holds_only(SINK, t.data(round, size))
        })?;
    }
    Ok(())
}

fn read(t: &Test<'_>) -> Check {
    reads(t, |qp, from, size| {
        qp.completes(
            Work::new(1, Op::Read(from), &[piece(SINK, size)]),
            IB_WC_RDMA_READ,
            size,
        )
    })
}

/// As `rdma_rw` posts it. Each round's registration works only if the round before invalidated.
fn read_with_invalidate(t: &Test<'_>) -> Check {
    let sink = Region::new(t.memory, PAGES)?;
    reads(t, |qp, from, size| {
        let stale = sink.key();
        equal(sink.map(&[piece(SINK, size.max(1))], 0)?, 1)?;
        sink.advance_key();
        let rights = IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_WRITE;
        qp.post(&[
            Work::new(1, Op::Register(&sink, rights), &[]).unsignalled(),
            Work::new(
                2,
                Op::ReadInvalidate(from, stale),
                &[piece(SINK, size).under(sink.key())],
            ),
        ])?;
        qp.send_cq().yields(qp.done(2, IB_WC_RDMA_READ, size))
    })
}

const OLD: u64 = 0x0102_0304_ffff_fffe;

/// An atomic on a word that holds `OLD` returns that, and leaves `new`.
fn atomic(t: &Test<'_>, op: impl Fn(Remote) -> Op<'static>, opcode: u32, new: u64) -> Check {
    let qp = t.connect()?;
    let (_region, peer) = t.expose(&qp, ALL_RIGHTS)?;
    t.responder(|| t.fill(1000, OLD.as_bytes()))?;
    t.requester(|| {
        t.clear()?;
        qp.completes(
            Work::new(1, op(peer.at(1000)), &[piece(2000, 8)]),
            opcode,
            8,
        )?;
        t.holds_only(2000, OLD.as_bytes())
    })?;
    t.responder(|| t.holds_only(1000, new.as_bytes()))
}

fn fetch_and_add(t: &Test<'_>) -> Check {
    atomic(t, |at| Op::FetchAdd(at, 5), IB_WC_FETCH_ADD, OLD + 5)
}

fn compare_and_swap(t: &Test<'_>) -> Check {
    let swap = 0x1122_3344_5566_7788;
    atomic(
        t,
        |at| Op::CompareSwap {
            at,
            compare: OLD,
            swap,
        },
        IB_WC_COMP_SWAP,
        swap,
    )?;
    atomic(
        t,
        |at| Op::CompareSwap {
            at,
            compare: !OLD,
            swap,
        },
        IB_WC_COMP_SWAP,
        OLD,
    )
}

fn register_and_invalidate(t: &Test<'_>) -> Check {
    let qp = t.connect()?;
    let region = Region::new(t.memory, PAGES)?;
    for size in SIZES.into_iter().filter(|&size| size > 0) {
        t.register(&qp, &region, &[piece(SINK, size)], ALL_RIGHTS)?;
        qp.completes(
            Work::new(1, Op::Invalidate(region.key()), &[]),
            IB_WC_LOCAL_INV,
            0,
        )?;
    }
    t.meet()
}

fn mixed_batch(t: &Test<'_>) -> Check {
    let qp = t.connect()?;
    let (_region, peer) = t.expose(&qp, ALL_RIGHTS)?;
    t.responder(|| Ok(qp.receive(&[(1, &[piece(0, 100)]), (2, &[])])?))?;
    t.requester(|| {
        Ok(qp.post(&[
            Work::new(1, Op::Send, &[piece(0, 13)]),
            Work::new(2, Op::Write(peer.at(SOURCE)), &[piece(0, 4097)]),
            Work::new(3, Op::Read(peer.at(SINK)), &[piece(SINK, 70_001)]),
            // Because of the fence, its arrival shows that the three have completed.
            Work::new(4, Op::Send, &[])
                .unsignalled()
                .with(IB_SEND_FENCE),
        ])?)
    })?;
    t.responder(|| qp.received(1, 13).and_then(|()| qp.received(2, 0)))?;
    t.requester(|| {
        let expected = [
            qp.done(1, IB_WC_SEND, 13),
            qp.done(2, IB_WC_RDMA_WRITE, 4097),
            qp.done(3, IB_WC_RDMA_READ, 70_001),
        ];
        equal(qp.send_cq().poll(&mut [Wc::default(); 8])?, &expected)
    })
}

fn gathered_send(t: &Test<'_>) -> Check {
    let qp = t.connect()?;
    t.responder(|| Ok(qp.receive(&[(2, &[piece(SINK, 8192)])])?))?;
    t.requester(|| {
        t.fill(9000, t.data(0, 1))?;
        t.fill(SOURCE, t.data(1, 100))?;
        t.fill(5, t.data(101, 7))?;
        let list = [piece(9000, 1), piece(SOURCE, 100), piece(5, 7)];
        qp.completes(Work::new(1, Op::Send, &list), IB_WC_SEND, 108)
    })?;
    t.responder(|| {
        qp.received(2, 108)?;
        t.holds_only(SINK, t.data(0, 108))?;
        t.is_blank(SINK + 108, SINK + 8192)
    })
}

fn scattered_receive(t: &Test<'_>) -> Check {
    let qp = t.connect()?;
    let list = [
        piece(9000, 1),
        piece(0, 0),
        piece(SOURCE, 100),
        piece(500, 50),
    ];
    t.responder(|| Ok(qp.receive(&[(2, &list)])?))?;
    t.requester(|| {
        t.fill(0, t.data(0, 108))?;
        qp.completes(Work::new(1, Op::Send, &[piece(0, 108)]), IB_WC_SEND, 108)
    })?;
    t.responder(|| {
        qp.received(2, 108)?;
        t.holds_only(9000, t.data(0, 1))?;
        t.holds_only(SOURCE, t.data(1, 100))?;
        t.holds_only(500, t.data(101, 7))
    })
}

fn empty_lists(t: &Test<'_>) -> Check {
    let qp = t.connect()?;
    let (_region, peer) = t.expose(&qp, ALL_RIGHTS)?;
    t.responder(|| Ok(qp.receive(&[(4, &[])])?))?;
    t.requester(|| {
        qp.completes(Work::new(1, Op::Send, &[]), IB_WC_SEND, 0)?;
        qp.completes(Work::new(2, Op::Write(peer), &[]), IB_WC_RDMA_WRITE, 0)?;
        qp.completes(Work::new(3, Op::Read(peer), &[]), IB_WC_RDMA_READ, 0)
    })?;
    t.responder(|| qp.received(4, 0))
}
