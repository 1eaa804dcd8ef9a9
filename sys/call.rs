// SPDX-License-Identifier: GPL-2.0

//! Calls that one task makes and another context carries out, with no allocation.
//!
//! The caller need only sleep, so one that gets no CPU time holds up nobody.

use super::c;
use core::ptr::NonNull;
use kernel::types::Opaque;

/// A call's part of its caller's stack.
struct Frame {
    opcode: u8,
    request: *const [u8],
    reply: *mut [u8],
    answered: bool,
    next: Option<Call>,
}

/// A call whose caller sleeps until this is dropped.
///
/// # Invariants
///
/// Both pointers are valid, and so are the frame's buffers, until `done` is completed. Nothing else
/// uses the frame or the reply meanwhile.
pub(crate) struct Call {
    frame: NonNull<Frame>,
    done: *mut c::completion,
}

// SAFETY: The frame holds only bytes, and a completion may be completed from any context.
unsafe impl Send for Call {}

impl Call {
    /// Gives the call to `submit`, sleeps until it is dropped, and says whether it was answered.
    pub(crate) fn make(
        opcode: u8,
        request: &[u8],
        reply: &mut [u8],
        submit: impl FnOnce(Self),
    ) -> bool {
        let mut frame = Frame {
            opcode,
            request,
            reply,
            answered: false,
            next: None,
        };
        let done = Opaque::<c::completion>::uninit();
        // SAFETY: `done` is valid for writing, and does not move.
        unsafe { c::init_completion(done.get()) };
        // INVARIANT: This function touches nothing, and does not return, before the completion.
        submit(Self {
            frame: NonNull::from(&mut frame),
            done: done.get(),
        });
        // SAFETY: `done` is initialised.
        unsafe { c::wait_for_completion(done.get()) };
        frame.answered
    }

    fn frame(&self) -> &Frame {
        // SAFETY: The frame is valid and this call's alone, by the invariant.
        unsafe { self.frame.as_ref() }
    }

    fn frame_mut(&mut self) -> &mut Frame {
        // SAFETY: The frame is valid and this call's alone, by the invariant.
        unsafe { self.frame.as_mut() }
    }

    pub(crate) fn opcode(&self) -> u8 {
        self.frame().opcode
    }

    pub(crate) fn request(&self) -> &[u8] {
        // SAFETY: The request is valid, by the invariant.
        unsafe { &*self.frame().request }
    }

    /// Wakes the caller with as much of `bytes` as it has room for.
    pub(crate) fn answer(mut self, bytes: &[u8]) {
        let frame = self.frame_mut();
        // SAFETY: The reply is valid and this call's alone, by the invariant.
        let reply = unsafe { &mut *frame.reply };
        let length = reply.len().min(bytes.len());
        reply[..length].copy_from_slice(&bytes[..length]);
        frame.answered = true;
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        // SAFETY: `done` is valid, by the invariant, and the waiter returns only once `complete`
        // has finished with it.
        unsafe { c::complete(self.done) };
    }
}

/// Calls in the order of their arrival.
///
/// # Invariants
///
/// `last` is the frame of the last call in the chain from `first`, if there is one.
#[derive(Default)]
pub(crate) struct CallQueue {
    first: Option<Call>,
    last: Option<NonNull<Frame>>,
}

// SAFETY: The queue owns its calls, which are `Send`.
unsafe impl Send for CallQueue {}

impl CallQueue {
    pub(crate) fn push(&mut self, call: Call) {
        match self.last.replace(call.frame) {
            // SAFETY: The frame is that of a call which this queue owns, by the invariant.
            Some(mut last) => unsafe { last.as_mut() }.next = Some(call),
            None => self.first = Some(call),
        }
    }

    pub(crate) fn pop(&mut self) -> Option<Call> {
        let mut call = self.first.take()?;
        self.first = call.frame_mut().next.take();
        if self.first.is_none() {
            self.last = None;
        }
        Some(call)
    }
}

impl Drop for CallQueue {
    fn drop(&mut self) {
        while self.pop().is_some() {}
    }
}
