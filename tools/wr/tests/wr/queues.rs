// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The host's side of work queues and SRQs.

use crate::{completions::cqe, ram::Ram, seeded};
use proptest::{collection::vec, prelude::*};
use rnic_wr::{
    codes::{HeaderFlags, WrType},
    completion::{Outcome, Shadow},
    ledger::{Exclusive, Ledger},
    queue::{Refusal, SharedQueue, Tag, WorkQueue},
    ring::{Consumer, Memory, Word},
    shape::QueueShape,
    work::{Cqe, SendRequest, Sge},
    Header,
};
use std::collections::VecDeque;

fn list(lengths: &[u32]) -> impl rnic_wr::queue::List + '_ {
    lengths
        .iter()
        .map(|&length| Sge::new(0x100, 0x1000, length))
}

struct Queue {
    ram: Ram,
    host: WorkQueue<Exclusive<Vec<Shadow>>>,
}

impl Queue {
    fn new(shape: QueueShape) -> Self {
        let shadows = vec![Shadow::default(); shape.ring.depth() as usize];
        Self {
            ram: Ram::new(shape.ring),
            host: WorkQueue::new(shape, Exclusive::new(shadows)),
        }
    }

    fn send(depth: u32) -> Self {
        Self::new(QueueShape::send(depth, 3, 64).unwrap())
    }

    /// Inline, piece `i` is so many bytes of the value `i + 1`.
    fn push(&mut self, wr_id: u64, request: SendRequest, lengths: &[u32]) -> Result<(), Refusal> {
        const DATA: [[u8; 64]; 3] = [[1; 64], [2; 64], [3; 64]];
        let data = |i: usize| &DATA[i][..lengths[i] as usize];
        self.host
            .push_send(&self.ram, wr_id, request, list(lengths), data)
    }

    fn slot<T: rnic_wr::Plain>(&self, offset: usize) -> T {
        let mut value = T::new_zeroed();
        let start = self.host.shape().ring.slot(0);
        self.ram.read(start + offset, value.as_mut_bytes());
        value
    }
}

fn send() -> SendRequest {
    SendRequest::new(WrType::SEND, HeaderFlags::NONE)
}

fn inline(kind: WrType) -> SendRequest {
    SendRequest::new(kind, HeaderFlags::INLINE)
}

fn entry(kind: WrType, index: u32, length: u32) -> Cqe {
    let mut entry = cqe(kind, length);
    entry.header.wqe_count.set(index);
    entry
}

#[test]
fn a_slot_has_the_request_and_its_list() {
    let mut queue = Queue::send(1);
    queue.push(0, send(), &[1, 100, 7]).unwrap();
    let request: SendRequest = queue.slot(0);
    assert_eq!((request.header.sge_count, request.length.get()), (3, 108));
    assert!(list(&[1, 100, 7]).eq(queue.slot::<[Sge; 3]>(64)));
}

#[test]
fn inline_data_is_gathered_into_the_slot() {
    let mut queue = Queue::send(1);
    queue
        .push(0, inline(WrType::RDMA_WRITE), &[2, 0, 3])
        .unwrap();
    assert_eq!(queue.slot::<SendRequest>(0).length, 5);
    assert_eq!(queue.slot::<[u8; 6]>(64), [1, 1, 3, 3, 3, 0]);
}

#[test]
fn a_refused_request_writes_nothing() {
    let mut queue = Queue::send(2);
    let blank = queue.ram.clone();
    for (request, lengths) in [
        (send(), &[1, 1, 1, 1][..]),
        (send(), &[1 << 31, 1]),
        (send(), &[u32::MAX, 2]),
        (inline(WrType::SEND), &[64, 1]),
        (inline(WrType::SEND), &[u32::MAX, 2]),
        (inline(WrType::RDMA_READ), &[8]),
        (inline(WrType::FETCH_ADD), &[8]),
    ] {
        assert_eq!(
            queue.push(0, request, lengths),
            Err(Refusal::Invalid),
            "{lengths:?}"
        );
    }
    assert_eq!(queue.ram, blank);
    assert_eq!(queue.push(0, inline(WrType::SEND), &[64]), Ok(()));
    assert_eq!(queue.push(0, send(), &[1 << 31]), Ok(()));
    let full = queue.ram.clone();
    assert_eq!(queue.push(0, send(), &[1]), Err(Refusal::Full));
    assert_eq!(queue.ram, full);
}

