// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The sending half of a connected QP: segmentation, acknowledgements and go-back-N.

use crate::{packets, Body, Discard, Extra, Nak, Packet, Payload, Psn, Reth, Service, Syndrome};
use rnic_transport::{Buffer, Op, QueuePair, Request, Violation, WqeId};
use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

/// Within a long message, one packet in this many asks for an ACK.
const ACK_INTERVAL: u64 = 32;
/// The window after a timeout. The peer may only be slow, and a whole window of duplicates each
/// time would keep it from ever catching up.
const RESTART_WINDOW: u32 = 8;
/// All that follows a lost packet is sent in vain. So a loss halves the window, to at most this.
const LOSSY_WINDOW: u32 = 64;
/// The path counts as lossy for this many packets after the peer has shown a loss.
const LOSSY_PACKETS: u64 = 4096;
/// On such a path a short silence most likely means a loss that nothing will show: of a NAK, of the
/// packet that it asked for, or of a last packet. The wait is then this, plus twice the usual one.
const SHORT_WAIT: Duration = Duration::from_micros(500);
/// So many of the last tries wait in full all the same.
const FULL_WAITS: u8 = 5;
/// As `rnr_retry`: for ever.
const ENDLESS: u8 = 7;

/// How long a requester waits and how often it tries, in InfiniBand's codes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timers {
    /// The exponent of the ACK timeout, or 0 for none.
    pub timeout: u8,
    pub retry_count: u8,
    pub rnr_retry: u8,
    /// The least that all tries last together, however short the timeout.
    pub floor: Duration,
}

impl Timers {
    /// How long to wait after this many retries. Each has twice the last one's share of the floor,
    /// so a lost packet is soon sent again, and a slow peer still has time.
    fn ack_timeout(&self, retries: u8) -> Option<Duration> {
        let share = (self.floor * (1 << retries)) / ((2 << self.retry_count) - 1);
        (self.timeout != 0).then(|| Duration::from_nanos(4096 << self.timeout).max(share))
    }
}

/// Why a request has failed, and the QP with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    RetryExceeded,
    RnrRetryExceeded,
    Nak(Nak),
    /// A response does not fit its request.
    BadResponse,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure {
    pub wqe: WqeId,
    pub cause: Cause,
}

/// A request, and the sequence numbers that it takes.
struct Entry {
    request: Request,
    start: u64,
    end: u64,
}

/// Sequence numbers here are PSNs that do not wrap: `unacknowledged <= next <= sent`.
pub struct Requester {
    service: Service,
    peer: u32,
    mtu: u32,
    pub timers: Timers,
    /// The requests that have not completed. That with `next` is at `cursor`.
    entries: VecDeque<Entry>,
    cursor: usize,
    unacknowledged: u64,
    next: u64,
    sent: u64,
    /// Narrows the caller's window since the last loss, and grows with what is acknowledged.
    window: u32,
    lossy_until: u64,
    /// The longest of the recent waits for progress on a lossy path, in microseconds.
    usual_wait: u32,
    /// The newest packet has asked for a response.
    asked: bool,
    /// When the ACK timer was started.
    since: Instant,
    /// When the RNR timer ends.
    paused: Option<Instant>,
    /// These three are since the last progress. While `recovering`, more signs of the same loss
    /// are ignored.
    retries: u8,
    rnr_retries: u8,
    recovering: bool,
    /// The oldest request's response has met a missing page, and is asked for again once that is
    /// there. The peer owes nothing meanwhile.
    lacks_sink: bool,
    /// Changes each time that a FLUSH goes unanswered: rxe drops one whose ICRC is right.
    rxe_icrc: bool,
    failure: Option<Failure>,
}

impl Requester {
    /// The most memory that it takes with so many requests.
    pub const fn most_bytes(requests: usize) -> usize {
        size_of::<Self>() + requests.next_power_of_two() * size_of::<Entry>()
    }

    pub fn new(service: Service, peer: u32, mtu: u32, psn: Psn, now: Instant) -> Self {
        let start = psn.get().into();
        Self {
            service,
            peer,
            mtu,
            timers: Timers::default(),
            entries: VecDeque::new(),
            cursor: 0,
            unacknowledged: start,
            next: start,
            sent: start,
            window: u32::MAX,
            lossy_until: 0,
            usual_wait: 0,
            asked: true,
            since: now,
            paused: None,
            retries: 0,
            rnr_retries: 0,
            recovering: false,
            lacks_sink: false,
            rxe_icrc: false,
            failure: None,
        }
    }

