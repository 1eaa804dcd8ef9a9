// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The host's side of the work queues: posting, and matching completions to what was posted.

use super::{
    codes::{HeaderFlags, QpState, WrType},
    completion::{Completion, Shadow},
    ledger::Ledger,
    limits::MAX_MESSAGE,
    ring::{Memory, Producer, Word},
    shape::QueueShape,
    work::{Cqe, SendRequest, Sge},
    Header,
};
use core::{mem::size_of, ops::DerefMut};
use zerocopy::IntoBytes as _;

/// Why a work request was not posted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The queue is full: ENOMEM.
    Full,
    /// Too many pieces or bytes, or a flag that the type cannot have: EINVAL.
    Invalid,
}

/// A work request's pieces.
pub trait List: ExactSizeIterator<Item = Sge> + Clone {}

impl<T: ExactSizeIterator<Item = Sge> + Clone> List for T {}

#[inline]
fn total(list: impl List, max_sges: u32) -> Result<u64, Refusal> {
    if list.len() > max_sges as usize {
        return Err(Refusal::Invalid);
    }
    Ok(list.map(|sge| u64::from(sge.length.get())).sum())
}

#[inline]
fn fill_list(producer: &Producer, memory: &impl Memory, start: usize, list: impl List) -> u8 {
    let count = list.len() as u8;
    for (i, sge) in list.enumerate() {
        producer.fill(memory, start + i * size_of::<Sge>(), sge.as_bytes());
    }
    count
}

/// Writes a receive to the next slot and returns its shadow.
#[inline]
fn push_receive(
    producer: &mut Producer,
    memory: &impl Memory,
    max_sges: u32,
    (wr_id, tag): (u64, u32),
    list: impl List,
) -> Result<Shadow, Refusal> {
    let length = total(list.clone(), max_sges)?;
    let header = Header {
        id: WrType::RECV.get(),
        sge_count: fill_list(producer, memory, size_of::<Header>(), list),
        context: u64::from(tag).into(),
        ..Header::default()
    };
    producer.push(memory, &header);
    Ok(Shadow {
        wr_id,
        length: length.min(MAX_MESSAGE.into()) as u32,
        kind: WrType::RECV,
        signalled: true,
    })
}

/// A QP's send or receive queue.
#[derive(Debug)]
pub struct WorkQueue<L> {
    shape: QueueShape,
    producer: Producer,
    pub ledger: L,
}

impl<L: Ledger> WorkQueue<L> {
    /// `ledger` must be empty, and have room for each slot.
    pub fn new(shape: QueueShape, ledger: L) -> Self {
        Self {
            shape,
            producer: Producer::new(shape.ring),
            ledger,
        }
    }

    pub fn shape(&self) -> &QueueShape {
        &self.shape
    }

    /// The QP's state, as the adapter shows it in the send queue.
    #[inline]
    pub fn state(&self, memory: &impl Memory) -> QpState {
        QpState::new(self.shape.ring.load(memory, Word::State))
    }

    /// The slot that the next request will take.
    #[inline]
    pub fn next_slot(&self) -> usize {
        self.shape.ring.position(self.producer.index())
    }

    #[inline]
    fn free_index(&self) -> Result<u32, Refusal> {
        let index = self.producer.index();
        if index.wrapping_sub(self.ledger.retired()) == self.shape.ring.depth() {
            return Err(Refusal::Full);
        }
        Ok(index)
    }

