// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Rings: one producer, one consumer, in host memory.
//!
//! A ring is a header of [`Word`]s and then a power of two of slots. Indices count entries from 0
//! and wrap at 2^32. Every word has one writer, and neither side reads back what it wrote: each
//! keeps its own index privately, so the other side cannot disturb it.

use super::{codes::Notify, Plain};

/// Memory that both sides see. No single access crosses a 4 KiB boundary.
///
/// Memory that is not there reads as zeros and ignores writes.
pub trait Memory {
    /// Reads a big-endian word in one access, before any later access.
    fn load(&self, offset: usize) -> u32;
    /// Writes a big-endian word in one access, after all earlier accesses.
    fn store(&self, offset: usize, value: u32);
    fn read(&self, offset: usize, bytes: &mut [u8]);
    fn write(&self, offset: usize, bytes: &[u8]);
    /// Orders earlier stores before later loads. On x86 this must be `mfence`: an emulator that
    /// runs a single CPU does not make a locked instruction a barrier.
    fn fence(&self);
}

/// The words of a ring's header, by offset. Those that change often have a cache line each.
#[derive(Clone, Copy, Debug)]
pub enum Word {
    /// Written by the producer.
    Producer = 0,
    /// Written by the consumer, except in work queues, whose slots are freed by completions.
    Consumer = 64,
    /// Rings that the adapter consumes: it counts up when it wants to be told of the next entry.
    Wake = 128,
    /// Send queues: the adapter keeps the QP's state here, ahead of any reply or event about it.
    /// Hint rings: non-zero from the start if the adapter looks for misuse.
    State = 132,
    /// CQs: the host counts up to be notified of the next completion.
    ArmNext = 192,
    /// CQs: the host counts up to be notified of the next solicited or failed completion.
    ArmSolicited = 196,
    /// The reply ring: names the reply for which the host polls, and wants no interrupt.
    Polled = 200,
}

const HEADER_SIZE: usize = 256;

/// The driver flips this bit in the producer index of a process's CQ once the adapter will write no
/// more to that CQ. The index is then impossible, so a poll notices with no test of its own.
pub const ABANDONED: u32 = 1 << 31;

/// Set in [`Word::Polled`] beside the index, so that zero names no entry.
const POLLING: u32 = 1 << 31;

/// The other side published an index that cannot be right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Corrupt;

/// Where a ring lies in its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ring {
    // Each QP has four of these, so they are kept small. The limits keep every ring below 4 GiB.
    base: u32,
    depth: u32,
    slot_size: u32,
}

impl Ring {
    /// A ring at offset 0. Both arguments are rounded up to a power of two, and must be in bounds.
    pub const fn new(depth: u32, slot_size: usize) -> Self {
        Self {
            base: 0,
            depth: depth.next_power_of_two(),
            slot_size: slot_size.next_power_of_two() as u32,
        }
    }

    /// The same ring, placed in the same memory after `other`.
    pub const fn after(self, other: Self) -> Self {
        Self {
            base: other.end().next_multiple_of(self.header_size()) as u32,
            ..self
        }
    }

    #[inline]
    pub const fn base(&self) -> usize {
        self.base as usize
    }

    pub const fn depth(&self) -> u32 {
        self.depth
    }

    #[inline]
    pub const fn slot_size(&self) -> usize {
        self.slot_size as usize
    }

    /// The offset just past the last slot.
    pub const fn end(&self) -> usize {
        self.base() + self.header_size() + self.depth as usize * self.slot_size()
    }

    /// A whole number of slots, so that no slot crosses a page.
    const fn header_size(&self) -> usize {
        if self.slot_size() > HEADER_SIZE {
            self.slot_size()
        } else {
            HEADER_SIZE
        }
    }

    /// The slot that holds entry `index`.
    #[inline]
    pub const fn position(&self, index: u32) -> usize {
        (index & (self.depth - 1)) as usize
    }

    /// The offset of entry `index`.
    #[inline]
    pub const fn slot(&self, index: u32) -> usize {
        self.base() + self.header_size() + self.position(index) * self.slot_size()
    }

    #[inline]
    pub fn load(&self, memory: &impl Memory, word: Word) -> u32 {
        memory.load(self.base() + word as usize)
    }

    #[inline]
    pub fn store(&self, memory: &impl Memory, word: Word, value: u32) {
        memory.store(self.base() + word as usize, value);
    }

