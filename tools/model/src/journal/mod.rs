// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What has gone wrong, in words. It is bounded, and outlasts a reset.

mod trace;

pub use trace::Phase;

use crate::{
    check::{Check, Checks},
    table::PerQp,
    QpId,
};
use rnic_wr::{cmd::Process, status::Status};
use serde_json::{json, Value};
use smart_default::SmartDefault;
use std::{
    collections::VecDeque,
    fmt::{self, Display},
    time::{Duration, Instant},
};
use trace::Trace;

/// The sentences that are kept of each [`Class`], so that a flood of one leaves the others.
const KEPT: usize = 128;
/// A drop counts as a repeat of one of so many before it, for this long.
const RECENT: (usize, Duration) = (16, Duration::from_secs(1));
/// The keys whose deregistration is remembered.
const RETIRED: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    Failure,
    Drop,
    Finding,
}

struct Entry {
    serial: u64,
    time: Instant,
    /// What its repeats have in common.
    topic: (Option<QpId>, &'static str),
    text: String,
    repeats: u64,
}

/// What is known of a QP.
#[derive(Clone, Copy, Default)]
pub struct Label {
    /// `None` for the kernel's.
    pub process: Option<Process>,
    /// A sentence says why it has failed.
    pub explained: bool,
    /// Why the adapter has refused to change it, until the host reports that call.
    pub refusal: Option<Status>,
    found: Checks,
}

#[derive(SmartDefault)]
pub struct Journal {
    pub checks: Checks,
    pub labels: PerQp<Label>,
    /// The time of the current step.
    #[default(Instant::now())]
    pub now: Instant,
    #[default(Instant::now())]
    start: Instant,
    entries: [VecDeque<Entry>; 3],
    serial: u64,
    /// The upper 24 bits of a key, and when it was deregistered.
    retired: VecDeque<(u32, Instant)>,
    trace: Option<Trace>,
}

/// As `format_args!`, but it can be kept in a variable.
macro_rules! words {
    ($($arguments:tt)*) => {
        $crate::journal::Words(|out: &mut std::fmt::Formatter<'_>| write!(out, $($arguments)*))
    };
}
pub(crate) use words;

pub struct Words<F>(pub F);

impl<F: Fn(&mut fmt::Formatter<'_>) -> fmt::Result> Display for Words<F> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0(out)
    }
}

/// A QP and its process.
struct Subject(QpId, Option<Process>);

impl Display for Subject {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(id, Some(Process { pid, name })) = self else {
            return write!(out, "QP {} (kernel)", self.0);
        };
        if *pid == 0 {
            return write!(out, "QP {id}");
        }
        // A process chooses its own name, which must not steer a terminal or start a line.
        let name = name.split(|byte| *byte == 0).next().unwrap_or_default();
        write!(out, "QP {id} ({}, pid {pid})", name.escape_ascii())
    }
}

impl Journal {
    /// The adapter has dropped every object.
    pub fn reset(&mut self) {
        (self.labels, self.retired) = Default::default();
    }

    pub fn introduce(&mut self, id: QpId, process: Option<Process>) {
        *self.labels.of(id) = Label {
            process,
            ..Label::default()
        };
        self.trace.iter_mut().for_each(|trace| trace.forget(id));
    }

    fn subject(&self, id: QpId) -> Subject {
        Subject(id, self.labels.get(id).and_then(|label| label.process))
    }

    /// Something has failed that concerns no QP, or leaves it working.
    #[cold]
    pub fn note(&mut self, id: Option<QpId>, text: impl Display) {
        self.add(Class::Failure, (id, ""), text);
    }

    /// Why a QP has failed, or is about to.
    #[cold]
    pub fn failure(&mut self, id: QpId, text: impl Display) {
        self.labels.of(id).explained = true;
        self.note(Some(id), text);
    }

    /// The same, unless that has been said.
    #[cold]
    pub fn first_failure(&mut self, id: QpId, text: impl Display) {
        if !self.labels.of(id).explained {
            self.failure(id, text);
        }
    }

