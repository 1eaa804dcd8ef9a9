// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The images that FLASH and FLASH_WRITE take.

use super::{codes::ImageType, Be32};
use core::mem::offset_of;
use zerocopy::IntoBytes as _;

pub const IMAGE_MAGIC: [u8; 4] = *b"RNIM";
pub const IMAGE_VERSION: u32 = 1;
/// The size of an image with its header.
pub const MAX_IMAGE: usize = 16384;
/// The payload of a VPD image is the serial number: up to this many printable ASCII characters.
pub const MAX_SERIAL: usize = 32;

layouts! {
    /// The start of an image. The payload follows.
    pub struct ImageHeader {
        pub magic: [u8; 4],
        pub version: Be32,
        pub kind: ImageType,
        pub length: Be32,
        /// The [`checksum`] of the fields above and the payload.
        pub checksum: Be32,
    }
}

impl ImageHeader {
    pub fn new(kind: ImageType, payload: &[u8]) -> Self {
        let mut header = Self {
            magic: IMAGE_MAGIC,
            version: IMAGE_VERSION.into(),
            kind,
            length: (payload.len() as u32).into(),
            checksum: Be32::ZERO,
        };
        // Without the fields, a header cut short and padded with zeros would be an empty image.
        let fields = &header.as_bytes()[..offset_of!(Self, checksum)];
        header.checksum = checksum(fields.iter().chain(payload)).into();
        header
    }
}

/// CRC32c, a bit at a time: images are small, and the kernel shares this code.
pub fn checksum<'a>(bytes: impl IntoIterator<Item = &'a u8>) -> u32 {
    let step = |crc: u32, _| (crc >> 1) ^ ((crc & 1) * 0x82f6_3b78);
    !bytes
        .into_iter()
        .fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), step))
}
