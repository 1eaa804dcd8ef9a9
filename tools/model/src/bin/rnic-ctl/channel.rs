// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Asking a model, through its control socket or a serial port that leads there.

use rnic_model::control::Command;
use std::{
    fs::{self, File},
    io::{self, BufRead as _, BufReader, Write as _},
    os::fd::OwnedFd,
    os::unix::{fs::FileTypeExt as _, net::UnixStream},
    path::Path,
    sync::mpsc,
    thread,
    time::{Duration, SystemTime},
};

const TIMEOUT: Duration = Duration::from_secs(30);

fn open(path: &Path) -> io::Result<File> {
    if !fs::metadata(path)?.file_type().is_char_device() {
        return Ok(OwnedFd::from(UnixStream::connect(path)?).into());
    }
    // A virtio port can be open only once, which makes its clients take turns.
    loop {
        match File::options().read(true).write(true).open(path) {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
                thread::sleep(Duration::from_millis(10));
            }
            opened => return opened,
        }
    }
}

/// Returns the answer's text, or the model's reason for refusing.
fn exchange(path: &Path, command: Command) -> io::Result<Result<String, String>> {
    let mut channel = open(path)?;
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let tag = format!("#{:x} ", now.as_nanos());
    channel.write_all(format!("{tag}{command}\n").as_bytes())?;
    let mut text = String::new();
    for line in BufReader::new(channel).lines() {
        let line = line?;
        let last = line.strip_prefix(&tag).unwrap_or(&line);
        if let Some(why) = last.strip_prefix("error: ") {
            return Ok(Err(why.into()));
        } else if last == "ok" {
            return Ok(Ok(text));
        } else if line.starts_with('#') {
            // That was the answer for an earlier client of the same port.
            text.clear();
        } else {
            text.extend([&line, "\n"]);
        }
    }
    Err(io::Error::other("the model has gone"))
}

/// The answer's text, or what to tell the user.
pub fn ask(socket: &Path, command: Command) -> Result<String, String> {
    let (answer, answered) = mpsc::channel();
    let path = socket.to_owned();
    thread::spawn(move || answer.send(exchange(&path, command)));
    match answered.recv_timeout(TIMEOUT) {
        Ok(Ok(answer)) => answer,
        Ok(Err(error)) => Err(format!("{}: {error}", socket.display())),
        Err(_) => Err(format!("{}: no answer in {TIMEOUT:?}", socket.display())),
    }
}
