// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Following the files that guests and daemons write.

use std::{
    collections::VecDeque,
    fmt,
    fs::File,
    io::{Read, Seek},
    path::Path,
};

use anyhow::Result;
use nix::fcntl::{fallocate, FallocateFlags};

/// Prints the lab's own messages, which go to standard error.
#[macro_export]
macro_rules! say {
    ($($arguments:tt)*) => { eprintln!("rnic-lab: {}", format_args!($($arguments)*)) };
}

/// The most that is read at once, and the length at which a line is passed on unfinished.
const CHUNK: usize = 1 << 20;

/// Whether the kernel begins a report of one of its own faults with this line.
pub fn is_kernel_report(line: &str) -> bool {
    const MARKS: [&str; 11] = [
        "WARNING:",
        "BUG:",
        "kernel BUG at",
        "Oops",
        "Kernel panic",
        "UBSAN:",
        "rust_kernel: panicked",
        "blocked for more than",
        "register non-static key",
        "self-detected stall",
        "detected stalls",
    ];
    MARKS.iter().any(|mark| line.contains(mark))
}

/// The last lines of some output.
#[derive(Default)]
pub struct Recent(VecDeque<String>);

impl Recent {
    const LINES: usize = 300;

    pub fn push(&mut self, line: String) {
        if self.0.len() == Self::LINES {
            self.0.pop_front();
        }
        self.0.push_back(line);
    }

    pub fn last(&self) -> &str {
        self.0.back().map_or("", String::as_str)
    }
}

impl fmt::Display for Recent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|line| writeln!(f, "{line}"))
    }
}

/// A file that another process appends to. What has been read takes no more space.
pub struct Tail {
    file: File,
    unfinished: Vec<u8>,
}

impl Tail {
    pub fn create(path: &Path) -> Result<Self> {
        let mut options = File::options();
        Ok(Self {
            file: options.read(true).write(true).create_new(true).open(path)?,
            unfinished: Vec::new(),
        })
    }

    /// Returns what is new: whole lines only, unless `all` is set.
    pub fn read(&mut self, all: bool) -> Result<Vec<u8>> {
        let mut fresh = (&self.file).take(CHUNK as u64);
        if fresh.read_to_end(&mut self.unfinished)? > 0 {
            let hole = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
            let end = self.file.stream_position()?;
            fallocate(&self.file, hole, 0, end.try_into()?)?;
        }
        let end = match self.unfinished.iter().rposition(|&byte| byte == b'\n') {
            Some(newline) if !all => newline + 1,
            None if !all && self.unfinished.len() < CHUNK => 0,
            _ => self.unfinished.len(),
        };
        Ok(self.unfinished.drain(..end).collect())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_line_is_held_back_until_it_is_whole_or_too_long() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("log");
        let mut tail = Tail::create(&path)?;
        let mut writer = File::options().append(true).open(&path)?;

        writer.write_all(b"one\ntw")?;
        assert_eq!(tail.read(false)?, b"one\n");
        assert_eq!(tail.read(false)?, b"");
        writer.write_all(b"o\nthree")?;
        assert_eq!(tail.read(false)?, b"two\n");
        assert_eq!(tail.read(true)?, b"three");
        writer.write_all(&vec![b'x'; CHUNK])?;
        assert_eq!(tail.read(false)?.len(), CHUNK);
        Ok(())
    }

    #[test]
    fn kernel_reports_are_told_from_other_messages() {
        for report in [
            "[ 9.1] WARNING: drivers/infiniband/core/verbs.c:340 at ib_dealloc_pd_user+0x6d/0x80",
            "[ 9.1] BUG: KASAN: slab-use-after-free in ib_poll_cq+0x10/0x20",
            "[ 9.1] Oops: general protection fault, probably for non-canonical address",
            "[ 9.1] INFO: task rmmod:93 blocked for more than 120 seconds.",
            "[ 9.1] rust_kernel: panicked at qp/mod.rs:10:5:",
        ] {
            assert!(is_kernel_report(report), "{report}");
        }
        assert!(!is_kernel_report(
            "[ 2.0] rnic: loading out-of-tree module taints kernel."
        ));
    }
}
