// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Adapter buffers, the flash verbs and the flash file.

use crate::driver::*;
use rnic_model::{service::FlashFile, Device};
use rnic_wr::{flash::*, regs::InfoBlock};
use std::{
    fs::{self, Permissions},
    os::unix::fs::{symlink, MetadataExt as _, PermissionsExt as _},
    path::{Path, PathBuf},
};
use tempfile::TempDir;

/// A file of format version 1. Every later release must open it, so these bytes never change.
pub const VERSION_1: &[u8] = b"RNICFLSH\0\0\0\x01\
    RNIM\0\0\0\x01\0\0\0\x01\0\0\0\x04\xc6\xd7\x22\xb3bits\
    RNIM\0\0\0\x01\0\0\0\x02\0\0\0\x00\x56\x49\x09\x64\
    RNIM\0\0\0\x01\0\0\0\x03\0\0\0\x09\x2f\x78\xd8\x13123456789\
    \x28\x0a\x59\xc9";

const STORED: FlashStatus = FlashStatus::NONE;

pub fn image(kind: ImageType, payload: &[u8]) -> Vec<u8> {
    [ImageHeader::new(kind, payload).as_bytes(), payload].concat()
}

fn vpd(serial: &str) -> Vec<u8> {
    image(ImageType::VPD, serial.as_bytes())
}

/// A directory, and the name of a file that is not yet in it.
pub fn place() -> (TempDir, PathBuf) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("flash");
    (directory, path)
}

fn config(path: &Path) -> Config {
    with!(Config::new(MAC), flash = path.to_owned())
}

fn host(path: &Path) -> Host {
    Host::with(&config(path), MODES)
}

fn serial(h: &mut Host) -> String {
    let serial = verb!(h, RnicQuery).unwrap().serial;
    std::str::from_utf8(&serial)
        .unwrap()
        .trim_end_matches('\0')
        .into()
}

/// Stores an image with FLASH_INIT and FLASH, though only so many of its bytes are `written`.
fn flash_part(h: &mut Host, image: &[u8], written: usize) -> FlashStatus {
    let staging = verb!(h, FlashInit).unwrap();
    assert_eq!(staging.adapter_flash_len, MAX_IMAGE as u32);
    let offset = staging.adapter_flash_buf_offset.get() as usize;
    h.write(Space::Window, offset, &image[..written]);
    verb!(h, Flash, len = image.len() as u32).unwrap().status
}

fn flash(h: &mut Host, image: &[u8]) -> FlashStatus {
    flash_part(h, image, image.len())
}

/// The request that stores an image, once it has been put in a buffer.
fn buffered(h: &mut Host, kind: ImageType, image: &[u8]) -> FlashWrite {
    let buffer = verb!(h, BufAlloc, size = image.len() as u32).unwrap();
    h.write(Space::Window, buffer.offset.get() as usize, image);
    request!(
        h,
        FlashWrite,
        offset = buffer.offset,
        size = image.len() as u32,
        kind = kind
    )
}

fn refusal(path: &Path) -> String {
    let message = Device::new(&config(path))
        .err()
        .expect("it was opened")
        .to_string();
    assert!(message.contains(path.to_str().unwrap()), "{message}");
    message
}

#[test]
fn verbs_allocate_and_free_buffers() {
    let mut h = Host::new();
    let alloc = |h: &mut Host, size: u32| {
        let reply = verb!(h, BufAlloc, size = size).unwrap();
        (reply.offset.get(), reply.size.get())
    };
    let buffers = [5, 100, 49044, 1, u32::MAX].map(|size| alloc(&mut h, size));
    assert_eq!(
        buffers,
        [
            (0x14000, 8),
            (0x14008, 100),
            (0x1406c, 49044),
            (0, 0),
            (0, 0)
        ]
    );
    refused! { h, request!(h, BufAlloc); INVALID_BUFFER_SIZE; }
    for offset in [0x14008, regs::WINDOW_SIZE - 4] {
        h.write(Space::Window, offset, b"data");
        assert_eq!(&h.read::<[u8; 4]>(Space::Window, offset), b"data");
    }
    h.write(Space::Window, regs::WINDOW_SIZE - 2, b"over");
    assert_eq!(
        h.read::<[u8; 4]>(Space::Window, regs::WINDOW_SIZE - 2),
        [0; 4]
    );

    let free = request!(h, BufFree, offset = 0x14008, size = 100);
    refused! { h, free;
        INVALID_ADDRESS: offset = 0x1400c;
        INVALID_BUFFER_SIZE: size = 96;
    }
    h.call(free).unwrap();
    refused! { h, free; INVALID_ADDRESS; }
    assert_eq!(
        [101, 100].map(|size| alloc(&mut h, size)),
        [(0, 0), (0x14008, 100)]
    );
    assert_eq!(h.read::<[u8; 4]>(Space::Window, 0x14008), [0; 4]);

    h.bring_up(MODES);
    assert_eq!(
        h.read::<[u8; 4]>(Space::Window, regs::WINDOW_SIZE - 4),
        [0; 4]
    );
    assert_eq!(alloc(&mut h, 49152), (0x14000, 49152));
}

