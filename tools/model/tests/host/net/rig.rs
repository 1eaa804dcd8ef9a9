// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Adapters on loopback addresses of their own, and a peer that a test speaks for.

pub use crate::driver::*;
pub use rnic_model::transport::iwarp::timing as wire;
pub use std::net::{IpAddr, SocketAddr, TcpListener};

use super::sockets::AwaitsAcks;
use rnic_model::{transport::iwarp::network::HostNetwork, Device};
use socket2::{Domain, Socket, Type};
use std::{
    io::{self, ErrorKind, Read as _, Write as _},
    net::{Shutdown, TcpStream},
    os::fd::AsRawFd as _,
    sync::atomic::{AtomicU32, Ordering},
    time::Instant,
};

pub const PORT: u16 = 7471;
/// In real time, for what should take none.
const PATIENCE: Duration = Duration::from_secs(60);

/// Sixteen loopback addresses that no other test has.
#[derive(Clone, Copy)]
pub struct Subnet(u32);

impl Subnet {
    pub fn new() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let process = std::process::id() % 4000 + 16;
        Self((127 << 24) | (process << 12) | (NEXT.fetch_add(1, Ordering::Relaxed) << 4))
    }

    pub fn ip(self, index: u32) -> String {
        self.at(index).ip().to_string()
    }

    pub fn at(self, index: u32) -> SocketAddr {
        (IpAddr::from((self.0 + index).to_be_bytes()), PORT).into()
    }

    /// An adapter that has address `index`, and may reach the first eight.
    pub fn adapter_with(self, index: u32, change: impl FnOnce(&mut Config)) -> Host {
        let mut config = Config::new(MAC);
        config.nets = vec![format!("{}/29", self.ip(0)).parse().unwrap()];
        change(&mut config);
        let network = Box::new(AwaitsAcks(HostNetwork::new(&config).unwrap()));
        let mut host = Host::attach(Device::with_network(&config, network).unwrap());
        host.bring_up(MODES);
        host.configure(SetOption::ADD_ADDR, &self.ip(index), 28)
            .unwrap();
        host
    }

    pub fn adapter(self, index: u32) -> Host {
        self.adapter_with(index, |_| {})
    }

    /// An adapter that listens on address 1.
    pub fn server(self) -> Host {
        let mut host = self.adapter(1);
        host.listen(&self.ip(1), PORT);
        host
    }

    /// A peer at address 2 that has called address 1.
    pub fn caller(self) -> Peer {
        Peer::call(self.at(2), self.at(1)).unwrap()
    }
}

pub fn hex(text: &str) -> Vec<u8> {
    let digits: String = text.split_whitespace().collect();
    let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
    (0..digits.len()).step_by(2).map(byte).collect()
}

pub fn mpa_request(rest: &str) -> Vec<u8> {
    [b"MPA ID Req Frame", &hex(rest)[..]].concat()
}

pub fn mpa_reply(rest: &str) -> Vec<u8> {
    [b"MPA ID Rep Frame", &hex(rest)[..]].concat()
}

/// A frame without a CRC.
pub fn frame(header: &str, payload: &[u8]) -> Vec<u8> {
    let header = hex(header);
    let length = (header.len() + payload.len()) as u16;
    let mut frame = [&length.to_be_bytes(), &header[..], payload].concat();
    frame.resize(frame.len().next_multiple_of(4) + 4, 0);
    frame
}

pub fn send_frame(sequence: u32, payload: &[u8]) -> Vec<u8> {
    frame(
        &format!("4143 00000000 00000000 {sequence:08x} 00000000"),
        payload,
    )
}

pub fn write_frame(target: Sge, payload: &[u8]) -> Vec<u8> {
    frame(
        &format!("c140 {:08x} {:016x}", target.stag, target.address),
        payload,
    )
}

pub fn read_frame(sequence: u32, source: Sge) -> Vec<u8> {
    let (length, stag, address) = (source.length, source.stag, source.address);
    let body = format!("00000007 0000000000000000 {length:08x} {stag:08x} {address:016x}");
    frame(
        &format!("4141 00000000 00000001 {sequence:08x} 00000000 {body}"),
        &[],
    )
}

impl Host {
    /// Runs the device, if its network would wake it within `milliseconds`.
    pub fn pump(&mut self, milliseconds: i32) {
        let mut entry = libc::pollfd {
            fd: self.device.net_fd().map_or(-1, |fd| fd.as_raw_fd()),
            events: libc::POLLIN,
            revents: 0,
        };
        // SAFETY: There is one entry.
        if unsafe { libc::poll(&mut entry, 1, milliseconds) } > 0 {
            self.wake();
        }
        self.settle();
    }

    /// Runs the device, with its clock stopped, until `probe` finds something.
    #[track_caller]
    pub fn until<T>(&mut self, mut probe: impl FnMut(&mut Self) -> Option<T>) -> T {
        let start = Instant::now();
        self.pump(0);
        loop {
            if let Some(found) = probe(self) {
                return found;
            }
            assert!(start.elapsed() < PATIENCE, "it did not happen");
            self.pump(1);
        }
    }

    #[track_caller]
    pub fn await_request(&mut self) -> ConnectionRequest {
        let request: ConnectionRequest = self.until(Self::event);
        assert_eq!(request.event.header.id, EventId::CONNECTION_REQUEST.get());
        request
    }

