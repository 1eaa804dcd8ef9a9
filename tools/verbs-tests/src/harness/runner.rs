// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Starts each side of a test in a new process, and gathers the verdicts.

use super::{side::addresses, Channel, Child, Failure, Link, Outcome, Side};
use crate::{
    verbs::Device,
    wait::{readable, TIMEOUT},
};
use std::{
    env,
    io::{self, Read},
    net::{SocketAddr, TcpListener, TcpStream},
    os::{fd::AsRawFd, unix::net::UnixStream},
    process::ExitCode,
    thread,
    time::{Duration, Instant},
};

/// Where the passive node takes side channels.
const PORT: u16 = 7400;
/// The longest that a test may take.
const DEADLINE: Duration = Duration::from_secs(300);
/// How long a side may go on, to report its own failure, after the other has failed.
const GRACE: Duration = Duration::from_millis(500);

/// A test. Both sides run it.
pub type Body = fn(&Side) -> Outcome;

enum Role {
    Active(SocketAddr),
    Passive(TcpListener),
}

impl Role {
    fn channel(&self) -> io::Result<Channel> {
        let start = Instant::now();
        Channel::new(match self {
            Self::Active(peer) => loop {
                match TcpStream::connect_timeout(peer, TIMEOUT) {
                    Err(_) if start.elapsed() < TIMEOUT => thread::sleep(GRACE / 5),
                    result => break result?,
                }
            },
            Self::Passive(listener) => match readable([listener.as_raw_fd()], 2 * TIMEOUT) {
                [true] => listener.accept()?.0,
                [false] => return Err(io::Error::other("the active side did not come")),
            },
        })
    }
}

/// One of two supervisors, which must run the same tests in the same order.
pub struct Runner {
    role: Role,
    control: Channel,
    pub link: Link,
}

impl Runner {
    /// Calls `main` with this node's runner, and reports its failure. A lone node calls it in two
    /// processes.
    pub fn main(main: impl Fn(&Self) -> Outcome) -> ExitCode {
        Self::start(main).map_or_else(
            |Failure(message)| {
                eprintln!("{}", message.trim_end());
                ExitCode::FAILURE
            },
            |()| ExitCode::SUCCESS,
        )
    }

    fn start(main: impl Fn(&Self) -> Outcome) -> Outcome {
        Device::load_providers();
        let wire = if Device::is_roce() {
            Link::Ethernet
        } else {
            Link::Tcp
        };
        let run = |role: Role, link| {
            let control = role.channel()?;
            main(&Self {
                role,
                control,
                link,
            })
        };
        match addresses(false).map_err(|error| Failure(error.to_string()))?[..] {
            [_, passive] if env::var("RNIC_NODE").is_ok_and(|node| node == "1") => {
                run(Role::Passive(TcpListener::bind((passive, PORT))?), wire)
            }
            [_, passive] => run(Role::Active((passive, PORT).into()), wire),
            _ => {
                let listener = TcpListener::bind("127.0.0.1:0")?;
                let address = listener.local_addr()?;
                let _passive = Child::spawn(|| run(Role::Passive(listener), Link::Local))?;
                run(Role::Active(address), Link::Local)
            }
        }
    }

    pub fn is_active(&self) -> bool {
        matches!(self.role, Role::Active(_))
    }

    /// Runs a test, and returns the complaints of both sides: none if it passed.
    pub fn run(&self, body: impl FnOnce(&Side) -> Outcome) -> Outcome<String> {
        let side = Side {
            active: self.is_active(),
            link: self.link,
            channel: self.role.channel()?,
        };
        let (errors, writer) = UnixStream::pair()?;
        let child = Child::spawn(move || {
            // SAFETY: Both descriptors are open.
            unsafe { libc::dup2(writer.as_raw_fd(), libc::STDERR_FILENO) };
            body(&side)
        })?;

        let mut deadline = Instant::now() + DEADLINE;
        let mut text = Vec::new();
        let mut theirs = None;
        loop {
            let control = theirs.as_ref().map_or(self.control.fd(), |_| -1);
            let left = deadline.saturating_duration_since(Instant::now());
            match readable([errors.as_raw_fd(), control], left) {
                [true, _] => {
                    let mut chunk = [0; 1024];
                    match (&errors).read(&mut chunk)? {
                        0 => break,
                        length => text.extend(&chunk[..length]),
                    }
                }
                [false, true] => {
                    if !theirs.insert(self.control.receive_bytes()?).is_empty() {
                        deadline = Instant::now() + GRACE;
                    }
                }
                [false, false] => {
                    child.kill();
                    break;
                }
            }
        }

        let ours = self.complaint(child, &text);
        self.control.send_bytes(ours.as_bytes())?;
        let theirs = match theirs {
            Some(verdict) => verdict,
            None => {
                readable([self.control.fd()], DEADLINE);
                self.control.receive_bytes()?
            }
        };
        Ok(ours + &String::from_utf8_lossy(&theirs))
    }

    fn complaint(&self, child: Child, errors: &[u8]) -> String {
        let status = child.wait();
        if status.success() {
            return String::new();
        }
        let side = if self.is_active() {
            "active"
        } else {
            "passive"
        };
        format!("{side} side, {status}\n{}", String::from_utf8_lossy(errors))
    }
}
