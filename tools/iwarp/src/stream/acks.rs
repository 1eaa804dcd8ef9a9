// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Acknowledgements between two rnic adapters, which make a stream behave like InfiniBand's RC.

use super::message::{Message, Sequel};
use super::notice::Notice;
use super::{Peer, Stream};
use crate::segment::{Opcode, Segment};
use rnic_transport::{QueuePair, WqeId};
use std::collections::VecDeque;

/// When sends and writes complete, and what becomes of a message that finds no receive. Both
/// sides must have agreed on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// Once they have been sent. The message holds up all that follows.
    #[default]
    Standard,
    /// Once the peer has placed them. The message holds up all that follows.
    Confirmed,
    /// The same, but the message and the requests after it are dropped and sent again, as after an
    /// RNR NAK. Responses pass meanwhile.
    Retrying,
}

#[derive(Debug, Default)]
pub(super) struct Acks {
    mode: Mode,
    /// The messages that this side has placed, and those that the peer has said it has.
    placed: u32,
    confirmed: u32,
    /// The requests that have gone, from the oldest that the peer has yet to count.
    unconfirmed: VecDeque<Message>,
    /// The peer has no receive for that one.
    peer_waiting: bool,
    /// What this side has said last, while it drops the peer's requests.
    dropping: Option<Notice>,
    /// What this side has told the peer last, and what it has been told.
    settings: Option<u64>,
    pub peer_settings: Option<u64>,
}

impl Stream {
    pub fn with_mode(mut self, mode: Mode) -> Self {
        self.acks.mode = mode;
        self
    }

    pub fn is_confirmed(&self) -> bool {
        self.acks.mode != Mode::Standard
    }

    /// The request for which the peer has said that it lacks a receive.
    pub fn unreceived(&self) -> Option<WqeId> {
        self.first_unconfirmed().filter(|_| self.acks.peer_waiting)
    }

    /// Has the peer send again what was dropped for want of a receive. Returns whether there is
    /// now something to send or to place.
    pub fn receive_posted(&mut self) -> bool {
        let Some(Notice::Waiting(count)) = self.acks.dropping else {
            return self.inbound.is_stalled();
        };
        self.acks.dropping = Some(Notice::Ready(count));
        self.outbound.report(Notice::Ready(count));
        true
    }

    /// Shows an rnic peer that this side is alive, although it reads too little for TCP to tell.
    pub fn report_progress(&mut self) {
        if self.peer == Peer::Rnic {
            self.outbound.report(Notice::Placed(self.acks.placed));
        }
    }

    /// Tells the peer 56 bits, unless it knows them, and says whether there is now something to
    /// send. An adapter without [`Mode::Retrying`] would count the notice as a write.
    pub fn announce(&mut self, bits: u64) -> bool {
        let understood = self.peer == Peer::Rnic && self.acks.mode == Mode::Retrying;
        let is_news = understood && self.acks.settings.replace(bits) != Some(bits);
        if is_news {
            self.outbound.settings = Some(Notice::Settings(bits));
        }
        is_news
    }

    /// What the peer has announced since the last call.
    pub fn take_announcement(&mut self) -> Option<u64> {
        self.acks.peer_settings.take()
    }

    pub(super) fn first_unconfirmed(&self) -> Option<WqeId> {
        let whole = self.acks.unconfirmed.front().and_then(Message::wqe);
        whole.or_else(|| self.outbound.in_progress())
    }

    /// Whether requests wait for the peer to ask for them again.
    pub(super) fn is_paused(&self) -> bool {
        self.acks.mode == Mode::Retrying && self.acks.peer_waiting
    }

    pub(super) fn count_placed(&mut self) {
        self.acks.placed = self.acks.placed.wrapping_add(1);
        if self.is_confirmed() {
            self.outbound.report(Notice::Placed(self.acks.placed));
        }
    }

    /// A message has begun or ceased to lack a receive. Returns whether it holds up the stream.
    pub(super) fn lacks_receive(&mut self, qp: &mut impl QueuePair, lacks: bool) -> bool {
        let waiting = Notice::Waiting(self.acks.placed);
        match (self.acks.mode, lacks) {
            (Mode::Standard, _) => {}
            (_, false) => self.report_progress(),
            (Mode::Confirmed, true) => {
                self.outbound.report(waiting);
                self.presume_placed(qp);
            }
            (Mode::Retrying, true) => {
                self.outbound.report(waiting);
                self.acks.dropping = Some(waiting);
                return false;
            }
        }
        lacks
    }

    /// Whether a segment belongs to the requests that the peer is to send again.
    pub(super) fn drops(&self, segment: &Segment) -> bool {
        self.acks.dropping.is_some()
            && match (segment.opcode, Notice::parse(segment.target)) {
                (opcode, _) if opcode.is_response() || opcode == Opcode::Terminate => false,
                (_, None | Some(Notice::Immediate(_))) => true,
                _ => segment.length > 0,
            }
    }

    /// The last frame of a request's message has gone.
    pub(super) fn sent(&mut self, qp: &mut impl QueuePair, message: Message) {
        let unconfirmed = &mut self.acks.unconfirmed;
        match (self.acks.mode, message.sequel) {
            (Mode::Standard, Sequel::Placed { wqe, last: true }) => qp.complete(wqe),
            (Mode::Standard, _) => {}
            // The peer starts to drop only at a message that it counts.
            (_, Sequel::Nothing) if unconfirmed.is_empty() => {}
            _ => unconfirmed.push_back(message),
        }
        if self.inbound.is_stalled() {
            self.presume_placed(qp);
        }
    }

    /// Acts on a notice about placement. A count that is not ahead says nothing new.
    pub(super) fn acknowledged(&mut self, qp: &mut impl QueuePair, notice: Notice) {
        let (Notice::Placed(count) | Notice::Waiting(count) | Notice::Ready(count)) = notice else {
            self.acks.dropping.take_if(|_| notice == Notice::Retry);
            return;
        };
        let fresh = count.wrapping_sub(self.acks.confirmed) as usize;
        let counted = self.acks.unconfirmed.iter().filter_map(Message::wqe);
        if counted.take(fresh).count() < fresh {
            return;
        }
        self.confirm(qp, fresh);
        let refused = notice != Notice::Placed(count) && self.first_unconfirmed().is_some();
        self.acks.peer_waiting = refused;
        if self.is_paused() {
            self.outbound.withdraw(&mut self.acks.unconfirmed);
            if notice == Notice::Ready(count) {
                self.acks.peer_waiting = false;
                self.outbound.retry(self.acks.unconfirmed.drain(..));
            }
        }
    }

    /// Completes all that has gone, as standard iWARP would have. The confirmations are stuck
    /// behind a message, and the consumer may want a completion before it posts the receive.
    fn presume_placed(&mut self, qp: &mut impl QueuePair) {
        if !self.acks.peer_waiting {
            self.confirm(qp, usize::MAX);
        }
    }

    /// Completes the oldest `count` messages that the peer counts.
    fn confirm(&mut self, qp: &mut impl QueuePair, mut count: usize) {
        while let Some(message) = self.acks.unconfirmed.front() {
            if let Sequel::Placed { wqe, last } = message.sequel {
                if count == 0 {
                    return;
                }
                count -= 1;
                self.acks.confirmed = self.acks.confirmed.wrapping_add(1);
                if last {
                    qp.complete(wqe);
                }
            }
            self.acks.unconfirmed.pop_front();
        }
    }
}
