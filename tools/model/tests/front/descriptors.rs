// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A model that has run out of file descriptors.

use crate::{model::*, qemu::Guest};
use rnic_wr::{
    address::Address,
    cmd::{EpListenCreate, RnicSetConfig},
    codes::{HeaderFlags, SetOption},
};
use std::{
    io::{ErrorKind, Read as _},
    net::{SocketAddr, TcpStream},
    time::Duration,
};
use tempfile::TempDir;

#[test]
fn callers_are_refused_at_once_when_descriptors_run_out() {
    let folder = TempDir::new().unwrap();
    let model = Model::start_with(&folder, "ulimit -n 64", "--net 127.0.0.1/32");
    let mut guest = Guest::boot(&model);
    let rnic_handle = guest.open();
    let mut local = SocketAddr::from(([127, 0, 0, 1], 0));
    let mut setting = RnicSetConfig {
        rnic_handle,
        option: SetOption::ADD_ADDR,
        ..RnicSetConfig::default()
    };
    setting.header.flags = HeaderFlags::EXTENDED;
    (setting.extension.address, setting.extension.length) = (Address::from(local), 8.into());
    guest.call(setting);
    let listener = guest.call(EpListenCreate {
        rnic_handle,
        backlog: 8.into(),
        local: local.into(),
        ..EpListenCreate::default()
    });
    local.set_port(listener.local_port.get());

    let _silent = [(); 64].map(|()| TcpStream::connect(local));
    let answer = TcpStream::connect(local).and_then(|mut caller| {
        // A silent caller that has been accepted is dropped only after 30 s.
        caller.set_read_timeout(Some(Duration::from_secs(15)))?;
        caller.read(&mut [0])
    });
    let answer = answer.map_err(|error| error.kind());
    assert!(
        matches!(answer, Ok(0) | Err(ErrorKind::ConnectionReset)),
        "{answer:?}"
    );
    assert!(model.ctl("counters").status.success());
    assert!(model.log().contains("out of file descriptors"));
}
