// SPDX-License-Identifier: GPL-2.0

//! Expectations. One that does not hold logs why, with the line of the test that stated it.

use crate::rdma::{c::*, Cq, Op, Qp, Refusal, Remote, Wc, Work};
use core::panic::Location;
use kernel::{
    alloc::AllocError,
    fmt::{Arguments, Debug},
    prelude::*,
    time::{delay::fsleep, Delta},
};

/// A test has failed, and the reason is in the log of one end.
pub(crate) struct Failed;

pub(crate) type Check<T = ()> = Result<T, Failed>;

#[track_caller]
pub(crate) fn fail(reason: Arguments<'_>) -> Failed {
    let at = Location::caller();
    pr_info!("# {}:{}: {reason}\n", at.file(), at.line());
    Failed
}

impl From<Error> for Failed {
    #[track_caller]
    fn from(error: Error) -> Self {
        fail(fmt!("{error:?}"))
    }
}

impl From<AllocError> for Failed {
    #[track_caller]
    fn from(_: AllocError) -> Self {
        ENOMEM.into()
    }
}

impl From<Refusal> for Failed {
    #[track_caller]
    fn from(refusal: Refusal) -> Self {
        fail(fmt!("{refusal:?}"))
    }
}

#[track_caller]
pub(crate) fn equal<T: PartialEq + Debug>(got: T, expected: T) -> Check {
    if got != expected {
        fail(fmt!("     got {got:?}"));
        return Err(fail(fmt!("expected {expected:?}")));
    }
    Ok(())
}

#[track_caller]
pub(crate) fn at_least<T: PartialOrd + Debug>(got: T, least: T) -> Check {
    if got < least {
        return Err(fail(fmt!("got {got:?}, expected at least {least:?}")));
    }
    Ok(())
}

/// A post failed with `error`, and `bad_wr` pointed to this place in the chain.
#[track_caller]
pub(crate) fn refused(result: Result<(), Refusal>, error: Error, place: usize) -> Check {
    equal(
        result,
        Err(Refusal {
            error,
            bad: Some(place),
        }),
    )
}

/// Gives something that must not happen the time to happen.
pub(crate) fn linger() {
    fsleep(Delta::from_millis(20));
}

impl Wc {
    pub(crate) fn immediate(self, ex: [u8; 4]) -> Self {
        Self {
            flags: IB_WC_WITH_IMM,
            ex,
            ..self
        }
    }

    pub(crate) fn invalidated(self, key: u32) -> Self {
        Self {
            flags: IB_WC_WITH_INVALIDATE,
            ex: key.to_ne_bytes(),
            ..self
        }
    }

    /// Compares every field. After a failure, `vendor_err` is the adapter's one-byte status.
    #[track_caller]
    pub(crate) fn is(self, mut expected: Wc) -> Check {
        if expected.status != IB_WC_SUCCESS {
            expected.vendor_err = self.vendor_err.clamp(1, 255);
        }
        equal(self, expected)
    }
}

impl Cq<'_> {
    /// The next completion is `expected`.
    #[track_caller]
    pub(crate) fn yields(&self, expected: Wc) -> Check {
        self.next()?.is(expected)
    }

    #[track_caller]
    pub(crate) fn stays_empty(&self) -> Check {
        linger();
        equal(self.try_next()?, None)
    }
}

impl Qp<'_> {
    /// A successful completion on this QP.
    pub(crate) fn done(&self, id: u64, opcode: u32, byte_len: u32) -> Wc {
        Wc {
            id,
            opcode,
            byte_len,
            qp: self.address(),
            port: 1,
            ..Wc::default()
        }
    }

    pub(crate) fn failed(&self, id: u64, opcode: u32, status: u32) -> Wc {
        Wc {
            status,
            ..self.done(id, opcode, 0)
        }
    }

    pub(crate) fn flushed(&self, id: u64, opcode: u32) -> Wc {
        self.failed(id, opcode, IB_WC_WR_FLUSH_ERR)
    }

    /// Posts `work`, and returns its completion after the interrupt for it.
    #[track_caller]
    pub(crate) fn attempt(&self, work: Work<'_>) -> Check<Wc> {
        let cq = self.send_cq();
        let seen = cq.notifications();
        cq.arm(IB_CQ_NEXT_COMP)?;
        self.post(&[work])?;
        cq.notified_after(seen)?;
        Ok(cq.next()?)
    }

    /// `work` succeeds with this opcode and `byte_len`.
    #[track_caller]
    pub(crate) fn completes(&self, work: Work<'_>, opcode: u32, byte_len: u32) -> Check {
        self.attempt(work)?.is(self.done(work.id, opcode, byte_len))
    }

    /// Receive `id` is the next to complete, with a plain message of this length.
    #[track_caller]
    pub(crate) fn received(&self, id: u64, byte_len: u32) -> Check {
        self.recv_cq().yields(self.done(id, IB_WC_RECV, byte_len))
    }

    /// Returns when the peer has taken all that was posted before.
    ///
    /// On TCP the completion of a SEND or WRITE does not say so, but that of a READ does.
    #[track_caller]
    pub(crate) fn settle(&self) -> Check {
        let read = Work::new(u64::MAX, Op::Read(Remote::default()), &[]);
        self.completes(read, IB_WC_RDMA_READ, 0)
    }

    /// Delivers an empty message, with these `ib_send_flags`.
    #[track_caller]
    pub(crate) fn knock(&self, flags: c_int) -> Check {
        self.post(&[Work::new(0, Op::Send, &[]).unsignalled().with(flags)])?;
        self.settle()
    }

    /// The connection ends, and leaves the QP in the error state. On RoCE that takes an answer.
    #[track_caller]
    pub(crate) fn ends(&self) -> Check {
        self.id().disconnected()?;
        if self.is_roce() {
            self.id().disconnect()?;
        }
        equal(self.state()?, IB_QPS_ERR)
    }
}
