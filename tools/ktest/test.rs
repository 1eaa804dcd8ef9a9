// SPDX-License-Identifier: GPL-2.0

//! What a test works with.
//!
//! Both ends run the same function. What stands outside [`Test::requester`] and
//! [`Test::responder`] happens at both, each with its own objects and memory.

use crate::{
    check::{equal, fail, Check},
    control::{Control, Ends},
    rdma::{c::*, piece, Device, Domain, Id, Op, Piece, Qp, Region, Remote, Shape, Wc, Work},
};
use core::{net::IpAddr, ops::Range};
use kernel::{page::PAGE_SIZE, prelude::*};

/// The most pages that a region can have.
pub(crate) const PAGES: u32 = 512;
/// The size of each end's memory.
pub(crate) const MEMORY: usize = PAGES as usize * PAGE_SIZE;
pub(crate) const PAGE: u32 = PAGE_SIZE as u32;

pub(crate) const ALL_RIGHTS: u32 = IB_ACCESS_LOCAL_WRITE
    | IB_ACCESS_REMOTE_WRITE
    | IB_ACCESS_REMOTE_READ
    | IB_ACCESS_REMOTE_ATOMIC;

/// The bytes that [`Test::reaches`] and [`Test::denies`] try to move.
pub(crate) const PROBE: u32 = 16;

/// What memory holds when a test starts.
static BLANK: [u8; 4096] = [0xEE; 4096];
/// How far around data memory is checked to be blank.
const GUARD: usize = 64;

/// One end of a test.
pub(crate) struct Test<'a> {
    ends: &'a Ends,
    control: &'a Control<'a>,
    pub(crate) memory: &'a Domain<'a>,
    /// The same pseudo-random bytes at both ends.
    noise: KVVec<u8>,
}

impl<'a> Test<'a> {
    pub(crate) fn new(
        ends: &'a Ends,
        control: &'a Control<'a>,
        memory: &'a Domain<'a>,
    ) -> Result<Self> {
        let mut noise = KVVec::from_elem(0, MEMORY, GFP_KERNEL)?;
        let mut state = 0x9E37_79B9_7F4A_7C15_u64;
        for word in noise.chunks_exact_mut(8) {
            state ^= state << 13;
            state ^= state >> 7;
            state ^= state << 17;
            word.copy_from_slice(&state.to_le_bytes());
        }
        Ok(Self {
            ends,
            control,
            memory,
            noise,
        })
    }