    /// The first PSN that has not been used.
    pub fn psn(&self) -> Psn {
        Psn::new(self.sent as u32)
    }

    /// Whether it has a request.
    pub fn is_busy(&self) -> bool {
        !self.entries.is_empty()
    }

    /// Once there is one, the QP must go to ERROR.
    #[inline]
    pub fn failure(&self) -> Option<Failure> {
        self.failure
    }

    /// Whether the next packet has been sent before.
    #[inline]
    pub fn is_repeating(&self) -> bool {
        self.next < self.sent
    }

    /// Whether a packet may go, if at most `window` are to be unacknowledged.
    #[inline]
    pub fn may_send(&self, window: u32) -> bool {
        let window = window.min(self.window);
        // The window may have shrunk, and then an ACK has yet to be asked for.
        let open = self.next - self.unacknowledged < window.into() || !self.asked;
        open && self.paused.is_none() && self.failure.is_none()
    }

    /// Whether every packet of its requests has been sent, so that it needs another.
    #[inline]
    pub fn is_starved(&self) -> bool {
        self.cursor == self.entries.len()
    }

    #[inline]
    pub fn push(&mut self, request: Request) {
        let start = self.entries.back().map_or(self.next, |last| last.end);
        let end = start + u64::from(packets(request.length, self.mtu));
        self.entries.push_back(Entry {
            request,
            start,
            end,
        });
    }

    /// Forgets its requests, which the QP is flushing, and gives back their memory.
    pub fn abandon(&mut self) {
        (self.entries, self.cursor, self.paused) = (VecDeque::new(), 0, None);
        (self.unacknowledged, self.next) = (self.sent, self.sent);
    }

    /// Keeps room for no more than this many requests.
    pub fn shrink_to(&mut self, requests: usize) {
        self.entries.shrink_to(requests);
    }

    /// The next packet, which stands for at most `count`. `None` if it is starved, or if `fetch`
    /// fails. Call [`sent`](Self::sent) when the payload has been copied.
    #[inline]
    pub fn transmit<Q>(
        &mut self,
        qp: &mut Q,
        now: Instant,
        (window, count): (u32, u32),
        fetch: impl Payload<Q>,
    ) -> Option<Packet> {
        let entry = self.entries.get(self.cursor)?;
        let (request, first) = (&entry.request, self.next == entry.start);
        let offset = (self.next - entry.start) as u32 * self.mtu;
        let rest = Reth {
            address: request.address.wrapping_add(offset.into()),
            key: request.key,
            length: request.length - offset,
        };
        let (length, end) = match request.op.has_response() {
            true if self.lacks_sink => {
                let length = rest.length.min(count * self.mtu);
                fetch(qp, Buffer::Sink(request.wqe), offset.into(), length).ok()?;
                self.lacks_sink = false;
                (0, entry.end)
            }
            true => (0, entry.end),
            false => {
                let length = rest.length.min(count * self.mtu);
                fetch(qp, Buffer::Source(request.wqe), offset.into(), length).ok()?;
                (length, self.next + u64::from(packets(length, self.mtu)))
            }
        };
        let last = end == entry.end;
        let immediate = request.immediate.filter(|_| last);
        let send = |extra| Body::Send { first, last, extra };
        let body = match request.op {
            Op::SendInvalidate if last => send(Extra::Invalidate(request.key)),
            Op::Send | Op::SendInvalidate => send(immediate.map_or(Extra::None, Extra::Immediate)),
            Op::Write => Body::Write {
                target: first.then_some(rest),
                last,
                immediate,
            },
            Op::Read => Body::Read(rest),
            Op::Atomic(atomic) => Body::Atomic {
                key: request.key,
                address: request.address,
                atomic,
            },
            Op::Flush(flush) => Body::Flush {
                key: request.key,
                address: request.address,
                flush,
            },
            Op::AtomicWrite(data) => Body::AtomicWrite(rest, data),
        };
        let window = window.min(self.window);
        self.asked = last || end % ACK_INTERVAL == 0 || end - self.unacknowledged >= window.into();
        let packet = Packet {
            srq: request.srq,
            solicited: request.solicited && last,
            ack_request: self.asked && self.service.is_reliable(),
            rxe_icrc: self.rxe_icrc && matches!(request.op, Op::Flush(_)),
            length,
            count: packets(length, self.mtu),
            ..Packet::new(self.service, self.peer, Psn::new(self.next as u32), body)
        };
        if self.next == self.unacknowledged {
            self.since = now;
        }
        (self.next, self.sent) = (end, self.sent.max(end));
        self.cursor += usize::from(last);
        Some(packet)
    }

