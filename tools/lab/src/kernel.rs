// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The guests' kernel, and the images that boot it.

use std::fs;

use anyhow::Result;
use clap::ValueEnum;

use crate::{
    cache::{Cache, Entry},
    root::{self, Root},
};

/// Holds `root.erofs`.
pub const DISK: &str = "/opt/rnic/disk";
/// Holds `modules.erofs` and `initramfs`.
pub const BOOT: &str = "/opt/rnic/boot";

#[derive(Clone, Copy, ValueEnum)]
pub enum Flavour {
    /// Debian's own Linux 7.3
    Stock,
    /// The same source with KASAN, lockdep, kmemleak, DMA debugging and fault injection
    Debug,
}

pub struct Kernel(pub Entry);

impl Kernel {
    /// Makes the kernel if need be, and shows it in the root.
    pub fn prepare(cache: &Cache, root: &Root, flavour: Flavour) -> Result<Self> {
        // Of the root's packages only the compilers matter to the kernel.
        let toolchain = fs::read_to_string(root.path("/etc/toolchain"))?;
        let make = |what, recipe: &[&str], source: &str| {
            cache.entry("kernel", &[recipe, &[source]].concat(), |folder| {
                root.cook(what, folder, root::KERNEL, recipe)
            })
        };
        let recipe = [include_str!("../recipes/stock-kernel.sh")];
        let stock = make("preparing the kernel", &recipe, &toolchain)?;
        let entry = match flavour {
            Flavour::Stock => stock,
            Flavour::Debug => {
                root.bind(&stock.path, "/opt/rnic/stock")?;
                let recipe = [
                    include_str!("../recipes/debug-kernel.sh"),
                    include_str!("../recipes/guest.config"),
                    include_str!("../recipes/debug.config"),
                ];
                make("building the debug kernel", &recipe, &stock.id)?
            }
        };
        root.bind(&entry.path, root::KERNEL)?;
        Ok(Self(entry))
    }

    /// Makes the images if need be, and shows them in the root.
    pub fn prepare_images(&self, cache: &Cache, root: &Root) -> Result<()> {
        root.bind(&root.entry.path.join("root"), "/opt/rnic/root")?;
        for (name, inner, source, recipe) in [
            (
                "disk",
                DISK,
                &root.entry,
                include_str!("../recipes/disk.sh"),
            ),
            ("boot", BOOT, &self.0, include_str!("../recipes/boot.sh")),
        ] {
            let entry = cache.entry(name, &[recipe, &source.id], |folder| {
                root.cook(
                    &format!("making the {name} image"),
                    folder,
                    inner,
                    &[recipe],
                )
            })?;
            root.bind(&entry.path, inner)?;
        }
        Ok(())
    }
}