    pub(crate) fn device(&self) -> &'a Device {
        self.memory.device()
    }

    pub(crate) fn address(&self) -> IpAddr {
        self.ends.own
    }

    pub(crate) fn peer(&self) -> IpAddr {
        self.ends.peer
    }

    pub(crate) fn is_roce(&self) -> bool {
        self.device().is_roce()
    }

    pub(crate) fn is_requester(&self) -> bool {
        self.ends.requester
    }

    /// Waits for the other end to get as far.
    #[track_caller]
    pub(crate) fn meet(&self) -> Check {
        self.exchange(Remote::default()).map(drop)
    }

    /// Trades a place in this end's memory for one in the other's.
    #[track_caller]
    pub(crate) fn exchange(&self, ours: Remote) -> Check<Remote> {
        self.control.exchange(ours)
    }

    /// Runs `step` at the end that connects, while the other waits.
    #[track_caller]
    pub(crate) fn requester(&self, step: impl FnOnce() -> Check) -> Check {
        self.is_requester().then(step).transpose()?;
        self.meet()
    }

    /// Runs `step` at the end that accepts, while the other waits.
    #[track_caller]
    pub(crate) fn responder(&self, step: impl FnOnce() -> Check) -> Check {
        (!self.is_requester()).then(step).transpose()?;
        self.meet()
    }

    /// A QP that has no peer.
    pub(crate) fn lone_qp<'q>(&'q self, shape: &Shape<'q>) -> Result<Qp<'q>> {
        self.lone_qp_of(IB_QPT_RC, shape)
    }

    /// The same, of any `ib_qp_type`. A UD QP is in RTS, and another in INIT.
    pub(crate) fn lone_qp_of<'q>(&'q self, qp_type: u32, shape: &Shape<'q>) -> Result<Qp<'q>> {
        Qp::new(
            Id::bind_for(qp_type, (self.address(), 0).into())?,
            self.memory,
            shape,
        )
    }

    /// Trades QP numbers.
    #[track_caller]
    pub(crate) fn introduce(&self, qp: &Qp<'_>) -> Check<u32> {
        Ok(self
            .exchange(Remote {
                address: 0,
                key: qp.number(),
            })?
            .key)
    }

    /// The identifier for the next connection. The responder waits for the request.
    pub(crate) fn next_id(&self) -> Result<Id> {
        self.ends.next_id()
    }

    #[track_caller]
    pub(crate) fn connect_in<'q>(
        &self,
        domain: &'q Domain<'q>,
        shape: &Shape<'q>,
    ) -> Check<Qp<'q>> {
        let qp = Qp::new(self.next_id()?, domain, shape)?;
        qp.id().join(self.is_requester(), shape.read_depth)?;
        qp.id().established()?;
        self.meet()?;
        Ok(qp)
    }

    #[track_caller]
    pub(crate) fn connect_with<'q>(&'q self, shape: &Shape<'q>) -> Check<Qp<'q>> {
        self.connect_in(self.memory, shape)
    }

    #[track_caller]
    pub(crate) fn connect(&self) -> Check<Qp<'_>> {
        self.connect_with(&Shape::default())
    }

    /// Maps `pieces` into `region`, and registers it under a new key.
    #[track_caller]
    pub(crate) fn register(
        &self,
        qp: &Qp<'_>,
        region: &Region<'_>,
        pieces: &[Piece],
        rights: u32,
    ) -> Check {
        equal(region.map(pieces, 0)?, pieces.len())?;
        region.advance_key();
        qp.completes(
            Work::new(0x4e6, Op::Register(region, rights), &[]),
            IB_WC_REG_MR,
            0,
        )
    }

    /// Registers all memory. Returns this end's region, and the start of the other's.
    #[track_caller]
    pub(crate) fn expose(&self, qp: &Qp<'_>, rights: u32) -> Check<(Region<'a>, Remote)> {
        let region = Region::new(self.memory, PAGES)?;
        self.register(qp, &region, &[piece(0, MEMORY as u32)], rights)?;
        let peer = self.exchange(region.remote())?;
        Ok((region, peer))
    }

    /// `wc` belongs to a request that the peer rejected with `status`, and that would else have
    /// completed as `success`.
    ///
    /// This is where the links differ. On TCP a SEND or WRITE completes once it has left, so it
    /// may have succeeded before the Terminate message arrives.
    #[track_caller]
    pub(crate) fn rejected_by_peer(&self, wc: Wc, success: Wc, status: u32) -> Check {
        let one_way = matches!(success.opcode, IB_WC_SEND | IB_WC_RDMA_WRITE);
        if !self.ends.local() && !self.is_roce() && one_way && wc.status == IB_WC_SUCCESS {
            return wc.is(success);
        }
        wc.is(Wc {
            status,
            byte_len: 0,
            ..success
        })
    }

    /// A QP has failed, `here` or at the other end or both, and both end up in the error state.
    ///
    /// iWARP ends the connection. On RoCE the peer is told nothing, so it has to follow by itself.
    #[track_caller]
    pub(crate) fn has_failed(&self, qp: &Qp<'_>, here: bool) -> Check {
        if !self.is_roce() {
            return qp.ends();
        }
        equal(qp.state()?, if here { IB_QPS_ERR } else { IB_QPS_RTS })?;
        Ok(qp.move_to(IB_QPS_ERR)?)
    }

    /// Through `at`, the requester writes to `offset` in the responder's memory.
    #[track_caller]
    pub(crate) fn reaches(&self, qp: &Qp<'_>, at: Remote, offset: usize) -> Check {
        let data = self.data(0, PROBE);
        self.clear()?;
        self.meet()?;
        if self.is_requester() {
            self.fill(0, data)?;
            let list = [piece(0, PROBE)];
            qp.completes(Work::new(1, Op::Write(at), &list), IB_WC_RDMA_WRITE, PROBE)?;
            qp.settle()?;
        }
        self.meet()?;
        if !self.is_requester() {
            self.holds_only(offset, data)?;
        }
        self.meet()
    }

    /// The responder denies `op`, a WRITE or READ: no byte moves, and the connection ends.
    #[track_caller]
    pub(crate) fn denies(&self, qp: &Qp<'_>, op: Op<'_>) -> Check {
        let writing = matches!(op, Op::Write(_));
        let source = writing == self.is_requester();
        self.memory
            .set(0, MEMORY, if source { 0x55 } else { BLANK[0] })?;
        self.meet()?;
        if self.is_requester() {
            let wc = qp.attempt(Work::new(1, op, &[piece(0, PROBE)]))?;
            let opcode = if writing {
                IB_WC_RDMA_WRITE
            } else {
                IB_WC_RDMA_READ
            };
            self.rejected_by_peer(wc, qp.done(1, opcode, PROBE), IB_WC_REM_ACCESS_ERR)?;
            if wc.status == IB_WC_SUCCESS {
                qp.events()
                    .wait(&[IB_EVENT_QP_ACCESS_ERR, IB_EVENT_QP_FATAL])?;
            }
        } else {
            qp.events().wait(&[IB_EVENT_QP_ACCESS_ERR])?;
        }
        self.has_failed(qp, true)?;
        if !source {
            self.is_blank(0, MEMORY)?;
        }
        self.meet()
    }

    /// Bytes that both ends know. Those from `start + n` continue those from `start`.
    pub(crate) fn data(&self, start: usize, length: u32) -> &[u8] {
        &self.noise[start..][..length as usize]
    }

    #[track_caller]
    pub(crate) fn clear(&self) -> Check {
        Ok(self.memory.set(0, MEMORY, BLANK[0])?)
    }

    #[track_caller]
    pub(crate) fn fill(&self, offset: usize, data: &[u8]) -> Check {
        Ok(self.memory.write(offset, data)?)
    }

    #[track_caller]
    pub(crate) fn holds(&self, offset: usize, data: &[u8]) -> Check {
        if !self.memory.equals(offset, data)? {
            return Err(fail(fmt!("the {} bytes at {offset} are wrong", data.len())));
        }
        Ok(())
    }

    #[track_caller]
    pub(crate) fn is_blank(&self, start: usize, end: usize) -> Check {
        for offset in (start..end).step_by(BLANK.len()) {
            self.holds(offset, &BLANK[..BLANK.len().min(end - offset)])?;
        }
        Ok(())
    }

    /// Memory holds `data` at `offset`, and is blank on both sides.
    #[track_caller]
    pub(crate) fn holds_only(&self, offset: usize, data: &[u8]) -> Check {
        let end = offset + data.len();
        self.holds(offset, data)?;
        self.is_blank(offset.saturating_sub(GUARD), offset)?;
        self.is_blank(end, MEMORY.min(end + GUARD))
    }
}

/// One item for each id.
pub(crate) fn chain<T>(ids: Range<u64>, item: impl Fn(u64) -> T) -> Result<KVVec<T>> {
    let mut items = KVVec::with_capacity(ids.clone().count(), GFP_KERNEL)?;
    for id in ids {
        items.push(item(id), GFP_KERNEL)?;
    }
    Ok(items)
}

pub(crate) fn empty_receives(ids: Range<u64>) -> Result<KVVec<(u64, &'static [Piece])>> {
    chain(ids, |id| (id, &[][..]))
}
