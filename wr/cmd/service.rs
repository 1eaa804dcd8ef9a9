// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Verbs for the console, adapter buffers and the flash. Offsets count from the window's start.

use super::*;

commands! {
    CONSOLE: Console -> ConsoleReply,
    BUF_ALLOC: BufAlloc -> BufAllocReply,
    BUF_FREE: BufFree -> Header,
    FLASH_INIT: FlashInit -> FlashInitReply,
    FLASH: Flash -> FlashReply,
    FLASH_WRITE: FlashWrite -> FlashReply,
}

layouts! {
    /// Runs a debug command and writes its text to host memory. `dump` lists the adapter's state.
    pub struct Console {
        pub header: Header,
        pub reply_buf: Be64,
        pub reply_buf_len: Be32,
        /// Ends at the first zero.
        pub command: [u8; 128],
    }

    pub struct ConsoleReply {
        pub header: Header,
        pub flags: ConsoleFlags,
        /// The bytes written.
        pub length: Be32,
    }

    pub struct BufAlloc {
        pub header: Header,
        pub rnic_handle: Be32,
        pub size: Be32,
    }

    /// Both numbers are zero when there is no room. The offset is a multiple of 4.
    pub struct BufAllocReply {
        pub header: Header,
        pub offset: Be32,
        pub size: Be32,
    }

    pub struct BufFree {
        pub header: Header,
        pub rnic_handle: Be32,
        pub offset: Be32,
        pub size: Be32,
    }

    /// Clears the staging buffer for FLASH and says where it is.
    pub struct FlashInit {
        pub header: Header,
        pub rnic_handle: Be32,
    }

    pub struct FlashInitReply {
        pub header: Header,
        pub adapter_flash_buf_offset: Be32,
        pub adapter_flash_len: Be32,
    }

    /// Stores the image in the staging buffer, in the section that its header names.
    pub struct Flash {
        pub header: Header,
        pub rnic_handle: Be32,
        pub len: Be32,
    }

    /// Stores the image in a buffer from BUF_ALLOC.
    pub struct FlashWrite {
        pub header: Header,
        pub rnic_handle: Be32,
        pub offset: Be32,
        pub size: Be32,
        /// Must be what the image's header says.
        pub kind: ImageType,
        /// Zero.
        pub flags: Be32,
    }

    /// The header's result is OK whenever the buffer was valid.
    pub struct FlashReply {
        pub header: Header,
        pub status: FlashStatus,
    }
}
