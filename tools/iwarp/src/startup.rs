// SPDX-License-Identifier: GPL-2.0 OR MIT

//! MPA's request and reply (RFC 5044, section 7.1, and RFC 6581), and the terms they agree on.

use crate::Fault;
pub use rnic_transport::Depths;

const HEADER: usize = 20;
const ENHANCEMENT: usize = 4;
/// The most private data in a frame, the read depths included.
const MAX_PRIVATE_DATA: usize = 512;

const MARKERS: u8 = 0x80;
const CRC: u8 = 0x40;
const REJECT: u8 = 0x20;
const ENHANCED: u8 = 0x10;

/// A read depth that is not up for negotiation, and also the mask of the field.
pub const UNSTATED: u16 = 0x3fff;
/// The most to which an initiator raises its IRD.
pub const MAX_IRD: u16 = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Request,
    Reply,
}

impl Kind {
    fn key(self) -> &'static [u8; 16] {
        match self {
            Self::Request => b"MPA ID Req Frame",
            Self::Reply => b"MPA ID Rep Frame",
        }
    }
}

/// The empty messages with which an initiator may say that it is ready to receive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReadySignals {
    pub send: bool,
    pub write: bool,
    pub read: bool,
}

impl ReadySignals {
    const WRITE: Self = Self {
        send: false,
        write: true,
        read: false,
    };

    /// Some initiators insist on the one that they offered, so the answer stays close to it.
    fn answer(self) -> Self {
        let read = self.read && !self.write;
        Self {
            // An rnic responder always adds this to a write, so an initiator that misses it knows
            // at once that no greeting will come.
            send: !read,
            write: !read && (self.write || !self.send),
            read,
        }
    }
}

/// What revision 2 adds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Enhancement {
    pub depths: Depths,
    /// Present in peer-to-peer mode.
    pub ready: Option<ReadySignals>,
}

/// A request or a reply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Startup {
    pub kind: Kind,
    pub revision: u8,
    /// The sender wants to receive markers.
    pub markers: bool,
    pub crc: bool,
    pub reject: bool,
    pub enhancement: Option<Enhancement>,
    pub private_data: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Parsed {
    /// The frame is at least this many bytes longer.
    Short(usize),
    Whole(Startup),
    Invalid,
}

/// Who speaks first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// In peer-to-peer mode, with the signals that the responder takes.
    Initiator(Option<ReadySignals>),
    /// It holds its frames until it has seen one, which in peer-to-peer mode is such a signal.
    Responder(Option<ReadySignals>),
}

/// What one side has agreed to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    pub role: Role,
    pub crc: bool,
    /// The peer wants markers. This side never does.
    pub markers: bool,
    pub depths: Depths,
}

impl Startup {
    /// A request for peer-to-peer mode or, without `depths`, one of revision 1.
    pub fn request(crc: bool, depths: Option<Depths>, private_data: &[u8]) -> Self {
        let ready = Some(ReadySignals::WRITE);
        Self {
            kind: Kind::Request,
            revision: if depths.is_some() { 2 } else { 1 },
            markers: false,
            crc,
            reject: false,
            enhancement: depths.map(|depths| Enhancement { depths, ready }),
            private_data: private_data.to_vec(),
        }
    }

    /// The sender's read depths, if it has any. `most` bounds them, and stands for one unstated.
    pub fn depths(&self, most: u16) -> Option<Depths> {
        let Depths { ird, ord } = self.enhancement?.depths;
        Some(Depths {
            ird: ird.min(most),
            ord: ord.min(most),
        })
    }

    /// The reply that accepts this request.
    pub fn accept(&self, crc: bool, mut depths: Depths, private_data: &[u8]) -> (Self, Terms) {
        let enhancement = self.enhancement.map(|theirs| {
            let ready = theirs.ready.map(ReadySignals::answer);
            let needed = u16::from(ready.is_some_and(|ready| ready.read));
            depths.ird = depths.ird.max(needed);
            depths.ord = depths.ord.min(theirs.depths.ird);
            let state = |ours, theirs| if theirs == UNSTATED { UNSTATED } else { ours };
            let depths = Depths {
                ird: state(depths.ird, theirs.depths.ord),
                ord: state(depths.ord, theirs.depths.ird),
            };
            Enhancement { depths, ready }
        });
        let reply = Self {
            kind: Kind::Reply,
            revision: self.revision,
            markers: false,
            crc: crc || self.crc,
            reject: false,
            enhancement,
            private_data: private_data.to_vec(),
        };
        let terms = Terms {
            role: Role::Responder(enhancement.and_then(|enhancement| enhancement.ready)),
            crc: reply.crc,
            markers: self.markers,
            depths,
        };
        (reply, terms)
    }