    /// A packet has left. On UC, that is all there is to wait for.
    #[inline]
    pub fn sent(&mut self, qp: &mut impl QueuePair, now: Instant) {
        if self.service == Service::Uc {
            self.acknowledge(qp, now, self.next);
        }
    }

    /// Takes a response. `place` stores its payload.
    #[inline]
    pub fn receive<Q: QueuePair>(
        &mut self,
        qp: &mut Q,
        now: Instant,
        packet: &Packet,
        place: impl Payload<Q>,
    ) -> Result<(), Discard> {
        let oldest = Psn::new(self.unacknowledged as u32);
        let number = self.unacknowledged + u64::from(packet.psn - oldest);
        if number >= self.sent || self.failure.is_some() {
            return Err(match packet.psn.is_before(oldest) {
                true => Discard::Duplicate,
                false => Discard::Invalid,
            });
        }
        let syndrome = match packet.body {
            Body::Ack { syndrome, .. } => Some(syndrome),
            _ => None,
        };
        // An ACK covers its own PSN, and any other response those before it.
        let covered = number + u64::from(syndrome == Some(Syndrome::Ack));
        let in_order = self.acknowledge(qp, now, covered);
        match syndrome {
            Some(Syndrome::Nak(nak)) if nak != Nak::Sequence => self.fail(number, Cause::Nak(nak)),
            _ if !in_order => {
                self.recover(now);
                return Err(Discard::OutOfSequence);
            }
            Some(Syndrome::Ack) => {}
            Some(Syndrome::Nak(_)) => self.recover(now),
            Some(Syndrome::Rnr(timer)) => self.pause(now, timer),
            None => return self.take_data(qp, now, packet, place),
        }
        Ok(())
    }

    /// Takes the read response or atomic result that is due.
    #[inline]
    fn take_data<Q: QueuePair>(
        &mut self,
        qp: &mut Q,
        now: Instant,
        packet: &Packet,
        place: impl Payload<Q>,
    ) -> Result<(), Discard> {
        let entry = self.entries.front().ok_or(Discard::Invalid)?;
        let (request, sink) = (&entry.request, Buffer::Sink(entry.request.wqe));
        let offset = (self.unacknowledged - entry.start) as u32 * self.mtu;
        let length = (request.length - offset).min(packet.count * self.mtu);
        let end = self.unacknowledged + u64::from(packet.count);
        let placed = match (request.op, packet.body) {
            // Peers differ on whether a resumed read starts with a first packet.
            (Op::Read, Body::ReadResponse { last, .. })
                if packet.length == length && end <= entry.end && last == (end == entry.end) =>
            {
                place(qp, sink, offset.into(), length)
            }
            (Op::Atomic(_), Body::AtomicAck { original, .. }) => {
                qp.write(sink, 0, &original.to_ne_bytes())
            }
            (Op::Flush(_) | Op::AtomicWrite(_), Body::ReadResponse { last: true, .. })
                if packet.length == 0 =>
            {
                Ok(())
            }
            _ => {
                self.fail(self.unacknowledged, Cause::BadResponse);
                return Err(Discard::Invalid);
            }
        };
        if placed == Err(Violation::Absent) {
            (self.lacks_sink, self.recovering, self.retries) = (true, true, 0);
            self.go_back();
        }
        placed.map_err(Discard::Refused)?;
        self.advance(qp, now, end);
        Ok(())
    }

    /// Acknowledges the packets before `end`. Says no if a read or atomic among them has not been
    /// answered, which means that its response was lost.
    #[inline]
    fn acknowledge(&mut self, qp: &mut impl QueuePair, now: Instant, end: u64) -> bool {
        while self.unacknowledged < end {
            match self.entries.front() {
                Some(entry) if !entry.request.op.has_response() => {
                    self.advance(qp, now, end.min(entry.end));
                }
                _ => return false,
            }
        }
        true
    }

