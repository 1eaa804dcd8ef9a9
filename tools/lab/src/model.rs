// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The running model of one adapter.

use std::{
    fs::File,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::Result;

use crate::{
    node::{Adapter, Kind},
    options::RunOptions,
    process::Daemon,
    root::{Root, CONTROL},
};

pub struct Model {
    pub daemon: Daemon,
    pub control: PathBuf,
    socket: PathBuf,
    /// The paths of its sockets lead through these: they must be short, and the cache's may be long.
    _folders: [File; 2],
}

impl Model {
    /// The name of its log in the node's folder.
    pub fn log_name(adapter: Adapter) -> String {
        adapter.numbered("model")
    }

    pub fn start(
        program: &Path,
        root: &Root,
        options: &RunOptions,
        adapter: Adapter,
    ) -> Result<Self> {
        let (node, folder) = (adapter.node, root.path(&adapter.node.folder()));
        let folders = [File::open(&folder)?, File::open(root.path(CONTROL))?];
        let [own, shared] = folders
            .each_ref()
            .map(|f| format!("/proc/1/fd/{}", f.as_raw_fd()));
        let socket = format!("{own}/{}", adapter.numbered("socket"));
        let control = format!("{shared}/{}", adapter.numbered(&node.name()));
        let mut model = Command::new(program);
        model.args([
            "--control",
            &control,
            "--socket",
            &socket,
            "--mac",
            &adapter.mac(),
        ]);
        if node.kind == Kind::RnicRoce {
            let netdev = format!("{own}/{}", adapter.numbered("netdev"));
            model.args(["--protocol", "roce", "--netdev", &netdev]);
            model.args(["--link", &format!("tap:{}", adapter.tap())]);
            // The bridge would else carry, and the capture show, batches of packets as one.
            model.args(options.pcap.is_some().then_some("--no-offload"));
        } else {
            model.args(adapter.subnets().iter().flat_map(|range| ["--net", range]));
        }
        let file = File::options()
            .append(true)
            .open(folder.join(Self::log_name(adapter)))?;
        model.args(options.model_args()).stdin(Stdio::null());
        Ok(Self {
            daemon: Daemon::start(model.stdout(file.try_clone()?).stderr(file))?,
            control: control.into(),
            socket: socket.into(),
            _folders: folders,
        })
    }

    pub fn listens(&self) -> bool {
        self.socket.exists() && self.control.exists()
    }
}
