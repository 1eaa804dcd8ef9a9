// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A kernel that the user has built. Only the host has its compilers, so `make` runs there.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{ensure, Context, Result};

use crate::{
    process::step,
    root::{Root, KERNEL},
    say,
};

/// The series of Linux that the driver supports, the oldest first.
pub const SERIES: &str = include_str!("../../kernel-series").trim_ascii();
const IMAGE: &str = "arch/x86/boot/bzImage";

/// What the driver and a guest's boot need, built in or as modules.
const NEEDED: &str = "RUST MODULES PCI_MSI IPV6 INFINIBAND_USER_ACCESS INFINIBAND_ADDR_TRANS \
    BLK_DEV_INITRD DEVTMPFS SERIAL_8250_CONSOLE VIRTIO_PCI VIRTIO_BLK VIRTIO_NET VIRTIO_CONSOLE \
    NET_9P_VIRTIO 9P_FS CONFIGFS_FS DEBUG_FS EROFS_FS HUGETLBFS OVERLAY_FS TMPFS";

#[derive(Clone)]
pub struct Tree {
    pub path: PathBuf,
    release: String,
}

impl Tree {
    pub fn open(path: &Path) -> Result<Self> {
        let read = |name| {
            fs::read_to_string(path.join(name))
                .context("neither `stock`, `debug`, nor a folder in which a kernel has been built")
        };
        let release = read("include/config/kernel.release")?.trim().to_owned();
        ensure!(
            is_listed(&release) || is_newer(&release),
            "it is Linux {release}, and rnic is made for {SERIES}"
        );
        let missing = missing_options(&read(".config")?);
        ensure!(
            missing.is_empty(),
            "it lacks {}; tools/lab/recipes/guest.config has all that a guest needs",
            missing.join(", ")
        );
        ensure!(path.join(IMAGE).exists(), "it has no {IMAGE}");
        Ok(Self {
            path: path.canonicalize()?,
            release,
        })
    }

    pub fn make(&self) -> Command {
        let mut make = Command::new("make");
        make.current_dir(&self.path);
        make
    }

    /// Leaves in [`KERNEL`] what a recipe would, but for the build tree.
    pub fn install(&self, root: &Root) -> Result<()> {
        if is_newer(&self.release) {
            say!(
                "rnic is made for Linux {SERIES}; trying {} all the same",
                self.release
            );
        }
        let kernel = root.path(KERNEL);
        fs::create_dir(&kernel)?;
        fs::copy(self.path.join(IMAGE), kernel.join("vmlinux"))?;
        fs::write(kernel.join("release"), &self.release)?;

        let what = "installing the kernel's modules";
        let mut make = self.make();
        make.env("INSTALL_MOD_PATH", kernel.join("usr"))
            .args(["INSTALL_MOD_STRIP=1", "CONFIG_MODULE_COMPRESS_ALL="])
            .args(["DEPMOD=true", "modules_install"]);
        step(what, &mut make)?;
        let mut depmod = root.command_in(KERNEL, "depmod");
        step(what, depmod.args(["--basedir=usr", &self.release]))
    }
}

fn series_of(release: &str) -> Vec<u32> {
    let numbers = release.split(['.', '-']).take(2);
    numbers.map_while(|number| number.parse().ok()).collect()
}

fn is_listed(release: &str) -> bool {
    SERIES
        .split(' ')
        .any(|own| series_of(own) == series_of(release))
}

fn is_newer(release: &str) -> bool {
    SERIES
        .split(' ')
        .all(|own| series_of(own) < series_of(release))
}

fn missing_options(config: &str) -> Vec<String> {
    let names = NEEDED.split(' ').map(|name| format!("CONFIG_{name}"));
    let set = config.lines().filter_map(|line| line.split_once('='));
    let set: Vec<_> = set.map(|(name, _)| name).collect();
    names.filter(|name| !set.contains(&&**name)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn series_compare_as_numbers() {
        let verdict = |release| (is_listed(release), is_newer(release));
        assert_eq!(verdict("7.3.8+deb13-amd64"), (true, false));
        assert_eq!(verdict("7.30.1"), (false, true));
        assert_eq!(verdict("10.0.0-rc1"), (false, true));
        assert_eq!([verdict("6.19.0"), verdict("")], [(false, false); 2]);
    }

    #[test]
    fn the_labs_own_options_are_enough() {
        let config = include_str!("../recipes/guest.config");
        assert_eq!(missing_options(config), [""; 0]);
        let config = config.replace("CONFIG_TMPFS=y", "# CONFIG_TMPFS is not set");
        assert_eq!(missing_options(&config), ["CONFIG_TMPFS"]);
    }
}
