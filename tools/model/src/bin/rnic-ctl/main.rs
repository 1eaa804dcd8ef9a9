// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `rnic-ctl`: sends commands to a model's control socket.

mod channel;
mod trace;

use clap::{Parser, Subcommand};
use rnic_model::control::Command;
use std::{
    io::{self, Write as _},
    path::PathBuf,
    process::ExitCode,
};

/// Looks at a running rnic-model, and injects faults.
#[derive(Parser)]
#[command(name = "rnic-ctl", version)]
struct Options {
    /// The model's --control socket or, in a guest, a serial port that leads to it
    #[arg(long, value_name = "PATH", env = "RNIC_CONTROL", global = true)]
    #[arg(default_value = "/dev/virtio-ports/rnic.control")]
    socket: PathBuf,
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    #[command(flatten)]
    Send(Command),
    /// Record requests, packets and completions as a timeline that Perfetto opens
    Trace(trace::Options),
}

fn print(text: String) -> Result<ExitCode, String> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.to_string()),
        _ => Ok(ExitCode::SUCCESS),
    }
}

fn main() -> ExitCode {
    let Options { socket, action } = Options::parse();
    let outcome = match action {
        Action::Send(command) => channel::ask(&socket, command).and_then(print),
        Action::Trace(options) => trace::record(&socket, &options).map_err(|why| why.to_string()),
    };
    outcome.unwrap_or_else(|why| {
        let _ = writeln!(io::stderr(), "rnic-ctl: {why}");
        ExitCode::FAILURE
    })
}
