// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The model's command line.

use crate::model::*;
use std::process::Command;
use tempfile::TempDir;

/// The status and the message for these options. Good ones only print QEMU's arguments.
fn outcome(options: &[&str]) -> (Option<i32>, String) {
    let folder = TempDir::new().unwrap();
    std::os::unix::fs::symlink(".", folder.path().join("here")).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_rnic-model"));
    command.args(["--socket", "device", "--print-qemu-args", "1"]);
    let output = command.current_dir(&folder).args(options).output().unwrap();
    (output.status.code(), text(output.stderr))
}

#[test]
fn only_a_whole_unicast_mac_is_taken() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rnic-model"));
    command.args([
        "--socket=s",
        "--print-qemu-args=1",
        "--mac=52:54:00:aB:0c:ff\n",
    ]);
    assert!(text(command.output().unwrap().stdout).contains("mac=52:54:00:ab:0c:ff,"));
    let short = [
        "",
        "52:54:00:12:34",
        "52:54:00:12:34:5",
        "52:54:00:12:34:+5",
    ];
    let wrong = [
        "52:54:00:12:34:56:78",
        "01:00:5e:00:00:01",
        "00:00:00:00:00:00",
    ];
    for mac in short.into_iter().chain(wrong) {
        assert_eq!(outcome(&["--mac", mac]).0, Some(2), "{mac}");
    }
}

#[test]
fn a_net_is_a_range_or_one_address() {
    for net in ["127.0.0.1", "::1", "192.0.2.0/24", " 2001:DB8::/64\r"] {
        assert_eq!(outcome(&["--mac", MAC, "--net", net]).0, Some(0), "{net}");
    }
    for net in ["localhost", "192.0.2.0/33", "192.0.2"] {
        let (status, why) = outcome(&["--mac", MAC, "--net", net]);
        assert!(
            status == Some(2) && why.contains("such as 192.0.2.0/24"),
            "{why}"
        );
    }
}

#[test]
fn two_options_may_not_name_one_file() {
    for clash in [
        "--flash device",
        "--flash ./here/device",
        "--control device",
        "--control a --flash a",
    ] {
        let (status, why) = outcome(&Vec::from_iter(
            ["--mac", MAC].into_iter().chain(clash.split(' ')),
        ));
        assert!(
            status == Some(2) && why.contains("different files"),
            "{clash}: {why}"
        );
    }
    assert_eq!(
        outcome(&["--mac", MAC, "--control=a", "--flash=b"]).0,
        Some(0)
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
    assert_eq!(device["x-msg-timeout"], 600_000);
    assert!(lines[3].ends_with("size=512M,share=on") && lines[9].contains(MAC));
}

#[test]
fn the_other_personalitys_flags_are_refused_by_name() {
    let roce = "--protocol roce --netdev n";
    for (options, reason) in [
        ("--netdev n", "--netdev needs --protocol roce"),
        (
            "--protocol iwarp --link tap:t",
            "--link needs --protocol roce",
        ),
        ("--no-offload", "--no-offload needs --protocol roce"),
        ("--protocol roce", "needs --netdev"),
        ("--protocol ib", "iwarp, roce"),
        (&format!("{roce} --net ::1"), "--net is for iWARP"),
        (&format!("{roce} --crc"), "--crc is for iWARP"),
        (
            &format!("{roce} --no-receive-wait"),
            "--no-receive-wait is for iWARP",
        ),
        (
            &format!("{roce} --no-offload --link listen:l"),
            "needs --link tap:NAME",
        ),
        (
            &format!("{roce} --link t0"),
            "tap:NAME, listen:PATH or connect:PATH",
        ),
        (
            &format!("{roce} --link listen:"),
            "tap:NAME, listen:PATH or connect:PATH",
        ),
        (&format!("{roce} --link tap:sixteen-letters!"), "at most 15"),
        (&format!("{roce} --link connect:here/n"), "different files"),
        (&format!("{roce} --link listen:device"), "different files"),
    ] {
        let (status, why) = outcome(&Vec::from_iter(
            ["--mac", MAC].into_iter().chain(options.split(' ')),
        ));
        assert!(
            status == Some(2) && why.contains(reason),
            "{options}: {why}"
        );
    }
}

#[test]
fn roce_adds_its_netdev_to_the_qemu_arguments() {
    let path = "/a \"b\",c\nd";
    let mut command = model();
    command.args(["--socket=s", "--print-qemu-args=512", "--netdev", path]);
    command.args([
        "--protocol=RoCE",
        "--link= TAP: fifteen-letters\n",
        "--no-offload",
    ]);
    let output = text(command.output().unwrap().stdout);
    let [.., "-netdev", netdev] = Vec::from_iter(output.lines())[..] else {
        panic!("{output}");
    };
    let address = serde_json::json!({"type": "unix", "path": path});
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(netdev).unwrap(),
        serde_json::json!({"type": "stream", "id": "rnic", "server": false, "addr": address})
    );
}
