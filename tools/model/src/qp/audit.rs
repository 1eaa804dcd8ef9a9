// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Looking for misuse of a QP's memory and queues. It changes no result.
//!
//! A request's memory is the adapter's until the host has polled a completion that covers it, or
//! until the peer has sent something, which may be the answer.

use super::{explain::Work, QpView};
use crate::{
    check::Check,
    journal::{words, Journal},
    memory::{Memory, Owner, SpanList},
    queues::{List, Queues, Wqe},
    table::PerQp,
    QpId,
};
use rnic_wr::{
    codes::{HeaderFlags, QpState},
    work::{SendRequest, Sge},
};
use rustc_hash::FxBuildHasher;
use std::{collections::VecDeque, hash::BuildHasher as _};

/// The latest requests of the adapter that are watched, and the first bytes of each.
const WATCHED: usize = 256;
const WATCHED_BYTES: u32 = 64 << 10;
/// A receive is compared with so many of those behind it.
const RECEIVES_AHEAD: u32 = 32;

/// What the owner of a paired QP has set, as far as its peer must agree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    pub sq_psn: Option<u32>,
    /// An `ibv_mtu`, or 0.
    pub mtu: u8,
    pub ird: u16,
}

impl From<Settings> for u64 {
    fn from(own: Settings) -> Self {
        let psn = own
            .sq_psn
            .map_or(0, |psn| (1 << 24) | u64::from(psn & 0xff_ffff));
        psn | (u64::from(own.mtu) << 32) | (u64::from(own.ird) << 40)
    }
}

impl From<u64> for Settings {
    fn from(bits: u64) -> Self {
        Self {
            sq_psn: (bits & (1 << 24) != 0).then_some(bits as u32 & 0xff_ffff),
            mtu: (bits >> 32) as u8,
            ird: (bits >> 40) as u16,
        }
    }
}

/// A QP as its owner sees it, where the personality does not enforce InfiniBand's rules.
#[derive(Default)]
pub struct Belief {
    /// `None` is RESET.
    pub state: Option<QpState>,
    /// It has named its peer. Other QPs are the connection manager's, which keeps no such rules.
    pub paired: bool,
    /// The first rule that it has broken before that.
    pub breach: Option<String>,
    pub rq_psn: Option<u32>,
    pub own: Settings,
    pub peer: Option<Settings>,
}

struct Watch {
    owner: Owner,
    context: u32,
    cq: u32,
    index: u32,
    request: SendRequest,
    list: List,
    /// Of its source. A read or an atomic has none.
    digest: Option<u64>,
    /// The CQ's index just past the completion that covers it.
    completion: Option<u32>,
}

#[derive(Default)]
pub struct Audit {
    pub beliefs: PerQp<Belief>,
    watched: VecDeque<Watch>,
    reader: Reader,
}

#[derive(Default)]
struct Reader(SpanList, Vec<u8>);

impl Reader {
    fn digest(&mut self, memory: &Memory, owner: Owner, list: &List) -> Option<u64> {
        let (Self(spans, bytes), dma) = (self, &memory.dma);
        let length = list.bytes.min(WATCHED_BYTES.into()) as u32;
        let sges = (list.sges(), false);
        (memory
            .keys
            .gather_list(dma, owner, sges, (0, length), dma.begin(spans)))
        .ok()?;
        bytes.resize(length as usize, 0);
        dma.spans(spans).read(bytes);
        Some(FxBuildHasher.hash_one(bytes))
    }
}

impl Watch {
    fn is_polled(&self, memory: &Memory, queues: &mut Queues) -> bool {
        let cq = queues.cqs.table.get(self.cq);
        self.completion
            .is_some_and(|end| cq.map_or(true, |cq| cq.has_consumed(&memory.dma, end)))
    }
}

impl Audit {
    pub fn forget(&mut self, id: QpId) {
        self.watched.retain(|watch| watch.owner.qp != id);
    }