#[test]
fn a_receive_queue_runs_past_index_65536() {
    let Queue { ram, mut host } = Queue::new(QueueShape::receive(1, 2).unwrap());
    assert_eq!(
        host.push_receive(&ram, 0, list(&[1; 3])),
        Err(Refusal::Invalid)
    );
    for index in 0..66000 {
        // The sum of these lengths does not fit 32 bits.
        host.push_receive(&ram, index.into(), list(&[u32::MAX, 2]))
            .unwrap();
        assert_eq!(host.push_receive(&ram, 0, list(&[])), Err(Refusal::Full));
        assert!(!host.submit(&ram));
        let done = host
            .ledger
            .complete(&entry(WrType::RECV, index, 500))
            .unwrap();
        assert_eq!((done.wr_id, done.byte_len), (index.into(), 500));
    }
}

#[test]
fn a_completion_cannot_pass_over_a_signalled_request() {
    let mut queue = Queue::send(4);
    let signalled = SendRequest::new(WrType::SEND, HeaderFlags::SIGNALED);
    for (wr_id, request) in (0..).zip([send(), signalled, signalled]) {
        queue.push(wr_id, request, &[]).unwrap();
    }
    assert!(!queue.host.submit(&queue.ram));
    let mut complete = |index| queue.host.ledger.complete(&entry(WrType::SEND, index, 0));
    let ids = [2, 1, 2].map(|index| complete(index).map(|done| done.wr_id));
    assert_eq!(ids, [None, Some(1), Some(2)]);
}

#[derive(Clone, Debug)]
enum Step {
    Push(u32),
    Submit,
    Abort,
    /// The adapter names the request this far from the oldest.
    Complete(u32),
    Flush,
    Discard,
}

#[derive(Clone, Debug)]
enum SharedStep {
    Post,
    Take,
    Complete(usize),
    Lie(u64),
    Grow,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        12 => (0..1000u32).prop_map(Step::Push),
        6 => Just(Step::Submit),
        1 => Just(Step::Abort),
        6 => prop_oneof![0..3u32, 0..10u32, u32::MAX - 9.., any::<u32>()].prop_map(Step::Complete),
        1 => Just(Step::Flush),
        1 => Just(Step::Discard),
    ];
    vec(step, 0..150)
}

fn shared_steps() -> impl Strategy<Value = Vec<SharedStep>> {
    let tags = prop_oneof![0..20u64, 1 << 32..(1u64 << 32) + 4, any::<u64>()];
    let step = prop_oneof![
        16 => Just(SharedStep::Post),
        10 => Just(SharedStep::Take),
        8 => (0..100usize).prop_map(SharedStep::Complete),
        4 => tags.prop_map(SharedStep::Lie),
        1 => Just(SharedStep::Grow),
    ];
    vec(step, 0..150)
}

fn tags(shape: QueueShape) -> Vec<Tag> {
    vec![Tag::default(); shape.ring.depth() as usize]
}

