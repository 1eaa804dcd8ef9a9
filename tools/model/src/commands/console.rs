// SPDX-License-Identifier: GPL-2.0 OR MIT

//! CONSOLE: debug commands that answer in text.

use super::{write_buffer, Rnic};
use crate::{memory::Kind, Result};
use rnic_wr::{
    cmd::{Console, ConsoleReply, Counter},
    codes::{ConsoleFlags, QpState},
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

impl Rnic {
    pub(super) fn console(&self, request: &Console) -> Result<ConsoleReply> {
        let mut text = Text {
            bytes: Vec::new(),
            limit: MAX_TEXT.min(request.reply_buf_len.get() as usize),
        };
        let command = request.command.split(|byte| *byte == 0).next();
        let written = match command.unwrap_or_default().trim_ascii() {
            b"dump" => (self.counters(&mut text)).and_then(|()| self.dump(&mut text)),
            b"counters" => self.counters(&mut text),
            b"help" => text.write_str("counters\ndump\nhelp\n"),
            _ => return Err(Status::NOT_FOUND),
        };
        write_buffer(&self.core, request.reply_buf, &text.bytes)?;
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

    /// Writes a line for each object. It stops at the first that `out` refuses.
    fn dump(&self, out: &mut impl Write) -> fmt::Result {
        writeln!(out, "modes {:?}", self.modes())?;
        self.personality.describe(out)?;
        for (handle, context) in self.core.queues.contexts.table.iter() {
            let (users, broken) = (context.users.count(), context.broken);
            writeln!(out, "context {handle} queues {users} broken {broken}")?;
        }
        self.dump_qps(out)?;
        self.dump_queues(out)?;
        for (pd, users) in &self.core.memory.keys.pds {
            writeln!(out, "pd {pd} objects {}", users.count())?;
        }
        for key in self.core.memory.keys.table.objects.values() {
            let kind = match key.kind {
                _ if key.is_ring() => "ring",
                Kind::Region { .. } => "region",
                Kind::Paged => "paged",
                Kind::Fast { .. } => "fast",
                Kind::Window { .. } => "window",
            };
            writeln!(
                out,
                "stag {:#010x} {kind} valid {} pd {} flags {:?} length {}",
                key.stag, key.valid, key.pd, key.flags, key.length
            )?;
        }
        Ok(())
    }

    pub fn dump_qps(&self, out: &mut impl Write) -> fmt::Result {
        for (handle, qp) in self.core.qps.iter() {
            let (state, pd) = (QpState::from(qp.state), qp.domain);
            let link = self.personality.link_name(handle);
            write!(out, "qp {handle} {state:?} link {link} pd {pd}")?;
            write!(out, " ird {} ord {}", qp.depths.ird, qp.depths.ord)?;
            let (sends, receives) = (qp.sq.consumer.index(), qp.rq.consumer.index());
            let wait = qp.waiting.map_or("No", |_| "Waiting");
            write!(out, " sends {sends} receives {receives} wait {wait}")?;
            self.personality.describe_qp(qp, out)?;
            writeln!(out)?;
        }
        Ok(())
    }

    fn dump_queues(&self, out: &mut impl Write) -> fmt::Result {
        for (handle, cq) in self.core.queues.cqs.table.iter() {
            let (depth, entries) = (cq.producer.ring().depth(), cq.producer.index());
            writeln!(
                out,
                "cq {handle} {:?} depth {depth} vector {} queues {} entries {entries}",
                cq.condition,
                cq.vector,
                cq.users.count()
            )?;
        }
        for (handle, srq) in self.core.queues.srqs.iter() {
            let (depth, taken) = (srq.queue.shape.ring.depth(), srq.queue.consumer.index());
            writeln!(
                out,
                "srq {handle} depth {depth} limit {} qps {} receives {taken}",
                srq.queue.limit,
                srq.users.count()
            )?;
        }
        Ok(())
    }
}