    /// Reports the sources that have changed, of a QP or else of a context.
    pub fn verify(
        &mut self,
        (memory, queues, journal): (&Memory, &mut Queues, &mut Journal),
        (context, qp): (u32, Option<QpId>),
    ) {
        self.watched
            .retain(|watch| !watch.is_polled(memory, queues));
        for watch in &self.watched {
            let id = watch.owner.qp;
            let wanted = watch.context == context && qp.is_none_or(|own| own == id);
            let Some(old) = watch
                .digest
                .filter(|_| wanted && journal.seeks(id, Check::BufferChanged))
            else {
                continue;
            };
            let new = self.reader.digest(memory, watch.owner, &watch.list);
            // Another thread may have polled meanwhile, so that is looked at last.
            if new.is_some_and(|new| new != old) && !watch.is_polled(memory, queues) {
                let work = Work(&watch.request);
                let text = words!(
                    "the buffer of its {work} was changed before a completion for it was polled"
                );
                journal.finding(id, Check::BufferChanged, text);
            }
        }
    }
}

fn overlap(one: &Sge, other: &Sge) -> bool {
    let end = |sge: &Sge| sge.address.get().saturating_add(sge.length.get().into());
    one.stag == other.stag && one.address.get().max(other.address.get()) < end(one).min(end(other))
}

