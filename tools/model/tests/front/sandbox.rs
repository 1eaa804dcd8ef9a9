// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The seccomp filter.

#[path = "../../src/front/sandbox.rs"]
mod filter;

use crate::{model::*, qemu::Guest};
use rnic_model::Config;
use rnic_wr::{
    cmd::{Flash, FlashInit},
    codes::{FlashStatus, ImageType},
    flash::ImageHeader,
    regs,
};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use std::{
    fs::{self, File},
    net::TcpListener,
    os::unix::net::{UnixDatagram, UnixListener, UnixStream},
    process, thread,
};
use tempfile::TempDir;
use zerocopy::IntoBytes as _;

/// Whether a confined thread can open a file, make a TCP socket, make a Unix socket, start a
/// program and start a thread. It can never remove a file.
fn abilities(config: Config) -> [bool; 5] {
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().to_owned();
    let confined = thread::spawn(move || {
        filter::confine_model(&config).unwrap();
        assert!(fs::remove_file(&path).is_err());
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

#[test]
fn the_keeper_may_remove_files_but_not_open_them() {
    let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    let confined = thread::spawn(move || {
        filter::confine_keeper().unwrap();
        (File::open(&path).is_ok(), fs::remove_file(&path).is_ok())
    });
    assert_eq!(confined.join().unwrap(), (false, true));
}

#[test]
fn the_dialer_may_connect_a_unix_socket_and_make_no_other() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("socket");
    let _listener = UnixListener::bind(&path).unwrap();
    let confined = thread::spawn(move || {
        filter::confine_dialer().unwrap();
        [
            UnixStream::connect(&path).is_ok(),
            UnixListener::bind(path.with_extension("2")).is_ok(),
            TcpListener::bind("127.0.0.1:0").is_ok(),
            File::create(path.with_extension("3")).is_ok(),
            fs::remove_file(&path).is_ok(),
        ]
    });
    assert_eq!(confined.join().unwrap(), [true, false, false, false, false]);
}

#[test]
fn without_a_filter_it_does_not_run() {
    let folder = TempDir::new().unwrap();
    let mut command = model();
    command.current_dir(&folder).args(["--socket", "device"]);
    // The model inherits this thread's filter, under which it can set none of its own.
    let started = thread::spawn(move || {
        let rules = [(libc::SYS_seccomp, Vec::new())].into();
        let refuse = SeccompAction::Errno(libc::ENOSYS as u32);
        let architecture = std::env::consts::ARCH.try_into().unwrap();
        let filter = SeccompFilter::new(rules, SeccompAction::Allow, refuse, architecture);
        seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
        command.stderr(process::Stdio::piped()).spawn()
    });
    let (status, log) = Model(started.join().unwrap().unwrap(), folder.path().into()).end();
    assert!(status == Ok(1) && log.contains("seccomp"), "{log}");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn flash_writes_leave_one_file_whether_or_not_they_succeed() {
    let no_room = "trap '' XFSZ; ulimit -f 0";
    for (prelude, status, left) in [
        ("", FlashStatus::NONE, "flash"),
        (no_room, FlashStatus::PSLBS, ".rnic-flash-failed"),
    ] {
        let folder = TempDir::new().unwrap();
        let model = Model::start_with(&folder, prelude, "--flash flash");
        let mut guest = Guest::boot(&model);
        let rnic_handle = guest.open();
        let image = [
            ImageHeader::new(ImageType::VPD, b"SN 1").as_bytes(),
            b"SN 1",
        ]
        .concat();
        for _ in 0..3 {
            guest.call(FlashInit {
                rnic_handle,
                ..FlashInit::default()
            });
            guest.qemu.write(regs::WINDOW_BAR, regs::BUFFERS, &image);
            let len = (image.len() as u32).into();
            let reply = guest.call(Flash {
                rnic_handle,
                len,
                ..Flash::default()
            });
            assert_eq!(reply.status, status);
        }
        model.log();
        let files = fs::read_dir(&folder)
            .unwrap()
            .map(|file| file.unwrap().file_name());
        assert_eq!(files.collect::<Vec<_>>(), [left]);
    }
}
