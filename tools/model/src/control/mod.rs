// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The commands of the control socket, which look at an adapter and inject faults.
//!
//! A client sends one command a line. The answer is any number of lines, then `ok` or
//! `error: WHY`. A command may start with a word `#TAG`, with which that last line then starts too.

mod units;
mod wire;

pub use units::{Chance, Delay, Rate};
pub use wire::{Direction, Harm, Kind, Scope, Wire};

use clap::{Parser, Subcommand, ValueEnum};
use rnic_wr::{codes::Verb, status::Status};
use std::{fmt, net::IpAddr, num::NonZeroU32, str::FromStr};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Subcommand)]
pub enum Command {
    /// List the QPs
    List,
    /// Show the counters
    Counters,
    /// List the faults that are in force or armed
    Faults,
    /// Show the latest failures, dropped packets and findings, in words
    Why {
        /// Only the findings of --check
        #[arg(long)]
        findings: bool,
        /// Then forget all
        #[arg(long)]
        clear: bool,
    },
    /// What `rnic-ctl trace` sends
    #[command(hide = true)]
    TraceEvents { step: TraceStep },
    /// Take the adapter's link down, which drops every iWARP connection, or bring it back
    Link {
        #[arg(ignore_case = true)]
        state: LinkState,
    },
    /// Reset the connection of one QP
    ResetConnection { qp: u32 },
    /// Hold each work request of a send queue for this long before it starts; 0 ends it
    Delay {
        #[arg(value_parser = clap::value_parser!(u32).range(..=60_000_000))]
        microseconds: u32,
    },
    /// Refuse the Nth command from now, without executing it
    FailCommand {
        #[command(flatten)]
        which: Nth,
        /// A name such as INSUFFICIENT_RESOURCES, or a number
        #[arg(value_parser = failure)]
        status: Status,
    },
    /// Fail the Nth work request from now in any send queue, and its QP with it
    FailWork {
        n: NonZeroU32,
        /// A name such as REMOTE_ACCESS_ERROR, or a number
        #[arg(value_parser = failure)]
        status: Status,
    },
    /// Send a wrong CRC in the next frame of a TCP connection that has CRCs, or RoCE packet
    CorruptCrc,
    /// Make the network bad, in both directions and within the guest too. These add up
    #[command(subcommand, arg_required_else_help = false)]
    Wire(Wire),
    /// Let no RDMA traffic pass to or from this address
    Partition { address: IpAddr },
    /// Stop all work, while the registers go on answering
    Stall,
    /// End a stall
    Resume,
    /// Stop with a fatal error, until the host resets the adapter
    Fatal,
    /// Leave the bus: reads give all ones, and writes are lost
    Vanish,
    /// Come back to the bus, as after a reset
    Return,
    /// Execute the Nth command from now, but reply only as the host resets the adapter
    LateReply(Nth),
    /// Now and then, send the host wild or repeated replies, completions, notifications and events
    Lie { seed: u64 },
    /// Read sources late, hold back completions and events, and shuffle the QPs' turns
    Chaos { seed: u64 },
    /// End every fault
    Clear,
    /// End the model with SIGKILL
    Kill,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum LinkState {
    Down,
    Up,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum TraceStep {
    Start,
    Next,
    Stop,
}

/// Picks a command that is yet to come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::Args)]
pub struct Nth {
    /// 1 is the next. The driver's RNIC_QUERY heartbeats do not count, unless --verb names them
    pub n: NonZeroU32,
    /// Count only this verb, such as QP_CREATE
    #[arg(long, value_name = "NAME", value_parser = verb)]
    pub verb: Option<Verb>,
}

fn number(text: &str) -> Option<u32> {
    match text.to_ascii_lowercase().strip_prefix("0x") {
        Some(digits) => u32::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

/// Takes one of the `named` codes, in any letter case, or a number.
fn code<T: Copy>(text: &str, named: &[(T, &str)], new: fn(u8) -> T) -> Result<T, String> {
    let found = named.iter().find(|own| own.1.eq_ignore_ascii_case(text));
    let number = number(text).and_then(|number| u8::try_from(number).ok());
    let names = Vec::from_iter(named.iter().map(|own| own.1)).join(", ");
    let code = found.map(|own| own.0).or(number.map(new));
    code.ok_or(format!("expected a number up to 255, or one of {names}"))
}

fn failure(text: &str) -> Result<Status, String> {
    let mut failures = Status::NAMED.to_vec();
    failures.retain(|(status, _)| *status != Status::OK);
    match code(text, &failures, Status::new) {
        Ok(Status::OK) => Err("not a failure status".into()),
        outcome => outcome.map_err(|expected| format!("not a failure status; {expected}")),
    }
}

fn verb(text: &str) -> Result<Verb, String> {
    code(text, Verb::NAMED, Verb::new)
}

impl fmt::Display for Nth {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = self.verb.map(|verb| format!(" --verb {verb:?}"));
        write!(out, "{}{}", self.n, verb.unwrap_or_default())
    }
}

/// As a line of the protocol.
impl fmt::Display for Command {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Link { state } => write!(out, "link {}", format!("{state:?}").to_lowercase()),
            Self::ResetConnection { qp } => write!(out, "reset-connection {qp}"),
            Self::Delay { microseconds } => write!(out, "delay {microseconds}"),
            Self::FailCommand { which, status } => write!(out, "fail-command {which} {status:?}"),
            Self::FailWork { n, status } => write!(out, "fail-work {n} {status:?}"),
            Self::CorruptCrc => write!(out, "corrupt-crc"),
            Self::Wire(wire) => write!(out, "wire {wire}"),
            Self::Partition { address } => write!(out, "partition {address}"),
            Self::LateReply(which) => write!(out, "late-reply {which}"),
            Self::Why { findings, clear } => {
                let [findings, clear] = [(findings, " --findings"), (clear, " --clear")]
                    .map(|(given, flag)| if *given { flag } else { "" });
                write!(out, "why{findings}{clear}")
            }
            Self::TraceEvents { step } => {
                write!(out, "trace-events {}", format!("{step:?}").to_lowercase())
            }
            Self::Chaos { seed } => write!(out, "chaos {seed}"),
            Self::Lie { seed } => write!(out, "lie {seed}"),
            word => out.write_str(&format!("{word:?}").to_lowercase()),
        }
    }
}

impl FromStr for Command {
    /// One line.
    type Err = String;

    fn from_str(line: &str) -> Result<Self, String> {
        #[derive(Parser)]
        #[command(no_binary_name = true, arg_required_else_help = false)]
        #[command(disable_help_flag = true, disable_help_subcommand = true)]
        struct Line {
            #[command(subcommand)]
            command: Command,
        }
        let parsed = Line::try_parse_from(line.split_whitespace());
        parsed.map(|line| line.command).map_err(|error| {
            let text = error.to_string();
            let why = text.split("\n\n").next().unwrap_or_default();
            Vec::from_iter(why.trim_start_matches("error:").split_whitespace()).join(" ")
        })
    }
}