    /// The oldest request has got as far as `end`.
    #[inline]
    fn advance(&mut self, qp: &mut impl QueuePair, now: Instant, end: u64) {
        let mut growth = (end - self.unacknowledged) as u32;
        if self.is_lossy() {
            growth = growth.div_ceil(2);
            self.note_wait(now);
        }
        (self.unacknowledged, self.since, self.paused) = (end, now, None);
        (self.retries, self.rnr_retries) = (0, 0);
        (self.recovering, self.lacks_sink) = (false, false);
        if let Some(entry) = self.entries.front().filter(|entry| entry.end == end) {
            qp.complete(entry.request.wqe);
            self.entries.pop_front();
            self.cursor = self.cursor.saturating_sub(1);
        }
        // Beyond what has been repeated, the peer is still working through the first copies.
        if self.next < end {
            self.go_back();
        } else {
            self.window = self.window.saturating_add(growth);
        }
    }

    #[inline]
    fn is_lossy(&self) -> bool {
        self.unacknowledged < self.lossy_until
    }

    fn note_wait(&mut self, now: Instant) {
        // What arrives together counts once.
        if now > self.since {
            let waited = (now - self.since).as_micros().try_into();
            let remembered = self.usual_wait - self.usual_wait / 8;
            self.usual_wait = remembered.max(waited.unwrap_or(u32::MAX));
        }
    }

    fn go_back(&mut self) {
        (self.next, self.cursor) = (self.unacknowledged, 0);
    }

    /// The peer has shown that something was lost.
    fn recover(&mut self, now: Instant) {
        if !self.recovering && self.paused.is_none() {
            self.window = (self.window / 2).clamp(RESTART_WINDOW, LOSSY_WINDOW);
            self.lossy_until = self.sent + LOSSY_PACKETS;
            self.retry(now);
        }
    }

    fn retry(&mut self, now: Instant) {
        if self.retries >= self.timers.retry_count {
            return self.fail(self.unacknowledged, Cause::RetryExceeded);
        }
        let oldest = self.entries.front().map(|entry| entry.request.op);
        self.rxe_icrc ^= self.service == Service::Rc && matches!(oldest, Some(Op::Flush(_)));
        (self.retries, self.recovering, self.since) = (self.retries + 1, true, now);
        self.go_back();
    }

    /// The peer has no receive, or lacks a page.
    fn pause(&mut self, now: Instant, timer: u8) {
        if self.paused.is_some() {
            return;
        }
        if self.timers.rnr_retry != ENDLESS {
            if self.rnr_retries >= self.timers.rnr_retry {
                return self.fail(self.unacknowledged, Cause::RnrRetryExceeded);
            }
            self.rnr_retries += 1;
        }
        // The peer is alive, so what was lost before counts no longer.
        (self.retries, self.recovering) = (0, false);
        self.paused = Some(now + rnic_transport::rnr_delay(timer));
        self.go_back();
    }

    fn fail(&mut self, number: u64, cause: Cause) {
        let entry = self.entries.iter().find(|entry| number < entry.end);
        self.failure = entry.map(|entry| Failure {
            wqe: entry.request.wqe,
            cause,
        });
    }

    /// When [`expire`](Self::expire) is to be called.
    #[inline]
    pub fn deadline(&self) -> Option<Instant> {
        if self.paused.is_some() || self.unacknowledged == self.sent || self.lacks_sink {
            return self.paused;
        }
        let mut timeout = self.timers.ack_timeout(self.retries)?;
        if self.is_lossy() && self.retries + FULL_WAITS <= self.timers.retry_count {
            let short = SHORT_WAIT + 2 * Duration::from_micros(self.usual_wait.into());
            timeout = timeout.min(short * (1 << self.retries));
        }
        Some(self.since + timeout)
    }

    /// Acts on a timer that has run out, and says whether that was the ACK timer.
    pub fn expire(&mut self, now: Instant) -> bool {
        if self.deadline().is_none_or(|deadline| now < deadline) {
            return false;
        }
        self.since = now;
        let unanswered = self.paused.take().is_none();
        if unanswered {
            self.window = RESTART_WINDOW;
            self.retry(now);
        }
        unanswered
    }
}
