// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A peer that gets iWARP nearly right, on a loopback connection to the case's own adapter.

use super::{world::World, Dice};
use crate::driver::*;
use rnic_iwarp::{
    fpdu::{self, Sealer},
    segment::{Control, Opcode, Segment, Target},
    startup::{Depths, Kind, Parsed, ReadySignals, Startup},
};
use rnic_transport::Atomic;
use socket2::SockRef;
use std::{
    collections::VecDeque,
    io::{Read as _, Write as _},
    net::{Ipv4Addr, Shutdown, TcpListener, TcpStream},
};

/// The key of the empty writes by which two rnic adapters tell each other more.
const NOTICES: u32 = u32::from_be_bytes(*b"rnic");

struct Peer {
    socket: TcpStream,
    crc: bool,
    /// The last sequence number used in each untagged queue.
    sequences: [u32; 4],
    received: Vec<u8>,
    /// The adapter's reads and atomics that have had no answer.
    asked: VecDeque<Control>,
}

impl Peer {
    fn new(socket: TcpStream) -> Self {
        socket.set_nonblocking(true).unwrap();
        socket.set_nodelay(true).unwrap();
        // A long run would fill the host with sockets in TIME_WAIT.
        SockRef::from(&socket)
            .set_linger(Some(Duration::ZERO))
            .unwrap();
        Self {
            socket,
            crc: false,
            sequences: [0; 4],
            received: Vec::new(),
            asked: VecDeque::new(),
        }
    }

    /// Runs the adapter, and takes what it has sent.
    fn exchange(&mut self, h: &mut Host) {
        h.wake();
        h.settle();
        // This ends with an error when there is no more, or when the adapter has hung up.
        let _ = self.socket.read_to_end(&mut self.received);
    }

    fn send(&mut self, h: &mut Host, bytes: &[u8], dice: &mut Dice) {
        let (first, rest) = bytes.split_at(dice.below(bytes.len() + 1));
        for part in [first, rest] {
            let _ = self.socket.write_all(part);
            if dice.one_in(2) {
                self.exchange(h);
            }
        }
    }

    fn send_startup(&mut self, h: &mut Host, mut startup: Startup, dice: &mut Dice) {
        if let (Some(enhancement), true) = (&mut startup.enhancement, dice.one_in(5)) {
            let [send, write, read, any] = [(); 4].map(|()| dice.one_in(2));
            enhancement.ready = any.then_some(ReadySignals { send, write, read });
        }
        startup.markers = dice.one_in(10);
        let mut bytes = startup.encode();
        if dice.one_in(10) {
            (0..dice.within(1..4)).for_each(|_| dice.damage(&mut bytes[12..]));
        }
        self.send(h, &bytes, dice);
        self.exchange(h);
    }

    fn take_startup(&mut self, h: &mut Host, kind: Kind) -> Option<Startup> {
        self.exchange(h);
        let mut length = 0;
        loop {
            match Startup::parse(kind, self.received.get(..length)?) {
                Parsed::Short(more) => length += more,
                Parsed::Whole(startup) => {
                    self.received.drain(..length);
                    return Some(startup);
                }
                Parsed::Invalid => panic!("the adapter sent {:x?}", self.received),
            }
        }
    }

    fn note_requests(&mut self) {
        while let Some(size) = fpdu::segment_length(&self.received).map(fpdu::size) {
            if size > self.received.len() {
                return;
            }
            let frame: Vec<_> = self.received.drain(..size).collect();
            let body = |s: Segment| Control::parse(s.opcode, frame.get(s.header_length()..)?).ok();
            let request = Segment::parse(&frame).ok().and_then(body);
            self.asked.extend(
                request.filter(|r| matches!(r, Control::Read { .. } | Control::Atomic { .. })),
            );
        }
    }

