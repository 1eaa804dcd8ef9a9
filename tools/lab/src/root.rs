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

use anyhow::{Context, Result};
use nix::mount::{umount2, MntFlags};

use crate::{
    cache::{Cache, Entry},
    process::{self, step},
    sandbox,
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

const RECIPE: &str = include_str!("../recipes/root.sh");

pub struct Root {
    /// The root as it is in the cache, with nothing mounted on it.
    pub entry: Entry,
    mounted: PathBuf,
}

impl Root {
    pub fn prepare(cache: &Cache, packages: &[String]) -> Result<Self> {
        let mut entry = cache.entry("root", &[RECIPE], |folder| {
            process::require("apt-get", "apt")?;
            process::require("perl", "perl")?;
            let mut command = Command::new("bash");
            command.args(["-c", RECIPE, "root.sh", &mirror()?]);
            step("installing Debian", command.current_dir(folder))
        })?;

        if !packages.is_empty() {
            entry = Self::extend(cache, &entry, packages)?;
        }
        let root = Self::mount(entry)?;
        sandbox::make_read_only(&root.mounted)?;
        Ok(root)
    }

    /// A copy of `base` with more packages.
    fn extend(cache: &Cache, base: &Entry, packages: &[String]) -> Result<Entry> {
        let recipe = include_str!("../recipes/packages.sh");
        let packages = BTreeSet::from_iter(packages.iter().map(String::as_str));
        let inputs = Vec::from_iter([recipe, &base.id].into_iter().chain(packages.clone()));
        cache.entry("root", &inputs, |folder| {
            let what = "installing packages";
            let mut copy = Command::new("cp");
            copy.args(["--archive", "--reflink=auto"])
                .arg(base.path.join("root"));
            step(what, copy.arg(folder))?;
            let root = Self::mount(Entry {
                path: folder.into(),
                id: String::new(),
            })?;
            step(
                what,
                root.command("bash")
                    .args(["-c", recipe, "-"])
                    .args(packages),
            )?;
            umount2(&root.mounted, MntFlags::MNT_DETACH)?;
            step(what, Command::new("chown").args(["-Rh", "0:0"]).arg(folder))
        })
    }

    fn mount(entry: Entry) -> Result<Self> {
        let mounted = entry.path.with_file_name("mnt");
        fs::create_dir_all(&mounted)?;
        sandbox::bind(&entry.path.join("root"), &mounted)?;
        let root = Self { entry, mounted };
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
        let passed = ["TERM", "http_proxy", "https_proxy", "no_proxy"];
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
                .args(["-c", recipe[0], "-"])
                .args(&recipe[1..]),
        )?;
        Ok(umount2(&self.path(inner), MntFlags::MNT_DETACH)?)
    }
}

fn mirror() -> Result<String> {
    if let Ok(mirror) = env::var("RNIC_LAB_MIRROR") {
        return Ok(mirror);
    }
    let format = "$(REPO_URI) $(RELEASE)";
    let sources = Command::new("apt-get")
        .args(["indextargets", "--no-release-info", "--format", format])
        .output()?;
    let mirror = debian_mirror(&String::from_utf8_lossy(&sources.stdout)).map(str::to_owned);
    mirror.context("apt's sources name no Debian mirror; set RNIC_LAB_MIRROR to the URL of one")
}

/// Picks Debian's own archive from lines of a URL and a suite.
fn debian_mirror(sources: &str) -> Option<&str> {
    let suites = [
        "bullseye", "bookworm", "trixie", "forky", "sid", "stable", "testing", "unstable",
    ];
    let sources = sources.lines().filter_map(|line| line.split_once(' '));
    let sources: Vec<_> = sources.collect();
    // Other vendors name their suites after Debian's too, but seldom have its updates.
    let has_updates = |url, suite| sources.contains(&(url, &format!("{suite}-updates")));
    sources
        .iter()
        .filter(|(_, suite)| suites.contains(suite))
        .min_by_key(|&&(url, suite)| (!has_updates(url, suite), !url.ends_with("/debian/")))
        .filter(|&&(url, suite)| has_updates(url, suite) || url.ends_with("/debian/"))
        .map(|&(url, _)| url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mirror_is_debians_and_not_a_vendors() {
        let vendor = "https://vendor.example/linux/debian/ bookworm\n";
        let debian = "http://mirror.example/d/ bookworm\nhttp://mirror.example/d/ bookworm-updates";
        let both = format!("{vendor}{debian}");
        assert_eq!(debian_mirror(&both), Some("http://mirror.example/d/"));
        assert_eq!(debian_mirror("http://mirror.example/ubuntu/ noble"), None);
        assert_eq!(debian_mirror("http://vendor.example/apt/ stable"), None);
    }
}
