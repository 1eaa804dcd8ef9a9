// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The Debian root in which everything is built and QEMU runs. An image of it is the guests' disk.

use std::{
    collections::BTreeSet,
    env,
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use nix::mount::{umount2, MntFlags};

use crate::{
    cache::{Cache, Entry},
    host,
    process::step,
    sandbox, say,
};

/// The checkout, read-only.
pub const SOURCE: &str = "/opt/rnic/src";
/// The kernel's cache entry, read-only.
pub const KERNEL: &str = "/opt/rnic/kernel";
/// What is built from this checkout.
pub const OUT: &str = "/opt/rnic/out";
/// The user's folder.
pub const SHARE: &str = "/share";
/// The folder that the lab shares with all guests, under the same name on both sides.
pub const RUN: &str = "/run/lab";
/// Holds the models' control sockets.
pub const CONTROL: &str = "/run/control";

const RECIPE: &str = concat!(
    include_str!("../recipes/tested.sh"),
    include_str!("../recipes/root.sh")
);

pub struct Root {
    /// The root as it is in the cache, with nothing mounted on it.
    pub base: Entry,
    /// With more packages: a whole root, and `layer`, which has only what differs.
    pub extended: Option<Entry>,
    mounted: PathBuf,
}

impl Root {
    /// The name of the entry that this version of the lab starts from.
    pub fn id() -> String {
        Cache::id("root", &[RECIPE])
    }

    pub fn prepare(cache: &Cache, packages: &[String]) -> Result<Self> {
        let base = cache.entry("root", &[RECIPE], |folder| {
            host::check_installation(folder)?;
            let mut command = Command::new("bash");
            command
                .args(["-c", RECIPE, "root.sh"])
                .args(host::mirror()?);
            step(
                "installing Debian",
                command.envs(host::apt_proxy()).current_dir(folder),
            )
        })?;
        let extended = (!packages.is_empty()).then(|| Self::extend(cache, &base, packages));
        let root = Self::mount(base, extended.transpose()?)?;
        sandbox::make_read_only(&root.mounted)?;
        if let Ok(warning) = fs::read_to_string(root.path("/etc/untested")) {
            say!("{}", warning.trim_end());
        }
        Ok(root)
    }

    fn extend(cache: &Cache, base: &Entry, packages: &[String]) -> Result<Entry> {
        let recipe = include_str!("../recipes/packages.sh");
        let layer = include_str!("../recipes/layer.sh");
        let packages = BTreeSet::from_iter(packages.iter().map(String::as_str));
        let inputs = Vec::from_iter(
            [recipe, layer, &base.id]
                .into_iter()
                .chain(packages.clone()),
        );
        cache.entry("packages", &inputs, |folder| {
            let what = "installing packages";
            let on_host = |part| {
                let mut bash = Command::new("bash");
                bash.args(["-c", layer, "-", part])
                    .arg(base.path.join("root"));
                step(what, bash.current_dir(folder))
            };
            on_host("copy")?;
            let (path, id) = (folder.into(), String::new());
            let root = Self::mount(base.clone(), Some(Entry { path, id }))?;
            let mut install = root.command("bash");
            install.args(["-c", recipe, "-"]).args(packages);
            step(what, install.envs(host::apt_proxy()))?;
            umount2(&root.mounted, MntFlags::MNT_DETACH)?;
            on_host("compare")
        })
    }

    fn mount(base: Entry, extended: Option<Entry>) -> Result<Self> {
        let mounted = base.path.with_file_name("mnt");
        fs::create_dir_all(&mounted)?;
        sandbox::bind(
            &extended.as_ref().unwrap_or(&base).path.join("root"),
            &mounted,
        )?;
        let root = Self {
            base,
            extended,
            mounted,
        };
        for folder in ["/tmp", "/var/tmp", "/run", "/root", "/opt/rnic"] {
            sandbox::tmpfs(&root.path(folder))?;
        }
        for shared in ["/dev", "/proc", "/sys", "/etc/resolv.conf", "/etc/hosts"] {
            if Path::new(shared).exists() && root.path(shared).exists() {
                sandbox::bind(Path::new(shared), &root.path(shared))?;
            }
        }
        Ok(root)
    }

    /// The lab's path for the path `inner` of the root.
    pub fn path(&self, inner: &str) -> PathBuf {
        self.mounted.join(inner.trim_start_matches('/'))
    }

    /// Mounts a folder of the host at a fixed path, so that no path of the user's needs quoting.
    pub fn bind_writable(&self, folder: &Path, inner: &str) -> Result<()> {
        fs::create_dir_all(self.path(inner))?;
        sandbox::bind(folder, &self.path(inner))
    }

    pub fn bind(&self, folder: &Path, inner: &str) -> Result<()> {
        self.bind_writable(folder, inner)?;
        sandbox::make_read_only(&self.path(inner))
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        self.command_in("/", program)
    }

    /// A command in the root. Of the host's environment it gets only what cannot change a build.
    pub fn command_in(&self, directory: &str, program: impl AsRef<OsStr>) -> Command {
        let passed = [
            "TERM",
            "http_proxy",
            "https_proxy",
            "no_proxy",
            "RNIC_LAB_SNAPSHOT",
        ];
        let mut command = Command::new("unshare");
        command
            .env_clear()
            .envs(env::vars_os().filter(|(name, _)| passed.iter().any(|p| name == p)))
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
            .env("HOME", "/root")
            .env("LANG", "C.UTF-8")
            .env("KDIR", format!("{KERNEL}/build"))
            .env("RDMA_CORE_SRC", "/usr/src/rdma-core")
            .env("CARGO_HOME", format!("{OUT}/cargo"))
            .env("CARGO_TARGET_DIR", format!("{OUT}/target"))
            .arg("--root")
            .arg(&self.mounted)
            .args(["--wd", directory, "--"])
            .arg(program);
        command
    }

    /// Fills `folder`, which is mounted at `inner` meanwhile. `recipe` is a script and its arguments.
    pub fn run_recipe(
        &self,
        what: &str,
        folder: &Path,
        inner: &str,
        recipe: &[&str],
    ) -> Result<()> {
        self.bind_writable(folder, inner)?;
        step(
            what,
            self.command_in(inner, "bash")
                .envs(host::apt_proxy())
                .args(["-c", recipe[0], "-"])
                .args(&recipe[1..]),
        )?;
        Ok(umount2(&self.path(inner), MntFlags::MNT_DETACH)?)
    }
}