fn tagged(tag: u64) -> Cqe {
    let mut entry = cqe(WrType::RECV, 0);
    entry.header.context.set(tag);
    entry
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn only_outstanding_requests_complete(depth in 1..9u32, steps in steps()) {
        let mut queue = Queue::send(depth);
        let ring = queue.host.shape().ring;
        let (mut pushed, mut outstanding) = (Vec::new(), VecDeque::new());
        let mut submitted = 0u32;
        for (wr_id, step) in (u64::MAX - 200..).zip(steps) {
            let oldest = submitted - outstanding.len() as u32;
            match step {
                Step::Push(length) => {
                    let fits = pushed.len() + outstanding.len() < ring.depth() as usize;
                    prop_assert_eq!(queue.push(wr_id, send(), &[length]).is_ok(), fits);
                    pushed.extend(fits.then_some((wr_id, length)));
                }
                Step::Submit => {
                    prop_assert!(!queue.host.submit(&queue.ram));
                    submitted += pushed.len() as u32;
                    outstanding.extend(pushed.drain(..));
                }
                Step::Abort => {
                    queue.host.abort();
                    pushed.clear();
                }
                Step::Complete(distance) => {
                    let expected = outstanding.get(distance as usize).copied();
                    let length = expected.map_or(0, |(_, length)| length);
                    let entry = entry(WrType::SEND, oldest.wrapping_add(distance), length);
                    let done = queue.host.ledger.complete(&entry);
                    prop_assert_eq!(done.map(|done| (done.wr_id, done.byte_len)), expected);
                    if expected.is_some() {
                        outstanding.drain(..=distance as usize);
                    }
                }
                Step::Flush => {
                    let expected = outstanding.pop_front().map(|(id, _)| (id, Outcome::Flushed, 0));
                    let done = queue.host.ledger.flush();
                    prop_assert_eq!(done.map(|c| (c.wr_id, c.outcome, c.byte_len)), expected);
                }
                Step::Discard => {
                    queue.host.ledger.discard();
                    outstanding.clear();
                }
            }
            prop_assert_eq!(queue.host.ledger.outstanding() as usize, outstanding.len());
            prop_assert_eq!(ring.load(&queue.ram, Word::Producer), submitted);
        }
    }

    #[test]
    fn shared_receives_complete_once_in_any_order(depth in 1..9u32, steps in shared_steps()) {
        let mut shape = QueueShape::receive(depth, 1).unwrap();
        let mut ram = Ram::new(shape.ring);
        let mut host = SharedQueue::new(shape, tags(shape));
        let mut adapter = Consumer::new(shape.ring);
        // Tags with their ids: in the ring, and taken from it.
        let (mut posted, mut taken) = (VecDeque::new(), Vec::new());
        for (wr_id, step) in (1000..).zip(steps) {
            match step {
                SharedStep::Post => {
                    let fits = posted.len() + taken.len() < shape.ring.depth() as usize;
                    prop_assert_eq!(host.push(&ram, 0, list(&[1, 1])).is_ok(), false);
                    prop_assert_eq!(host.push(&ram, wr_id, list(&[9])).is_ok(), fits);
                    prop_assert!(!host.submit(&ram));
                    let index = adapter.index() + posted.len() as u32;
                    let tag = shape.ring.read::<Header>(&ram, index).context.get();
                    posted.extend(fits.then_some((tag, wr_id)));
                }
                SharedStep::Take => {
                    let tag = adapter.pop::<Header>(&ram).unwrap().map(|h| h.context.get());
                    prop_assert_eq!(tag, posted.front().map(|&(tag, _)| tag));
                    taken.extend(posted.pop_front());
                }
                SharedStep::Complete(which) if !taken.is_empty() => {
                    let (tag, wr_id) = taken.swap_remove(which % taken.len());
                    prop_assert_eq!(host.complete(&tagged(tag)).map(|c| c.wr_id), Some(wr_id));
                    prop_assert_eq!(host.complete(&tagged(tag)), None);
                }
                SharedStep::Lie(lie) if posted.iter().chain(&taken).all(|&(tag, _)| tag != lie) => {
                    prop_assert_eq!(host.complete(&tagged(lie)), None);
                }
                SharedStep::Grow if shape.ring.depth() < 64 => {
                    shape = QueueShape::receive(shape.ring.depth() + 1, 1).unwrap();
                    let old = std::mem::replace(&mut ram, Ram::new(shape.ring));
                    host = host.grown(&old, shape, tags(shape), &ram);
                    adapter.move_to(shape.ring, &ram);
                }
                _ => {}
            }
        }
    }
}
