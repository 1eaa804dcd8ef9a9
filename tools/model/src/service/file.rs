// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The file that stands for the flash.
//!
//! It holds [`MAGIC`], a version, at most one image of each type in ascending order, and the
//! checksum of all that. Numbers are 32 bits wide and big-endian.

use super::image::Image;
use rnic_wr::{
    codes::{FlashStatus, ImageType},
    flash::{checksum, MAX_IMAGE},
};
use std::{
    collections::BTreeMap,
    fmt,
    fs::{self, File, Permissions},
    io::{self, ErrorKind, Read as _, Write as _},
    os::unix::fs::PermissionsExt as _,
    path::{Path, PathBuf},
};

const MAGIC: &[u8] = b"RNICFLSH";
const VERSION: u32 = 1;
const MAX_FILE: usize = MAGIC.len() + 4 + ImageType::NAMED.len() * MAX_IMAGE + 4;
const REMEDY: &str = "to start with a blank flash, name a file that does not exist";

type Sections = BTreeMap<ImageType, Image>;

/// The flash: a file that is created by the first write, and replaced whole by each.
#[derive(Clone, Debug)]
pub struct FlashFile {
    /// Absolute, and with links resolved so that replacing the file keeps them.
    path: PathBuf,
    sections: Sections,
}

impl FlashFile {
    /// Reads and checks the file, if there is one. Its directory must exist.
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        let name = path.as_ref().display();
        let explain = |error| io::Error::other(format!("flash file {name}: {error}"));
        let path = resolve(path.as_ref()).map_err(explain)?;
        let sections = load(&path).map_err(explain)?;
        Ok(Self { path, sections })
    }

    /// The payload of the image of this type.
    pub fn section(&self, kind: ImageType) -> Option<&[u8]> {
        self.sections.get(&kind).map(Image::payload)
    }

    /// Replaces the image of the same type. After a failure the file is as it was.
    pub(super) fn store(&mut self, image: Image) -> Result<(), FlashStatus> {
        let permissions = fs::metadata(&self.path).ok().map(|m| m.permissions());
        if permissions.as_ref().is_some_and(Permissions::readonly) {
            return Err(self.refuse(FlashStatus::VPENS, "read-only"));
        }
        // What is there now may not be what was opened, and must not be lost either.
        let mut sections = load(&self.path).map_err(|e| self.refuse(FlashStatus::ECLBS, e))?;
        sections.insert(image.kind(), image);

        let directory = directory_of(&self.path);
        let (mut file, name) = create(directory).map_err(|e| self.refuse(FlashStatus::PSLBS, e))?;
        let written = write(&mut file, &encode(&sections), permissions);
        let stored = written
            .map_err(|e| self.refuse(FlashStatus::PSLBS, e))
            .and_then(|()| {
                fs::rename(&name, &self.path).map_err(|e| self.refuse(FlashStatus::ECLBS, e))
            });
        // The model may not remove files, so each failed one replaces the one before.
        stored.inspect_err(|_| drop(fs::rename(&name, directory.join(".rnic-flash-failed"))))?;
        self.sections = sections;
        if let Err(error) = File::open(directory).and_then(|d| d.sync_all()) {
            let path = self.path.display();
            tracing::warn!("flash file {path} may not survive a power cut: {error}");
        }
        Ok(())
    }

    fn refuse(&self, status: FlashStatus, cause: impl fmt::Display) -> FlashStatus {
        tracing::warn!("flash file {} not written: {cause}", self.path.display());
        status
    }
}

fn directory_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn resolve(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    match path.file_name() {
        Some(name) if !path.is_symlink() => Ok(directory_of(&path).canonicalize()?.join(name)),
        _ => path.canonicalize(),
    }
}

fn foreign() -> io::Error {
    io::Error::other(format!("not an rnic flash file; {REMEDY}"))
}

fn damaged() -> io::Error {
    io::Error::other(format!("damaged; {REMEDY}"))
}

fn load(path: &Path) -> io::Result<Sections> {
    match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Sections::new()),
        Err(error) => return Err(error),
        // Opening a pipe would block.
        Ok(metadata) if !metadata.is_file() => return Err(foreign()),
        Ok(_) => {}
    }
    let mut bytes = Vec::new();
    let limit = MAX_FILE as u64 + 1;
    File::open(path)?.take(limit).read_to_end(&mut bytes)?;
    decode(&bytes)
}

fn decode(bytes: &[u8]) -> io::Result<Sections> {
    let rest = bytes.strip_prefix(MAGIC).ok_or_else(foreign)?;
    let (version, rest) = rest.split_first_chunk().ok_or_else(damaged)?;
    match u32::from_be_bytes(*version) {
        0 => return Err(damaged()),
        VERSION => {}
        newer => {
            let ours = format!("this one reads version {VERSION}");
            let why = format!("format version {newer} needs a newer rnic-model; {ours}");
            return Err(io::Error::other(why));
        }
    }
    let (mut images, sum) = rest.split_last_chunk().ok_or_else(damaged)?;
    if u32::from_be_bytes(*sum) != checksum(&bytes[..bytes.len() - sum.len()]) {
        return Err(damaged());
    }
    let mut sections = Sections::new();
    while !images.is_empty() {
        let image = Image::parse(images).map_err(|_| damaged())?;
        images = &images[image.bytes().len()..];
        if sections.insert(image.kind(), image).is_some() {
            return Err(damaged());
        }
    }
    Ok(sections)
}

fn encode(sections: &Sections) -> Vec<u8> {
    let mut bytes = [MAGIC, &VERSION.to_be_bytes()].concat();
    bytes.extend(sections.values().flat_map(Image::bytes));
    bytes.extend(checksum(&bytes).to_be_bytes());
    bytes
}

fn create(directory: &Path) -> io::Result<(File, PathBuf)> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".rnic-flash-");
    builder.permissions(Permissions::from_mode(0o666));
    Ok(builder.tempfile_in(directory)?.keep()?)
}

fn write(file: &mut File, bytes: &[u8], permissions: Option<Permissions>) -> io::Result<()> {
    permissions.map_or(Ok(()), |old| file.set_permissions(old))?;
    file.write_all(bytes)?;
    file.sync_all()
}