    /// Takes back the consumer's promise. An entry may have come unannounced, so look after.
    pub fn stop_polling(&self, memory: &impl Memory) {
        self.store(memory, Word::Polled, 0);
        memory.fence();
    }

    /// Copies the start of entry `index`.
    #[inline]
    pub fn read<T: Plain>(&self, memory: &impl Memory, index: u32) -> T {
        let mut entry = T::new_zeroed();
        memory.read(self.slot(index), entry.as_mut_bytes());
        entry
    }

    /// The number of entries from `from` to `to`, if the ring can hold as many.
    #[inline]
    fn distance(&self, from: u32, to: u32) -> Result<u32, Corrupt> {
        Some(to.wrapping_sub(from))
            .filter(|&entries| entries <= self.depth)
            .ok_or(Corrupt)
    }
}

/// The side that fills a ring.
#[derive(Clone, Debug)]
pub struct Producer {
    ring: Ring,
    index: u32,
    answered: u32,
}

impl Producer {
    /// The producer of a ring whose header is all zeros.
    pub const fn new(ring: Ring) -> Self {
        Self {
            ring,
            index: 0,
            answered: 0,
        }
    }

    pub const fn ring(&self) -> &Ring {
        &self.ring
    }

    /// The index of the next entry.
    pub const fn index(&self) -> u32 {
        self.index
    }

    /// The number of free slots, by the consumer's word.
    #[inline]
    pub fn room(&self, memory: &impl Memory) -> Result<u32, Corrupt> {
        let consumer = self.ring.load(memory, Word::Consumer);
        Ok(self.ring.depth - self.ring.distance(consumer, self.index)?)
    }

    /// Writes `bytes` at `offset` in the next slot, which must be free and large enough.
    #[inline]
    pub fn fill(&self, memory: &impl Memory, offset: usize, bytes: &[u8]) {
        memory.write(self.ring.slot(self.index) + offset, bytes);
    }

    /// Writes the start of the next slot, which must be free, and moves past it.
    #[inline]
    pub fn push(&mut self, memory: &impl Memory, entry: &impl Plain) {
        self.fill(memory, 0, entry.as_bytes());
        self.index = self.index.wrapping_add(1);
    }

    /// Takes back the unpublished entries from `index` on.
    pub fn rewind(&mut self, index: u32) {
        self.index = index;
    }

    /// Hands the pushed entries to the consumer.
    #[inline]
    pub fn publish(&self, memory: &impl Memory) {
        self.ring.store(memory, Word::Producer, self.index);
    }

    /// Publishes, and says whether the adapter has asked to be told.
    #[inline]
    #[must_use]
    pub fn submit(&mut self, memory: &impl Memory) -> bool {
        self.publish(memory);
        memory.fence();
        let wake = self.ring.load(memory, Word::Wake);
        core::mem::replace(&mut self.answered, wake) != wake
    }

    /// Whether the consumer has promised to find the last published entry without being told.
    pub fn is_polled(&self, memory: &impl Memory) -> bool {
        memory.fence();
        self.ring.load(memory, Word::Polled) == self.index.wrapping_sub(1) | POLLING
    }

    /// Goes on in another ring, with the last `keep` entries copied to the same indices there.
    pub fn move_to(&mut self, from: &impl Memory, ring: Ring, to: &impl Memory, keep: u32) {
        let mut buffer = [0; HEADER_SIZE];
        let entry = &mut buffer[..ring.slot_size().min(HEADER_SIZE)];
        for index in (1..=keep).map(|back| self.index.wrapping_sub(back)) {
            from.read(self.ring.slot(index), entry);
            to.write(ring.slot(index), entry);
        }
        self.ring = ring;
        self.publish(to);
    }
}

/// The side that empties a ring.
#[derive(Clone, Debug)]
pub struct Consumer {
    ring: Ring,
    index: u32,
    wake: u32,
}

impl Consumer {
    /// The consumer of a ring whose header is all zeros.
    pub const fn new(ring: Ring) -> Self {
        Self {
            ring,
            index: 0,
            wake: 0,
        }
    }

    pub const fn ring(&self) -> &Ring {
        &self.ring
    }

    /// The index of the next entry.
    pub const fn index(&self) -> u32 {
        self.index
    }

    /// The number of entries that wait.
    #[inline]
    pub fn pending(&self, memory: &impl Memory) -> Result<u32, Corrupt> {
        let producer = self.ring.load(memory, Word::Producer);
        self.ring.distance(self.index, producer)
    }

