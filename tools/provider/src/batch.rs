// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A batch of sends in the making, from `ibv_wr_start` to `ibv_wr_complete`.
//!
//! One call names an operation, and the next give its data and its destination or SRQ, in either
//! order. None can report an error, so the first is kept, and then nothing of the batch is posted.

use crate::{context::Context, qp::BatchGuard, Errno, Result};
use rnic_wr::{
    codes::{HeaderFlags, QpType},
    limits::MAX_INLINE,
    queue::List,
    work::{Destination, SendRequest, Sge},
};
use std::{iter, mem};

pub struct Batch<'a> {
    guard: BatchGuard<'a>,
    /// The request that waits for its data, with its `wr_id`.
    begun: Option<(u64, SendRequest)>,
    /// Whether the latest request is a datagram that has no destination yet.
    unaddressed: bool,
    result: Result,
}

impl<'a> Batch<'a> {
    pub fn new(guard: BatchGuard<'a>) -> Self {
        Self {
            guard,
            begun: None,
            unaddressed: false,
            result: Ok(()),
        }
    }

    #[inline]
    pub fn begin(&mut self, wr_id: u64, request: SendRequest) {
        self.end_request();
        self.begun = Some((wr_id, request));
        self.unaddressed = self.guard.kind().is_datagram();
    }

    #[inline]
    pub fn set_destination(&mut self, to: &Destination) {
        if !mem::take(&mut self.unaddressed) {
            return self.fail(Errno::INVALID);
        }
        self.address(|request| request.set_destination(to));
    }

    #[inline]
    pub fn set_srq(&mut self, number: u32) {
        match self.guard.kind() {
            QpType::XRC_INITIATOR => self.address(|request| request.page_count.set(number)),
            _ => self.fail(Errno::INVALID),
        }
    }

    #[inline]
    fn address(&mut self, address: impl FnOnce(&mut SendRequest)) {
        match &mut self.begun {
            Some((_, request)) => address(request),
            None => self.guard.step().address_last(address),
        }
    }

    #[inline]
    pub fn set_list(&mut self, list: impl List) {
        self.finish(HeaderFlags::NONE, list, &[]);
    }

    #[inline]
    pub fn set_inline(&mut self, data: &[u8]) {
        let length = u32::try_from(data.len()).unwrap_or(u32::MAX);
        let list = iter::once(Sge::new(0, 0, length));
        self.finish(HeaderFlags::INLINE, list, data);
    }

    /// Unlike a list, inline data may come in any number of pieces.
    pub fn gather_inline<'d>(&mut self, pieces: impl Iterator<Item = &'d [u8]>) {
        let mut data = [0; MAX_INLINE as usize];
        let mut length = 0;
        for piece in pieces {
            let Some(room) = data[length..].get_mut(..piece.len()) else {
                return self.fail(Errno::INVALID);
            };
            room.copy_from_slice(piece);
            length += piece.len();
        }
        self.set_inline(&data[..length]);
    }

    pub fn fail(&mut self, error: Errno) {
        self.result = self.result.and(Err(error));
    }

    #[inline]
    pub fn complete(mut self, context: &Context) -> Result {
        self.end_request();
        let posting = self.guard.last_step();
        let result = self.result.and(posting.admit());
        match result {
            Ok(()) => posting.submit(context),
            Err(_) => posting.abort(),
        }
        result
    }

    pub fn abort(self) {
        self.guard.last_step().abort();
    }

    /// A request may go without data, but a datagram not without a destination.
    #[inline]
    fn end_request(&mut self) {
        if self.unaddressed {
            self.fail(Errno::INVALID);
        }
        if self.begun.is_some() {
            self.set_list(iter::empty());
        }
    }

    #[inline]
    fn finish(&mut self, flags: HeaderFlags, list: impl List, data: &[u8]) {
        let Some((wr_id, mut request)) = self.begun.take() else {
            return self.fail(Errno::INVALID);
        };
        request.header.flags |= flags;
        let pushed = self.guard.step().push_send(wr_id, request, list, |_| data);
        self.result = self.result.and(pushed);
    }
}