    /// Adds a request to a send queue. If it is inline, `data(i)` is called for the bytes of each
    /// non-empty piece `i`, once the lengths have been accepted.
    #[inline(always)]
    pub fn push_send<'a>(
        &mut self,
        memory: &impl Memory,
        wr_id: u64,
        mut request: SendRequest,
        list: impl List,
        data: impl Fn(usize) -> &'a [u8],
    ) -> Result<(), Refusal> {
        let kind = request.kind();
        let length = total(list.clone(), self.shape.max_sges)?;
        let inline = request.header.flags.contains(HeaderFlags::INLINE);
        let valid = if inline {
            (kind.is_send() || kind.is_write()) && length <= self.shape.max_inline.into()
        } else {
            length <= MAX_MESSAGE.into()
        };
        if !valid {
            return Err(Refusal::Invalid);
        }
        let index = self.free_index()?;

        let mut offset = size_of::<SendRequest>();
        if inline {
            for (i, sge) in list.enumerate().filter(|(_, sge)| sge.length != 0) {
                self.producer.fill(memory, offset, data(i));
                offset += sge.length.get() as usize;
            }
        } else {
            request.header.sge_count = fill_list(&self.producer, memory, offset, list);
        }
        request.length.set(length as u32);
        self.producer.push(memory, &request);
        let shadow = Shadow {
            wr_id,
            length: request.byte_len(),
            kind,
            signalled: request.header.flags.contains(HeaderFlags::SIGNALED),
        };
        self.ledger.record(index, shadow);
        Ok(())
    }

    /// Has `address` say where the last send goes, unless that has been submitted.
    #[inline]
    pub fn address_last(&mut self, memory: &impl Memory, address: impl FnOnce(&mut SendRequest)) {
        if self.producer.index() != self.ledger.submitted() {
            let last = self.producer.index().wrapping_sub(1);
            let mut request: SendRequest = self.shape.ring.read(memory, last);
            address(&mut request);
            memory.write(self.shape.ring.slot(last), request.as_bytes());
        }
    }

    /// Adds a request to a receive queue.
    #[inline]
    pub fn push_receive(
        &mut self,
        memory: &impl Memory,
        wr_id: u64,
        list: impl List,
    ) -> Result<(), Refusal> {
        let (index, max_sges) = (self.free_index()?, self.shape.max_sges);
        let shadow = push_receive(&mut self.producer, memory, max_sges, (wr_id, 0), list)?;
        self.ledger.record(index, shadow);
        Ok(())
    }

    /// Hands the pushed requests to the adapter, and says whether it needs a hint.
    #[inline]
    #[must_use]
    pub fn submit(&mut self, memory: &impl Memory) -> bool {
        self.ledger.set_submitted(self.producer.index());
        self.producer.submit(memory)
    }

    /// Takes back the requests pushed since the last submission.
    pub fn abort(&mut self) {
        self.producer.rewind(self.ledger.submitted());
    }
}

/// The state of one of an SRQ's tags.
#[derive(Clone, Copy, Debug, Default)]
pub enum Tag {
    #[default]
    Unused,
    Posted(Shadow),
    /// Completed, with the tag that was freed before it.
    Free(Option<u32>),
}

/// An SRQ. Its receives are taken in order but complete in any, so each carries a tag as its
/// context. There are as many tags as slots, which keeps the ring from overflowing.
#[derive(Debug)]
pub struct SharedQueue<S> {
    shape: QueueShape,
    producer: Producer,
    tags: S,
    used: u32,
    free: Option<u32>,
}

impl<S: DerefMut<Target = [Tag]>> SharedQueue<S> {
    /// `tags` must have one default element for each slot.
    pub fn new(shape: QueueShape, tags: S) -> Self {
        Self {
            shape,
            producer: Producer::new(shape.ring),
            tags,
            used: 0,
            free: None,
        }
    }

    pub fn shape(&self) -> &QueueShape {
        &self.shape
    }

    /// The tag that the next receive will take.
    pub fn next_tag(&self) -> u32 {
        self.free.unwrap_or(self.used)
    }

    pub fn push(
        &mut self,
        memory: &impl Memory,
        wr_id: u64,
        list: impl List,
    ) -> Result<(), Refusal> {
        let tag = self.next_tag();
        let entry = self.tags.get_mut(tag as usize).ok_or(Refusal::Full)?;
        let max_sges = self.shape.max_sges;
        let shadow = push_receive(&mut self.producer, memory, max_sges, (wr_id, tag), list)?;
        match core::mem::replace(entry, Tag::Posted(shadow)) {
            Tag::Free(next) => self.free = next,
            _ => self.used += 1,
        }
        Ok(())
    }

    /// Hands the pushed receives to the adapter, and says whether it needs a hint.
    #[must_use]
    pub fn submit(&mut self, memory: &impl Memory) -> bool {
        self.producer.submit(memory)
    }

    /// Retires the receive that `cqe` names. Returns `None` if it names no outstanding one.
    pub fn complete(&mut self, cqe: &Cqe) -> Option<Completion> {
        let tag = u32::try_from(cqe.header.context.get()).ok()?;
        let entry = self.tags.get_mut(tag as usize)?;
        let Tag::Posted(shadow) = *entry else {
            return None;
        };
        *entry = Tag::Free(self.free.replace(tag));
        Some(shadow.complete(cqe))
    }

    /// A copy of this queue in a deeper ring, to replace it once SRQ_MODIFY has succeeded.
    pub fn grown(
        &self,
        from: &impl Memory,
        shape: QueueShape,
        mut tags: S,
        to: &impl Memory,
    ) -> Self {
        tags[..self.tags.len()].copy_from_slice(&self.tags);
        let mut producer = self.producer.clone();
        producer.move_to(from, shape.ring, to, self.shape.ring.depth());
        Self {
            shape,
            producer,
            tags,
            used: self.used,
            free: self.free,
        }
    }
}
