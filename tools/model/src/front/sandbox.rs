// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Giving up the system calls that the model does not need once it is set up.

use libc::*;
use rnic_model::Config;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};
use std::{collections::BTreeMap, error::Error};

#[rustfmt::skip]
const ALWAYS: &[c_long] = &[
    // Memory, threads, signals and time.
    SYS_brk, SYS_munmap, SYS_mremap, SYS_madvise, SYS_futex, SYS_sched_yield, SYS_set_robust_list,
    SYS_rseq, SYS_sched_getaffinity, SYS_exit, SYS_exit_group, SYS_getpid, SYS_gettid,
    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sigaltstack, SYS_restart_syscall,
    SYS_clock_gettime, SYS_clock_nanosleep, SYS_getrandom, SYS_getcpu,
    // Descriptors that are open, or that QEMU passes.
    SYS_read, SYS_write, SYS_readv, SYS_writev, SYS_recvfrom, SYS_sendto, SYS_recvmsg, SYS_sendmsg,
    SYS_accept4, SYS_close, SYS_fcntl, SYS_fstat, SYS_newfstatat, SYS_statx, SYS_ppoll,
    SYS_epoll_ctl, SYS_epoll_pwait, #[cfg(target_arch = "x86_64")] SYS_epoll_wait,
    // Hanging up, and removing the sockets, at the end.
    SYS_getsockname, SYS_getpeername, SYS_shutdown,
    SYS_unlinkat, #[cfg(target_arch = "x86_64")] SYS_unlink,
];

#[rustfmt::skip]
const NETWORK: &[c_long] = &[SYS_bind, SYS_listen, SYS_connect, SYS_getsockopt, SYS_setsockopt];

#[rustfmt::skip]
const FLASH: &[c_long] = &[
    SYS_openat, SYS_fchmod, SYS_fsync, SYS_getcwd, SYS_renameat2,
    #[cfg(target_arch = "x86_64")] SYS_renameat, #[cfg(target_arch = "x86_64")] SYS_rename,
];

/// Allows a call whose argument number `argument`, under `mask`, is one of `values`.
fn when(argument: u8, mask: c_int, values: &[u64]) -> Result<Vec<SeccompRule>, Box<dyn Error>> {
    let rule = |value: &u64| {
        let test = SeccompCmpOp::MaskedEq(u64::from(mask as u32));
        let condition = SeccompCondition::new(argument, SeccompCmpArgLen::Dword, test, *value)?;
        Ok(SeccompRule::new(vec![condition])?)
    };
    values.iter().map(rule).collect()
}

fn filter(config: &Config, child: Option<pid_t>) -> Result<BpfProgram, Box<dyn Error>> {
    let mut rules = BTreeMap::from([
        (SYS_mmap, when(2, PROT_EXEC, &[0])?),
        (SYS_mprotect, when(2, PROT_EXEC, &[0])?),
        (SYS_clone, when(0, CLONE_THREAD, &[CLONE_THREAD as u64])?),
        (
            SYS_prctl,
            when(0, !0, &[PR_SET_NAME as u64, PR_SET_TIMERSLACK as u64])?,
        ),
        (SYS_sched_setaffinity, when(0, !0, &[0])?),
        (SYS_tgkill, when(0, !0, &[std::process::id().into()])?),
    ]);
    if let Some(child) = child {
        for call in [SYS_kill, SYS_wait4] {
            rules.insert(call, when(0, !0, &[child as u64])?);
        }
    }
    let mut allow = |calls: &[c_long]| rules.extend(calls.iter().map(|call| (*call, Vec::new())));
    allow(ALWAYS);
    if config.flash.is_some() {
        allow(FLASH);
    }
    if !config.nets.is_empty() {
        allow(NETWORK);
        rules.insert(SYS_socket, when(0, !0, &[AF_INET as u64, AF_INET6 as u64])?);
        rules.insert(
            SYS_ioctl,
            when(1, !0, &[FIONBIO as _, FIONREAD as _, TIOCOUTQ as _])?,
        );
    }
    // The C library falls back to an older call on ENOSYS, as it does from `clone3` to `clone`.
    let refusal = SeccompAction::Errno(ENOSYS as u32);
    let architecture = std::env::consts::ARCH.try_into()?;
    Ok(SeccompFilter::new(rules, refusal, SeccompAction::Allow, architecture)?.try_into()?)
}

/// Confines this thread and those that it starts, and sets no-new-privileges. They can still end
/// `child`.
pub fn enter(config: &Config, child: Option<pid_t>) -> Result<(), Box<dyn Error>> {
    Ok(seccompiler::apply_filter(&filter(config, child)?)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::{fs::File, net::TcpListener, os::unix::net::UnixDatagram, process, thread};

    /// Whether a confined thread can open a file, make a TCP socket, make a Unix socket, start a
    /// program and start a thread.
    fn abilities(config: Config) -> [bool; 5] {
        let file = tempfile::NamedTempFile::new().unwrap();
        let path = file.path().to_owned();
        let confined = thread::spawn(move || {
            enter(&config, None).unwrap();
            [
                File::open(path).is_ok(),
                TcpListener::bind("127.0.0.1:0").is_ok(),
                UnixDatagram::unbound().is_ok(),
                process::Command::new("true").status().is_ok(),
                thread::spawn(|| ()).join().is_ok(),
            ]
        });
        confined.join().unwrap()
    }

    #[test]
    fn only_what_the_options_need_is_left() {
        let mut config = Config::new([2; 6]);
        assert_eq!(
            abilities(config.clone()),
            [false, false, false, false, true]
        );
        config.nets.push("127.0.0.0/8".parse().unwrap());
        assert_eq!(abilities(config.clone()), [false, true, false, false, true]);
        config.flash = Some("flash".into());
        assert_eq!(abilities(config), [true, true, false, false, true]);
    }
}
