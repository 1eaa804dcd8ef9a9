// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An outgoing message, and the frames that it is cut into.

use super::notice::Notice;
use crate::fpdu;
use crate::segment::{Control, Header, Opcode, Segment, Target};
use rnic_transport::{Buffer, WqeId};
use std::iter;

/// A frame to send: its header, a range of memory and, if the stream is plain, zeros.
#[derive(Clone, Copy, Debug)]
pub struct Frame {
    pub header: Header,
    /// The buffer, offset and length. It is never empty.
    pub payload: Option<(Buffer, u64, u32)>,
}

impl Frame {
    pub(super) fn segment_size(&self) -> usize {
        let payload = self.payload.map_or(0, |(.., length)| length as usize);
        self.header.as_bytes().len() - fpdu::LENGTH + payload
    }

    /// The size without markers.
    pub fn size(&self) -> usize {
        fpdu::size(self.segment_size())
    }

    /// The padding and the CRC field of a plain stream.
    pub fn trailer(&self) -> &'static [u8] {
        &[0; 8][..self.size() - fpdu::LENGTH - self.segment_size()]
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Body {
    Empty,
    Data(Buffer, u64, u32),
    Control(Control),
}

/// What the end of a message brings about.
#[derive(Clone, Copy, Debug)]
pub(super) enum Sequel {
    Nothing,
    /// The peer counts the message. It is all or the last part of a request, or else the first.
    Placed {
        wqe: WqeId,
        last: bool,
    },
    /// The peer's request with this sequence number has been served.
    Served(u32),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Message {
    pub opcode: Opcode,
    pub target: Target,
    pub body: Body,
    pub sequel: Sequel,
}

impl Message {
    pub fn notice(notice: Notice) -> Self {
        Self {
            opcode: Opcode::Write,
            target: notice.target(),
            body: Body::Empty,
            sequel: Sequel::Nothing,
        }
    }

    /// The request of a message that the peer counts.
    pub fn wqe(&self) -> Option<WqeId> {
        match self.sequel {
            Sequel::Placed { wqe, .. } => Some(wqe),
            _ => None,
        }
    }

    pub fn data_length(&self) -> u32 {
        match self.body {
            Body::Data(.., length) => length,
            _ => 0,
        }
    }

    /// The segment after the first `sent` bytes, if none may exceed `limit`.
    pub fn segment(&self, sent: u32, limit: usize) -> Segment {
        let mut segment = Segment {
            opcode: self.opcode,
            target: self.target.after(sent),
            last: true,
            length: 0,
        };
        let left = self.data_length() - sent;
        // Whole words keep the next segment's data as aligned as this one's.
        let room = (limit - segment.size()) as u32 & !7;
        segment.last = left <= room;
        segment.length = Control::size(self.opcode).map_or(left.min(room), |size| size as u32);
        segment
    }

    pub fn frames(self, sent: u32, limit: usize) -> impl Iterator<Item = Frame> {
        let mut next = Some(sent);
        iter::from_fn(move || {
            let sent = next?;
            let segment = self.segment(sent, limit);
            next = (!segment.last).then_some(sent + segment.length);
            let mut header = segment.encode();
            let mut payload = None;
            match self.body {
                Body::Control(control) => control.encode(&mut header),
                Body::Data(buffer, offset, 1..) => {
                    payload = Some((buffer, offset.wrapping_add(sent.into()), segment.length));
                }
                _ => {}
            }
            Some(Frame { header, payload })
        })
    }
}