    #[track_caller]
    pub fn await_results(&mut self) -> ConnectResults {
        let results: ConnectResults = self.until(Self::event);
        assert_eq!(
            results.event.header.id,
            EventId::ACTIVE_CONNECT_RESULTS.get()
        );
        results
    }

    #[track_caller]
    pub fn await_status(&mut self) -> Status {
        self.await_results().event.header.result
    }

    /// The event that moves a QP to ERROR.
    #[track_caller]
    pub fn await_end(&mut self) -> EventId {
        let ending = |event: &Event| event.qp_state == QpState::ERROR;
        EventId::new(self.until(|host| host.event().filter(ending)).header.id)
    }

    /// The status and `byte_len` of the next `count` completions.
    #[track_caller]
    pub fn await_completions(&mut self, qp: Qp, count: usize) -> Vec<(Status, u32)> {
        let mut results = Vec::new();
        self.until(|host| {
            results.extend(host.results(qp));
            (results.len() >= count).then_some(())
        });
        results
    }

    /// Accepts the next request with a new QP.
    #[track_caller]
    pub fn take_call(&mut self) -> Qp {
        let (request, qp) = (self.await_request(), self.qp());
        self.call(self.accepting(qp, &request)).unwrap();
        qp
    }
}

/// Runs two adapters, with their clocks stopped, until `probe` finds something.
#[track_caller]
pub fn together<T>(
    a: &mut Host,
    b: &mut Host,
    mut probe: impl FnMut(&mut Host, &mut Host) -> Option<T>,
) -> T {
    a.until(|a| {
        b.pump(0);
        probe(a, b)
    })
}

/// The next `count` completions of `qp`, while its peer runs too.
#[track_caller]
pub fn completions(host: &mut Host, peer: &mut Host, qp: Qp, count: usize) -> Vec<(Status, u32)> {
    let mut results = Vec::new();
    together(host, peer, |host, _| {
        results.extend(host.results(qp));
        (results.len() >= count).then_some(())
    });
    results
}

pub struct Peer(pub TcpStream);

impl Peer {
    fn new(stream: TcpStream) -> Self {
        stream.set_nodelay(true).unwrap();
        stream.set_nonblocking(true).unwrap();
        Self(stream)
    }

    pub fn call(from: SocketAddr, to: SocketAddr) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(to), Type::STREAM, None)?;
        socket.bind(&SocketAddr::new(from.ip(), 0).into())?;
        socket.connect(&to.into())?;
        Ok(Self::new(socket.into()))
    }

    /// Takes the adapter's next call.
    pub fn answer(host: &mut Host, listener: &TcpListener) -> Self {
        listener.set_nonblocking(true).unwrap();
        Self::new(host.until(|_| listener.accept().ok()).0)
    }

    /// Makes a connection of revision 1 to a listening adapter, and sends the first message.
    pub fn connect(subnet: Subnet, host: &mut Host) -> (Self, Qp) {
        let mut peer = subnet.caller();
        peer.say(host, &mpa_request("0001 0000"));
        let qp = host.take_call();
        peer.expect(host, &mpa_reply("0001 0000"));
        peer.say(host, &write_frame(Sge::default(), &[]));
        (peer, qp)
    }

    pub fn say(&mut self, host: &mut Host, mut bytes: &[u8]) {
        host.until(|_| {
            match self.0.write(bytes) {
                Ok(count) => bytes = &bytes[count..],
                Err(error) => assert_eq!(error.kind(), ErrorKind::WouldBlock),
            }
            bytes.is_empty().then_some(())
        });
        host.pump(0);
    }

    /// Reads until there are `most` bytes or the connection ends. Says so if it was reset.
    #[track_caller]
    pub fn hear(&mut self, host: &mut Host, most: usize) -> (Vec<u8>, bool) {
        let mut bytes = Vec::new();
        let reset = host.until(|_| {
            match (&self.0)
                .take((most - bytes.len()) as u64)
                .read_to_end(&mut bytes)
            {
                Err(error) if error.kind() == ErrorKind::WouldBlock => None,
                outcome => Some(outcome.is_err()),
            }
        });
        (bytes, reset)
    }

    #[track_caller]
    pub fn expect(&mut self, host: &mut Host, bytes: &[u8]) {
        assert_eq!(self.hear(host, bytes.len()).0, bytes);
    }

    /// All that comes until the connection ends, and whether it was reset.
    #[track_caller]
    pub fn rest(&mut self, host: &mut Host) -> (Vec<u8>, bool) {
        self.hear(host, usize::MAX)
    }

    /// Whether nothing has come, not even the end.
    pub fn is_quiet(&self) -> bool {
        self.0
            .peek(&mut [0])
            .is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    pub fn finish(&self) {
        self.0.shutdown(Shutdown::Write).unwrap();
    }

    pub fn reset(self) {
        Socket::from(self.0)
            .set_linger(Some(Duration::ZERO))
            .unwrap();
    }
}

/// Splits a stream without markers into its segments.
pub fn segments(mut bytes: &[u8]) -> Vec<&[u8]> {
    let mut segments = Vec::new();
    while let Some(length) = rnic_iwarp::fpdu::segment_length(bytes) {
        segments.push(&bytes[2..2 + length]);
        bytes = &bytes[rnic_iwarp::fpdu::size(length)..];
    }
    segments
}

/// A moment, on the adapter's clock.
pub const TICK: Duration = Duration::from_millis(10);
