// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Making a connection: TCP's handshake, then MPA's request and reply.

use super::{
    channel::Channel,
    linger::Linger,
    listen::Owner,
    socket::{self, Socket},
    timing, Id, Net, Next, Slot, State,
};
use crate::engine::{
    link::{Connect, Depths, Ends, Greeting, QpId},
    Engine,
};
use rnic_iwarp::{
    startup::{self, Kind, Parsed, Startup},
    Ending, Stream,
};
use rnic_wr::{
    limits::{MAX_PRIVATE_DATA, MAX_READ_DEPTH},
    status::Status,
};
use std::{io, time::Instant};

/// The wait for the peer's request or reply.
pub struct Exchange {
    bytes: Vec<u8>,
    deadline: Instant,
}

impl Exchange {
    pub fn new(deadline: Instant) -> Self {
        Self {
            bytes: Vec::new(),
            deadline,
        }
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
                Parsed::Whole(frame) => return Ok(Some(frame)),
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
}

/// A connection that this side is making.
pub struct Call {
    pub qp: QpId,
    /// As asked for: the local port may be 0.
    pub ends: Ends,
    pub tos: u8,
    pub depths: startup::Depths,
    pub request: Startup,
    pub paired: bool,
}

pub struct Calling {
    pub call: Call,
    /// Known once TCP has connected and the request has been sent.
    ends: Option<Ends>,
    reply: Exchange,
}

/// What becomes of a socket.
pub type Step = Option<(State, Next)>;

fn wire_depths(depths: Depths) -> startup::Depths {
    startup::Depths {
        ird: depths.ird.min(MAX_READ_DEPTH) as u16,
        ord: depths.ord.min(MAX_READ_DEPTH) as u16,
    }
}

fn greeting(ends: Ends, frame: &Startup) -> Greeting<'_> {
    let depths = frame.depths(MAX_READ_DEPTH as u16).map(|depths| Depths {
        ird: depths.ird.into(),
        ord: depths.ord.into(),
    });
    Greeting {
        ends,
        depths,
        private_data: &frame.private_data,
    }
}

/// Sends these last bytes, and closes in order.
pub fn dismiss(bytes: Vec<u8>, now: Instant) -> State {
    State::Lingering(Linger::new(bytes, false, now))
}

impl Net {
    /// Unless it fails here, `Engine::connected` or `Engine::refused` follows in bounded time.
    pub fn connect(&mut self, qp: QpId, connect: &Connect<'_>, now: Instant) -> Result<(), Status> {
        let depths = wire_depths(connect.depths);
        let call = Call {
            qp,
            ends: connect.ends,
            tos: connect.tos,
            depths,
            request: Startup::request(self.crc, Some(depths), connect.private_data),
            paired: false,
        };
        self.dial(call, now)
    }

    pub(super) fn dial(&mut self, call: Call, now: Instant) -> Result<(), Status> {
        let Call { qp, ends, tos, .. } = call;
        if !self.allows(ends.remote.ip()) {
            return Err(Status::NET_UNREACHABLE);
        }
        if !self.allows(ends.local.ip()) {
            return Err(Status::ADDR_NOT_AVAIL);
        }
        let state = State::Calling(Box::new(Calling {
            call,
            ends: None,
            reply: Exchange::new(now + timing::CONNECT),
        }));
        let id = Socket::connect(ends, tos)
            .and_then(|socket| self.insert(socket, ends.local.ip(), state))
            .map_err(|error| {
                if error.kind() == io::ErrorKind::AddrNotAvailable {
                    self.complain(ends.local, &error);
                }
                socket::status(&error)
            })?;
        self.by_qp.insert(qp, id);
        Ok(())
    }

    pub(super) fn call(
        &mut self,
        socket: &mut Socket,
        mut calling: Box<Calling>,
        engine: &mut Engine,
        now: Instant,
    ) -> Step {
        let outcome = calling.progress(socket, now);
        let (ends, reply) = match outcome {
            Ok(Some(answer)) => answer,
            Ok(None) => {
                let next = Next::Until(calling.reply.deadline);
                return Some((State::Calling(calling), next));
            }
            // A responder that knows only revision 1 hangs up without a word.
            Err(Status::CONN_RESET) if calling.may_fall_back() => {
                let mut call = calling.call;
                call.request = Startup::request(self.crc, None, &call.request.private_data);
                let qp = call.qp;
                socket.reset_on_drop();
                if self.dial(call, now).is_err() {
                    self.refused(qp, Status::CONN_RESET, &[], engine, now);
                }
                return None;
            }
            Err(status) => {
                self.refused(calling.call.qp, status, &[], engine, now);
                return None;
            }
        };

        let call = calling.call;
        let (terms, fault) = call.request.conclude(&reply, call.depths);
        let mut farewell = Vec::new();
        let (status, private_data) = if reply.private_data.len() > MAX_PRIVATE_DATA {
            (Status::INVALID_PRIVATE_DATA_LENGTH, &[][..])
        } else if reply.reject || (call.paired && !super::pair::agrees(&call.request, &reply)) {
            (Status::CONN_REJECTED, &reply.private_data[..])
        } else if let Some(fault) = fault {
            farewell = Stream::new(terms, 0).farewell(Some(Ending::local(fault).message));
            (Status::CONN_ABORTED, &[][..])
        } else {
            if call.paired {
                self.met(call.qp, engine);
            } else {
                engine.connected(call.qp, &greeting(ends, &reply));
            }
            let channel = Channel::new(call.qp, socket, terms, call.paired, now);
            return Some((State::Open(channel), Next::Turn));
        };
        self.refused(call.qp, status, private_data, engine, now);
        Some((dismiss(farewell, now), Next::Turn))
    }

