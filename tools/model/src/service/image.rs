// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Checking an image, whether it comes from the host or from the flash file.

use rnic_wr::{
    codes::{FlashStatus, ImageType},
    flash::{ImageHeader, IMAGE_MAGIC, IMAGE_VERSION, MAX_IMAGE, MAX_SERIAL},
};
use zerocopy::FromBytes as _;

/// An image that has passed every check.
#[derive(Clone, Debug)]
pub struct Image {
    kind: ImageType,
    bytes: Vec<u8>,
}

impl Image {
    /// Copies the image at the start of `bytes`.
    pub fn parse(bytes: &[u8]) -> Result<Self, FlashStatus> {
        const MALFORMED: FlashStatus = FlashStatus::IMAGE_ERR;

        let bytes = &bytes[..bytes.len().min(MAX_IMAGE)];
        let (header, rest) = ImageHeader::read_from_prefix(bytes).map_err(|_| MALFORMED)?;
        let payload = rest.get(..header.length.get() as usize).ok_or(MALFORMED)?;
        let kind = header.kind;
        if header.magic != IMAGE_MAGIC || header.version != IMAGE_VERSION || kind.name().is_none() {
            return Err(MALFORMED);
        }
        if header != ImageHeader::new(kind, payload) {
            return Err(FlashStatus::VERIFY_ERR);
        }
        if kind == ImageType::VPD && !is_serial(payload) {
            return Err(MALFORMED);
        }
        let bytes = bytes[..size_of::<ImageHeader>() + payload.len()].to_vec();
        Ok(Self { kind, bytes })
    }

    pub fn kind(&self) -> ImageType {
        self.kind
    }

    /// The header and the payload.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn payload(&self) -> &[u8] {
        &self.bytes[size_of::<ImageHeader>()..]
    }
}

fn is_serial(text: &[u8]) -> bool {
    text.len() <= MAX_SERIAL && text.iter().all(|c| (b' '..=b'~').contains(c))
}
