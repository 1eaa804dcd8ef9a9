// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The local link: between two QPs of this adapter, with one copy and no socket.
//!
//! It carries one request at a time, and completes it after placement, so a fault at the responder
//! always shows in the right completion.

use super::{
    link::{Access, End, Fault, Op, QpId, Remote, Request, Stop},
    schedule::Turn,
    send::BATCH,
    Engine,
};
use rnic_wr::cmd::Counter;

/// The bytes that a QP may move in a turn.
const TURN_BYTES: u32 = 256 << 10;

impl Engine {
    /// Gives a QP its turn, and takes the bytes moved from `allowance`.
    pub(super) fn carry(&mut self, id: QpId, peer: QpId, allowance: &mut u32) -> Turn {
        let (mut budget, mut turn) = (TURN_BYTES, Turn::Idle);
        for _ in 0..BATCH {
            let current = self.qps.get_mut(id).and_then(|qp| qp.sq.current.take());
            let next = current.or_else(|| Some((self.next_request(id)?, 0)));
            let Some((request, mut moved)) = next else {
                break;
            };
            let before = moved;
            let outcome = self.transfer((id, peer), &request, &mut moved, budget);
            budget = budget.saturating_sub(moved - before);
            turn = match outcome {
                Ok(()) if moved == request.length => {
                    self.count(Counter::TX_BYTES, moved.into());
                    self.count(Counter::RX_BYTES, moved.into());
                    self.done(id, request.ticket);
                    Turn::Worked
                }
                Ok(()) | Err(Stop::Wait) => {
                    if let Some(qp) = self.qps.get_mut(id) {
                        qp.sq.current = Some((request, moved));
                    }
                    outcome.map_or(Turn::Blocked, |()| Turn::Worked)
                }
                Err(Stop::Fault(fault)) => {
                    self.terminate((id, peer), &request, fault);
                    Turn::Worked
                }
                Err(Stop::Gone) => Turn::Worked,
            };
            if budget == 0 || outcome.is_err() {
                break;
            }
        }
        *allowance = allowance.saturating_sub(TURN_BYTES - budget);
        turn
    }

    /// Moves up to `budget` more bytes, and ends the message if they were the last.
    #[inline]
    fn transfer(
        &mut self,
        (id, peer): (QpId, QpId),
        &Request { ticket, length, op }: &Request,
        moved: &mut u32,
        budget: u32,
    ) -> Result<(), Stop> {
        let (offset, left) = (*moved, length - *moved);
        let part = match op {
            Op::Atomic(..) => left,
            _ => left.min(budget),
        };
        let onward = |remote: Remote| Remote {
            address: remote.address.wrapping_add(offset.into()),
            ..remote
        };
        self.gather_near(id, ticket, (offset, part))?;
        let notice = match op {
            Op::Send(notice) => {
                self.gather_receive(peer, length.into(), (offset, part))?;
                Some(notice)
            }
            Op::Write(remote, notice) => {
                self.gather_far(peer, Access::Write, onward(remote), (left, part))?;
                notice
            }
            Op::Read(remote) => {
                self.check_remote(peer, Access::Read, remote, 0)?;
                self.gather_far(peer, Access::Read, onward(remote), (left, part))?;
                None
            }
            Op::Atomic(remote, atomic) => {
                let old = self.atomic(peer, remote, |old| atomic.apply(old))?;
                self.dma.spans(&self.near).write(&old.to_ne_bytes());
                *moved = length;
                return Ok(());
            }
        };
        let (near, far) = (self.dma.spans(&self.near), self.dma.spans(&self.far));
        match op {
            Op::Read(_) => near.copy_from(&far),
            _ => far.copy_from(&near),
        }
        *moved += part;
        match notice {
            Some(notice) if *moved == length => self.received(peer, length, notice),
            _ => Ok(()),
        }
    }

    /// Does what a Terminate message from the responder would.
    #[cold]
    fn terminate(&mut self, (id, peer): (QpId, QpId), request: &Request, fault: Fault) {
        let message = fault.message();
        if peer != id {
            self.ended(peer, End::Fault(fault.event, &message));
        }
        self.ended(id, End::Terminated(&message, Some(request.ticket)));
    }
}
