// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The cache as one file, for a CI job or a machine that cannot reach Debian.

use std::{fs, path::Path, process::Command};

use anyhow::{ensure, Context, Result};

use crate::{
    cache::{lock, Cache},
    process::{require, step},
};

/// These are soon made again from the others, or hold only for this host.
const LEFT_OUT: [&str; 3] = ["disk-", "boot-", "kvm-"];

fn tar() -> Result<Command> {
    require("zstd", "zstd")?;
    let mut tar = Command::new("tar");
    tar.args([
        "--use-compress-program=zstd -T0",
        "--force-local",
        "--numeric-owner",
    ]);
    Ok(tar)
}

fn names(cache: &Cache) -> Result<Vec<String>> {
    let name = |path: &Path| Some(path.file_name()?.to_str()?.to_owned());
    let names = cache.entries()?.into_iter().filter_map(|path| name(&path));
    Ok(names
        .filter(|name| !LEFT_OUT.iter().any(|start| name.starts_with(start)))
        .collect())
}

/// `root` names the entry without which the rest is of no use. An old file is replaced at the end.
pub fn export(cache: &Cache, root: &str, file: &Path) -> Result<()> {
    let names = names(cache)?;
    ensure!(
        names.iter().any(|name| name == root),
        "the cache has no lab yet; `tools/rnic-lab run -- true` makes one"
    );
    let mut new = tempfile::Builder::new();
    new.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    let new = new.tempfile_in(std::path::absolute(file)?.with_file_name(""))?;
    let mut tar = tar()?;
    tar.args(["--create", "--file"]).arg(new.path());
    step(
        "exporting the cache",
        tar.arg("--directory").arg(&cache.path).args(names),
    )?;
    new.persist(file)?;
    Ok(())
}

/// Adds the file's entries, once all of it has been read.
pub fn import(cache: &Cache, root: &str, file: &Path) -> Result<()> {
    let staging = cache.path.join(Cache::id("import", &[]));
    let _lock = lock(&staging.with_extension("lock"))?;
    let staging = staging.with_extension("partial");
    if staging.exists() {
        fs::remove_dir_all(&staging)?;
    }
    fs::create_dir(&staging)?;
    let imported = unpack(root, file, &staging).and_then(|names| {
        names.into_iter().try_for_each(|name| {
            let from = staging.join(&name);
            cache
                .entry_named(name, |to| Ok(fs::rename(from, to)?))
                .map(drop)
        })
    });
    fs::remove_dir_all(&staging)?;
    imported.with_context(|| file.display().to_string())
}

fn unpack(root: &str, file: &Path, folder: &Path) -> Result<Vec<String>> {
    let mut tar = tar()?;
    tar.args(["--extract", "--file"]).arg(file);
    let unpacked = step("importing the cache", tar.arg("--directory").arg(folder));
    unpacked.context("it is damaged, or no exported cache")?;
    let names = names(&Cache::at(folder)?)?;
    ensure!(
        names.iter().any(|name| name == root),
        "it is no cache of this version of the lab"
    );
    Ok(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(folder: &Path, names: &[&str]) -> Result<Cache> {
        let cache = Cache::at(folder)?;
        let noise = Vec::from_iter((0..9999u32).flat_map(|n| n.pow(2).to_le_bytes()));
        for name in names {
            cache.entry(name, &[], |path| Ok(fs::write(path.join("file"), &noise)?))?;
        }
        Ok(cache)
    }

    #[test]
    fn a_whole_file_adds_its_entries_and_any_other_nothing() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let (file, root) = (folder.path().join("-a: b,c"), Cache::id("root", &[]));
        let from = filled(&folder.path().join("from"), &["root", "kernel", "disk"])?;
        let to = filled(&folder.path().join("to"), &["old"])?;
        assert!(export(&to, &root, &file).is_err() && !file.exists());
        export(&from, &root, &file)?;

        let (whole, before) = (fs::read(&file)?, to.entries()?);
        let mut changed = whole.clone();
        changed[whole.len() / 2] ^= 1;
        for bytes in [&changed[..], &whole[..whole.len() - 2], b"", b"some text"] {
            fs::write(&file, bytes)?;
            assert!(import(&to, &root, &file).is_err());
        }
        fs::write(&file, whole)?;
        assert!(import(&to, &Cache::id("root", &["newer"]), &file).is_err());
        assert_eq!(to.entries()?, before);

        import(&to, &root, &file)?;
        assert_eq!(
            names(&to)?,
            ["kernel", "old", "root"].map(|name| Cache::id(name, &[]))
        );
        let contents = |cache: &Cache| fs::read(cache.path.join(&root).join("file"));
        assert_eq!(contents(&to)?, contents(&from)?);
        Ok(())
    }
}
