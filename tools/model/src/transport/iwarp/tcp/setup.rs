// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Making a connection: TCP's handshake, then MPA's request and reply.

use super::{
    super::{network::Ends, timing, Connect},
    channel::Channel,
    linger::Linger,
    socket::{self, Socket},
    Next, Report, SocketId, State, Tcp,
};
use crate::{core::Core, table::QpId};
use rnic_iwarp::{
    startup::{Depths, Kind, Parsed, Startup, Terms},
    Ending, Fault, Mode, Stream,
};
use rnic_wr::status::Status;
use std::{collections::VecDeque, time::Instant};

/// A peer's request or reply.
pub struct Frame {
    pub ends: Ends,
    pub startup: Startup,
}

pub struct Reply {
    pub socket: SocketId,
    pub frame: Frame,
    pub terms: Terms,
    /// Why this side cannot meet those.
    pub fault: Option<Fault>,
}

/// The wait for a [`Frame`].
#[derive(Clone)]
pub struct Exchange {
    bytes: Vec<u8>,
    pub deadline: Instant,
}

impl Exchange {
    pub fn new(deadline: Instant) -> Self {
        let bytes = Vec::new();
        Self { bytes, deadline }
    }

    /// Reads no byte past the frame, which is returned once it is whole.
    fn read(
        &mut self,
        socket: &mut Socket,
        kind: Kind,
        now: Instant,
    ) -> Result<Option<Startup>, Status> {
        let mut chunk = [0; 256];
        loop {
            let missing = match Startup::parse(kind, &self.bytes) {
                Parsed::Whole(startup) => return Ok(Some(startup)),
                Parsed::Invalid => return Err(Status::CONN_ABORTED),
                Parsed::Short(missing) => missing.min(chunk.len()),
            };
            match socket.read(&mut chunk[..missing]) {
                Ok(Some(0)) => return Err(Status::CONN_RESET),
                Ok(Some(count)) => self.bytes.extend(&chunk[..count]),
                Ok(None) if now >= self.deadline => return Err(Status::CONN_TIMEDOUT),
                Ok(None) => return Ok(None),
                Err(error) => return Err(socket::status(&error)),
            }
        }
    }

    pub fn request(&mut self, socket: &mut Socket, now: Instant) -> Result<Option<Frame>, Status> {
        let Some(startup) = self.read(socket, Kind::Request, now)? else {
            return Ok(None);
        };
        let ends = socket
            .inner
            .ends()
            .map_err(|error| socket::status(&error))?;
        Ok(Some(Frame { ends, startup }))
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
    ends: Option<Ends>,
    pub reply: Exchange,
}

impl Call {
    /// Returns the reply, once it is there.
    pub fn progress(
        &mut self,
        socket: &mut Socket,
        reports: &mut VecDeque<Report>,
        now: Instant,
    ) -> Result<Option<Frame>, Status> {
        let ends = match self.ends {
            Some(ends) => ends,
            None if socket.is.writable => {
                let ends = socket
                    .inner
                    .ends()
                    .map_err(|error| socket::status(&error))?;
                socket.write_first(&self.request.encode())?;
                reports.push_back(Report::Reached(self.qp));
                self.reply.deadline = now + timing::REPLY;
                *self.ends.insert(ends)
            }
            None if now < self.reply.deadline => return Ok(None),
            None => return Err(Status::CONN_TIMEDOUT),
        };
        let reply = self.reply.read(socket, Kind::Reply, now)?;
        Ok(reply.map(|startup| Frame { ends, startup }))
    }
}

impl Tcp {
    /// Unless it fails here, [`Report::Replied`] follows in bounded time.
    pub fn connect(
        &mut self,
        core: &Core,
        qp: QpId,
        connect: &Connect<'_>,
        may_fall_back: bool,
    ) -> Result<(), Status> {
        self.dial(Call {
            qp,
            wanted: connect.ends,
            tos: connect.tos,
            depths: connect.depths,
            request: Startup::request(self.crc, Some(connect.depths), connect.private_data),
            may_fall_back,
            ends: None,
            reply: Exchange::new(core.schedule.now + timing::CONNECT),
        })
    }