    /// The next message, as its first segment would be if it were the only one.
    fn message(&mut self, world: &World, dice: &mut Dice) -> (Segment, Option<Control>) {
        let piece = world.piece(dice);
        let (mut stag, mut offset) = (piece.stag.get(), piece.address.get());
        let (mut opcode, mut length) = (
            dice.pick(&Opcode::ALL.map(Some)).unwrap(),
            piece.length.get(),
        );
        let unprompted = matches!(
            opcode,
            Opcode::ReadResponse | Opcode::AtomicResponse | Opcode::Terminate
        );
        if unprompted && !dice.one_in(world.rarity) {
            opcode = Opcode::Write;
        }
        let mut body = match opcode {
            Opcode::ReadRequest => Some(Control::Read {
                sink_stag: 1,
                sink_offset: u64::from(dice.edge()) << dice.pick(&[0, 32]),
                length,
                stag,
                offset,
            }),
            Opcode::AtomicRequest => Some(Control::Atomic {
                id: 1,
                stag,
                offset,
                atomic: Atomic::fetch_add(1),
            }),
            Opcode::AtomicResponse => Some(Control::AtomicResponse {
                id: dice.edge(),
                value: 1,
            }),
            Opcode::Immediate | Opcode::ImmediateSolicited => Some(Control::Immediate([1; 4])),
            _ => None,
        };
        match self.asked.pop_front() {
            Some(Control::Read {
                sink_stag,
                sink_offset,
                length: wanted,
                ..
            }) => {
                (opcode, body, stag, offset, length) =
                    (Opcode::ReadResponse, None, sink_stag, sink_offset, wanted);
            }
            Some(Control::Atomic { id, .. }) => {
                (opcode, body) = (
                    Opcode::AtomicResponse,
                    Some(Control::AtomicResponse { id, value: 1 }),
                );
            }
            _ if dice.one_in(world.rarity.isqrt() * 3) => {
                let notice = (u64::from(dice.within(1..5)) << 32) | u64::from(dice.within(0..3));
                (opcode, body, stag, offset, length) = (Opcode::Write, None, NOTICES, notice, 0);
            }
            _ => {}
        }
        let target = opcode
            .queue()
            .map_or(Target::Tagged { stag, offset }, |queue| {
                self.sequences[queue as usize] += 1;
                Target::Untagged {
                    queue,
                    sequence: self.sequences[queue as usize],
                    offset: 0,
                    invalidate: if opcode.invalidates() {
                        world.keys[4]
                    } else {
                        0
                    },
                }
            });
        let length = Control::size(opcode).map_or(length.min(9000), |size| size as u32);
        (
            Segment {
                opcode,
                target,
                last: true,
                length,
            },
            body,
        )
    }

    fn send_segment(
        &mut self,
        world: &mut World,
        segment: Segment,
        body: Option<Control>,
        dice: &mut Dice,
    ) {
        let mut header = segment.encode();
        body.inspect(|body| body.encode(&mut header));
        let mut frame = header.as_bytes().to_vec();
        if dice.one_in(3 * world.rarity) {
            dice.damage(&mut frame);
        }
        if segment.opcode == Opcode::Terminate {
            frame.extend(dice.bytes(segment.length.min(64) as usize));
        }
        frame.resize(fpdu::size(segment.size()), 0xee);
        Sealer::new(self.crc, false).seal(&mut frame, segment.size());
        if dice.one_in(10 * world.rarity) {
            dice.damage(&mut frame);
        }
        self.send(&mut world.host, &frame, dice);
    }

    /// Any bytes as a segment, with the right length and CRC.
    fn send_noise(&mut self, h: &mut Host, dice: &mut Dice) {
        let length = dice.below(96);
        let mut frame = [&(length as u16).to_be_bytes()[..], &dice.bytes(length)].concat();
        frame.resize(fpdu::size(length), 0);
        Sealer::new(self.crc, false).seal(&mut frame, length);
        self.send(h, &frame, dice);
    }

    fn send_message(&mut self, world: &mut World, dice: &mut Dice) {
        if dice.one_in(3 * world.rarity) {
            return self.send_noise(&mut world.host, dice);
        }
        self.note_requests();
        let (mut rest, body) = self.message(world, dice);
        while body.is_none() && dice.one_in(3) {
            let length = dice.within(0..rest.length + 1);
            self.send_segment(
                world,
                Segment {
                    length,
                    last: false,
                    ..rest
                },
                None,
                dice,
            );
            (rest.target, rest.length) = (rest.target.after(length), rest.length - length);
        }
        self.send_segment(world, rest, body, dice);
    }
}

