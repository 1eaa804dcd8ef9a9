// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Making a connection: TCP's handshake, then MPA's request and reply.

use super::{
    super::{network::Ends, timing, Connect},
    channel::Channel,
    linger::Linger,
    socket::{self, Socket},
    Report, SocketId, State, Tcp,
};
use crate::{impairments::Impairments, QpId, Result};
use rnic_iwarp::{
    startup::{Depths, Kind, Parsed, Startup, Terms},
    Ending, Fault, Mode, Stream,
};
use rnic_wr::status::Status;
use std::{collections::VecDeque, mem::take, time::Instant};

/// A peer's request or reply.
pub struct Frame {
    pub socket: SocketId,
    pub ends: Ends,
    pub startup: Startup,
}

pub struct Reply {
    pub frame: Frame,
    pub terms: Terms,
    /// Why this side cannot meet those.
    pub fault: Option<Fault>,
}

/// The wait for a [`Frame`].
#[derive(Clone)]
pub struct Exchange {
    kind: Kind,
    bytes: Vec<u8>,
    pub deadline: Instant,
}

impl Exchange {
    pub fn new(kind: Kind, deadline: Instant) -> Self {
        let bytes = Vec::new();
        Self {
            kind,
            bytes,
            deadline,
        }
    }

    /// Reads no byte past the frame, which is returned once it is whole.
    pub fn read(
        &mut self,
        from: &mut Socket,
        socket: SocketId,
        now: Instant,
    ) -> Result<Option<Frame>> {
        let mut chunk = [0; 256];
        let startup = loop {
            let missing = match Startup::parse(self.kind, &self.bytes) {
                Parsed::Whole(startup) => break startup,
                Parsed::Invalid => return Err(Status::CONN_ABORTED),
                Parsed::Short(missing) => missing.min(chunk.len()),
            };
            match from.read(&mut chunk[..missing]) {
                Ok(Some(0)) => return Err(Status::CONN_RESET),
                Ok(Some(count)) => self.bytes.extend(&chunk[..count]),
                Ok(None) if now >= self.deadline => return Err(Status::CONN_TIMEDOUT),
                Ok(None) => return Ok(None),
                Err(error) => return Err(socket::status(error)),
            }
        };
        let ends = from.inner.ends().map_err(socket::status)?;
        Ok(Some(Frame {
            socket,
            ends,
            startup,
        }))
    }
}

/// A connection that this side is making.
#[derive(Clone)]
pub struct Call {
    qp: QpId,
    /// As asked for: the local port may be 0.
    wanted: Ends,
    tos: u8,
    depths: Depths,
    request: Startup,
    /// Whether to call once more with revision 1, if the peer hangs up.
    may_fall_back: bool,
    /// Known once TCP has connected and the request has been sent.
    pub ends: Option<Ends>,
    pub reply: Exchange,
}

impl Call {
    /// Returns the reply, once it is there.
    pub fn progress(
        &mut self,
        socket: &mut Socket,
        id: SocketId,
        wire: &Impairments,
        reports: &mut VecDeque<Report>,
        now: Instant,
    ) -> Result<Option<Frame>> {
        match self.ends {
            Some(_) => {}
            None if socket.is.writable && !wire.cuts_off(self.wanted.remote.ip()) => {
                self.ends = Some(socket.inner.ends().map_err(socket::status)?);
                socket.write_first(&self.request.encode())?;
                reports.push_back(Report::Reached(self.qp));
                self.reply.deadline = now + timing::REPLY;
            }
            None if now < self.reply.deadline => return Ok(None),
            None => return Err(Status::CONN_TIMEDOUT),
        }
        self.reply.read(socket, id, now)
    }
}

impl Tcp {
    /// Unless it fails here, [`Report::Replied`] follows in bounded time.
    pub fn connect(&mut self, qp: QpId, connect: &Connect<'_>, may_fall_back: bool) -> Result {
        self.dial(Call {
            qp,
            wanted: connect.ends,
            tos: connect.tos,
            depths: connect.depths,
            request: Startup::request(self.crc, Some(connect.depths), connect.private_data),
            may_fall_back,
            ends: None,
            reply: Exchange::new(Kind::Reply, self.now + timing::CONNECT),
        })
    }

