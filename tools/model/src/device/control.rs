// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Carrying out the commands of the control socket.

use super::Device;
use crate::{
    control::{Command, LinkState},
    faults::{Faults, Liar},
    transport::Personality,
};
use rnic_wr::regs::Health;
use std::time::Duration;

impl Device {
    /// Returns the answer's lines, or the reason for a refusal. [`Command::Kill`] is the caller's.
    pub fn control(&mut self, command: Command) -> Result<String, String> {
        let mut text = String::new();
        let faults = &mut self.adapter.rnic.core.faults;
        match command {
            Command::List => drop(self.adapter.rnic.dump_qps(&mut text)),
            Command::Counters => drop(self.adapter.rnic.counters(&mut text)),
            Command::Faults => text = faults.to_string(),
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
                if let Personality::Iwarp(_) = self.adapter.rnic.personality {
                    return Err(
                        "iWARP's packets are the host's TCP segments, which the adapter \
                        never sees; use --protocol roce, or tc on the host"
                            .into(),
                    );
                }
                faults.wire.obey(command)?;
            }
            Command::Stall => faults.stalled = true,
            Command::Resume => faults.stalled = false,
            Command::Fatal => {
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
            Command::Clear => {
                self.adapter.set_own_link(true);
                self.adapter.rnic.core.faults = Faults::default();
            }
            Command::Kill => return Err("this adapter has no process of its own".into()),
        }
        Ok(text)
    }
}