/// Of private data.
const LENGTHS: [usize; 8] = [0, 0, 0, 1, 9, 254, 255, 256];
const DEPTHS: Depths = Depths { ird: 4, ord: 4 };

/// Has the adapter listen, and connects to it.
fn call(h: &mut Host, qp: Qp, ip: &str, dice: &mut Dice) -> Option<Peer> {
    let listener = h.call(h.listening(address(ip, 0))).ok()?;
    let mut peer = Peer::new(TcpStream::connect((ip, listener.local_port.get())).unwrap());
    let data = pattern(dice.pick(&LENGTHS));
    let request = Startup::request(dice.one_in(2), (!dice.one_in(4)).then_some(DEPTHS), &data);
    peer.send_startup(h, request, dice);
    let request = h.event()?;
    h.call(h.accepting(qp, &request)).unwrap();
    peer.crc = peer.take_startup(h, Kind::Reply)?.crc;
    Some(peer)
}

/// Listens, and has the adapter connect.
fn answer(h: &mut Host, qp: Qp, ip: &str, dice: &mut Dice) -> Option<Peer> {
    let listener = TcpListener::bind((ip, 0)).unwrap();
    listener.set_nonblocking(true).unwrap();
    h.dial(qp, ip, listener.local_addr().unwrap().port());
    let mut peer = Peer::new(listener.accept().ok()?.0);
    let request = peer.take_startup(h, Kind::Request)?;
    let (reply, terms) = request.accept(dice.one_in(2), DEPTHS, &pattern(dice.pick(&LENGTHS)));
    peer.crc = terms.crc;
    peer.send_startup(h, reply, dice);
    // If the reply made no sense the adapter may call again, and is not to find the port free.
    if h.state(qp) != QpState::RTS {
        h.move_to(qp, QpState::ERROR).unwrap();
    }
    Some(peer)
}

/// Returns the number of messages that were sent while the QP was connected.
pub fn case(dice: &mut Dice) -> u64 {
    let [_, _, high, low] = std::process::id().to_be_bytes();
    let [near, far] = [1, 2].map(|last| Ipv4Addr::new(127, high | 0x80, low, last).to_string());
    let mut config = Config::new(MAC);
    config.nets = [&near, &far]
        .map(|ip| format!("{ip}/32").parse().unwrap())
        .into();
    config.nets.push("127.0.0.1/32".parse().unwrap());
    config.receive_wait = !dice.one_in(10);
    let mut world = World::new(Host::with(&config, MODES), dice);
    let (h, qp) = (&mut world.host, world.qps[0]);
    h.configure(SetOption::ADD_ADDR, &near, 24).unwrap();
    let peer = match dice.one_in(2) {
        true => call(h, qp, &near, dice),
        false => answer(h, qp, &far, dice),
    };

    let mut messages = 0;
    if let Some(mut peer) = peer {
        let target = Target::Tagged {
            stag: dice.pick(&[1, NOTICES]),
            offset: (1 << 32) | 1,
        };
        let ready = Segment {
            opcode: Opcode::Write,
            target,
            last: true,
            length: 0,
        };
        peer.send_segment(&mut world, ready, None, dice);
        while messages < 100 && !dice.is_spent() && world.host.state(qp) != QpState::ERROR {
            match dice.within(0..100) {
                0 => _ = peer.socket.shutdown(Shutdown::Write),
                1 => _ = world.host.move_to(qp, QpState::CLOSING),
                2..=4 => world.pass_time(dice),
                5..=15 => _ = world.drain(),
                16..=50 => world.post(qp, dice),
                _ => {
                    peer.send_message(&mut world, dice);
                    messages += 1;
                }
            }
            peer.exchange(&mut world.host);
        }
    }
    // Whatever the peer did, no connection is left once it has gone.
    world.host.wake();
    world.host.advance(Duration::from_secs(60));
    assert_eq!(world.host.counter(Counter::CONNECTIONS), 0);
    world.finish();
    messages + 1
}