    fn dial(&mut self, call: Call) -> Result {
        let (qp, wanted, tos) = (call.qp, call.wanted, call.tos);
        if self.link_down {
            return Err(Status::NET_DOWN);
        }
        if !self.allows(wanted.remote.ip()) {
            return Err(Status::NET_UNREACHABLE);
        }
        if !self.allows(wanted.local.ip()) {
            return Err(Status::ADDR_NOT_AVAIL);
        }
        let state = State::Calling(call.into());
        let id = (self.network().and_then(|own| own.connect(wanted, tos)))
            .and_then(|new| self.insert(Socket::new(new), wanted.local.ip(), state))
            .map_err(|error| self.refusal(wanted.local, error, false))?;
        self.by_qp.insert(qp, id);
        Ok(())
    }

    pub(super) fn replied(&mut self, id: SocketId, mut call: Call, frame: Result<Frame>) {
        let qp = call.qp;
        self.by_qp.remove(&qp);
        let reply = frame.map(|frame| {
            self.change(id, State::Undecided(frame.startup.clone().into(), None));
            let (terms, fault) = call.request.conclude(&frame.startup, call.depths);
            Reply {
                frame,
                terms,
                fault,
            }
        });
        if let Err(status) = reply {
            self.remove(id);
            // A responder that knows only revision 1 hangs up without a word.
            let unanswered = call.ends.take().is_some() && call.reply.bytes.is_empty();
            if status == Status::CONN_RESET && unanswered && take(&mut call.may_fall_back) {
                call.request = Startup::request(self.crc, None, &call.request.private_data);
                call.reply.deadline = self.now + timing::CONNECT;
                if self.dial(call).is_ok() {
                    return;
                }
            }
        }
        self.reports.push_back(Report::Replied(qp, reply));
    }

    /// Closes after a reply, and tells the peer of the reply's fault if `terminate` is set.
    pub fn decline(&mut self, reply: &Reply, terminate: bool) {
        let ending = reply.fault.filter(|_| terminate).map(Ending::local);
        let bytes = ending.map(|own| Stream::new(reply.terms, 0).farewell(Some(own.message)));
        let linger = Linger::new(bytes.unwrap_or_default(), false, self.now);
        self.linger(reply.frame.socket, linger);
    }

    /// Only a good request is reported.
    pub(super) fn requested(&mut self, listener: u32, id: SocketId, request: Option<Frame>) {
        self.callers.remove(&id);
        let Some(frame) = request else {
            return drop(self.entries.remove(&id));
        };
        self.change(id, State::Undecided(frame.startup.clone().into(), None));
        self.reports.push_back(Report::Requested(listener, frame));
    }

    /// The socket and the frame of an undecided request, unless it has been dropped.
    fn undecided(&mut self, id: SocketId) -> Option<(&mut Socket, &Startup, &mut Option<Instant>)> {
        let entry = self.entries.get_mut(&id)?;
        match &mut entry.state {
            State::Undecided(request, held) => Some((&mut entry.socket, request, held)),
            _ => None,
        }
    }

    pub fn is_undecided(&mut self, id: SocketId) -> bool {
        self.undecided(id).is_some()
    }

    /// Rejects a request that is still undecided when its caller leaves, or is about to.
    pub fn hold(&mut self, id: SocketId) -> SocketId {
        let due = self.now + crate::timing::REQUEST;
        if let Some((.., held)) = self.undecided(id) {
            *held = Some(due);
        }
        self.wake(id);
        id
    }

    /// Says whether the peer was still there.
    pub fn accept(&mut self, qp: QpId, id: SocketId, reply: (Depths, &[u8], Mode)) -> bool {
        let (crc, (depths, private_data, mode)) = (self.crc, reply);
        let Some((socket, request, _)) = self.undecided(id) else {
            return false;
        };
        let (reply, terms) = request.accept(crc, depths, private_data);
        let sent = socket.write_first(&reply.encode()).is_ok();
        match sent {
            true => self.open(qp, id, terms, mode),
            false => self.remove(id),
        }
        sent
    }

    /// Even an expired request is answered: a peer that was cut off would call again with revision 1.
    pub fn reject(&mut self, id: SocketId, private_data: &[u8]) {
        if let Some((_, request, _)) = self.undecided(id) {
            let bytes = request.reject(private_data).encode();
            self.linger(id, Linger::new(bytes, false, self.now));
        }
    }

    pub fn open(&mut self, qp: QpId, id: SocketId, terms: Terms, mode: Mode) {
        let mss = self.undecided(id).map_or(0, |own| own.0.inner.mss());
        let stream = Stream::new(terms, mss).with_mode(mode);
        let channel = Channel::new(qp, stream, self.receive_wait, self.now);
        self.change(id, State::Open(channel.into()));
        self.by_qp.insert(qp, id);
    }
}
