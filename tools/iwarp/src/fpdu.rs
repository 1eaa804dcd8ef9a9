// SPDX-License-Identifier: GPL-2.0 OR MIT

//! MPA framing (RFC 5044, section 4): a length, a DDP segment, padding and a CRC.

/// The size of the length field.
pub const LENGTH: usize = 2;
const CRC: usize = 4;
const MARKER: usize = 4;
const MARKER_PERIOD: usize = 512;

/// The bounds of MULPDU, the longest segment that a sender makes.
pub const MIN_SEGMENT: usize = 128;
pub const MAX_SEGMENT: usize = 64768;
/// The longest frame that a length field can describe. No frame sent with markers is longer.
pub const MAX_FRAME: usize = size(u16::MAX as usize);

/// The size, without markers, of the frame around a segment.
pub const fn size(segment: usize) -> usize {
    (LENGTH + segment).next_multiple_of(4) + CRC
}

/// The length of the segment in the frame that `bytes` starts with.
pub fn segment_length(bytes: &[u8]) -> Option<usize> {
    Some(u16::from_be_bytes(*bytes.first_chunk()?).into())
}

/// The longest segment whose frame fits a TCP segment of `mss` bytes.
pub fn segment_limit(mss: usize, markers: bool) -> usize {
    let markers = usize::from(markers) * MARKER * mss.div_ceil(MARKER_PERIOD);
    mss.saturating_sub(LENGTH + CRC + markers + mss % 4)
        .clamp(MIN_SEGMENT, MAX_SEGMENT)
}

/// Whether a whole frame ends in the right CRC.
pub fn crc_matches(frame: &[u8]) -> bool {
    frame
        .split_last_chunk()
        .is_some_and(|(covered, crc)| crc32c::crc32c(covered) == u32::from_le_bytes(*crc))
}

/// Finishes the frames of one direction.
#[derive(Clone, Copy, Debug)]
pub struct Sealer {
    crc: bool,
    /// The bytes to go before the next marker, if the peer wants markers.
    until_marker: Option<usize>,
}

impl Sealer {
    pub fn new(crc: bool, markers: bool) -> Self {
        Self {
            crc,
            until_marker: markers.then_some(0),
        }
    }

    /// Whether a frame is just its length and segment, followed by zeros.
    pub fn is_plain(&self) -> bool {
        !self.crc && self.until_marker.is_none()
    }

    /// The size of the next frame, if it carries `segment` bytes.
    pub fn size(&self, segment: usize) -> usize {
        let plain = size(segment);
        let marked = self.until_marker.map_or(0, |gap| plain.saturating_sub(gap));
        plain + MARKER * marked.div_ceil(MARKER_PERIOD - MARKER)
    }

    /// Adds padding, markers and CRC to the length field and `segment` bytes that `frame` starts
    /// with. `frame` has the size that [`Self::size`] gave.
    pub fn seal(&mut self, frame: &mut [u8], segment: usize) {
        let plain = size(segment);
        frame[LENGTH + segment..plain].fill(0);
        if let Some(gap) = self.until_marker {
            let count = (frame.len() - plain) / MARKER;
            // A marker between two frames belongs to the second, and comes before its start.
            let start = if gap == 0 { MARKER } else { 0 };
            let mut end = plain;
            for index in (0..count).rev() {
                let at = gap + index * MARKER_PERIOD;
                let from = at - index * MARKER;
                frame.copy_within(from..end, at + MARKER);
                let pointer = at.saturating_sub(start) as u32;
                frame[at..at + MARKER].copy_from_slice(&pointer.to_be_bytes());
                end = from;
            }
            self.until_marker = Some(gap + count * MARKER_PERIOD - frame.len());
        }
        if self.crc {
            let (covered, crc) = frame.split_at_mut(frame.len() - CRC);
            crc.copy_from_slice(&crc32c::crc32c(covered).to_le_bytes());
        }
    }
}
