// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Builds the checkout: the modules and the guests' programs in the root, the model on the host.
//!
//! Labs of one checkout share the build folder. Each product has a lock of its own, so a lab waits
//! only for what it needs.

use std::{
    fs::{self, File},
    os::unix::fs::{symlink, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use nix::fcntl::Flock;

use crate::{
    cache::{self, key},
    kernel::Kernel,
    process::{both, step},
    root::{Root, KERNEL, OUT, SOURCE},
};

/// Holds what the guests see as `/opt/rnic`. Each run has a copy, which later builds leave alone.
pub const STAGE: &str = "/run/stage";

/// Where [`OUT`] is in the checkout.
const BUILD_FOLDER: &str = "tools/target/lab";

/// What no module is made from, in the checkout's top folder. `tools/ktest` is listed by itself.
const NO_SOURCES: [&str; 7] = [
    ".ci",
    ".git",
    "Documentation",
    "LICENSES",
    "Makefile",
    "README.md",
    "tools",
];

/// The root's cargo lacks the user's registry settings, so it uses crates that the host's vendored.
const CARGO_CONFIG: &str = "\
[source.crates-io]
replace-with = 'vendor'
[source.vendor]
directory = 'cargo/vendor'
";

/// Builds the model on the host, and returns its program.
pub fn build_model() -> Result<PathBuf> {
    let _lock = lock("model")?;
    let mut cargo = host_cargo()?;
    cargo.args([
        "build",
        "--release",
        "--package=rnic-model",
        "--target-dir=target",
    ]);
    step("building rnic-model", &mut cargo)?;
    Ok(checkout()?.join("tools/target/release/rnic-model"))
}

fn checkout() -> Result<PathBuf> {
    let lab = Path::new(env!("CARGO_MANIFEST_DIR"));
    Ok(lab.join("../..").canonicalize()?)
}

fn build_folder() -> Result<PathBuf> {
    let folder = checkout()?.join(BUILD_FOLDER);
    fs::create_dir_all(&folder)?;
    Ok(folder)
}

/// Hold it until the product has been copied, or another lab's build may replace that midway.
fn lock(product: &str) -> Result<Flock<File>> {
    cache::lock(&build_folder()?.join(format!("{product}.lock")))
}

fn host_cargo() -> Result<Command> {
    let mut cargo = Command::new("cargo");
    cargo.current_dir(checkout()?.join("tools"));
    Ok(cargo)
}

pub struct Builder<'a> {
    root: &'a Root,
    checkout: PathBuf,
    bin: PathBuf,
}

impl<'a> Builder<'a> {
    /// Mounts the checkout and its build folder in the root.
    pub fn open(root: &'a Root) -> Result<Self> {
        let (checkout, bin) = (checkout()?, root.path(STAGE).join("bin"));
        root.bind(&checkout, SOURCE)?;
        root.bind_writable(&build_folder()?, OUT)?;
        fs::create_dir_all(&bin)?;
        fs::create_dir(bin.with_file_name("src"))?;
        Ok(Self {
            root,
            checkout,
            bin,
        })
    }

    /// Puts the test programs in [`STAGE`], and with `rnic` the provider.
    pub fn stage_programs(&self, rnic: bool) -> Result<()> {
        let bin = &self.bin;
        for script in ["rnic-node", "rnic-restart"] {
            fs::copy(
                self.checkout.join("tools/lab/guest").join(script),
                bin.join(script),
            )?;
        }
        // Under this name the relays of `guest/init` escape a command's `killall dd`.
        symlink("/usr/bin/dd", bin.with_file_name("lab-relay"))?;
        let _lock = lock("crates")?;
        for file in fs::read_dir(self.guest_crate("rnic-verbs-tests")?)? {
            let file = file?;
            let metadata = file.metadata()?;
            let executable = metadata.is_file() && metadata.permissions().mode() & 0o100 != 0;
            if executable && file.path().extension().is_none() {
                fs::copy(file.path(), bin.join(file.file_name()))?;
            }
        }
        if rnic {
            let built = self.guest_crate("rnic-provider")?;
            fs::copy(
                built.join("librnic_provider.so"),
                bin.with_file_name("librnic-rdmav34.so"),
            )?;
        }
        Ok(())
    }

    /// Puts the kernel's options and its test module in [`STAGE`], and with `rnic` the driver.
    pub fn stage_modules(&self, kernel: &Kernel, rnic: bool) -> Result<()> {
        fs::copy(kernel.config(self.root), self.bin.with_file_name("config"))?;
        let driver = || rnic.then(|| self.stage_module(kernel, "rnic", ""));
        let tests = || self.stage_module(kernel, "rnic_ktest", "tools/ktest");
        both(|| driver().unwrap_or(Ok(())), tests)
    }

    /// Puts the rnic-ctl that was built with `model` in [`STAGE`].
    pub fn stage_control(&self, model: &Path) -> Result<()> {
        let _lock = lock("model")?;
        fs::copy(model.with_file_name("rnic-ctl"), self.bin.join("rnic-ctl"))?;
        Ok(())
    }

    /// Gives the root's cargo every crate that the workspace uses.
    pub fn vendor(&self) -> Result<()> {
        let home = self.root.path(OUT).join("cargo");
        let _lock = lock("vendor")?;
        let lock_file = fs::read(self.checkout.join("tools/Cargo.lock"))?;
        unless_current(&home, &key(&[lock_file]), || {
            fs::write(home.join("config.toml"), CARGO_CONFIG)?;
            let mut cargo = host_cargo()?;
            cargo.args(["vendor", "--respect-source-config", "--versioned-dirs"]);
            step("fetching crates", cargo.arg(home.join("vendor")))
        })
    }

    /// Builds a crate against the guests' libraries, and returns the folder of the results.
    fn guest_crate(&self, name: &str) -> Result<PathBuf> {
        self.vendor()?;
        // The kernel takes longer, and so goes first.
        let mut cargo = self.root.command_in(&format!("{SOURCE}/tools"), "nice");
        cargo.args([
            "-5",
            "cargo",
            "build",
            "--release",
            "--frozen",
            "--package",
            name,
        ]);
        step(&format!("building {name}"), &mut cargo)?;
        Ok(self.root.path(OUT).join("target/release"))
    }

    fn stage_module(&self, kernel: &Kernel, name: &str, folder: &str) -> Result<()> {
        let source = format!("{SOURCE}/{folder}");
        let source = source.trim_end_matches('/');
        let out = format!("{OUT}/{}/{name}", kernel.id);
        let what = format!("building {name}.ko");
        let _lock = lock(&format!("{}-{name}", kernel.id))?;
        let build = |mut make: Command, source: &Path, out: &Path| {
            make.arg(format!("M={}", source.display()))
                .arg(format!("MO={}", out.display()))
                .args(["CONFIG_INFINIBAND_RNIC=m", "-j2", "modules"]);
            step(&what, &mut make)
        };
        if let Some(tree) = &kernel.tree {
            build(tree.make(), &self.root.path(source), &self.root.path(&out))?;
        } else {
            // Kbuild takes seconds to find that there is nothing to do. A module of `tools/` may
            // use the driver's files too.
            let mut files = Vec::new();
            list_files(&self.checkout, &mut files)?;
            list_files(&self.checkout.join(folder), &mut files)?;
            files.sort();
            unless_current(&self.root.path(&out), &key(&files), || {
                let make = self.root.command_in(&format!("{KERNEL}/build"), "make");
                build(make, source.as_ref(), out.as_ref())
            })?;
        }
        let mut strip = self.root.command_in(&out, "strip");
        strip.args(["--strip-debug", &format!("{name}.ko"), "-o"]);
        step(&what, strip.arg(format!("{STAGE}/{name}.ko")))
    }
}

/// Calls `make` unless it last filled `folder` for the same `key`.
fn unless_current(folder: &Path, key: &str, make: impl FnOnce() -> Result<()>) -> Result<()> {
    let stamp = folder.join("stamp");
    if fs::read_to_string(&stamp).is_ok_and(|old| old == key) {
        return Ok(());
    }
    fs::create_dir_all(folder)?;
    fs::write(&stamp, "")?;
    make()?;
    Ok(fs::write(stamp, key)?)
}

/// Lists each file that a module can be made from, with the time of its last change.
fn list_files(folder: &Path, files: &mut Vec<String>) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if NO_SOURCES.iter().any(|name| entry.file_name() == *name) {
            continue;
        }
        let metadata = entry.metadata()?;
        if metadata.is_dir() {
            list_files(&entry.path(), files)?;
        } else {
            let changed = (metadata.ctime(), metadata.ctime_nsec());
            files.push(format!("{:?} {changed:?}", entry.path()));
        }
    }
    Ok(())
}
