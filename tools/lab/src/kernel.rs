// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The guests' kernel, and the images that boot it.

use std::{fs, path::PathBuf};

use anyhow::Result;

use crate::{
    cache::{key, Cache},
    root::{self, Root},
    tree::{Tree, SERIES},
};

/// Holds `root.erofs`.
pub const DISK: &str = "/opt/rnic/disk";
/// The same for the packages that the user has added.
pub const LAYER: &str = "/opt/rnic/layer";
/// Holds `modules.erofs` and `initramfs`.
pub const BOOT: &str = "/opt/rnic/boot";

#[derive(Clone)]
pub enum Flavour {
    /// Debian's own kernel, of the latest series that is supported.
    Stock,
    /// The same source with KASAN, lockdep, kmemleak, DMA debugging and fault injection.
    Debug,
    Own(Tree),
}

impl Flavour {
    pub fn parse(word: PathBuf) -> Result<Self> {
        match word.to_str() {
            Some("stock") => Ok(Self::Stock),
            Some("debug") => Ok(Self::Debug),
            _ => Tree::open(&word).map(Self::Own),
        }
    }
}

pub struct Kernel {
    /// Part of the cache keys and folder names of what is built for this kernel.
    pub id: String,
    /// The user's tree. It may change, so nothing that is made from it is cached.
    pub tree: Option<Tree>,
}

impl Kernel {
    /// Makes the kernel if need be, and mounts it in the root.
    pub fn prepare(cache: &Cache, root: &Root, flavour: &Flavour) -> Result<Self> {
        let make = |what, recipe: &[&str], source: &str| {
            cache.entry("kernel", &[recipe, &[source]].concat(), |folder| {
                root.run_recipe(what, folder, root::KERNEL, recipe)
            })
        };
        let stock = || {
            // Of the root's packages only the compilers matter to the kernel.
            let toolchain = fs::read_to_string(root.path("/etc/toolchain"))?;
            let series = SERIES.rsplit(' ').next().unwrap_or_default();
            let recipe = [include_str!("../recipes/stock-kernel.sh"), series];
            make("preparing the kernel", &recipe, &toolchain)
        };
        let entry = match flavour {
            Flavour::Stock => stock()?,
            Flavour::Debug => {
                let stock = stock()?;
                root.bind(&stock.path, "/opt/rnic/stock")?;
                let recipe = [
                    include_str!("../recipes/debug-kernel.sh"),
                    include_str!("../recipes/guest.config"),
                    include_str!("../recipes/debug.config"),
                ];
                make("building the debug kernel", &recipe, &stock.id)?
            }
            Flavour::Own(tree) => {
                tree.install(root)?;
                return Ok(Self {
                    id: format!("tree-{}", key(&[tree.path.as_os_str().as_encoded_bytes()])),
                    tree: Some(tree.clone()),
                });
            }
        };
        root.bind(&entry.path, root::KERNEL)?;
        Ok(Self {
            id: entry.id,
            tree: None,
        })
    }

    /// Makes the images if need be, and mounts them in the root.
    pub fn prepare_images(&self, cache: &Cache, root: &Root) -> Result<()> {
        let cached = |name, inner, source, recipe| {
            let what = format!("making the {name} image");
            let entry = cache.entry(name, &[recipe, source], |folder| {
                root.run_recipe(&what, folder, inner, &[recipe])
            })?;
            root.bind(&entry.path, inner)
        };
        let disk = include_str!("../recipes/disk.sh");
        root.bind(&root.base.path.join("root"), "/opt/rnic/root")?;
        cached("disk", DISK, &root.base.id, disk)?;
        if let Some(extended) = &root.extended {
            root.bind(&extended.path.join("layer"), "/opt/rnic/root")?;
            cached("disk", LAYER, &extended.id, disk)?;
        }
        let boot = include_str!("../recipes/boot.sh");
        match self.tree {
            Some(_) => root.run_recipe("making the boot image", &root.path(BOOT), BOOT, &[boot]),
            None => cached("boot", BOOT, &self.id, boot),
        }
    }
}
