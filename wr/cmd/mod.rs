// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Verbs: requests and their replies.
//!
//! Every request gets one reply, with its id and context. A request that fails changes nothing.
//! Handles are chosen by the adapter and are never zero; those of QPs and SRQs fit 24 bits. An
//! object that another depends on cannot be destroyed. Once it has been, the adapter touches its
//! memory no more.

mod connection;
mod memory;
mod paging;
mod queues;
mod report;
mod rnic;
mod roce;
mod service;

pub use connection::*;
pub use memory::*;
pub use paging::*;
pub use queues::*;
pub use report::*;
pub use rnic::*;
pub use roce::*;
pub use service::*;

use super::{
    address::{Address, Gid, Path, PrivateData},
    codes::*,
    event::Connection,
    flash::MAX_SERIAL,
    limits::{BLOCK_PAGES, MAX_VECTORS},
    regs::Features,
    shape::{REPLIES, REQUESTS},
    Be16, Be32, Be64, Header, Plain,
};

/// A request. It starts with a [`Header`], as does its reply.
pub trait Command: Plain {
    const VERB: Verb;
    type Reply: Plain;
}

/// In a request to modify: leave this field as it is.
pub const KEEP: Be32 = Be32::MAX_VALUE;