    /// The number of entries that wait in a ring marked [`ABANDONED`], or `None` if it is not.
    pub fn abandoned(&self, memory: &impl Memory) -> Option<u32> {
        let producer = self.ring.load(memory, Word::Producer) ^ ABANDONED;
        self.ring.distance(self.index, producer).ok()
    }

    /// Moves past the next entry, which must be there, and returns its index.
    #[inline]
    pub fn advance(&mut self) -> u32 {
        let index = self.index;
        self.index = index.wrapping_add(1);
        index
    }

    /// Copies the start of the next entry, if there is one, and moves past it.
    #[inline]
    pub fn pop<T: Plain>(&mut self, memory: &impl Memory) -> Result<Option<T>, Corrupt> {
        if self.pending(memory)? == 0 {
            return Ok(None);
        }
        let index = self.advance();
        Ok(Some(self.ring.read(memory, index)))
    }

    /// Hands the slots of consumed entries back to the producer.
    #[inline]
    pub fn release(&self, memory: &impl Memory) {
        self.ring.store(memory, Word::Consumer, self.index);
    }

    /// Takes an entry that is known to wait, and frees its slot at once.
    ///
    /// A CQ's slot must be free before its request's is: another thread may post at that moment.
    #[inline]
    pub fn take<T: Plain>(&mut self, memory: &impl Memory) -> T {
        let index = self.advance();
        let entry = self.ring.read(memory, index);
        self.release(memory);
        entry
    }

    /// Drops the waiting entries that `keep` refuses. The others keep their order.
    pub fn retain<T: Plain>(&mut self, memory: &impl Memory, mut keep: impl FnMut(&T) -> bool) {
        let mut dropped = 0;
        // Slots ahead of the waiting entries are the producer's, so gaps close towards them.
        for offset in (0..self.pending(memory).unwrap_or(0)).rev() {
            let index = self.index.wrapping_add(offset);
            let entry: T = self.ring.read(memory, index);
            if !keep(&entry) {
                dropped += 1;
            } else if dropped > 0 {
                memory.write(
                    self.ring.slot(index.wrapping_add(dropped)),
                    entry.as_bytes(),
                );
            }
        }
        self.index = self.index.wrapping_add(dropped);
        self.release(memory);
    }

    /// Asks to be told of the next entry. Returns the number that wait already, of which nothing
    /// may be said.
    pub fn park(&mut self, memory: &impl Memory) -> Result<u32, Corrupt> {
        self.wake = self.wake.wrapping_add(1);
        self.ring.store(memory, Word::Wake, self.wake);
        memory.fence();
        self.pending(memory)
    }

    /// Promises to find the next entry without being told, until [`Ring::stop_polling`].
    pub fn start_polling(&self, memory: &impl Memory) {
        self.ring.store(memory, Word::Polled, self.index | POLLING);
    }

    /// The value of Wake at the last park.
    pub const fn asked(&self) -> u32 {
        self.wake
    }

    /// Goes on at the same index in another ring.
    pub fn move_to(&mut self, ring: Ring, memory: &impl Memory) {
        self.ring = ring;
        self.ring.store(memory, Word::Wake, self.wake);
        self.release(memory);
    }
}

/// A CQ's arming counters: on the host as last written, in the adapter as last served.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Arming {
    next: u32,
    solicited: u32,
}

impl Arming {
    /// Host: asks for one notification. Completions that wait already raise none, so look after.
    pub fn arm(&mut self, ring: &Ring, memory: &impl Memory, when: Notify) {
        match when {
            Notify::NEXT => self.next = self.next.wrapping_add(1),
            Notify::NEXT_SE => self.solicited = self.solicited.wrapping_add(1),
            _ => {}
        }
        ring.store(memory, Word::ArmNext, self.next);
        ring.store(memory, Word::ArmSolicited, self.solicited);
        memory.fence();
    }

    /// Adapter: says whether the completions just published call for a notification, and if so
    /// disarms. `urgent` is whether one of them is solicited or failed.
    pub fn fire(&mut self, ring: &Ring, memory: &impl Memory, urgent: bool) -> bool {
        memory.fence();
        let asked = Self {
            next: ring.load(memory, Word::ArmNext),
            solicited: ring.load(memory, Word::ArmSolicited),
        };
        let fire = asked.next != self.next || (urgent && asked.solicited != self.solicited);
        if fire {
            *self = asked;
        }
        fire
    }
}
