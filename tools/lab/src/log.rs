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

/// The most that is read at once, and the length at which a line is passed on unfinished.
const CHUNK: usize = 1 << 20;

/// A kernel's report of one of its own faults.
#[derive(Debug, PartialEq)]
pub enum Report {
    /// Something has made no progress for long. Freezing the guest causes these too.
    Stall,
    Bug,
}

impl Report {
    /// The kind of report that begins with this line, if one does.
    pub fn parse(line: &str) -> Option<Self> {
        const STALLS: [&str; 5] = [
            "BUG: soft lockup",
            "BUG: workqueue lockup",
            "blocked for more than",
            "self-detected stall",
            "detected stalls",
        ];
        const BUGS: [&str; 8] = [
            "WARNING:",
            "BUG:",
            "kernel BUG at",
            "Oops",
            "Kernel panic",
            "UBSAN:",
            "rust_kernel: panicked",
            "register non-static key",
        ];
        let has = |marks: &[&str]| marks.iter().any(|mark| line.contains(mark));
        if has(&STALLS) {
            Some(Self::Stall)
        } else {
            has(&BUGS).then_some(Self::Bug)
        }
    }
}

/// The last lines of some output. Long ones are cut.
#[derive(Default)]
pub struct Recent(VecDeque<String>);

impl Recent {
    const LINES: usize = 300;
    pub const WIDTH: usize = 4096;

    pub fn push(&mut self, line: &str) {
        if self.0.len() == Self::LINES {
            self.0.pop_front();
        }
        self.0.push_back(line.chars().take(Self::WIDTH).collect());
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

    /// How many bytes have been appended and not yet read.
    pub fn unread(&mut self) -> Result<u64> {
        let length = self.file.metadata()?.len();
        Ok(length.saturating_sub(self.file.stream_position()?))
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
            "[ 9.1] rust_kernel: panicked at qp/mod.rs:10:5:",
        ] {
            assert_eq!(Report::parse(report), Some(Report::Bug), "{report}");
        }
        for report in [
            "[ 9.1] INFO: task rmmod:93 blocked for more than 120 seconds.",
            "[ 9.1] watchdog: BUG: soft lockup - CPU#0 stuck for 56s! [kworker/u8:1:31]",
            "[ 9.1] BUG: workqueue lockup - pool cpus=0 node=0 flags=0x0 nice=0 stuck for 59s!",
            "[ 9.1] rcu: INFO: rcu_preempt detected stalls on CPUs/tasks:",
        ] {
            assert_eq!(Report::parse(report), Some(Report::Stall), "{report}");
        }
        let other = "[ 2.0] rnic: loading out-of-tree module taints kernel.";
        assert_eq!(Report::parse(other), None);
    }
}
