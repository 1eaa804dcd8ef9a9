// SPDX-License-Identifier: GPL-2.0 OR MIT

//! CONSOLE: debug commands that answer in text.

use super::Adapter;
use rnic_wr::{
    cmd::{Console, ConsoleReply, Counter},
    codes::ConsoleFlags,
    status::Status,
    Header,
};
use std::fmt::{self, Write};

/// The most text in a reply, whatever the size of the host's buffer.
const MAX_TEXT: usize = 1 << 20;

/// Text that refuses to grow beyond a limit.
struct Text {
    bytes: Vec<u8>,
    limit: usize,
}

impl Write for Text {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let fits = text.len().min(self.limit - self.bytes.len());
        self.bytes.extend_from_slice(&text.as_bytes()[..fits]);
        (fits == text.len()).then_some(()).ok_or(fmt::Error)
    }
}

impl Adapter {
    pub(super) fn console(&self, request: &Console) -> Result<ConsoleReply, Status> {
        let mut text = Text {
            bytes: Vec::new(),
            limit: MAX_TEXT.min(request.reply_buf_len.get() as usize),
        };
        let command = request.command.split(|byte| *byte == 0).next();
        let written = match command.unwrap_or_default().trim_ascii() {
            b"dump" => (self.counters(&mut text)).and_then(|()| self.engine.dump(&mut text)),
            b"counters" => self.counters(&mut text),
            b"help" => text.write_str("counters\ndump\nhelp\n"),
            _ => return Err(Status::NOT_FOUND),
        };
        self.write_buffer(request.reply_buf, &text.bytes)?;
        Ok(ConsoleReply {
            header: Header::default(),
            flags: ConsoleFlags::TRUNCATED.when(written.is_err()),
            length: (text.bytes.len() as u32).into(),
        })
    }

    pub fn counters(&self, out: &mut impl Write) -> fmt::Result {
        Counter::NAMED.iter().try_for_each(|(counter, name)| {
            writeln!(out, "{} {}", name.to_lowercase(), self.counter(*counter))
        })
    }
}
