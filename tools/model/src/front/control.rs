// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The control socket.

use super::machine::Machine;
use nix::sys::signal::{raise, Signal};
use rnic_model::control::Command;
use std::{
    io::{self, BufRead as _, BufReader, Read as _, Write as _},
    os::unix::net::{UnixListener, UnixStream},
    sync::Arc,
    thread,
};

const MAX_CLIENTS: usize = 16;
const MAX_LINE: usize = 256;

/// Gives each client a thread, so that one that does not read holds up no other.
pub fn serve(listener: &UnixListener, machine: &Arc<Machine>) -> io::Result<()> {
    let mut clients: Vec<thread::JoinHandle<_>> = Vec::new();
    loop {
        let Ok((mut stream, _)) = listener.accept() else {
            // Out of descriptors or memory, and no event says when that is over.
            thread::sleep(std::time::Duration::from_millis(100));
            continue;
        };
        clients.retain(|client| !client.is_finished());
        if clients.len() == MAX_CLIENTS {
            let _ = writeln!(stream, "error: there are {MAX_CLIENTS} clients already");
            continue;
        }
        let machine = machine.clone();
        clients.extend(thread::Builder::new().spawn(move || serve_client(&stream, &machine)));
    }
}

fn serve_client(mut stream: &UnixStream, machine: &Machine) -> io::Result<()> {
    let mut reader = BufReader::new(stream);
    loop {
        let mut bytes = Vec::new();
        let mut limited = reader.by_ref().take(MAX_LINE as u64);
        if limited.read_until(b'\n', &mut bytes)? == 0 {
            return Ok(());
        }
        let too_long = bytes.len() == MAX_LINE && !bytes.ends_with(b"\n");
        let line = String::from_utf8_lossy(&bytes);
        let (tag, line) = match line.split_once(' ') {
            Some((tag, rest)) if tag.starts_with('#') => (format!("{tag} "), rest),
            _ => (String::new(), &*line),
        };
        let command = if too_long {
            reader.skip_until(b'\n')?;
            Err(format!("a line may have {MAX_LINE} bytes"))
        } else {
            line.parse()
        };
        if command == Ok(Command::Kill) {
            let _ = writeln!(io::stderr(), "rnic-model: killed on request");
            let _ = stream.write_all(format!("{tag}ok\n").as_bytes());
            raise(Signal::SIGKILL)?;
        }
        let answer = match command.and_then(|own| machine.interpose(|device| device.control(own))) {
            Ok(text) => format!("{text}{tag}ok\n"),
            Err(why) => format!("{tag}error: {why}\n"),
        };
        stream.write_all(answer.as_bytes())?;
    }
}
