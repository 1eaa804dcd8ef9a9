// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The iWARP wire protocol: MPA (RFC 5044 and 6581), DDP (RFC 5041) and RDMAP (RFC 5040 and 7306).
//!
//! This crate does no I/O, reads no clock and owns no payload. [`startup`] agrees on a
//! connection's terms. A [`Stream`] then turns the work of an [`Endpoint`] into frames, and frames
//! into calls on that endpoint.

#![forbid(unsafe_code)]

mod endpoint;
pub mod fpdu;
pub mod segment;
pub mod startup;
mod stream;
mod terminate;

pub use endpoint::{Atomic, Buffer, Delivery, Endpoint, Operation, Refusal, Request, Ticket};
pub use stream::{Ending, Frame, Stream, Want};
pub use terminate::{Fault, Terminate};
