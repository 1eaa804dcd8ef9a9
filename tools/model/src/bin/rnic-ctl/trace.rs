// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `rnic-ctl trace`: fetches the model's events again and again, and writes them as one array.

use crate::channel::ask;
use nix::sys::signal::{SigSet, Signal};
use rnic_model::control::{Command, TraceStep};
use std::{
    error::Error,
    ffi::OsString,
    fs::File,
    io::{self, BufWriter, Write as _},
    os::unix::process::ExitStatusExt as _,
    path::{Path, PathBuf},
    process::{self, ExitCode},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

/// Between two fetches, so that other clients get their turn on a serial port.
const PAUSE: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Options {
    /// The JSON file to write
    file: PathBuf,
    /// A program to run. The recording ends with it, or else with SIGINT or SIGTERM
    #[arg(last = true)]
    command: Vec<OsString>,
}

/// Exits as the program does.
pub fn record(socket: &Path, options: &Options) -> Result<ExitCode, Box<dyn Error>> {
    let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP]);
    let fetch = |step| ask(socket, Command::TraceEvents { step });
    let about = |path: &Path, error: io::Error| format!("{}: {error}", path.display());
    // A model that is not there leaves an old file as it was.
    fetch(TraceStep::Stop)?;
    let mut file =
        BufWriter::new(File::create(&options.file).map_err(|own| about(&options.file, own))?);
    fetch(TraceStep::Start)?;

    let (end, ended) = mpsc::channel();
    let child = options.command.split_first().map(|(program, arguments)| {
        let child = process::Command::new(program).args(arguments).spawn();
        child.map_err(|error| about(program.as_ref(), error))
    });
    // Only now, since the program would inherit the mask.
    signals.thread_block()?;
    if let Some(mut child) = child
        .transpose()
        .inspect_err(|_| _ = fetch(TraceStep::Stop))?
    {
        let end = end.clone();
        let status =
            |own: process::ExitStatus| own.code().or(own.signal().map(|signal| 128 + signal));
        thread::spawn(move || end.send(child.wait().ok().and_then(status).unwrap_or(1) as u8));
    } else {
        let _ = writeln!(io::stderr(), "rnic-ctl: recording until interrupted");
    }
    // A signal is the ordinary end only without a program.
    let has_program = u8::from(!options.command.is_empty());
    let status = move |signal: Signal| has_program * (128 + signal as u8);
    thread::spawn(move || signals.wait().map(|signal| end.send(status(signal))));

    let mut separator = "";
    let mut copy = |step, file: &mut BufWriter<File>| -> Result<(), Box<dyn Error>> {
        for event in fetch(step)?.lines() {
            write!(file, "{separator}\n{event}")?;
            separator = ",";
        }
        Ok(())
    };
    file.write_all(b"[")?;
    let outcome = loop {
        match ended.recv_timeout(PAUSE) {
            Err(RecvTimeoutError::Timeout) => match copy(TraceStep::Next, &mut file) {
                Ok(()) => {}
                Err(error) => break Err(error),
            },
            status => break copy(TraceStep::Stop, &mut file).and(Ok(status.unwrap_or(1).into())),
        }
    };
    // What there is stays readable, whatever has ended it.
    file.write_all(b"\n]\n")?;
    file.flush()?;
    outcome
}