    fn dial(&mut self, call: Call) -> Result<(), Status> {
        let Call {
            qp, wanted, tos, ..
        } = call;
        if !self.link_up {
            return Err(Status::NET_DOWN);
        }
        if !self.allows(wanted.remote.ip()) {
            return Err(Status::NET_UNREACHABLE);
        }
        if !self.allows(wanted.local.ip()) {
            return Err(Status::ADDR_NOT_AVAIL);
        }
        let id = (self.network.connect(wanted, tos))
            .and_then(|socket| self.insert(socket, wanted.local.ip(), State::Calling(call.into())))
            .map_err(|error| self.refusal(wanted.local, &error, false))?;
        self.by_qp.insert(qp, id);
        Ok(())
    }

    pub(super) fn replied(
        &mut self,
        socket: SocketId,
        call: Call,
        frame: Result<Frame, Status>,
        now: Instant,
    ) -> Next {
        let qp = call.qp;
        self.by_qp.remove(&qp);
        let reply = frame.map(|frame| {
            self.change(socket, State::Undecided(frame.startup.clone().into(), None));
            let (terms, fault) = call.request.conclude(&frame.startup, call.depths);
            Reply {
                socket,
                frame,
                terms,
                fault,
            }
        });
        if let Err(status) = reply {
            self.remove(socket);
            // A responder that knows only revision 1 hangs up without a word.
            let unanswered = call.ends.is_some() && call.reply.bytes.is_empty();
            let again = || Call {
                request: Startup::request(call.request.crc, None, &call.request.private_data),
                may_fall_back: false,
                ends: None,
                reply: Exchange::new(now + timing::CONNECT),
                ..call
            };
            if status == Status::CONN_RESET
                && unanswered
                && call.may_fall_back
                && self.dial(again()).is_ok()
            {
                return Next::Readiness;
            }
        }
        self.reports.push_back(Report::Replied(qp, reply));
        Next::Readiness
    }

    /// Closes after a reply, and tells the peer of the reply's fault if `terminate` is set.
    pub fn decline(&mut self, core: &Core, reply: &Reply, terminate: bool) {
        let message = reply
            .fault
            .filter(|_| terminate)
            .map(|fault| Ending::local(fault).message);
        let bytes = message.map(|message| Stream::new(reply.terms, 0).farewell(Some(message)));
        self.linger(
            reply.socket,
            Linger::new(bytes.unwrap_or_default(), false, core.schedule.now),
        );
    }

    /// Only a good request is reported.
    pub(super) fn requested(
        &mut self,
        listener: u32,
        id: SocketId,
        request: Result<Frame, Status>,
    ) -> Next {
        self.callers.remove(&id);
        if let Ok(frame) = request {
            self.change(id, State::Undecided(frame.startup.clone().into(), None));
            self.reports
                .push_back(Report::Requested(listener, id, frame));
        } else {
            self.entries.remove(&id);
        }
        Next::Readiness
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
    pub fn hold(&mut self, core: &Core, id: SocketId) {
        if let Some((.., held)) = self.undecided(id) {
            *held = Some(core.schedule.now + crate::timing::REQUEST);
        }
        self.wake(id);
    }

    /// Says whether the peer was still there.
    pub fn accept(
        &mut self,
        core: &Core,
        qp: QpId,
        id: SocketId,
        (depths, private_data): (Depths, &[u8]),
        mode: Mode,
    ) -> bool {
        let crc = self.crc;
        let Some((socket, request, _)) = self.undecided(id) else {
            return false;
        };
        let (reply, terms) = request.accept(crc, depths, private_data);
        let sent = socket.write_first(&reply.encode()).is_ok();
        match sent {
            true => self.open(core, qp, id, terms, mode),
            false => self.remove(id),
        }
        sent
    }

    /// Even an expired request is answered: a peer that was cut off would call again with revision 1.
    pub fn reject(&mut self, core: &Core, id: SocketId, private_data: &[u8]) {
        if let Some((_, request, _)) = self.undecided(id) {
            let bytes = request.reject(private_data).encode();
            self.linger(id, Linger::new(bytes, false, core.schedule.now));
        }
    }

    pub fn open(&mut self, core: &Core, qp: QpId, id: SocketId, terms: Terms, mode: Mode) {
        let mss = self
            .undecided(id)
            .map_or(0, |(socket, ..)| socket.inner.mss());
        let stream = Stream::new(terms, mss).with_mode(mode);
        let channel = Channel::new(qp, stream, self.receive_wait, core.schedule.now);
        self.change(id, State::Open(channel.into()));
        self.by_qp.insert(qp, id);
    }
}
