// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The c2wr host interface: ids, flags, layouts and ring rules.
//!
//! This is the one definition, compiled into the driver, the provider and the device model. It
//! needs only `core` and `zerocopy`. Multi-byte fields are big-endian, except in [`uabi`].

#[macro_use]
mod macros;

pub mod address;
pub mod cmd;
pub mod codes;
pub mod completion;
pub mod event;
pub mod flash;
pub mod hint;
pub mod ledger;
pub mod limits;
pub mod queue;
pub mod regs;
pub mod ring;
pub mod shape;
pub mod status;
pub mod uabi;
pub mod work;

pub use zerocopy::byteorder::big_endian::{U16 as Be16, U32 as Be32, U64 as Be64};

use codes::HeaderFlags;
use status::Status;

/// Plain bytes with a layout: anything that may be copied to or from shared memory.
pub trait Plain: zerocopy::FromBytes + zerocopy::IntoBytes + zerocopy::Immutable {}

impl<T: zerocopy::FromBytes + zerocopy::IntoBytes + zerocopy::Immutable> Plain for T {}

layouts! {
    /// The start of every request, reply, work request, completion and event.
    pub struct Header {
        /// In a completion, the ring index of its work request. In a QP's event, how many times
        /// the QP had been moved to IDLE. Otherwise zero.
        pub wqe_count: Be32,
        /// A verb, work request type or event id, according to the queue.
        pub id: u8,
        /// The outcome, in what the adapter sends.
        pub result: Status,
        /// The length of a work request's list.
        pub sge_count: u8,
        pub flags: HeaderFlags,
        /// Chosen by the host and returned in the reply or completion.
        pub context: Be64,
    }
}