    fn refused(
        &mut self,
        qp: QpId,
        status: Status,
        data: &[u8],
        engine: &mut Engine,
        now: Instant,
    ) {
        self.by_qp.remove(&qp);
        if !self.seek_later(qp, now) {
            engine.refused(qp, status, data);
        }
    }

    /// Waits for a request. Only a good one reaches the engine.
    pub(super) fn screen(
        &mut self,
        id: Id,
        socket: &mut Socket,
        (door, mut exchange): (Id, Exchange),
        engine: &mut Engine,
        now: Instant,
    ) -> Step {
        let outcome = exchange.read(socket, Kind::Request, now);
        if let Ok(None) = outcome {
            let next = Next::Until(exchange.deadline);
            return Some((State::Stranger(door, exchange), next));
        }
        self.strangers.remove(&id);
        let (request, ends) = (outcome.ok()??, socket.ends().ok()?);
        let handle = match self.slots.get(&door).map(|door| &door.state) {
            Some(State::Door(Owner::Pairing)) => {
                return self.answer_pairing(id, socket, &request, engine, now);
            }
            Some(&State::Door(Owner::Listener(listener)))
                if request.private_data.len() <= MAX_PRIVATE_DATA =>
            {
                engine.requested(listener, &greeting(ends, &request))
            }
            _ => None,
        };
        let Some(handle) = handle else {
            return Some((dismiss(request.reject(&[]).encode(), now), Next::Turn));
        };
        self.by_request.insert(handle, id);
        Some((State::Undecided(Box::new(request)), Next::Event))
    }

    /// The socket and the frame of an undecided request, unless its peer is gone.
    fn decide(&mut self, request: u32) -> Option<(&mut Slot, Id, Startup)> {
        let id = self.by_request.remove(&request)?;
        self.wake(id);
        let slot = self.slots.get_mut(&id)?;
        let State::Undecided(request) = &slot.state else {
            return None;
        };
        let request = Startup::clone(request);
        Some((slot, id, request))
    }

    /// If the peer has gone, `Engine::ended` follows.
    pub fn accept(&mut self, request: u32, qp: QpId, depths: Depths, private: &[u8], now: Instant) {
        let crc = self.crc;
        let Some((slot, id, request)) = self.decide(request) else {
            return self.orphans.push(qp);
        };
        let (reply, terms) = request.accept(crc, wire_depths(depths), private);
        if slot.socket.write_first(&reply.encode()).is_err() {
            self.remove(id);
            return self.orphans.push(qp);
        }
        slot.state = State::Open(Channel::new(qp, &slot.socket, terms, false, now));
        self.by_qp.insert(qp, id);
    }

    pub fn reject(&mut self, request: u32, private: &[u8], now: Instant) {
        if let Some((slot, _, request)) = self.decide(request) {
            slot.state = dismiss(request.reject(private).encode(), now);
        }
    }
}

impl Calling {
    /// Returns the reply, once it is there.
    fn progress(
        &mut self,
        socket: &mut Socket,
        now: Instant,
    ) -> Result<Option<(Ends, Startup)>, Status> {
        if self.ends.is_none() {
            if !socket.writable {
                return (now < self.reply.deadline)
                    .then_some(None)
                    .ok_or(Status::CONN_TIMEDOUT);
            }
            let ends = socket.connected().map_err(|error| socket::status(&error))?;
            let sent = socket.write_first(&self.call.request.encode());
            sent.map_err(|error| socket::status(&error))?;
            self.ends = Some(ends);
            self.reply.deadline = now + timing::REPLY;
        }
        let reply = self.reply.read(socket, Kind::Reply, now)?;
        Ok(self.ends.zip(reply))
    }

    fn may_fall_back(&self) -> bool {
        let unanswered = self.ends.is_some() && self.reply.bytes.is_empty();
        unanswered && self.call.request.revision > 1 && !self.call.paired
    }
}
