// SPDX-License-Identifier: GPL-2.0 OR MIT

//! One running guest with its models.
//!
//! The lab and `guest/init` talk through files in the node's folder. The lab writes
//! `environment`, `command`, `network` and `hosts` before the boot. The guest writes `ready` when
//! its port is active, `status` when the command has ended, and `down` when all its output is
//! written. With `replace` it asks for a new QEMU.

use std::{
    ffi::{OsStr, OsString},
    fs::{self, File},
    io,
    os::unix::ffi::OsStrExt,
    path::PathBuf,
    process::{Command, ExitStatus, Stdio},
    time::{Duration, Instant},
};

use anyhow::{bail, ensure, Context, Result};

use crate::{
    log::{Recent, Report, Tail},
    model::Model,
    net,
    node::Node,
    options::{Accel, RunOptions},
    output::Stream,
    process::{wait_until, Daemon},
    qemu::{self, REPLY_TIMEOUT},
    relay::Relay,
    root::{Root, SHARE},
    say,
    stops::{Change, Stops},
    why,
};

/// While standard error is this many bytes behind, `--verbose` leaves lines out. A log's writer
/// cannot be made to wait.
const MAX_LOG_BACKLOG: usize = 32 << 20;

/// What the guests of one run have in common.
pub struct Config<'a> {
    pub root: &'a Root,
    pub options: &'a RunOptions,
    pub accel: Accel,
    pub model: Option<PathBuf>,
    /// `None` asks for a shell.
    pub command: Option<&'a [OsString]>,
}

pub struct Guest {
    pub node: Node,
    folder: PathBuf,
    qemu: Option<Daemon>,
    /// One for each adapter, in their order.
    models: Vec<Model>,
    qemu_stops: Stops,
    model_stops: Stops,
    /// Whether the user has been told of a stall that the latest stop has caused.
    stall_reported: bool,
    /// One for each [`Stream`].
    pub relays: [Relay; 2],
    /// The models' logs, in their order, and then QEMU's and the kernel's.
    logs: Vec<Log>,
    /// The first line in which the kernel reported a fault.
    report: Option<String>,
    verbose: bool,
    /// Whether `--verbose` is leaving lines out.
    skipping: bool,
}

struct Log {
    name: String,
    tail: Tail,
    recent: Recent,
    /// Whether it tells that `rnic-ctl kill` has ended its model, which is no failure.
    killed: bool,
}

impl Guest {
    /// Writes the node's folder.
    pub fn new(config: &Config, node: Node) -> Result<Self> {
        let folder = config.root.path(&node.folder());
        fs::create_dir_all(&folder)?;

        let mut environment = config.options.nodes.environment(node);
        let shared = config.options.common.share.is_some();
        environment.push(("LAB_SHARE", if shared { SHARE } else { "" }.into()));
        environment.push((
            "LAB_NO_DRIVER",
            if config.options.no_driver { "1" } else { "" }.into(),
        ));
        environment.push((
            "LAB_IOMMU",
            if config.options.iommu { "1" } else { "" }.into(),
        ));
        let addresses = config
            .options
            .adapters_of(node)
            .map(|own| own.addresses()[0].clone());
        environment.push(("RNIC_ADDRS", Vec::from_iter(addresses).join(" ")));
        if config.command.is_none() {
            environment.extend(terminal_environment());
        }
        let environment = environment
            .iter()
            .map(|(name, value)| format!("{name}={value}"));
        fs::write(folder.join("environment"), nul_terminated(environment))?;
        fs::write(
            folder.join("command"),
            nul_terminated(config.command.unwrap_or_default()),
        )?;
        fs::write(
            folder.join("network"),
            net::guest_setup(config.options, node),
        )?;
        fs::write(folder.join("hosts"), net::hosts(&config.options.nodes))?;

        let log = |name: String| {
            let (tail, recent) = (Tail::create(&folder.join(&name))?, Recent::default());
            anyhow::Ok(Log {
                name,
                tail,
                recent,
                killed: false,
            })
        };
        let logs = config.options.adapters_of(node).map(Model::log_name);
        let logs = logs.chain(["qemu", "kernel"].map(String::from)).map(log);
        Ok(Self {
            node,
            qemu: None,
            models: Vec::new(),
            qemu_stops: Stops::default(),
            model_stops: Stops::default(),
            stall_reported: false,
            relays: [
                Relay::create(&folder, Stream::Stdout)?,
                Relay::create(&folder, Stream::Stderr)?,
            ],
            logs: logs.collect::<Result<_>>()?,
            report: None,
            skipping: false,
            verbose: config.options.verbose,
            folder,
        })
    }

    pub fn start(&mut self, config: &Config) -> Result<()> {
        if let (true, Some(program)) = (self.node.kind.has_model(), &config.model) {
            for adapter in config.options.adapters_of(self.node) {
                (self.models).push(Model::start(program, config.root, config.options, adapter)?);
            }
        }
        let listen = wait_until(Duration::from_secs(60), || {
            self.check()?;
            Ok(self.models.iter().all(Model::listens))
        })?;
        ensure!(listen, "{}: the model made no socket", self.node);
        self.start_qemu(config)
    }

