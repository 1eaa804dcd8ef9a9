// SPDX-License-Identifier: GPL-2.0 OR MIT

//! How the process starts, is stopped, and ends.

use crate::{model::*, qemu::*};
use nix::sys::signal::Signal;
use rnic_wr::regs::{self, Health};
use std::{
    fs,
    io::{Read as _, Write as _},
    os::unix::{fs::PermissionsExt as _, net::UnixStream},
    thread,
    time::Duration,
};
use tempfile::TempDir;
use vfio_user::Client;

fn health(client: &mut Client) -> Health {
    let mut word = [0; 4];
    (client.region_read(regs::WINDOW_BAR, regs::HEALTH as u64, &mut word)).unwrap();
    Health::new(u32::from_le_bytes(word))
}

#[test]
fn it_serves_one_client_after_another_and_leaves_nothing_behind() {
    let folder = TempDir::new().unwrap();
    let mut model = Model::start(&folder);
    for _ in 0..2 {
        let mut client = model.attach();
        assert_eq!(health(&mut client), Health::RESET);
        assert!(model.ctl("fatal").status.success());
        assert_eq!(health(&mut client), Health::FAILED);
    }
    let keeper = model.keeper();
    for process in [&format!("/proc/{}", model.0.id()).into(), &keeper] {
        until(|| {
            let status = fs::read_to_string(process.join("status")).unwrap();
            (status.contains("NoNewPrivs:\t1") && status.contains("Seccomp:\t2")).then_some(())
        });
    }
    for socket in ["device", "control"] {
        let metadata = fs::metadata(folder.path().join(socket)).unwrap();
        assert_eq!(metadata.permissions().mode() & 0o777, 0o600);
    }
    model.signal(Signal::SIGTERM);
    assert_eq!(model.end(), (Ok(0), String::new()));
    assert!(!keeper.exists());
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn a_dead_models_sockets_are_replaced_and_a_live_ones_are_not() {
    let folder = TempDir::new().unwrap();
    let mut first = Model::start(&folder);
    let mut second = model();
    second.current_dir(&folder).args(["--socket", "device"]);
    let refusal = second.output().unwrap();
    assert_eq!(refusal.status.code(), Some(1));
    assert!(text(refusal.stderr).contains("cannot listen on device"));
    assert!(first.ctl("kill").status.success());
    assert_eq!(first.end().0, Err(libc::SIGKILL));
    assert_eq!(health(&mut Model::start(&folder).attach()), Health::RESET);
}

#[test]
fn requests_left_unread_do_not_turn_its_end_into_a_reset() {
    // REGION_READ of four bytes: the header, then the offset, the region and the count.
    let words = [9 << 16, 32, 0, 0, 0, 0, regs::WINDOW_BAR, 4];
    let request = words.map(u32::to_le_bytes).concat();
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let folder = TempDir::new().unwrap();
        let mut model = Model::start(&folder);
        let mut stream = UnixStream::connect(folder.path().join("device")).unwrap();
        let timeout = Some(Duration::from_secs(60));
        stream.set_read_timeout(timeout).unwrap();
        stream.write_all(&request).unwrap();
        stream.read_exact(&mut [0; 36]).unwrap();
        // There are more than the socket can hold replies to, so the model stops reading.
        stream.write_all(&request.repeat(2000)).unwrap();
        model.signal(signal);
        assert_ne!(model.end().0, Ok(1));
        stream.read_to_end(&mut Vec::new()).unwrap();
    }
}

#[test]
fn a_request_that_waits_for_a_killed_model_is_refused() {
    let doorbell = [access(regs::DOORBELL_BAR, 0, 4), vec![0; 4]].concat();
    let read = message(REGION_READ, 0, &access(regs::WINDOW_BAR, regs::HEALTH, 4));
    let folder = TempDir::new().unwrap();
    let model = Model::start(&folder);
    let mut qemu = Qemu::attach(&model);
    qemu.send(&read, None);
    assert!(qemu.reply().is_ok());
    model.stop();
    qemu.send(
        &message(REGION_WRITE, NO_REPLY, &doorbell).repeat(100),
        None,
    );
    qemu.send(&read, None);
    model.signal(Signal::SIGKILL);
    assert_eq!(qemu.reply(), Err(libc::ENODEV));
    qemu.0.read_to_end(&mut Vec::new()).unwrap();
}

#[test]
fn a_start_without_shared_memory_ends_it_with_the_remedy() {
    let folder = TempDir::new().unwrap();
    let mut model = Model::start(&folder);
    let start = 1u32.to_le_bytes();
    // The model may be gone before it has answered.
    let _ = (model.attach()).region_write(regs::WINDOW_BAR, regs::START as u64, &start);
    let (code, log) = model.end();
    assert!(code == Ok(1) && log.contains("share=on"), "{log}");
}

#[test]
fn after_a_stop_it_works_and_says_for_how_long() {
    let folder = TempDir::new().unwrap();
    let model = Model::start(&folder);
    let mut guest = Guest::boot(&model);
    model.stop();
    let stat = format!("/proc/{}/stat", model.0.id());
    until(|| fs::read_to_string(&stat).unwrap().find(") T "));
    thread::sleep(Duration::from_millis(3100));
    model.signal(Signal::SIGCONT);
    guest.open();
    let log = model.log();
    let (_, seconds) = log.split_once("was stopped, or got no CPU, for ").unwrap();
    let seconds: u32 = seconds.split(' ').next().unwrap().parse().unwrap();
    assert!((3..60).contains(&seconds), "{log}");
}

#[test]
fn a_closed_log_changes_nothing() {
    let folder = TempDir::new().unwrap();
    let mut model = Model::start_with(&folder, "export RUST_LOG=debug", "");
    drop(model.0.stderr.take());
    Guest::boot(&model).open();
    assert!(model.ctl("kill").status.success());
    assert_eq!(until(|| model.0.try_wait().unwrap()).code(), None);

    let (_, closed) = nix::unistd::pipe().unwrap();
    let mut refused = crate::model::model();
    refused.args(["--socket", "/dev/null/socket"]);
    let mut ctl = std::process::Command::new(env!("CARGO_BIN_EXE_rnic-ctl"));
    ctl.args(["--socket", "/dev/null/socket", "list"]);
    for mut program in [refused, ctl] {
        let status = program.stderr(closed.try_clone().unwrap()).status();
        assert_eq!(status.unwrap().code(), Some(1));
    }
}
