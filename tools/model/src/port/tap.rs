// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A tap of the host as the link.

use super::{
    offload::{coalesce, split, VnetHeader},
    queue::Queue,
    warnings::Warnings,
    BURST, MAX_FRAME, QUEUE,
};
use libc::{c_int, c_short};
use nix::{errno::Errno, net::if_::if_nametoindex, sys::epoll::Epoll};
use std::{
    fs::File,
    io::{self, ErrorKind, Read as _, Write as _},
    mem,
    os::fd::{AsFd as _, AsRawFd as _, BorrowedFd},
    os::unix::fs::OpenOptionsExt as _,
    thread,
    time::Duration,
};
use zerocopy::FromBytes as _;

/// The most reads in one poll.
const READS: usize = 64;

nix::ioctl_write_ptr_bad!(set_interface, libc::TUNSETIFF, libc::ifreq);
nix::ioctl_write_ptr_bad!(set_header_size, libc::TUNSETVNETHDRSZ, c_int);
nix::ioctl_write_int_bad!(set_offload, libc::TUNSETOFFLOAD);

pub struct Tap {
    /// It is closed when the tap has been deleted.
    file: Option<File>,
    offload: bool,
    incoming: Box<[u8]>,
    pub(super) outgoing: Queue,
    warnings: Warnings,
}

impl Tap {
    /// Attaches to a tap that exists. With `offload`, it uses UDP segmentation if the host has it.
    pub fn open(name: &str, offload: bool) -> io::Result<Self> {
        let explain = |why| io::Error::other(format!("cannot use the tap {name}: {why}"));
        let file = attach(name).map_err(explain)?;
        let fd = file.as_raw_fd();
        // SAFETY: The request reads one `int`.
        unsafe { set_header_size(fd, &(size_of::<VnetHeader>() as c_int)) }?;
        // SAFETY: The request takes its argument by value.
        let set = |offloads| unsafe { set_offload(fd, offloads as c_int) };
        let offload =
            offload && set(libc::TUN_F_CSUM | libc::TUN_F_USO4 | libc::TUN_F_USO6).is_ok();
        if !offload {
            // A tap remembers what its last user has asked for.
            set(0)?;
            tracing::info!("the tap {name} has no UDP segmentation offload");
        }
        Ok(Self {
            file: Some(file),
            offload,
            // A read that fills this has been cut short.
            incoming: vec![0; size_of::<VnetHeader>() + MAX_FRAME + 1].into(),
            outgoing: Queue::new(QUEUE),
            warnings: Warnings::new(format!("the tap {name}")),
        })
    }

    pub(super) fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.file.as_ref().map(File::as_fd)
    }

    /// Empties the queue. A tap never holds its writer back: it drops.
    pub(super) fn flush(&mut self) {
        if let Some(mut file) = self.file.as_ref() {
            let mut frames = self.outgoing.frames().peekable();
            while let Some(sent) =
                coalesce(&mut frames, self.offload, |all| file.write_vectored(all))
            {
                match sent {
                    Ok(_) => self.warnings.over(),
                    Err(error) if error.raw_os_error() == Some(libc::EIO) => {
                        self.warnings.warn("down, so frames are dropped");
                    }
                    Err(error) => self.warnings.warn(format_args!("a frame is lost: {error}")),
                }
            }
        }
        self.outgoing.clear();
    }

    pub(super) fn receive(
        &mut self,
        claim: &mut impl FnMut(&[u8]) -> bool,
        guest: &mut impl FnMut(&[u8]),
        poller: &Epoll,
    ) {
        let mut total = 0;
        for _ in 0..READS {
            let Some(file) = self.file.as_mut().filter(|_| total < BURST) else {
                return;
            };
            let count = match file.read(&mut self.incoming) {
                Ok(count) => count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(error) if error.raw_os_error() == Some(libc::EBADFD) => {
                    self.warnings.over();
                    self.warnings
                        .warn("deleted, so there is no link until the model is restarted");
                    // The keeper has a copy of the descriptor, so closing it is not enough.
                    let _ = poller.delete(file);
                    self.file = None;
                    return;
                }
                // The tap has dropped a frame that its header cannot describe.
                Err(_) => continue,
            };
            total += count;
            if let Some((vnet, _)) = (self.incoming.get(..count))
                .filter(|read| read.len() < self.incoming.len())
                .and_then(|read| VnetHeader::read_from_prefix(read).ok())
            {
                split(
                    vnet,
                    &mut self.incoming[size_of::<VnetHeader>()..count],
                    claim,
                    guest,
                );
            }
        }
    }
}

fn attach(name: &str) -> Result<File, String> {
    // A privileged user would otherwise get a new tap, which leads nowhere.
    if if_nametoindex(name).is_err() {
        return Err(format!(
            "there is none; root can make it with `ip tuntap add {name} mode tap user USER`"
        ));
    }
    let mut options = File::options();
    options
        .read(true)
        .write(true)
        .custom_flags(libc::O_NONBLOCK);
    let file = (options.open("/dev/net/tun")).map_err(|error| format!("/dev/net/tun: {error}"))?;

    // SAFETY: Zeros are a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { mem::zeroed() };
    for (place, letter) in request.ifr_name.iter_mut().zip(name.bytes()) {
        *place = letter as _;
    }
    request.ifr_ifru.ifru_flags = (libc::IFF_TAP | libc::IFF_NO_PI | libc::IFF_VNET_HDR) as c_short;
    // A killed model's keeper holds the tap for a moment longer, so this tries for a second.
    let mut attempts = [0, 10, 90, 900].into_iter().map(|pause| {
        thread::sleep(Duration::from_millis(pause));
        // SAFETY: The request is valid, and the kernel writes only the same name back.
        unsafe { set_interface(file.as_raw_fd(), &raw mut request) }
    });
    match attempts.find(|outcome| *outcome != Err(Errno::EBUSY)) {
        Some(Ok(_)) => Ok(file),
        None => Err("another process has it open".into()),
        Some(Err(Errno::EINVAL)) => Err("it is not a tap with a single queue".into()),
        Some(Err(Errno::EPERM)) => Err("it belongs to another user".into()),
        Some(Err(errno)) => Err(errno.desc().into()),
    }
}