    /// A loss that may come in floods. A repeat is only counted, so `text` should be lazy.
    #[cold]
    pub fn dropped(&mut self, id: Option<QpId>, topic: &'static str, text: impl Display) {
        let recent = self.entries[Class::Drop as usize].iter_mut().rev();
        let is_same = |own: &&mut Entry| own.topic == (id, topic) && self.now < own.time + RECENT.1;
        match recent.take(RECENT.0).find(is_same) {
            Some(entry) => entry.repeats += 1,
            None => self.add(Class::Drop, (id, topic), text),
        }
    }

    /// Whether this kind of misuse is to be reported for a QP, and has not been.
    #[inline]
    pub fn seeks(&self, id: QpId, check: Check) -> bool {
        let is_new = |label: &Label| !label.found.contains(check);
        self.checks.contains(check) && self.labels.get(id).is_some_and(is_new)
    }

    #[cold]
    pub fn finding(&mut self, id: QpId, check: Check, text: impl Display) {
        if self.seeks(id, check) {
            self.labels.of(id).found.insert(check);
            self.add(
                Class::Finding,
                (Some(id), ""),
                format_args!("{text} [{check}]"),
            );
        }
    }

    fn add(&mut self, class: Class, topic: (Option<QpId>, &'static str), text: impl Display) {
        let text = match topic.0 {
            Some(id) => format!("{}: {text}", self.subject(id)),
            None => format!("adapter: {text}"),
        };
        tracing::debug!("{text}");
        self.trace(topic.0, Phase::Instant, "why", || json!({ "text": text }));
        self.serial += 1;
        let entries = &mut self.entries[class as usize];
        if entries.len() == KEPT {
            entries.pop_front();
        }
        entries.push_back(Entry {
            serial: self.serial,
            time: self.now,
            topic,
            text,
            repeats: 0,
        });
    }

    /// A line for each sentence, the oldest first.
    pub fn read(&self, only_findings: bool) -> String {
        let first = usize::from(only_findings) * Class::Finding as usize;
        let mut entries = Vec::from_iter(self.entries[first..].iter().flatten());
        entries.sort_by_key(|entry| entry.serial);
        let line = |entry: &Entry| {
            let seconds = entry
                .time
                .saturating_duration_since(self.start)
                .as_secs_f64();
            match entry.repeats {
                0 => format!("{seconds:.3} {}\n", entry.text),
                more => format!("{seconds:.3} {} (and {more} more)\n", entry.text),
            }
        };
        entries.into_iter().map(line).collect()
    }

    pub fn clear(&mut self) {
        self.entries = Default::default();
    }

    pub fn retire(&mut self, key: u32) {
        if self.retired.len() == RETIRED {
            self.retired.pop_front();
        }
        self.retired.push_back((key >> 8, self.now));
    }

    /// How long ago a key was deregistered, if that is remembered.
    pub fn retired(&self, key: u32) -> Option<Duration> {
        let (_, when) = self.retired.iter().rfind(|(index, _)| *index == key >> 8)?;
        Some(self.now - *when)
    }

    #[inline]
    pub fn is_tracing(&self) -> bool {
        self.trace.is_some()
    }

    /// Adds an event to the trace, if one is being recorded.
    #[cold]
    pub fn trace(
        &mut self,
        id: Option<QpId>,
        phase: Phase,
        name: &str,
        facts: impl FnOnce() -> Value,
    ) {
        let time = self.now.saturating_duration_since(self.start);
        let track = id.map(|id| (id, self.subject(id)));
        if let Some(trace) = &mut self.trace {
            trace.add(track, time, phase, name, facts);
        }
    }

    pub fn start_trace(&mut self) {
        self.trace = Some(Trace::default());
    }

    /// The oldest events, a line each.
    pub fn take_trace(&mut self) -> Option<String> {
        Some(self.trace.as_mut()?.take())
    }

    /// Ends the trace, and gives all that is left of it.
    pub fn stop_trace(&mut self) -> String {
        let mut trace = self.trace.take().unwrap_or_default();
        let batches = std::iter::repeat_with(|| trace.take());
        batches.take_while(|batch| !batch.is_empty()).collect()
    }
}
