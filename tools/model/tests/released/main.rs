// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What users of release 0.1.0 rely on: their flash files, and the command lines of `rnic-model`
//! and `rnic-ctl`. These literals are a promise, so add to them and change none.

use rnic_model::service::FlashFile;
use rnic_wr::codes::ImageType;
use std::{
    fs,
    os::unix::{fs::FileTypeExt as _, process::ExitStatusExt as _},
    process::{Child, Command, Output},
    thread,
    time::{Duration, Instant},
};
use tempfile::TempDir;

/// Written by the model of commit 1bbcd89. Its host tests' driver stored the bitfile and the option
/// ROM with FLASH. Then `rnic-lab run --model-arg=--flash=FILE` wrote the serial number through the
/// driver's debugfs file, for which the `rnic-model` process wrote the whole file anew.
const FLASH: &[u8] = include_bytes!("0.1.0.flash");

/// Every flag but `--print-qemu-args`.
const FLAGS: &str = "--socket device --mac 52:54:00:12:34:56 --net 127.0.0.0/8 --net ::1/128 \
    --flash flash --control control --crc --no-receive-wait --interface-version 19";

fn run(program: &str, folder: &TempDir, line: &str) -> Command {
    let mut command = Command::new(program);
    command.current_dir(folder).args(line.split_whitespace());
    command
}

fn model(folder: &TempDir, line: &str) -> Command {
    run(env!("CARGO_BIN_EXE_rnic-model"), folder, line)
}

fn ctl(folder: &TempDir, line: &str) -> Command {
    run(env!("CARGO_BIN_EXE_rnic-ctl"), folder, line)
}

#[track_caller]
fn succeeds(mut command: Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn until(what: &str, mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < Duration::from_secs(60), "no {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// A model with [`FLAGS`] and a copy of [`FLASH`].
struct Model {
    process: Child,
    folder: TempDir,
}

impl Model {
    fn start() -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("flash"), FLASH).unwrap();
        let process = model(&folder, FLAGS).spawn().unwrap();
        let mut model = Self { process, folder };
        until("answer", || {
            assert_eq!(model.process.try_wait().unwrap(), None);
            model.try_ctl("faults").status.success()
        });
        model
    }

    fn command(&self, line: &str) -> Command {
        ctl(&self.folder, &format!("--socket control {line}"))
    }

    fn try_ctl(&self, line: &str) -> Output {
        self.command(line).output().unwrap()
    }

    #[track_caller]
    fn ctl(&self, line: &str) -> String {
        succeeds(self.command(line))
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[test]
fn the_flash_file_opens_whole() {
    let model = Model::start();
    let path = model.folder.path().join("flash");
    let file = FlashFile::open(&path).unwrap();
    let every_byte = Vec::from_iter(0..=255);
    for (kind, payload) in [
        (ImageType::BITFILE, &every_byte[..]),
        (ImageType::OPTION_ROM, b"\x55\xaaoption ROM"),
        (ImageType::VPD, b"Serial 0.1.0, of 32 characters ~"),
    ] {
        assert_eq!(file.section(kind), Some(payload), "{kind:?}");
    }
    assert_eq!(fs::read(path).unwrap(), FLASH);
}

#[test]
fn the_models_flags() {
    let Model { folder, .. } = &Model::start();
    let socket = fs::metadata(folder.path().join("device")).unwrap();
    assert!(socket.file_type().is_socket());

    let printed = succeeds(model(folder, &format!("{FLAGS} --print-qemu-args 512")));
    let lines: Vec<_> = printed.lines().collect();
    for argument in [
        ["-m", "512M"],
        ["-object", "memory-backend-memfd,id=ram,size=512M,share=on"],
        ["-machine", "q35,memory-backend=ram"],
        [
            "-device",
            "virtio-net-pci,mac=52:54:00:12:34:56,netdev=rnic",
        ],
    ] {
        assert!(lines.chunks(2).any(|pair| pair == argument), "{printed}");
    }
    let device = lines
        .iter()
        .find_map(|line| serde_json::from_str(line).ok());
    let device: serde_json::Value = device.expect(&printed);
    assert_eq!(device["driver"], "vfio-user-pci");
    assert_eq!(device["socket"]["path"], "device");
}

#[test]
fn help_and_version() {
    let folder = &TempDir::new().unwrap();
    for flag in ["--help", "-h", "--version", "-V"] {
        assert!(succeeds(model(folder, flag)).contains("rnic-model"));
        assert!(succeeds(ctl(folder, flag)).contains("rnic-ctl"));
    }
}

#[test]
fn the_commands_that_arm_a_fault() {
    let model = Model::start();
    for line in [
        "link down",
        "delay 60000000",
        "fail-command 2 INSUFFICIENT_RESOURCES",
        "fail-command 1 --verb QP_CREATE IN_USE",
        "fail-work 100 REMOTE_ACCESS_ERROR",
        "late-reply 3",
        "late-reply 1 --verb INIT",
        "corrupt-crc",
        "stall",
        "vanish",
        "lie 18446744073709551615",
    ] {
        model.ctl(line);
        assert_eq!(model.ctl("faults"), format!("{line}\n"));
        model.ctl("clear");
        assert_eq!(model.ctl("faults"), "", "{line}");
    }
    for line in ["1 in_use --verb qp_create", "1 0x4 --verb 17"] {
        model.ctl(&format!("fail-command {line}"));
        let armed = model.ctl("faults");
        assert_eq!(armed, "fail-command 1 --verb QP_CREATE IN_USE\n");
        model.ctl("clear");
    }
}

#[test]
fn the_commands_that_end_a_fault() {
    let model = Model::start();
    for (start, end) in [
        ("link down", "link up"),
        ("delay 5", "delay 0"),
        ("stall", "resume"),
        ("vanish", "return"),
    ] {
        model.ctl(start);
        model.ctl(end);
        assert_eq!(model.ctl("faults"), "", "{end}");
    }
}

#[test]
fn the_other_commands_and_the_exit_statuses() {
    let mut model = Model::start();
    assert_eq!(model.ctl("list"), "");
    let mut by_environment = ctl(&model.folder, "counters");
    by_environment.env("RNIC_CONTROL", "control");
    let counters = succeeds(by_environment);
    let names = "contexts pds cqs qps srqs stags endpoints connections commands doorbells \
        interrupts work_requests completions tx_bytes rx_bytes terminates_sent \
        terminates_received crc_errors receive_waits";
    for name in names.split(' ') {
        let line = format!("{name} 0");
        assert!(
            counters.lines().any(|own| own == line),
            "{name}: {counters}"
        );
    }

    assert_eq!(model.try_ctl("reset-connection 2").status.code(), Some(1));
    assert_eq!(model.try_ctl("reset-connection").status.code(), Some(2));
    model.ctl("fatal");
    model.ctl("kill");
    until("end", || model.process.try_wait().unwrap().is_some());
    assert_eq!(model.process.wait().unwrap().signal(), Some(9));
}
