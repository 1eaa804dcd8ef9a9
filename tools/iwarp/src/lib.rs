// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The iWARP wire protocol: MPA (RFC 5044 and 6581), DDP (RFC 5041) and RDMAP (RFC 5040 and 7306).
//!
//! This crate does no I/O, reads no clock and owns no payload. [`startup`] agrees on a
//! connection's terms. A [`Stream`] then turns the work of a QP into frames, and frames into calls on
//! that QP.

#![forbid(unsafe_code)]

pub mod fpdu;
pub mod segment;
pub mod startup;
mod stream;
mod terminate;

pub use stream::{Ending, Frame, Mode, Stream, Want};
pub use terminate::{Cause, Fault, Terminate};