#[test]
fn verbs_store_a_serial_number_that_survives_a_restart() {
    let (directory, path) = place();
    let mut h = host(&path);
    assert_eq!(
        h.read::<InfoBlock>(Space::Window, 0).features,
        Features::FLASH | Features::REPORTS | Features::CLOCK
    );
    assert!(serial(&mut h).is_empty() && !path.exists());
    assert_eq!(flash(&mut h, &vpd("SN 1")), STORED);
    assert_eq!([serial(&mut h), serial(&mut host(&path))], ["SN 1"; 2]);

    let longest = "~".repeat(MAX_SERIAL);
    let write = buffered(&mut h, ImageType::VPD, &vpd(&longest));
    refused! { h, write;
        INVALID_ADDRESS: offset = regs::BUFFERS as u32;
        INVALID_BUFFER_SIZE: size = write.size + 1;
        INVALID_MODIFIER: flags = 1;
    }
    refused! { h, request!(h, Flash, len = MAX_IMAGE as u32 + 1); INVALID_BUFFER_SIZE; }
    assert_eq!(h.call(write).unwrap().status, STORED);
    h.bring_up(MODES);
    assert_eq!(
        [serial(&mut h), serial(&mut host(&path))],
        [longest.as_str(); 2]
    );
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
}

#[test]
fn each_type_has_its_own_section() {
    let (_directory, path) = place();
    let largest = pattern(MAX_IMAGE - size_of::<ImageHeader>());
    // Each adapter writes one, and keeps what the other has written since it started.
    let (mut first, mut second) = (host(&path), host(&path));
    assert_eq!(
        flash(&mut first, &image(ImageType::BITFILE, &largest)),
        STORED
    );
    assert_eq!(
        flash(&mut second, &image(ImageType::OPTION_ROM, &largest[1..])),
        STORED
    );
    let too_large = image(ImageType::BITFILE, &pattern(largest.len() + 1));
    let write = buffered(&mut first, ImageType::BITFILE, &too_large);
    assert_eq!(first.call(write).unwrap().status, FlashStatus::IMAGE_ERR);

    let file = FlashFile::open(&path).unwrap();
    assert!(file.section(ImageType::BITFILE) == Some(&largest));
    assert!(file.section(ImageType::OPTION_ROM) == Some(&largest[1..]));
    assert_eq!(file.section(ImageType::VPD), None);
}

#[test]
fn version_1_is_read_and_written_byte_for_byte() {
    let (_directory, path) = place();
    fs::write(&path, VERSION_1).unwrap();
    assert_eq!(serial(&mut host(&path)), "123456789");

    fs::remove_file(&path).unwrap();
    let mut h = host(&path);
    for image in [
        vpd("123456789"),
        image(ImageType::BITFILE, b"bits"),
        image(ImageType::OPTION_ROM, b""),
    ] {
        assert_eq!(flash(&mut h, &image), STORED);
    }
    assert_eq!(fs::read(&path).unwrap(), VERSION_1);
}

