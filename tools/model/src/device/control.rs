// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Carrying out the commands of the control socket.

use super::Device;
use crate::{
    chaos::Chaos,
    control::{Command, LinkState, TraceStep, Wire},
    core::Core,
    faults::{Faults, Liar},
    transport::Personality,
};
use rnic_wr::regs::Health;
use std::time::Duration;

impl Device {
    /// Returns the answer's lines, or the reason for a refusal. [`Command::Kill`] is the caller's.
    pub fn control(&mut self, command: Command) -> Result<String, String> {
        let mut text = String::new();
        let Core {
            faults, journal, ..
        } = &mut self.adapter.rnic.core;
        match command {
            Command::List => drop(self.adapter.rnic.dump_qps(&mut text)),
            Command::Counters => drop(self.adapter.rnic.counters(&mut text)),
            Command::Faults => text = faults.to_string(),
            Command::Why { findings, clear } => {
                text = journal.read(findings);
                if clear {
                    journal.clear();
                }
            }
            Command::TraceEvents { step } => match step {
                TraceStep::Start => journal.start_trace(),
                TraceStep::Next => {
                    text = journal
                        .take_trace()
                        .ok_or("another client has ended the trace")?
                }
                TraceStep::Stop => text = journal.stop_trace(),
            },
            Command::Link { state } => self.adapter.set_own_link(state == LinkState::Up),
            Command::ResetConnection { qp } => {
                if !self.adapter.reset_connection(qp) {
                    return Err(format!("there is no connected QP {qp}"));
                }
            }
            Command::Delay { microseconds } => {
                faults.delay = Duration::from_micros(microseconds.into());
            }
            Command::FailCommand { which, status } => faults.fail_command = Some((which, status)),
            Command::FailWork { n, status } => faults.fail_work = Some((n, status)),
            Command::CorruptCrc => faults.corrupt_crc = true,
            Command::Wire(_) | Command::Partition { .. } => {
                let harms = !matches!(
                    command,
                    Command::Partition { .. }
                        | Command::Wire(Wire::Delay { .. } | Wire::Rate { .. } | Wire::Clear)
                );
                if harms && matches!(self.adapter.rnic.personality, Personality::Iwarp(_)) {
                    return Err(
                        "iWARP's packets are the host's TCP segments, which the adapter \
                        never sees; use --protocol roce, or tc on the host"
                            .into(),
                    );
                }
                faults.wire.obey(command)?;
                self.adapter.wire_has_changed();
            }
            Command::Stall => faults.stalled = true,
            Command::Resume => faults.stalled = false,
            Command::Fatal => {
                journal.note(None, "has stopped: rnic-ctl fatal has asked for that");
                if self.health == Health::RUNNING {
                    self.adapter.report_catastrophe();
                }
                self.stop(Health::FAILED);
            }
            Command::Vanish => {
                faults.vanished = true;
                self.stop(Health::RESET);
            }
            Command::Return => faults.vanished = false,
            Command::LateReply(which) => faults.late_reply = Some(which),
            Command::Lie { seed } => faults.liar = Some(Liar::new(seed)),
            Command::Chaos { seed } => faults.chaos = Some(Chaos::new(seed)),
            Command::Clear => {
                self.adapter.set_own_link(true);
                self.adapter.rnic.core.faults = Faults::default();
                self.adapter.wire_has_changed();
            }
            Command::Kill => return Err("this adapter has no process of its own".into()),
        }
        Ok(text)
    }
}
