// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A timeline in Chrome's trace event format, which Perfetto opens. Each QP is a process in it.

use crate::{table::PerQp, QpId};
use serde_json::{json, Value};
use std::{collections::VecDeque, fmt::Display, mem, time::Duration};

/// The most that waits for its reader, and that is handed over at once.
const MAX_BYTES: usize = 16 << 20;
const BATCH_BYTES: usize = 256 << 10;
/// The track of what concerns no QP. No QP has this number.
const ADAPTER: u32 = 1 << 24;

#[derive(Clone, Copy)]
pub enum Phase {
    /// The two ends of the request with this index.
    Begin(u32),
    End(u32),
    Instant,
}

#[derive(Default)]
pub struct Trace {
    lines: VecDeque<String>,
    bytes: usize,
    /// The events for which there was no room, and the time of the last.
    lost: (u64, f64),
    named: PerQp<bool>,
}

impl Trace {
    /// The number has a new QP.
    pub fn forget(&mut self, id: QpId) {
        *self.named.of(id) = false;
    }

    pub fn add(
        &mut self,
        track: Option<(QpId, impl Display)>,
        time: Duration,
        phase: Phase,
        name: &str,
        facts: impl FnOnce() -> Value,
    ) {
        let ts = time.as_nanos() as f64 / 1e3;
        if self.bytes >= MAX_BYTES {
            self.lost = (self.lost.0 + 1, ts);
            return;
        }
        let (pid, slot) = track.as_ref().map_or((ADAPTER, 0), |(id, _)| (*id, *id));
        if !mem::replace(self.named.of(slot), true) {
            let title = track.map_or("adapter".into(), |(_, title)| title.to_string());
            self.push(
                json!({"ph": "M", "pid": pid, "name": "process_name", "args": {"name": title}}),
            );
        }
        let mut event = json!({"pid": pid, "tid": pid, "ts": ts, "name": name, "args": facts()});
        let (ph, index) = match phase {
            Phase::Begin(index) => ("b", Some(index)),
            Phase::End(index) => ("e", Some(index)),
            Phase::Instant => ("i", None),
        };
        event["ph"] = ph.into();
        if let Some(index) = index {
            event["cat"] = "request".into();
            event["id2"] = json!({ "local": format!("{index:#x}") });
        }
        self.push(event);
    }

    fn push(&mut self, event: Value) {
        let line = format!("{event}\n");
        self.bytes += line.len();
        self.lines.push_back(line);
    }

    pub fn take(&mut self) -> String {
        if let (lost @ 1.., ts) = mem::take(&mut self.lost) {
            let name = format!("{lost} events were lost");
            self.push(json!({"ph": "i", "s": "g", "pid": ADAPTER, "ts": ts, "name": name}));
        }
        let mut text = String::new();
        while text.len() < BATCH_BYTES && !self.lines.is_empty() {
            text.extend(self.lines.pop_front());
        }
        self.bytes -= text.len();
        text
    }
}
