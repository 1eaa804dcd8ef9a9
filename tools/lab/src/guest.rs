// SPDX-License-Identifier: GPL-2.0 OR MIT

//! One running guest with its model.
//!
//! The lab and `guest/init` talk through files in the node's folder. The lab writes
//! `environment`, `command` and `network` before the boot. The guest writes `ready` when its port
//! is active, `status` when the command has ended, and `down` when all its output is written.
//! With `replace` it asks for a new QEMU.

use std::{
    ffi::{OsStr, OsString},
    fs::{self, File},
    io::{self, Write},
    os::{fd::AsRawFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{bail, ensure, Result};

use crate::{
    cli::Lab,
    log::{is_kernel_report, Recent, Tail},
    net,
    node::{Kind, Node, RANGES},
    process::{wait_until, Daemon},
    qemu::{self, Accel},
    root::{Root, SHARE},
    run::{folder_of, CONTROL},
    say,
};

/// What the guests of one run have in common.
pub struct Plan<'a> {
    pub root: &'a Root,
    pub lab: &'a Lab,
    pub accel: Accel,
    pub model: Option<PathBuf>,
    /// `None` asks for a shell.
    pub command: Option<&'a [OsString]>,
}

pub struct Guest {
    pub node: Node,
    folder: PathBuf,
    // QEMU ends first, so that it never sees its device vanish.
    qemu: Option<Daemon>,
    model: Option<Daemon>,
    /// The model reaches its sockets through these, also to remove them.
    socket_folders: Vec<File>,
    stdout: Tail,
    stderr: Tail,
    logs: [Log; 3],
    /// The first line in which the kernel reported a fault.
    report: Option<String>,
    /// Whether `rnic-ctl kill` has ended the model, which is no failure.
    killed: bool,
    alone: bool,
    verbose: bool,
}

struct Log {
    name: &'static str,
    tail: Tail,
    recent: Recent,
}

impl Guest {
    /// Writes the node's folder.
    pub fn new(plan: &Plan, node: Node) -> Result<Self> {
        let folder = plan.root.path(&folder_of(node));
        fs::create_dir_all(&folder)?;

        let mut environment = plan.lab.nodes.environment(node);
        let shared = plan.lab.place.share.is_some();
        environment.push(("LAB_SHARE", if shared { SHARE } else { "" }.into()));
        environment.push((
            "LAB_NO_DRIVER",
            if plan.lab.no_driver { "1" } else { "" }.into(),
        ));
        if plan.command.is_none() {
            environment.extend(terminal_environment());
        }
        let environment = environment
            .iter()
            .map(|(name, value)| format!("{name}={value}"));
        fs::write(folder.join("environment"), nul_terminated(environment))?;
        fs::write(
            folder.join("command"),
            nul_terminated(plan.command.unwrap_or_default()),
        )?;
        fs::write(
            folder.join("network"),
            net::guest_setup(&plan.lab.nodes, node),
        )?;

        let log = |name| {
            let (tail, recent) = (Tail::create(&folder.join(name))?, Recent::default());
            anyhow::Ok(Log { name, tail, recent })
        };
        Ok(Self {
            node,
            qemu: None,
            model: None,
            socket_folders: Vec::new(),
            stdout: Tail::create(&folder.join("stdout"))?,
            stderr: Tail::create(&folder.join("stderr"))?,
            logs: [log("qemu")?, log("model")?, log("kernel")?],
            report: None,
            killed: false,
            alone: plan.lab.nodes.0.len() == 1,
            verbose: plan.lab.verbose,
            folder,
        })
    }

    pub fn start(&mut self, plan: &Plan) -> Result<()> {
        if let (Kind::Rnic, Some(program)) = (self.node.kind, &plan.model) {
            self.start_model(program, plan)?;
        }
        self.start_qemu(plan)
    }

    pub fn replace_qemu_if_asked(&mut self, plan: &Plan) -> Result<()> {
        if fs::remove_file(self.folder.join("replace")).is_ok() {
            self.qemu.take().map(Daemon::kill).transpose()?;
            self.start_qemu(plan)?;
        }
        Ok(())
    }

    fn start_qemu(&mut self, plan: &Plan) -> Result<()> {
        let terminal = plan.command.is_none() && self.node.index == 0;
        let mut qemu = qemu::guest(plan.root, plan.lab, plan.accel, self.node, terminal);
        self.qemu = Some(Daemon::start(qemu.stderr(self.log_file("qemu")?))?);
        Ok(())
    }

    fn start_model(&mut self, program: &Path, plan: &Plan) -> Result<()> {
        // A socket's path must be short, and the cache's may be long.
        let folders = [
            File::open(&self.folder)?,
            File::open(plan.root.path(CONTROL))?,
        ];
        let [own, shared] = folders
            .each_ref()
            .map(|f| format!("/proc/1/fd/{}", f.as_raw_fd()));
        let socket = format!("{own}/socket");
        let control = format!("{shared}/node{}", self.node.index);
        let mut model = Command::new(program);
        model.args(["--control", &control]);
        model.args(["--socket", &socket, "--mac", &self.node.mac()]);
        model
            .args(RANGES.iter().flat_map(|range| ["--net", range]))
            .args(&plan.lab.model_arg);
        model
            .stdin(Stdio::null())
            .stdout(self.log_file("model")?)
            .stderr(self.log_file("model")?);
        self.model = Some(Daemon::start(&mut model)?);

        let listens = wait_until(Duration::from_secs(60), || {
            self.check()?;
            Ok(self.has("socket") && Path::new(&control).exists())
        })?;
        self.socket_folders = folders.into();
        ensure!(listens, "{}: the model made no socket", self.node);
        Ok(())
    }

    fn log_file(&self, name: &str) -> io::Result<File> {
        File::options().append(true).open(self.folder.join(name))
    }

    /// Whether the guest has written the file `name`.
    pub fn has(&self, name: &str) -> bool {
        self.folder.join(name).exists()
    }

    /// The command's exit status, once it has one.
    pub fn status(&self) -> Option<u8> {
        let text = fs::read_to_string(self.folder.join("status")).ok()?;
        text.strip_suffix('\n')?.parse().ok()
    }

    /// Passes on the command's output and reads the logs. Returns whether there was anything.
    /// Lines stay whole, so that those of several nodes do not mix, unless this is the `end`.
    pub fn relay(&mut self, end: bool) -> Result<bool> {
        let all = end || self.alone;
        let (stdout, stderr) = (self.stdout.read(all)?, self.stderr.read(all)?);
        io::stdout().write_all(&stdout)?;
        io::stdout().flush()?;
        io::stderr().write_all(&stderr)?;

        Ok(self.read_logs(end)? || !stdout.is_empty() || !stderr.is_empty())
    }

    fn read_logs(&mut self, end: bool) -> Result<bool> {
        let mut busy = false;
        for log in &mut self.logs {
            for line in String::from_utf8_lossy(&log.tail.read(end)?).lines() {
                busy = true;
                if log.name == "kernel" && is_kernel_report(line) {
                    self.report.get_or_insert_with(|| line.to_owned());
                }
                self.killed |= log.name == "model" && line.ends_with("killed on request");
                if self.verbose {
                    eprintln!("{} {}: {line}", self.node.index, log.name);
                } else {
                    log.recent.push(line.to_owned());
                }
            }
        }
        Ok(busy)
    }

    /// Fails if the kernel, the model or QEMU has.
    pub fn check(&mut self) -> Result<()> {
        let node = self.node;
        if let Some(report) = &self.report {
            bail!("{node}: the kernel reported a fault: {report}");
        }
        if let Ok(cause) = fs::read_to_string(self.folder.join("failed")) {
            bail!("{node} did not come up: {}", cause.trim());
        }
        let ended = |daemon: &mut Option<Daemon>| daemon.as_mut().map_or(Ok(None), Daemon::ended);
        let (model, qemu) = (ended(&mut self.model)?, ended(&mut self.qemu)?);
        if model.is_some() {
            self.read_logs(false)?;
        }
        // Either may end because the other has.
        match (model.filter(|_| !self.killed), qemu) {
            (None, None) => Ok(()),
            (Some(model), qemu) if qemu.is_none() || !model.success() => {
                bail!("{node}: the model ended ({model})")
            }
            (_, qemu) => bail!("{node}: QEMU ended ({})", qemu.unwrap_or_default()),
        }
    }

    pub fn show_logs(&self) {
        for log in &self.logs {
            let lines = log.recent.to_string();
            if !lines.is_empty() {
                say!("{}: the {} log ends with:", self.node, log.name);
                eprint!("{lines}");
            }
        }
    }
}

/// The one form in which any word reaches a shell unchanged.
fn nul_terminated(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Vec<u8> {
    let terminated = |word: &OsStr| [word.as_bytes(), b"\0"].concat();
    words
        .into_iter()
        .flat_map(|word| terminated(word.as_ref()))
        .collect()
}

fn terminal_environment() -> [(&'static str, String); 2] {
    let size = Command::new("stty")
        .arg("size")
        .stdin(Stdio::inherit())
        .output();
    let size = size.map(|size| String::from_utf8_lossy(&size.stdout).into_owned());
    [
        ("TERM", std::env::var("TERM").unwrap_or("vt100".into())),
        ("LAB_TERMINAL_SIZE", size.unwrap_or_default()),
    ]
}
