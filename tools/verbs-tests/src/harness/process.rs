// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Child processes.

use super::{Channel, Failure, Outcome};
use crate::wait::until;
use std::{
    fs,
    io::{self, Write},
    os::unix::process::ExitStatusExt,
    panic,
    process::{self, ExitStatus},
};

/// A forked process. It is killed when this is dropped, and when its parent ends.
pub struct Child(Option<libc::pid_t>);

fn exit(code: i32) -> ! {
    let _ = io::stdout().flush();
    // SAFETY: The process ends without running destructors, which belong to its parent.
    unsafe { libc::_exit(code) }
}

impl Child {
    pub fn spawn(body: impl FnOnce() -> Outcome) -> io::Result<Self> {
        // SAFETY: No other thread holds a lock of the standard library when these programs fork.
        match unsafe { libc::fork() } {
            -1 => return Err(io::Error::last_os_error()),
            0 => {}
            pid => return Ok(Self(Some(pid))),
        }
        // SAFETY: The call takes no pointer.
        unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) };
        panic::set_hook(Box::new(|panic| {
            eprintln!("{panic}");
            exit(1);
        }));
        if let Err(Failure(message)) = body() {
            eprintln!("{message}");
            exit(1);
        }
        exit(0)
    }

    /// Waits for the process to end.
    #[track_caller]
    pub fn wait(mut self) -> ExitStatus {
        let pid = self.0.take().expect("only waiting takes the id");
        let mut status = 0;
        until("a process to end", || {
            // SAFETY: `status` is writable.
            (unsafe { libc::waitpid(pid, &mut status, libc::WNOHANG) } == pid).then_some(())
        });
        ExitStatus::from_raw(status)
    }

    pub fn kill(&self) {
        self.signal(libc::SIGKILL);
    }

    pub fn signal(&self, signal: libc::c_int) {
        if let Some(pid) = self.0 {
            // SAFETY: The call takes no pointer. The child has not been reaped, so the id is its.
            unsafe { libc::kill(pid, signal) };
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.0.is_some() {
            self.kill();
            Self(self.0.take()).wait();
        }
    }
}

/// Gives up root, and the right to lock more than `locked` bytes.
pub fn become_unprivileged(locked: usize) {
    const USER: u32 = 1000;
    let limit = libc::rlimit {
        rlim_cur: locked as _,
        rlim_max: locked as _,
    };
    // SAFETY: `limit` is readable, and the other calls take no pointer.
    unsafe {
        assert_eq!(libc::setrlimit(libc::RLIMIT_MEMLOCK, &limit), 0);
        assert_eq!((libc::setgid(USER), libc::setuid(USER)), (0, 0));
        // The change of user has cleared both.
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
        libc::prctl(libc::PR_SET_DUMPABLE, 1);
    }
}

/// From now on, any system call but those for sleeping, the heap and exiting raises SIGSYS.
pub fn forbid_system_calls() {
    use libc::*;
    let instruction = |code: u32, jf, k| sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    let mut filter = vec![instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0)];
    for call in [
        SYS_clock_gettime,
        SYS_clock_nanosleep,
        SYS_brk,
        SYS_exit_group,
    ] {
        filter.push(instruction(BPF_JMP | BPF_JEQ, 1, call as u32));
        filter.push(instruction(BPF_RET, 0, SECCOMP_RET_ALLOW));
    }
    filter.push(instruction(BPF_RET, 0, SECCOMP_RET_TRAP));
    let program = sock_fprog {
        len: filter.len() as u16,
        filter: filter.as_mut_ptr(),
    };
    // SAFETY: The program and its instructions are readable, and the kernel copies them.
    let code = unsafe { prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) };
    assert_eq!(code, 0);
}

/// A process of the account `user`, and a channel to it. Start it before opening the device.
pub fn spawn_unprivileged(
    locked: usize,
    body: impl FnOnce(&Channel) -> Outcome,
) -> Outcome<(Child, Channel)> {
    let (near, far) = Channel::pair()?;
    let child = Child::spawn(move || {
        become_unprivileged(locked);
        body(&far)
    })?;
    Ok((child, near))
}

/// Goes on in a child, in a new session, while this process exits with status 0.
pub fn daemonise() {
    // SAFETY: The call takes no pointer, and no other thread runs.
    assert_eq!(unsafe { libc::daemon(1, 1) }, 0);
}

/// Runs a program, which must succeed, and returns what it printed.
#[track_caller]
pub fn output_of(program: &str, arguments: &[&str]) -> io::Result<String> {
    let output = process::Command::new(program).args(arguments).output()?;
    assert!(
        output.status.success(),
        "{program} {arguments:?}: {output:?}"
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Stops this process while a child runs `meanwhile`.
pub fn freeze(meanwhile: impl FnOnce()) -> Outcome {
    let pid = process::id();
    let child = Child::spawn(|| {
        let signal = |signal| {
            // SAFETY: The call takes no pointer.
            unsafe { libc::kill(pid as _, signal) };
        };
        signal(libc::SIGSTOP);
        until("the process to stop", || {
            let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
            status.contains("(stopped)").then_some(())
        });
        meanwhile();
        signal(libc::SIGCONT);
        Ok(())
    })?;
    assert!(child.wait().success());
    Ok(())
}

/// Where the provider's code is mapped.
fn provider_code() -> Option<std::ops::Range<i64>> {
    let maps = std::fs::read_to_string("/proc/self/maps").ok()?;
    let is_code = |line: &&str| line.contains("librnic") && line.contains(" r-xp ");
    let mut ends = maps.lines().find(is_code)?.split(['-', ' ']);
    let mut next = || i64::from_str_radix(ends.next()?, 16).ok();
    Some(next()?..next()?)
}

/// Runs `body` in a child, one instruction at a time, and counts the provider's that lock the bus.
pub fn atomic_instructions(body: impl FnOnce()) -> Outcome<usize> {
    use libc::*;
    let provider = provider_code().expect("the provider's mapping");
    let child = Child::spawn(|| {
        // SAFETY: The calls take no pointer.
        let stop = || unsafe { kill(getpid(), SIGSTOP) };
        // SAFETY: As above.
        unsafe { ptrace(PTRACE_TRACEME, 0, 0usize, 0usize) };
        stop();
        body();
        stop();
        Ok(())
    })?;
    let pid = child.0.expect("it has not been waited for");
    let stopped_by = || {
        let mut status = 0;
        // SAFETY: `status` is writable.
        unsafe { waitpid(pid, &mut status, 0) };
        assert!(WIFSTOPPED(status), "the child has ended");
        WSTOPSIG(status)
    };
    stopped_by();
    let mut count = 0;
    loop {
        // SAFETY: The child is stopped, and these requests return their results.
        let (next, code) = unsafe {
            let next = ptrace(PTRACE_PEEKUSER, pid, 8 * RIP as usize, 0usize);
            let code = ptrace(PTRACE_PEEKTEXT, pid, next, 0usize);
            ptrace(PTRACE_SINGLESTEP, pid, 0usize, 0usize);
            (next, code.to_le_bytes())
        };
        // The prefix LOCK, or XCHG with memory, perhaps after a REX prefix.
        count += usize::from(
            provider.contains(&next)
                && matches!(
                    code,
                    [0xf0, ..] | [0x86 | 0x87, ..0xc0, ..] | [0x40..=0x4f, 0x86 | 0x87, ..0xc0, ..]
                ),
        );
        if stopped_by() != SIGTRAP {
            return Ok(count);
        }
    }
}
