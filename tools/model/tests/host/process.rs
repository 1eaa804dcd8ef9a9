// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The programs themselves, with a vfio-user client in QEMU's place.

use rnic_wr::regs::{self, Health};
use std::{
    fs,
    io::{BufRead as _, BufReader, Read as _, Write as _},
    os::unix::{fs::PermissionsExt as _, net::UnixStream, process::ExitStatusExt as _},
    path::PathBuf,
    process::{Child, Command, Output, Stdio},
    thread,
    time::{Duration, Instant},
};
use tempfile::TempDir;
use vfio_user::Client;

const MAC: &str = "02:00:00:00:00:01";

fn until<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(start.elapsed() < Duration::from_secs(60), "timed out");
        thread::sleep(Duration::from_millis(5));
    }
}

fn text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap()
}

fn model() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rnic-model"));
    command.env_remove("RUST_LOG").args(["--mac", MAC]);
    command
}

struct Model(Child, PathBuf);

impl Model {
    fn start(folder: &TempDir) -> Self {
        let mut command = model();
        command.current_dir(folder).stderr(Stdio::piped());
        command.args(["--socket", "device", "--control", "control"]);
        let model = Self(command.spawn().unwrap(), folder.path().into());
        until(|| model.ctl("faults").status.success().then_some(()));
        model
    }

    fn attach(&self) -> Client {
        Client::new(&self.1.join("device")).unwrap()
    }

    fn ctl(&self, line: &str) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_rnic-ctl"));
        command.env("RNIC_CONTROL", self.1.join("control"));
        command.args(line.split(' ')).output().unwrap()
    }

    fn signal(&self, signal: i32) {
        // SAFETY: The process is a child that has not been waited for.
        unsafe { libc::kill(self.0.id() as i32, signal) };
    }

    /// The folder in `/proc` of the process that hangs up for it.
    fn keeper(&self) -> PathBuf {
        let children = format!("/proc/{0}/task/{0}/children", self.0.id());
        PathBuf::from("/proc").join(fs::read_to_string(children).unwrap().trim())
    }

    /// The exit code or the signal, and the log.
    fn end(&mut self) -> (Result<i32, i32>, String) {
        let status = until(|| self.0.try_wait().unwrap());
        let log = std::io::read_to_string(self.0.stderr.take().unwrap()).unwrap();
        (status.code().ok_or_else(|| status.signal().unwrap()), log)
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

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
    model.signal(libc::SIGTERM);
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
    for signal in [libc::SIGTERM, libc::SIGKILL] {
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
fn the_control_socket_answers_every_line() {
    let folder = TempDir::new().unwrap();
    let model = Model::start(&folder);
    let mut stream = UnixStream::connect(folder.path().join("control")).unwrap();
    (stream.set_read_timeout(Some(Duration::from_secs(60)))).unwrap();
    let long = "x".repeat(1000);
    write!(stream, "#1 delay 5\n{long}\n#2 explode\nfaults\n").unwrap();
    let mut lines = BufReader::new(&stream).lines();
    for start in ["#1 ok", "error: a line", "#2 error: ", "delay 5", "ok"] {
        let line = lines.next().unwrap().unwrap();
        assert!(line.starts_with(start), "{line}");
    }
    assert_eq!(text(model.ctl("faults").stdout), "delay 5\n");
    let refusal = model.ctl("reset-connection 2");
    assert_eq!(refusal.status.code(), Some(1));
    assert_eq!(
        text(refusal.stderr),
        "rnic-ctl: there is no connected QP 2\n"
    );
}

#[test]
fn a_path_stays_text_in_the_qemu_arguments() {
    let path = "/a \"b\",c\nd";
    let arguments = ["--socket", path, "--print-qemu-args", "512"];
    let output = text(model().args(arguments).output().unwrap().stdout);
    let lines: Vec<_> = output.lines().collect();
    let device: serde_json::Value = serde_json::from_str(lines[7]).unwrap();
    assert_eq!(device["socket"]["path"], path);
    assert!(lines[3].ends_with("size=512M,share=on") && lines[9].contains(MAC));
}
