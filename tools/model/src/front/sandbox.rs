// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Giving up the system calls that the model does not need once it is set up.

use libc::*;
use rnic_model::Config;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};
use std::{collections::BTreeMap, error::Error, io};

#[rustfmt::skip]
const ALWAYS: &[c_long] = &[
    // Memory, threads, signals and time.
    SYS_brk, SYS_munmap, SYS_mremap, SYS_madvise, SYS_futex, SYS_sched_yield, SYS_set_robust_list,
    SYS_rseq, SYS_sched_getaffinity, SYS_exit, SYS_exit_group, SYS_getpid, SYS_gettid,
    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sigaltstack, SYS_restart_syscall,
    SYS_rt_sigtimedwait, SYS_wait4, SYS_clock_gettime, SYS_clock_nanosleep, SYS_getrandom, SYS_getcpu,
    // Descriptors that are open, or that QEMU passes.
    SYS_read, SYS_write, SYS_readv, SYS_writev, SYS_recvfrom, SYS_sendto, SYS_recvmsg, SYS_sendmsg,
    SYS_accept4, SYS_shutdown, SYS_close, SYS_fcntl, SYS_fstat, SYS_newfstatat, SYS_statx,
    SYS_ppoll, SYS_epoll_ctl, SYS_epoll_pwait, #[cfg(target_arch = "x86_64")] SYS_epoll_wait,
];

#[rustfmt::skip]
const NETWORK: &[c_long] = &[
    SYS_bind, SYS_listen, SYS_connect, SYS_getsockopt, SYS_setsockopt, SYS_getsockname,
    SYS_getpeername,
];

#[rustfmt::skip]
const KEEPER: &[c_long] = &[SYS_unlinkat, #[cfg(target_arch = "x86_64")] SYS_unlink];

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

/// The sockets that a process may make.
#[derive(Clone, Copy)]
enum Sockets {
    None,
    Ip,
    /// It may only connect them.
    Unix,
}

fn confine(also: &[c_long], sockets: Sockets) -> Result<(), Box<dyn Error>> {
    let prctls = [PR_SET_NAME as u64, PR_SET_TIMERSLACK as u64];
    let mut rules = BTreeMap::from([
        (SYS_mmap, when(2, PROT_EXEC, &[0])?),
        (SYS_mprotect, when(2, PROT_EXEC, &[0])?),
        (SYS_clone, when(0, CLONE_THREAD, &[CLONE_THREAD as u64])?),
        (SYS_prctl, when(0, !0, &prctls)?),
        (SYS_sched_setaffinity, when(0, !0, &[0])?),
        (SYS_tgkill, when(0, !0, &[std::process::id().into()])?),
    ]);
    let network = match sockets {
        Sockets::None => &[],
        Sockets::Ip => {
            let ioctls = [FIONBIO as _, FIONREAD as _, TIOCOUTQ as _];
            rules.insert(SYS_socket, when(0, !0, &[AF_INET as u64, AF_INET6 as u64])?);
            rules.insert(SYS_ioctl, when(1, !0, &ioctls)?);
            NETWORK
        }
        Sockets::Unix => {
            rules.insert(SYS_socket, when(0, !0, &[AF_UNIX as u64])?);
            &[SYS_connect]
        }
    };
    let calls = [ALWAYS, also, network].concat();
    rules.extend(calls.into_iter().map(|call| (call, Vec::new())));
    // The C library falls back to an older call on ENOSYS, as it does from `clone3` to `clone`.
    let refusal = SeccompAction::Errno(ENOSYS as u32);
    let architecture = std::env::consts::ARCH.try_into()?;
    let filter = SeccompFilter::new(rules, refusal, SeccompAction::Allow, architecture)?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}

/// Confines this thread and those that it starts, and sets no-new-privileges.
pub fn confine_model(config: &Config) -> io::Result<()> {
    let flash = if config.flash.is_some() { FLASH } else { &[] };
    let explain = |error| io::Error::other(format!("cannot set a seccomp filter: {error}"));
    let sockets = if config.nets.is_empty() {
        Sockets::None
    } else {
        Sockets::Ip
    };
    confine(flash, sockets).map_err(explain)
}

pub fn confine_keeper() -> Result<(), Box<dyn Error>> {
    confine(KEEPER, Sockets::None)
}

pub fn confine_dialer() -> Result<(), Box<dyn Error>> {
    confine(&[], Sockets::Unix)
}