    /// Ends QEMU first, so that the guest never sees its device vanish.
    pub fn shut_down(&mut self) {
        self.qemu = None;
        self.models.clear();
    }

    pub fn replace_qemu_if_asked(&mut self, config: &Config) -> Result<()> {
        if fs::remove_file(self.folder.join("replace")).is_ok() {
            self.qemu.take().map(Daemon::kill).transpose()?;
            self.start_qemu(config)?;
        }
        Ok(())
    }

    fn start_qemu(&mut self, config: &Config) -> Result<()> {
        let terminal = config.command.is_none() && self.node.index == 0;
        let mut qemu = qemu::guest(
            config.root,
            config.options,
            config.accel,
            self.node,
            terminal,
        );
        self.qemu = Some(Daemon::start(qemu.stderr(self.log_file("qemu")?))?);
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

    /// Says when the model or QEMU is stopped, and when it goes on. The guest freezes meanwhile.
    pub fn report_stops(&mut self) {
        let node = self.node;
        let limit = format!("; QEMU waits up to {} s for it", REPLY_TIMEOUT.as_secs());
        let model = self.models.iter().any(|model| model.daemon.is_stopped());
        let qemu = self.qemu.as_ref().is_some_and(Daemon::is_stopped);
        for (name, stopped, stops, note) in [
            ("the model", model, &mut self.model_stops, &*limit),
            ("QEMU", qemu, &mut self.qemu_stops, ""),
        ] {
            match stops.update(stopped, Instant::now()) {
                Some(Change::Stopped) => {
                    say!("{node}: {name} is stopped{note}");
                    self.stall_reported = false;
                }
                Some(Change::Continued { after }) => {
                    say!("{node}: {name} went on after {:.0} s", after.as_secs_f32());
                }
                None => {}
            }
        }
    }

    /// Reads what is new in the logs: whole lines only, unless this is the `end`. Returns whether
    /// there was anything.
    pub fn read_logs(&mut self, end: bool) -> Result<bool> {
        let node = self.node;
        let stops = [&self.model_stops, &self.qemu_stops];
        let frozen = stops
            .iter()
            .any(|stops| stops.explain_stall(Instant::now()));
        let mut busy = false;
        for log in &mut self.logs {
            for line in String::from_utf8_lossy(&log.tail.read(end)?).lines() {
                busy = true;
                match Report::parse(line).filter(|_| log.name == "kernel") {
                    Some(Report::Stall) if frozen && self.stall_reported => {}
                    Some(Report::Stall) if frozen => {
                        self.stall_reported = true;
                        say!("{node}: ignoring the stall that this has caused: {line}");
                    }
                    Some(_) if self.report.is_none() => self.report = Some(line.to_owned()),
                    _ => {}
                }
                log.killed |= line.ends_with("killed on request");

                let backlog = Stream::Stderr.backlog();
                self.skipping &= backlog > 0;
                if self.verbose && !self.skipping && backlog > MAX_LOG_BACKLOG {
                    say!("{node}: leaving out log lines until standard error has been read");
                    self.skipping = true;
                }
                if self.verbose && !self.skipping {
                    Stream::Stderr.send(format!("{} {}: {line}\n", node.index, log.name));
                } else {
                    log.recent.push(line);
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
        let models = self.models.iter_mut().map(|model| model.daemon.ended());
        let models = models.collect::<Result<Vec<_>>>()?;
        let qemu = self.qemu.as_mut().map_or(Ok(None), Daemon::ended)?;
        if models.iter().any(Option::is_some) {
            self.read_logs(false)?;
        }
        let ended = (models.iter().zip(&self.logs))
            .filter_map(|(status, log)| status.filter(|_| !log.killed));
        // Either may end because the other has. If both have, a model that failed is the cause.
        match (ended.min_by_key(ExitStatus::success), qemu) {
            (None, None) => Ok(()),
            (Some(model), qemu) if qemu.is_none() || !model.success() => {
                bail!("{node}: the model ended ({model})")
            }
            (_, qemu) => bail!("{node}: QEMU ended ({})", qemu.unwrap_or_default()),
        }
    }

    /// What the model has to say about failures, or only about misuse.
    pub fn why(&self, only_findings: bool) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        for (index, (model, log)) in self.models.iter().zip(&self.logs).enumerate() {
            let own = if log.killed {
                Ok(Vec::new())
            } else {
                why::ask(&model.control, only_findings)
            };
            let own = own.with_context(|| format!("{}: asking the model", self.node))?;
            lines.extend(own.into_iter().map(|line| match self.models.len() {
                1 => line,
                _ => format!("rnic{index}: {line}"),
            }));
        }
        Ok(lines)
    }

    pub fn show_logs(&self) {
        for log in &self.logs {
            let lines = log.recent.to_string();
            if !lines.is_empty() {
                say!("{}: the {} log ends with:", self.node, log.name);
                Stream::Stderr.send(lines);
            }
        }
    }
}

/// No word holds a NUL, so the guest can split these again without any quoting.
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
