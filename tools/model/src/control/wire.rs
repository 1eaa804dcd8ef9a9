// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The arguments of `wire`.

use super::{Chance, Delay, Rate};
use clap::{value_parser, Args, Subcommand, ValueEnum};
use std::{fmt, net::IpAddr, num::NonZeroU32};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Subcommand)]
pub enum Wire {
    /// Lose packets
    Loss(Harm),
    /// Let the next packet overtake
    Reorder(Harm),
    /// Deliver packets twice
    Duplicate(Harm),
    /// Flip a bit, so that the ICRC is wrong
    Corrupt(Harm),
    /// Hold each packet for this long, such as 5ms
    Delay {
        time: Delay,
        #[command(flatten)]
        scope: Scope,
    },
    /// Limit each direction to this rate, such as 8mbit
    Rate {
        rate: Rate,
        #[command(flatten)]
        scope: Scope,
    },
    /// End these faults, and every partition
    Clear,
}

/// Which packets come to harm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Args)]
pub struct Harm {
    /// The share of packets, such as 3%; 0 ends it
    #[arg(required_unless_present_any = ["nth", "psn"], conflicts_with_all = ["nth", "psn"])]
    pub chance: Option<Chance>,
    /// Only the Nth packet from now
    #[arg(long, value_name = "N")]
    pub nth: Option<NonZeroU32>,
    /// Only the next packet with this PSN
    #[arg(long, requires = "qp", value_parser = psn)]
    pub psn: Option<u32>,
    /// Only packets of this kind
    #[arg(long, ignore_case = true)]
    pub kind: Option<Kind>,
    /// The same seed harms the same packets of the same traffic
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    #[command(flatten)]
    pub scope: Scope,
}

/// The traffic that a fault is narrowed to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Args)]
pub struct Scope {
    /// Only traffic to or from this address
    #[arg(long, value_name = "ADDRESS")]
    pub peer: Option<IpAddr>,
    /// Only the traffic of this QP of the adapter
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..1 << 24))]
    pub qp: Option<u32>,
    /// Only what arrives, or only what leaves
    #[arg(long, ignore_case = true)]
    pub direction: Option<Direction>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Direction {
    In,
    Out,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Kind {
    Send,
    Write,
    Read,
    Atomic,
    Datagram,
    /// The data of a read, or the result of an atomic
    Response,
    Ack,
    /// Also the NAK for a missing receive
    Nak,
}

/// Programs print PSNs in hex.
fn psn(text: &str) -> Result<u32, &'static str> {
    let number = super::number(text).filter(|psn| *psn < 1 << 24);
    number.ok_or("expected a number of 24 bits, such as 4660 or 0x1234")
}

fn option(out: &mut fmt::Formatter<'_>, name: &str, value: Option<impl fmt::Debug>) -> fmt::Result {
    let text = value.map(|value| format!(" --{name} {value:?}").to_lowercase());
    out.write_str(&text.unwrap_or_default())
}

impl fmt::Display for Scope {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        option(out, "peer", self.peer)?;
        option(out, "qp", self.qp)?;
        option(out, "direction", self.direction)
    }
}

impl fmt::Display for Harm {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.chance
            .map_or(Ok(()), |chance| write!(out, " {chance}"))?;
        option(out, "nth", self.nth)?;
        option(out, "psn", self.psn)?;
        option(out, "kind", self.kind)?;
        option(out, "seed", Some(self.seed).filter(|seed| *seed != 0))?;
        self.scope.fmt(out)
    }
}

impl fmt::Display for Wire {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Loss(harm) => write!(out, "loss{harm}"),
            Self::Reorder(harm) => write!(out, "reorder{harm}"),
            Self::Duplicate(harm) => write!(out, "duplicate{harm}"),
            Self::Corrupt(harm) => write!(out, "corrupt{harm}"),
            Self::Delay { time, scope } => write!(out, "delay {time}{scope}"),
            Self::Rate { rate, scope } => write!(out, "rate {rate}{scope}"),
            Self::Clear => out.write_str("clear"),
        }
    }
}
