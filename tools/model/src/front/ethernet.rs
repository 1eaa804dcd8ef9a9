// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Making a RoCE adapter's port, as the options describe it.

use super::{dialer::Dialer, listen};
use rnic_model::port::{self, HostPort, Socket, Tap};
use std::{
    io,
    path::{Path, PathBuf},
    str::FromStr,
};
use tempfile::TempPath;

#[derive(Clone)]
pub enum Link {
    Tap(String),
    Listen(PathBuf),
    Connect(PathBuf),
}

impl Link {
    pub fn path(&self) -> Option<&PathBuf> {
        match self {
            Self::Tap(_) => None,
            Self::Listen(path) | Self::Connect(path) => Some(path),
        }
    }
}

impl FromStr for Link {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (kind, name) = text.split_once(':').unwrap_or_default();
        match (&*kind.trim().to_lowercase(), name.trim()) {
            ("tap", name) if name.len() >= libc::IFNAMSIZ => {
                Err("a tap's name has at most 15 bytes")
            }
            ("tap", name) if !name.is_empty() => Ok(Self::Tap(name.into())),
            ("listen", path) if !path.is_empty() => Ok(Self::Listen(path.into())),
            ("connect", path) if !path.is_empty() => Ok(Self::Connect(path.into())),
            _ => Err("expected tap:NAME, listen:PATH or connect:PATH"),
        }
    }
}

pub struct Wiring {
    pub netdev: PathBuf,
    pub link: Option<Link>,
    pub offload: bool,
}

impl Wiring {
    /// Adds the sockets that it makes to the `files` to remove.
    ///
    /// # Safety
    ///
    /// No other thread may be running.
    pub unsafe fn open(&self, files: &mut Vec<TempPath>) -> io::Result<HostPort> {
        let link = match &self.link {
            None => port::Link::None,
            Some(Link::Tap(name)) => port::Link::Tap(Tap::open(name, self.offload)?),
            Some(Link::Listen(path)) => port::Link::Cable(socket(path, files)?),
            Some(Link::Connect(path)) => {
                // SAFETY: The caller vouches that this is the only thread.
                let dialer = unsafe { Dialer::start(path) }?;
                port::Link::Cable(Socket(path, Box::new(dialer)))
            }
        };
        HostPort::new(socket(&self.netdev, files)?, link)
    }
}

fn socket<'a>(path: &'a Path, files: &mut Vec<TempPath>) -> io::Result<Socket<'a>> {
    let listener = listen(path, files)?;
    listener.set_nonblocking(true)?;
    Ok(Socket(path, Box::new(listener)))
}
