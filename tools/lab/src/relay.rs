// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Passes one stream of a guest's command on to the lab's, no faster than it is read.
//!
//! The guest appends to a file, which takes the host's memory until the lab has read it. While too
//! much is unread the lab keeps a file `NAME.pause` beside it, for which `guest/init` looks between
//! batches. The command then blocks, as it would on a full pipe.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;

use crate::{log::Tail, output::Stream};

/// With this many bytes unread, the guest is asked to pause.
const MAX_UNREAD: u64 = 4 << 20;

pub struct Relay {
    stream: Stream,
    tail: Tail,
    pause_file: PathBuf,
    paused: bool,
}

impl Relay {
    pub fn create(folder: &Path, stream: Stream) -> Result<Self> {
        let path = folder.join(stream.name());
        Ok(Self {
            stream,
            tail: Tail::create(&path)?,
            pause_file: path.with_extension("pause"),
            paused: false,
        })
    }

    /// Sends on some of what is new: whole lines only, unless `all` is set. Returns whether there
    /// was anything.
    pub fn forward(&mut self, all: bool) -> Result<bool> {
        let bytes = self.tail.read(all)?;
        let any = !bytes.is_empty();
        if any {
            self.stream.send(bytes);
        }
        Ok(any)
    }

    pub fn has_unread(&mut self) -> Result<bool> {
        Ok(self.tail.unread()? > 0)
    }

    /// Pauses or resumes the guest's side.
    pub fn throttle(&mut self) -> Result<()> {
        let behind = self.tail.unread()? > MAX_UNREAD;
        match (self.paused, behind) {
            (false, true) => fs::write(&self.pause_file, "")?,
            (true, false) => fs::remove_file(&self.pause_file)?,
            _ => {}
        }
        self.paused = behind;
        Ok(())
    }
}
