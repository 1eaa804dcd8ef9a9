// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Asking a model what has gone wrong.

use std::{
    io::{self, BufRead, BufReader, Write},
    os::unix::net::UnixStream,
    path::Path,
    time::Duration,
};

/// A model that is stopped gives no answer.
const TIMEOUT: Duration = Duration::from_secs(5);

/// The lines of `rnic-ctl why`, or only the findings among them.
pub fn ask(socket: &Path, only_findings: bool) -> io::Result<Vec<String>> {
    let mut stream = UnixStream::connect(socket)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.write_all(if only_findings {
        b"why --findings\n"
    } else {
        b"why\n"
    })?;
    let mut lines = Vec::new();
    for line in BufReader::new(stream).lines() {
        match line? {
            line if line == "ok" => return Ok(lines),
            line if line.starts_with("error: ") => return Err(io::Error::other(line)),
            line => lines.push(line),
        }
    }
    Err(io::ErrorKind::UnexpectedEof.into())
}
