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
use tempfile::NamedTempFile;

const MAGIC: &[u8] = b"RNICFLSH";
const VERSION: u32 = 1;
const MAX_FILE: usize = MAGIC.len() + 4 + ImageType::NAMED.len() * MAX_IMAGE + 4;

type Sections = BTreeMap<ImageType, Image>;

/// Why a file cannot serve as the flash.
#[derive(Debug)]
pub struct FlashError {
    path: PathBuf,
    cause: Cause,
}

#[derive(Debug)]
enum Cause {
    Io(io::Error),
    Foreign,
    Newer(u32),
    Damaged,
}

impl From<io::Error> for Cause {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const REMEDY: &str = "to start with a blank flash, name a file that does not exist";
        match self {
            Self::Io(error) => error.fmt(f),
            Self::Foreign => write!(f, "not an rnic flash file; {REMEDY}"),
            Self::Newer(version) => write!(
                f,
                "format version {version} needs a newer rnic-model; this one reads version {VERSION}"
            ),
            Self::Damaged => write!(f, "damaged; {REMEDY}"),
        }
    }
}

impl fmt::Display for FlashError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "flash file {}: {}", self.path.display(), self.cause)
    }
}

impl std::error::Error for FlashError {}

/// The flash: a file that is created by the first write, and replaced whole by each.
#[derive(Clone, Debug)]
pub struct FlashFile {
    /// Absolute, and with links resolved so that replacing the file keeps them.
    path: PathBuf,
    sections: Sections,
}

impl FlashFile {
    /// Reads and checks the file, if there is one. Its directory must exist.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, FlashError> {
        let open = |path| {
            let path = resolve(path)?;
            let sections = load(&path)?;
            Ok(Self { path, sections })
        };
        open(path.as_ref()).map_err(|cause| FlashError {
            path: path.as_ref().into(),
            cause,
        })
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
        write_new(directory, &encode(&sections), permissions)
            .map_err(|e| self.refuse(FlashStatus::PSLBS, e))?
            .persist(&self.path)
            .map_err(|e| self.refuse(FlashStatus::ECLBS, e))?;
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

fn load(path: &Path) -> Result<Sections, Cause> {
    match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Sections::new()),
        Err(error) => return Err(error.into()),
        // Opening a pipe would block.
        Ok(metadata) if !metadata.is_file() => return Err(Cause::Foreign),
        Ok(_) => {}
    }
    let mut bytes = Vec::new();
    let limit = MAX_FILE as u64 + 1;
    File::open(path)?.take(limit).read_to_end(&mut bytes)?;
    decode(&bytes)
}

fn decode(bytes: &[u8]) -> Result<Sections, Cause> {
    let rest = bytes.strip_prefix(MAGIC).ok_or(Cause::Foreign)?;
    let (version, rest) = rest.split_first_chunk().ok_or(Cause::Damaged)?;
    match u32::from_be_bytes(*version) {
        0 => return Err(Cause::Damaged),
        VERSION => {}
        newer => return Err(Cause::Newer(newer)),
    }
    let (mut images, sum) = rest.split_last_chunk().ok_or(Cause::Damaged)?;
    if u32::from_be_bytes(*sum) != checksum(&bytes[..bytes.len() - sum.len()]) {
        return Err(Cause::Damaged);
    }
    let mut sections = Sections::new();
    while !images.is_empty() {
        let image = Image::parse(images).map_err(|_| Cause::Damaged)?;
        images = &images[image.bytes().len()..];
        if sections.insert(image.kind(), image).is_some() {
            return Err(Cause::Damaged);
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

/// Makes `bytes` durable in a file that is removed unless it is given a name.
fn write_new(
    directory: &Path,
    bytes: &[u8],
    permissions: Option<Permissions>,
) -> io::Result<NamedTempFile> {
    let mut file = tempfile::Builder::new()
        .prefix(".rnic-flash-")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(directory)?;
    if let Some(permissions) = permissions {
        file.as_file().set_permissions(permissions)?;
    }
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    Ok(file)
}