#[test]
fn a_bad_or_half_written_image_keeps_the_old() {
    let (_directory, path) = place();
    fs::write(&path, VERSION_1).unwrap();
    let (mut h, good) = (host(&path), vpd("SN 2"));
    for length in 0..good.len() {
        assert_eq!(flash(&mut h, &good[..length]), FlashStatus::IMAGE_ERR);
        assert_ne!(flash_part(&mut h, &good, length), STORED, "{length} bytes");

        let mut changed = good.clone();
        changed[length] ^= 0x40;
        let status = if length < 16 {
            FlashStatus::IMAGE_ERR
        } else {
            FlashStatus::VERIFY_ERR
        };
        assert_eq!(flash(&mut h, &changed), status, "byte {length}");
    }
    for serial in ["line\n", "nul\0", "é", &"x".repeat(MAX_SERIAL + 1)] {
        assert_eq!(flash(&mut h, &vpd(serial)), FlashStatus::IMAGE_ERR);
    }
    let mistyped = buffered(&mut h, ImageType::BITFILE, &good);
    assert_eq!(h.call(mistyped).unwrap().status, FlashStatus::IMAGE_ERR);
    assert_eq!(serial(&mut h), "123456789");
    assert_eq!(fs::read(&path).unwrap(), VERSION_1);
}

#[test]
fn a_write_that_cannot_be_made_says_why() {
    assert_eq!(flash(&mut Host::new(), &vpd("new")), FlashStatus::VPENS);

    let (directory, path) = place();
    fs::write(&path, VERSION_1).unwrap();
    let mut h = host(&path);
    fs::set_permissions(&path, Permissions::from_mode(0o444)).unwrap();
    assert_eq!(flash(&mut h, &vpd("new")), FlashStatus::VPENS);
    assert_eq!(fs::read(&path).unwrap(), VERSION_1);

    fs::remove_file(&path).unwrap();
    fs::write(&path, "put here since").unwrap();
    assert_eq!(flash(&mut h, &vpd("new")), FlashStatus::ECLBS);
    assert_eq!(fs::read(&path).unwrap(), b"put here since");

    directory.close().unwrap();
    assert_eq!(flash(&mut h, &vpd("new")), FlashStatus::PSLBS);
    assert_eq!(serial(&mut h), "123456789");
}

#[test]
fn the_file_is_replaced_whole_and_keeps_its_mode_and_links() {
    let (directory, path) = place();
    let [link, old] = ["link", "old"].map(|name| directory.path().join(name));
    fs::write(&path, VERSION_1).unwrap();
    fs::set_permissions(&path, Permissions::from_mode(0o640)).unwrap();
    fs::hard_link(&path, &old).unwrap();
    symlink("flash", &link).unwrap();
    assert_eq!(flash(&mut host(&link), &vpd("new")), STORED);
    assert_eq!(serial(&mut host(&path)), "new");
    assert!(link.is_symlink() && fs::metadata(&path).unwrap().mode() & 0o777 == 0o640);
    assert_eq!(fs::read(&old).unwrap(), VERSION_1);
}

#[test]
fn a_damaged_file_is_refused_and_left_alone() {
    let (_directory, path) = place();
    let assert_refused = |bytes: &[u8], why: &str| {
        fs::write(&path, bytes).unwrap();
        let message = refusal(&path);
        assert!(message.contains(why), "{message}");
        assert_eq!(fs::read(&path).unwrap(), bytes);
    };
    for at in 0..VERSION_1.len() {
        let why = if at < 8 {
            "not an rnic flash file"
        } else {
            "damaged"
        };
        assert_refused(&VERSION_1[..at], why);
        let mut changed = VERSION_1.to_vec();
        changed[at] ^= 2;
        assert_refused(&changed, if (8..12).contains(&at) { "newer" } else { why });
    }
    assert_refused(&[VERSION_1, &[0; 1 << 16]].concat(), "damaged");
    assert_refused(b"RNICFLSH\0\0\0\x02", "version 2 needs a newer rnic-model");

    // The file's checksum is right, and what it covers is not.
    for images in [
        [vpd("a"), vpd("b")].concat(),
        vpd("\n"),
        vpd("abc")[..21].into(),
    ] {
        let bytes = [&VERSION_1[..12], &images].concat();
        assert_refused(
            &[&bytes[..], &checksum(&bytes).to_be_bytes()].concat(),
            "damaged",
        );
    }
}

#[test]
fn a_path_that_cannot_be_a_flash_file_is_refused() {
    let (directory, path) = place();
    assert!(refusal(directory.path()).contains("not an rnic flash file"));
    assert!(refusal(&path.join("flash")).contains("No such file"));
    symlink("nothing", &path).unwrap();
    assert!(refusal(&path).contains("No such file"));
}
