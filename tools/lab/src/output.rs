// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The lab's standard output and standard error.
//!
//! Threads do the writing, so a reader that stalls cannot keep the lab from watching its guests
//! and its clock. The queues take whatever they are given: a caller with an unbounded source
//! looks at [`Stream::backlog`] first.

use std::{
    error::Error,
    fmt, io,
    sync::{
        atomic::{AtomicUsize, Ordering::SeqCst},
        mpsc::{self, Sender},
        Arc, LazyLock, OnceLock,
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{bail, Result};
use nix::{errno::Errno, sys::stat::fstat, unistd::write};

/// Prints one of the lab's own messages, which go to standard error.
#[macro_export]
macro_rules! say {
    ($($arguments:tt)*) => {
        $crate::output::Stream::Stderr.send(format!("rnic-lab: {}\n", format_args!($($arguments)*)))
    };
}

/// How long [`wait`] waits once the deadline has passed.
const GRACE: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(2);

static DEADLINE: OnceLock<Instant> = OnceLock::new();

/// One for each stream. With `2>&1` the two share a queue, which keeps their order.
static QUEUES: LazyLock<[Queue; 2]> = LazyLock::new(|| {
    let files = [fstat(io::stdout()), fstat(io::stderr())];
    let [stdout, stderr] = files.map(|file| file.map(|file| (file.st_dev, file.st_ino)));
    let first = Queue::start();
    let second = if stdout == stderr {
        first.clone()
    } else {
        Queue::start()
    };
    [first, second]
});

#[derive(Clone, Copy)]
pub enum Stream {
    Stdout,
    Stderr,
}

impl Stream {
    pub const BOTH: [Self; 2] = [Self::Stdout, Self::Stderr];

    pub fn name(self) -> &'static str {
        match self {
            Self::Stdout => "stdout",
            Self::Stderr => "stderr",
        }
    }

    /// Queues `bytes`, and never blocks. [`check`] reports a failure to write them.
    pub fn send(self, bytes: impl Into<Vec<u8>>) {
        let (queue, bytes) = (&QUEUES[self as usize], bytes.into());
        queue.state.backlog.fetch_add(bytes.len(), SeqCst);
        let sent = queue.sender.send((self, bytes));
        sent.expect("the writer lives as long as its queue");
    }

    /// How many bytes are still to be written.
    pub fn backlog(self) -> usize {
        QUEUES[self as usize].state.backlog.load(SeqCst)
    }

    fn write_all(self, mut bytes: &[u8]) -> nix::Result<()> {
        while !bytes.is_empty() {
            let written = match self {
                Self::Stdout => write(io::stdout(), bytes),
                Self::Stderr => write(io::stderr(), bytes),
            };
            match written {
                Ok(length) => bytes = &bytes[length..],
                // QEMU makes the terminal of `shell` non-blocking, and some CI runners their pipes.
                Err(Errno::EAGAIN | Errno::EINTR) => thread::sleep(POLL),
                Err(errno) => return Err(errno),
            }
        }
        Ok(())
    }
}

#[derive(Clone)]
struct Queue {
    sender: Sender<(Stream, Vec<u8>)>,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    backlog: AtomicUsize,
    error: OnceLock<Errno>,
}

impl Queue {
    fn start() -> Self {
        let (sender, receiver) = mpsc::channel::<(Stream, Vec<u8>)>();
        let state = Arc::<State>::default();
        let shared = state.clone();
        thread::spawn(move || {
            for (stream, bytes) in receiver {
                if let Err(errno) = stream.write_all(&bytes) {
                    shared.error.get_or_init(|| errno);
                }
                shared.backlog.fetch_sub(bytes.len(), SeqCst);
            }
        });
        Self { sender, state }
    }
}

/// The error that ends the lab without a message.
#[derive(Debug)]
pub struct ClosedPipe;

impl fmt::Display for ClosedPipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the reader of the output has gone")
    }
}

impl Error for ClosedPipe {}

/// Fails if a write has.
pub fn check() -> Result<()> {
    match QUEUES.iter().find_map(|queue| queue.state.error.get()) {
        None => Ok(()),
        Some(Errno::EPIPE | Errno::ECONNRESET) => Err(ClosedPipe.into()),
        Some(errno) => bail!("writing the output: {}", errno.desc()),
    }
}

/// Limits how long the lab waits for its readers. Until this is called there is no limit, since
/// a reader may be a pager.
pub fn set_deadline(deadline: Instant) {
    DEADLINE.get_or_init(|| deadline);
}

/// Calls `refill` until it has no more to send and all is written. Returns whether that was in time.
pub fn wait<E>(mut refill: impl FnMut() -> Result<bool, E>) -> Result<bool, E> {
    let start = Instant::now();
    while refill()? || Stream::BOTH.iter().any(|stream| stream.backlog() > 0) {
        let late = DEADLINE.get().is_some_and(|&end| Instant::now() > end);
        if late && start.elapsed() > GRACE {
            return Ok(false);
        }
        thread::sleep(POLL);
    }
    Ok(true)
}

/// Waits until what has been sent is written, or the deadline has passed.
pub fn flush() {
    let Ok(_) = wait(|| Ok::<_, std::convert::Infallible>(false));
}
