// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A CQ's table of the queues that complete into it.
//!
//! A QP's `completion_context`, which every CQE carries, is the [`SourceId`]s of its two queues.

use crate::{backlog::Chain, ledger::SharedLedger, srq::Srq, Errno, Result};
use rnic_wr::{codes::WrType, completion::Completion, ledger::Ledger as _, work::Cqe};
use std::sync::Arc;

/// A queue that completes into a CQ.
pub enum Source {
    Own(SharedLedger),
    Shared(Arc<Srq>),
}

impl Source {
    #[inline]
    fn complete(&mut self, cqe: &Cqe) -> Option<Completion> {
        match self {
            Self::Own(ledger) => ledger.complete(cqe),
            Self::Shared(srq) => srq.complete(cqe),
        }
    }

    /// Retires the oldest request as flushed, with a CQE that has only the QP's number.
    fn flush(&mut self) -> Option<(Completion, Cqe)> {
        let Self::Own(ledger) = self else {
            return None;
        };
        let cqe = Cqe {
            handle: (*ledger.qp_number().get()?).into(),
            ..Cqe::default()
        };
        Some((ledger.flush()?, cqe))
    }
}

/// The index of a row in the low 16 bits, and that row's generation in the high ones.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SourceId(u32);

impl SourceId {
    /// The `completion_context` of a QP with these queues, or of an XRC SRQ.
    pub fn completion_context(send: Option<Self>, receive: Option<Self>) -> u64 {
        let [send, receive] = [send, receive].map(|id| id.map_or(0, |id| u64::from(id.0)));
        (send << 32) | receive
    }

    #[inline]
    pub fn of(cqe: &Cqe) -> Self {
        let receive = cqe.header.id == WrType::RECV.get();
        Self((cqe.qp_user_context.get() >> if receive { 0 } else { 32 }) as u32)
    }

    #[inline]
    fn index(self) -> usize {
        usize::from(self.0 as u16)
    }

    fn next_generation(self) -> Self {
        Self(self.0.wrapping_add(1 << 16))
    }
}

pub struct Row {
    id: SourceId,
    pub source: Source,
    /// The queue's CQEs in the CQ's backlog.
    pub chain: Chain,
}

#[derive(Default)]
pub struct Sources {
    rows: Vec<Option<Row>>,
    free: Vec<SourceId>,
    /// The row that was flushed last, so that flushing all does not start over for each request.
    flushing: usize,
}

impl Sources {
    pub fn insert(&mut self, source: Source) -> Result<SourceId> {
        let id = match self.free.pop() {
            Some(id) => id,
            None => {
                let index = u16::try_from(self.rows.len()).map_err(|_| Errno::NO_MEMORY)?;
                self.rows.try_reserve(1)?;
                // Removal cannot fail, so its room is reserved here.
                self.free.try_reserve(self.rows.len() + 1)?;
                self.rows.push(None);
                SourceId(index.into())
            }
        };
        let chain = Chain::default();
        self.rows[id.index()] = Some(Row { id, source, chain });
        Ok(id)
    }

    pub fn remove(&mut self, id: SourceId) {
        self.rows[id.index()] = None;
        self.free.push(id.next_generation());
    }

    #[inline]
    pub fn row(&mut self, id: SourceId) -> Option<&mut Row> {
        let row = self.rows.get_mut(id.index())?.as_mut();
        row.filter(|row| row.id == id)
    }

    /// Retires the request that `cqe` names, if there is one.
    #[inline]
    pub fn complete(&mut self, cqe: &Cqe) -> Option<Completion> {
        self.row(SourceId::of(cqe))?.source.complete(cqe)
    }

    /// Retires a request of any QP as flushed. Only for an adapter that will complete no more.
    pub fn flush(&mut self) -> Option<(Completion, Cqe)> {
        let mut indices = (self.flushing..self.rows.len()).chain(0..self.flushing);
        indices.find_map(|index| {
            let flushed = self.rows[index].as_mut()?.source.flush()?;
            self.flushing = index;
            Some(flushed)
        })
    }

    pub fn has_srq(&self) -> bool {
        let mut rows = self.rows.iter().flatten();
        rows.any(|row| matches!(row.source, Source::Shared(_)))
    }
}
