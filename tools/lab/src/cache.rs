// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What takes long to make is kept outside the checkout, under a key of what it was made from.

use std::{
    env,
    fs::{self, File},
    hash::Hasher,
    path::{self, Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{ensure, Context, Result};
use nix::fcntl::{Flock, FlockArg};

use crate::{output::Stream, say};

pub struct Cache {
    pub path: PathBuf,
    /// Every lab holds this shared, so that `clear` can tell whether it is alone.
    in_use: Flock<File>,
}

/// An entry that no lab has used for so long is deleted.
const MAX_IDLE: Duration = Duration::from_secs(30 * 24 * 3600);

/// A finished folder of the cache. It never changes.
#[derive(Clone)]
pub struct Entry {
    pub path: PathBuf,
    /// The name with the key, for the keys of what is made from this entry.
    pub id: String,
}

impl Cache {
    pub fn open() -> Result<Self> {
        let folder = |name| {
            env::var_os(name)
                .filter(|v| !v.is_empty())
                .map(PathBuf::from)
        };
        let path = folder("RNIC_LAB_CACHE")
            .or_else(|| Some(folder("XDG_CACHE_HOME")?.join("rnic-lab")))
            .or_else(|| Some(folder("HOME")?.join(".cache/rnic-lab")))
            .context("neither RNIC_LAB_CACHE nor HOME is set")?;
        Self::at(&path)
    }

    pub fn at(path: &Path) -> Result<Self> {
        fs::create_dir_all(path).with_context(|| format!("making {}", path.display()))?;
        let in_use = Flock::lock(File::create(path.join("in-use"))?, FlockArg::LockShared);
        Ok(Self {
            path: path::absolute(path)?,
            in_use: in_use.map_err(|(_, errno)| errno)?,
        })
    }

    /// What the lab has put here. The user may have named a folder that holds other things too.
    fn contents(&self) -> Result<Vec<PathBuf>> {
        let has_key = |path: &PathBuf| {
            let stem = path.file_stem().unwrap_or_default().to_string_lossy();
            stem.split_once('-').is_some_and(|(_, key)| {
                key.len() == 16 && key.chars().all(|c| c.is_ascii_hexdigit())
            })
        };
        let paths = fs::read_dir(&self.path)?.map(|entry| Ok(entry?.path()));
        let mut paths = paths.collect::<Result<Vec<_>>>()?;
        paths.retain(has_key);
        paths.sort();
        Ok(paths)
    }

    /// The entries that are complete.
    pub fn entries(&self) -> Result<Vec<PathBuf>> {
        let mut entries = self.contents()?;
        entries.retain(|path| path.is_dir() && path.extension().is_none());
        Ok(entries)
    }

    pub fn show(&self) -> Result<()> {
        let mut entries = self.contents()?;
        entries.retain(|path| path.is_dir());
        // A file that packages share with the root counts for whichever comes first.
        entries.reverse();
        if entries.is_empty() {
            Stream::Stdout.send(format!("{} is empty\n", self.path.display()));
        } else {
            let du = Command::new("du").arg("-shc").args(entries).output()?;
            Stream::Stdout.send(du.stdout);
            Stream::Stderr.send(du.stderr);
            ensure!(du.status.success(), "du failed");
        }
        Ok(())
    }

    pub fn clear(&self) -> Result<()> {
        let alone = self.in_use.relock(FlockArg::LockExclusiveNonblock);
        ensure!(alone.is_ok(), "another lab is using the cache");
        for path in self.contents()? {
            if path.is_dir() {
                delete(&path)?;
            } else if path.exists() {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }

    /// Deletes the folders that have long been idle. Call it once this lab has its own entries.
    pub fn prune(&self) -> Result<()> {
        for path in self.contents()?.into_iter().filter(|path| path.is_dir()) {
            let stamp = File::options()
                .create(true)
                .append(true)
                .open(path.with_extension("lock"))?;
            let idle = stamp.metadata()?.modified()?.elapsed().unwrap_or_default();
            let unused =
                (idle > MAX_IDLE).then(|| Flock::lock(stamp, FlockArg::LockExclusiveNonblock));
            if matches!(unused, Some(Ok(_))) && path.exists() {
                say!(
                    "deleting {}, which no lab has used for 30 days",
                    path.display()
                );
                delete(&path)?;
            }
        }
        Ok(())
    }

    pub fn id(name: &str, inputs: &[&str]) -> String {
        format!("{name}-{}", key(inputs))
    }

    /// Returns the entry made from `inputs`. If there is none, `make` fills an empty folder,
    /// which becomes the entry only once it is complete.
    pub fn entry(
        &self,
        name: &str,
        inputs: &[&str],
        make: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<Entry> {
        self.entry_named(Self::id(name, inputs), make)
    }

    pub fn entry_named(&self, id: String, make: impl FnOnce(&Path) -> Result<()>) -> Result<Entry> {
        let path = self.path.join(&id);
        // The lock's time is that of the last use.
        fs::write(path.with_extension("lock"), "")?;
        if !path.exists() {
            let _lock = lock(&path.with_extension("lock"))?;
            if !path.exists() {
                let partial = path.with_extension("partial");
                if partial.exists() {
                    fs::remove_dir_all(&partial)?;
                }
                fs::create_dir(&partial)?;
                make(&partial)?;
                nix::unistd::syncfs(File::open(&partial)?)?;
                fs::rename(&partial, &path)?;
            }
        }
        Ok(Entry { path, id })
    }
}

/// If this is interrupted, what is left does not pass for a whole entry.
fn delete(folder: &Path) -> Result<()> {
    let deleting = folder.with_extension("deleting");
    if deleting != folder && deleting.exists() {
        fs::remove_dir_all(&deleting)?;
    }
    fs::rename(folder, &deleting)?;
    Ok(fs::remove_dir_all(deleting)?)
}

/// A digest that is the same with every compiler.
pub fn key(inputs: &[impl AsRef<[u8]>]) -> String {
    let mut hasher = fnv::FnvHasher::default();
    for input in inputs.iter().map(AsRef::as_ref) {
        hasher.write(&input.len().to_le_bytes());
        hasher.write(input);
    }
    format!("{:016x}", hasher.finish())
}

/// Excludes other labs until the result is dropped.
pub fn lock(path: &Path) -> Result<Flock<File>> {
    let file = File::create(path).with_context(|| format!("making {}", path.display()))?;
    Flock::lock(file, FlockArg::LockExclusiveNonblock)
        .or_else(|(file, _)| {
            say!("waiting for another lab, which holds {}", path.display());
            Flock::lock(file, FlockArg::LockExclusive)
        })
        .map_err(|(_, errno)| errno.into())
}

#[cfg(test)]
mod tests {
    use std::{
        sync::atomic::{AtomicUsize, Ordering::Relaxed},
        thread,
        time::SystemTime,
    };

    use anyhow::bail;

    use super::*;

    #[test]
    fn a_failed_attempt_leaves_nothing_in_the_entry() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let cache = Cache::at(folder.path())?;
        let failed = cache.entry("e", &[], |path| {
            fs::write(path.join("half"), "")?;
            bail!("interrupted")
        });
        assert!(failed.is_err());
        let entry = cache.entry("e", &[], |path| Ok(fs::write(path.join("whole"), "")?))?;
        assert!(entry.path.join("whole").exists() && !entry.path.join("half").exists());
        Ok(())
    }

    #[test]
    fn clearing_spares_other_files_and_other_labs() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let foreign = folder.path().join("my-notes");
        fs::create_dir(&foreign)?;
        let (cache, other) = (Cache::at(folder.path())?, Cache::at(folder.path())?);
        let entry = cache.entry("e", &[], |_| Ok(()))?;
        assert!(cache.clear().is_err() && entry.path.exists());
        drop(other);
        cache.clear()?;
        assert!(cache.contents()?.is_empty() && !entry.path.exists() && foreign.exists());
        Ok(())
    }

    #[test]
    fn only_what_has_long_been_idle_is_pruned() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let cache = Cache::at(folder.path())?;
        let aged = |name, days: u64| {
            let path = cache.entry(name, &[], |_| Ok(()))?.path;
            let then = SystemTime::now() - Duration::from_secs(days * 24 * 3600);
            File::create(path.with_extension("lock"))?.set_modified(then)?;
            anyhow::Ok(path)
        };
        let (_old, young, used) = (aged("a", 31)?, aged("b", 29)?, aged("c", 31)?);
        cache.entry("c", &[], |_| bail!("it is there"))?;
        cache.prune()?;
        assert_eq!(cache.entries()?, [young, used]);
        Ok(())
    }

    #[test]
    fn an_entry_is_made_once_for_each_key() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let cache = Cache::at(folder.path())?;
        let made = AtomicUsize::new(0);
        let make = |_: &Path| {
            made.fetch_add(1, Relaxed);
            thread::sleep(Duration::from_millis(50));
            Ok(())
        };
        thread::scope(|scope| {
            for inputs in [["ab", "c"], ["ab", "c"], ["a", "bc"], ["ab", "c"]] {
                let cache = &cache;
                scope.spawn(move || cache.entry("e", &inputs, make).unwrap());
            }
        });
        assert_eq!(made.into_inner(), 2);
        Ok(())
    }
}
