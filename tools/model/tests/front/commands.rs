// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The control socket and `rnic-ctl`.

use crate::model::*;
use rnic_model::control::{Command, Nth};
use rnic_wr::{codes::Verb, status::Status};
use std::{
    io::{BufRead as _, BufReader, Write as _},
    num::NonZeroU32,
    os::unix::net::UnixStream,
    time::Duration,
};
use tempfile::TempDir;

#[test]
fn codes_go_by_name_or_number() {
    let expected = Command::FailCommand {
        which: Nth {
            n: NonZeroU32::MIN,
            verb: Some(Verb::QP_CREATE),
        },
        status: Status::IN_USE,
    };
    assert_eq!(
        "fail-command 1 in_use --verb QP_CREATE".parse(),
        Ok(expected)
    );
    assert_eq!("fail-command --verb 17 1 4".parse(), Ok(expected));
}

#[test]
fn a_command_prints_as_it_is_read() {
    let lines = "list,counters,faults,link down,link up,reset-connection 2,delay 5,\
        fail-command 2 --verb INIT IN_USE,fail-work 3 0xfe,corrupt-crc,stall,resume,fatal,\
        vanish,return,late-reply 1,lie 7,clear,kill";
    for line in lines.split(',') {
        assert_eq!(line.parse::<Command>().unwrap().to_string(), line);
    }
}

#[test]
fn a_refusal_is_one_line_that_names_the_cause() {
    for (line, cause) in [
        ("explode", "explode"),
        ("fail-work 0 4", "'0'"),
        ("fail-work 1 OK", "failure status"),
        ("delay", "MICROSECONDS"),
        ("link sideways", "sideways"),
        ("", "subcommand"),
    ] {
        let why = line.parse::<Command>().unwrap_err();
        assert!(why.contains(cause) && !why.contains('\n'), "{why}");
    }
}

#[test]
fn a_misspelt_name_is_answered_with_the_names() {
    let why = |line: &str| line.parse::<Command>().unwrap_err();
    let statuses = why("fail-work 1 REMOTE_ACESS_ERROR");
    let failures = Status::NAMED.iter().filter(|own| own.0 != Status::OK);
    failures.for_each(|(_, name)| assert!(statuses.contains(name), "{statuses}"));
    let verbs = why("late-reply 1 --verb QP_CRATE");
    (Verb::NAMED.iter()).for_each(|(_, name)| assert!(verbs.contains(name), "{verbs}"));
}

#[test]
fn letter_case_and_line_ends_do_not_matter_in_arguments() {
    for (typed, clean) in [
        ("link DOWN\r\n", "link down"),
        (" fail-work  1 0XFE", "fail-work 1 0xfe"),
    ] {
        assert_eq!(typed.parse::<Command>().unwrap().to_string(), clean);
    }
}

#[test]
fn the_socket_may_be_named_before_or_after_the_command() {
    let folder = TempDir::new().unwrap();
    let _model = Model::start(&folder);
    for line in ["--socket control counters", "counters --socket control"] {
        let mut ctl = std::process::Command::new(env!("CARGO_BIN_EXE_rnic-ctl"));
        ctl.current_dir(&folder).env("RNIC_CONTROL", "elsewhere");
        let output = ctl.args(line.split(' ')).output().unwrap();
        assert!(
            output.status.success() && !output.stdout.is_empty(),
            "{line}"
        );
    }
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
