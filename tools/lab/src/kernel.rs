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
    /// For `exec`, whose command may need no kernel.
    None,
}

impl Flavour {
    pub fn parse(word: PathBuf) -> Result<Self> {
        match word.to_str() {
            Some("stock") => Ok(Self::Stock),
            Some("debug") => Ok(Self::Debug),
            Some("none") => Ok(Self::None),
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
            let recipe = concat!(
                include_str!("../recipes/tested.sh"),
                include_str!("../recipes/stock-kernel.sh")
            );
            make("preparing the kernel", &[recipe, series], &toolchain)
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
            Flavour::None => {
                let (id, tree) = (String::new(), None);
                return Ok(Self { id, tree });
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

    /// The options that it was built with.
    pub fn config(&self, root: &Root) -> PathBuf {
        let own = self.tree.as_ref().map(|tree| tree.path.clone());
        own.unwrap_or_else(|| root.path(root::KERNEL).join("build"))
            .join(".config")
    }

    /// Makes what boots the kernel if need be, and mounts it in the root.
    pub fn prepare_boot(&self, cache: &Cache, root: &Root) -> Result<()> {
        let boot = include_str!("../recipes/boot.sh");
        match self.tree {
            Some(_) => root.run_recipe("making the boot image", &root.path(BOOT), BOOT, &[boot]),
            None => prepare_image(cache, root, "boot", BOOT, [boot, &self.id]),
        }
    }
}

/// Makes the guests' disks if need be, and mounts them in the root.
pub fn prepare_disks(cache: &Cache, root: &Root) -> Result<()> {
    let disk = include_str!("../recipes/disk.sh");
    root.bind(&root.base.path.join("root"), "/opt/rnic/root")?;
    prepare_image(cache, root, "disk", DISK, [disk, &root.base.id])?;
    if let Some(extended) = &root.extended {
        root.bind(&extended.path.join("layer"), "/opt/rnic/root")?;
        prepare_image(cache, root, "disk", LAYER, [disk, &extended.id])?;
    }
    Ok(())
}

/// `inputs` are the recipe, and the id of what the image is made from.
fn prepare_image(
    cache: &Cache,
    root: &Root,
    name: &str,
    inner: &str,
    inputs: [&str; 2],
) -> Result<()> {
    let what = format!("making the {name} image");
    let entry = cache.entry(name, &inputs, |folder| {
        root.run_recipe(&what, folder, inner, &inputs[..1])
    })?;
    root.bind(&entry.path, inner)
}