impl QpView<'_> {
    /// The newest WQE has been fetched.
    #[cold]
    pub(super) fn audit_send(&mut self) {
        let (qp, audit) = (&*self.qp, &mut *self.audit);
        let Some(wqe) = qp.sq.wqes.back() else {
            return;
        };
        let belief = audit.beliefs.of(qp.id());
        if belief.paired && belief.state == Some(QpState::RTR) {
            let text = words!(
                "its {} was posted in RTR, where a card takes no sends",
                Work(&wqe.request)
            );
            self.journal.finding(qp.id(), Check::SendInRtr, text);
        }
        // The kernel's consumers give no sign before they poll.
        let is_watched = !qp.owner.privileged && !wqe.has(HeaderFlags::INLINE);
        let Some(list) = wqe.list.clone().filter(|list| is_watched && list.bytes > 0) else {
            return;
        };
        let hashes = !wqe.is_read() && self.journal.seeks(qp.id(), Check::BufferChanged);
        if audit.watched.len() == WATCHED {
            audit.watched.pop_front();
        }
        audit.watched.push_back(Watch {
            owner: qp.owner,
            context: qp.context,
            cq: qp.send_cq,
            index: wqe.index,
            request: wqe.request,
            digest: hashes
                .then(|| audit.reader.digest(self.memory, qp.owner, &list))
                .flatten(),
            list,
            completion: None,
        });
    }

    /// The send at `index` has been given a completion.
    #[cold]
    pub(super) fn audit_completion(&mut self, index: u32) {
        let cq = self.queues.cqs.table.get(self.qp.send_cq);
        let end = cq.ok().map(|cq| cq.producer.index());
        for watch in &mut self.audit.watched {
            if watch.owner.qp == self.qp.id() && index.wrapping_sub(watch.index) < 1 << 31 {
                watch.completion = watch.completion.or(end);
            }
        }
    }

    /// Something from the peer is about to take effect.
    #[cold]
    pub(super) fn audit_arrival(&mut self) {
        let id = self.id();
        let is_own_source = |watch: &Watch| watch.owner.qp == id && watch.digest.is_some();
        if self.audit.watched.iter().any(is_own_source) {
            let parts = (&*self.memory, &mut *self.queues, &mut *self.journal);
            self.audit.verify(parts, (self.qp.context, Some(id)));
            self.audit.watched.retain(|watch| !is_own_source(watch));
        }
    }

    /// The first of the receives that are posted for the QP.
    fn posted_receives(&mut self, most: u32) -> Vec<List> {
        let (qp, dma) = (&*self.qp, &self.memory.dma);
        let (queue, memory) = match qp.srq.and_then(|srq| self.queues.srqs.get(srq).ok()) {
            Some(srq) => (&srq.queue, srq.memory.view(dma)),
            None => (&qp.rq, qp.rings.view(dma)),
        };
        let (first, count) = (
            queue.consumer.index(),
            queue.consumer.pending(&memory).unwrap_or(0),
        );
        Vec::from_iter(
            (0..count.min(most)).map(|n| queue.read(&memory, first.wrapping_add(n)).list),
        )
    }

    /// A message has taken this receive.
    #[cold]
    pub(super) fn audit_receive(&mut self, taken: &List) {
        if !self.journal.seeks(self.id(), Check::OverlappingReceives) {
            return;
        }
        let others = self.posted_receives(RECEIVES_AHEAD);
        let others = || others.iter().flat_map(List::sges);
        if let Some(own) =
            (taken.sges().iter()).find(|own| others().any(|other| overlap(own, other)))
        {
            let text = words!(
                "its receive of {} bytes at {:#x} overlaps another that is posted",
                own.length,
                own.address
            );
            self.journal
                .finding(self.qp.id(), Check::OverlappingReceives, text);
        }
    }

    /// The host is about to deregister the region whose key has these upper 24 bits.
    #[cold]
    pub fn audit_deregistration(&mut self, index: u32) {
        let id = self.id();
        if !self.is_connected() || !self.journal.seeks(id, Check::RegionInUse) {
            return;
        }
        let key_in = |list: &List| {
            list.sges()
                .iter()
                .find(|sge| sge.stag.get() >> 8 == index && sge.length != 0)
                .map(|sge| sge.stag)
        };
        let sends = self
            .audit
            .watched
            .iter()
            .filter(|watch| watch.owner.qp == id);
        let mut sends = sends.filter(|watch| !watch.is_polled(self.memory, self.queues));
        let send =
            sends.find_map(|watch| Some((key_in(&watch.list)?, Work(&watch.request).to_string())));
        let receive = || {
            Some((
                self.posted_receives(RECEIVES_AHEAD)
                    .iter()
                    .find_map(key_in)?,
                "posted receive".into(),
            ))
        };
        if let Some((key, user)) = send.or_else(receive) {
            let text = words!("region {key:#x} was deregistered while its {user} still used it");
            self.journal.finding(id, Check::RegionInUse, text);
        }
    }

    /// The peer serves `ird` reads and atomics at once.
    #[cold]
    pub fn audit_reads(&mut self, ird: u16) {
        let (id, ord) = (self.id(), self.depths.ord);
        let reads = (self.audit.watched.iter())
            .filter(|own| own.owner.qp == id && own.request.kind().has_response());
        let count = reads
            .filter(|watch| !watch.is_polled(self.memory, self.queues))
            .count();
        if count.min(ord.into()) > ird.into() {
            let text = words!("has {count} reads or atomics in flight and a max_rd_atomic of {ord}, but its peer's max_dest_rd_atomic is {ird}");
            self.journal.finding(id, Check::TooManyReads, text);
        }
    }

    /// Compares what the owners of two paired QPs have set.
    #[cold]
    pub fn audit_settings(&mut self, peer: Settings) {
        let id = self.id();
        let belief = self.audit.beliefs.of(id);
        belief.peer = Some(peer);
        if let Some((own, sent)) = belief
            .rq_psn
            .zip(peer.sq_psn)
            .filter(|(own, sent)| own != sent)
        {
            let text = words!("its rq_psn is {own:#x}, but its peer's sq_psn is {sent:#x}");
            self.journal.finding(id, Check::Psn, text);
        }
        if let mtus @ [1..=5, 1..=5] = [belief.own.mtu, peer.mtu] {
            let [own, other] = mtus.map(|mtu| 128 << mtu);
            if own != other {
                let text = words!("its path MTU is {own}, but its peer's is {other}");
                self.journal.finding(id, Check::Mtu, text);
            }
        }
    }

    /// What its peer is to be told, if misuse is looked for.
    #[inline]
    pub fn settings(&self) -> Option<Settings> {
        let belief = self.audit.beliefs.get(self.id()).filter(|own| own.paired)?;
        Some(Settings {
            ird: self.depths.ird,
            ..belief.own
        })
    }
}

impl super::Qp {
    /// The completions that its posted work is sure to add to a CQ.
    pub fn owed_to(&self, memory: &Memory, cq: u32) -> usize {
        let is_signalled = |wqe: &&Wqe| wqe.has(HeaderFlags::SIGNALED);
        let sends = self.sq.wqes.iter().filter(is_signalled).count();
        let posted = self.rq.consumer.pending(&self.rings.view(&memory.dma));
        let receives = posted.unwrap_or(0) as usize + usize::from(self.held.is_some());
        usize::from(self.send_cq == cq) * sends + usize::from(self.receive_cq == cq) * receives
    }
}