    /// The reply that rejects this request.
    pub fn reject(&self, private_data: &[u8]) -> Self {
        Self {
            reject: true,
            ..self.accept(false, Depths::default(), private_data).0
        }
    }

    /// The initiator's terms, given the `reply` that accepted this request. If there is a fault,
    /// they serve only to send the Terminate message.
    pub fn conclude(&self, reply: &Self, mut depths: Depths) -> (Terms, Option<Fault>) {
        let theirs = self.enhancement.and(reply.enhancement);
        let ready = theirs.and_then(|theirs| theirs.ready);
        let (ird, ord) = theirs.map_or((UNSTATED, UNSTATED), |e| (e.depths.ird, e.depths.ord));
        depths.ord = depths.ord.min(ird);
        if ord <= MAX_IRD {
            depths.ird = depths.ird.max(ord);
        }
        let fault = if ord != UNSTATED && ord > depths.ird {
            Some(Fault::InsufficientIrd)
        } else if ready.is_some_and(|ready| !ready.write && !ready.read) {
            Some(Fault::NoMatchingReadySignal)
        } else {
            None
        };
        let terms = Terms {
            role: Role::Initiator(ready.filter(|_| fault.is_none())),
            crc: self.crc || reply.crc,
            markers: reply.markers,
            depths,
        };
        (terms, fault)
    }

    pub fn encode(&self) -> Vec<u8> {
        let flag = |set, bit| if set { bit } else { 0 };
        let flags = flag(self.markers, MARKERS)
            | flag(self.crc, CRC)
            | flag(self.reject, REJECT)
            | flag(self.enhancement.is_some(), ENHANCED);
        let mut data = Vec::new();
        if let Some(Enhancement { depths, ready }) = self.enhancement {
            let signals = ready.unwrap_or_default();
            let word = |high, low, depth| (u16::from(high) << 15) | (u16::from(low) << 14) | depth;
            let ird: u16 = word(ready.is_some(), signals.send, depths.ird);
            let ord: u16 = word(signals.write, signals.read, depths.ord);
            data.extend([ird, ord].map(u16::to_be_bytes).as_flattened());
        }
        data.extend(&self.private_data);
        let length = (data.len() as u16).to_be_bytes();
        [self.kind.key(), &[flags, self.revision][..], &length, &data].concat()
    }

    /// Parses the start of a connection. A wrong key is refused at its first wrong byte.
    pub fn parse(kind: Kind, bytes: &[u8]) -> Parsed {
        if bytes.iter().zip(kind.key()).any(|(got, key)| got != key) {
            return Parsed::Invalid;
        }
        let Some((&[.., flags, revision, high, low], rest)) = bytes.split_first_chunk::<HEADER>()
        else {
            return Parsed::Short(HEADER - bytes.len());
        };
        let length = usize::from(u16::from_be_bytes([high, low]));
        if !(1..=2).contains(&revision) || length > MAX_PRIVATE_DATA {
            return Parsed::Invalid;
        }
        let Some(mut data) = rest.get(..length) else {
            return Parsed::Short(length - rest.len());
        };
        let mut enhancement = None;
        if revision == 2 && flags & ENHANCED != 0 {
            let Some((&[a, b, c, d], rest)) = data.split_first_chunk::<ENHANCEMENT>() else {
                return Parsed::Invalid;
            };
            data = rest;
            enhancement = Some(Enhancement {
                depths: Depths {
                    ird: u16::from_be_bytes([a, b]) & UNSTATED,
                    ord: u16::from_be_bytes([c, d]) & UNSTATED,
                },
                ready: (a & 0x80 != 0).then_some(ReadySignals {
                    send: a & 0x40 != 0,
                    write: c & 0x80 != 0,
                    read: c & 0x40 != 0,
                }),
            });
        }
        Parsed::Whole(Self {
            kind,
            revision,
            markers: flags & MARKERS != 0,
            crc: flags & CRC != 0,
            reject: kind == Kind::Reply && flags & REJECT != 0,
            enhancement,
            private_data: data.to_vec(),
        })
    }
}
