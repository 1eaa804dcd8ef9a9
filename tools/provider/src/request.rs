// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The verbs operations as send queue requests, for `ibv_post_send` and `ibv_wr_*` alike.

use crate::{sys::c, Errno, Result};
use rnic_wr::{
    codes::{HeaderFlags, MemFlags, WrType},
    work::SendRequest,
    Be64,
};

/// A work request's `ibv_send_flags`.
#[derive(Clone, Copy)]
pub struct Flags(pub u32);

/// Memory at the peer.
#[derive(Clone, Copy)]
pub struct Remote {
    pub key: u32,
    pub address: u64,
}

/// What a window is to be bound to.
pub struct Bind {
    pub window: c::ibv_mw,
    /// Only its low byte counts: the rest of a key is the window's.
    pub key: u32,
    pub region: u32,
    pub range: c::ibv_mw_bind_info,
}

impl Flags {
    #[inline]
    fn has(self, flag: u32) -> bool {
        self.0 & flag != 0
    }

    #[inline]
    pub fn data_is_inline(self) -> HeaderFlags {
        HeaderFlags::INLINE.when(self.has(c::IBV_SEND_INLINE))
    }

    #[inline]
    fn request(self, kind: WrType) -> SendRequest {
        let flags = HeaderFlags::SIGNALED.when(self.has(c::IBV_SEND_SIGNALED))
            | HeaderFlags::READ_FENCE.when(self.has(c::IBV_SEND_FENCE));
        SendRequest::new(kind, flags)
    }

    #[inline]
    fn remote(self, kind: WrType, remote: Remote) -> SendRequest {
        SendRequest {
            stag: remote.key.into(),
            address: remote.address.into(),
            ..self.request(kind)
        }
    }

    /// `immediate` is in the order of the wire already.
    #[inline]
    fn with_immediate(self, mut request: SendRequest, immediate: u32) -> SendRequest {
        request.header.flags |= HeaderFlags::SOLICITED.when(self.has(c::IBV_SEND_SOLICITED));
        request.immediate = immediate.to_ne_bytes();
        request
    }

    #[inline]
    pub fn send(self) -> SendRequest {
        self.request(WrType::send(self.has(c::IBV_SEND_SOLICITED), false))
    }

    #[inline]
    pub fn send_immediate(self, immediate: u32) -> SendRequest {
        self.with_immediate(self.request(WrType::SEND_IMM), immediate)
    }

    #[inline]
    pub fn send_invalidate(self, key: u32) -> SendRequest {
        SendRequest {
            stag: key.into(),
            ..self.request(WrType::send(self.has(c::IBV_SEND_SOLICITED), true))
        }
    }

    #[inline]
    pub fn write(self, to: Remote) -> SendRequest {
        self.remote(WrType::RDMA_WRITE, to)
    }

    #[inline]
    pub fn write_immediate(self, to: Remote, immediate: u32) -> SendRequest {
        self.with_immediate(self.remote(WrType::RDMA_WRITE_IMM, to), immediate)
    }

    #[inline]
    pub fn read(self, from: Remote) -> SendRequest {
        self.remote(WrType::RDMA_READ, from)
    }

    #[inline]
    pub fn fetch_add(self, at: Remote, add: u64) -> SendRequest {
        SendRequest {
            operand: add.into(),
            ..self.remote(WrType::FETCH_ADD, at)
        }
    }

    #[inline]
    pub fn compare_swap(self, at: Remote, compare: u64, swap: u64) -> SendRequest {
        SendRequest {
            operand: swap.into(),
            argument: compare.into(),
            ..self.remote(WrType::COMPARE_SWAP, at)
        }
    }

    #[inline]
    pub fn atomic_write(self, at: Remote, data: [u8; 8]) -> SendRequest {
        SendRequest {
            operand: Be64::from_bytes(data),
            ..self.remote(WrType::ATOMIC_WRITE, at)
        }
    }

    /// `types` are `ibv_placement_type`s, and `level` is an `ibv_selectivity_level`.
    pub fn flush(self, at: Remote, length: u64, types: u32, level: u32) -> Result<SendRequest> {
        let (global, persistent) = (c::IBV_FLUSH_GLOBAL, c::IBV_FLUSH_PERSISTENT);
        Errno::INVALID
            .unless((1..=global | persistent).contains(&types) && level <= c::IBV_FLUSH_MR)?;
        Ok(SendRequest {
            operand: length.into(),
            argument: u64::from(level == c::IBV_FLUSH_MR).into(),
            access: MemFlags::FLUSH_GLOBAL.when(types & global != 0)
                | MemFlags::FLUSH_PERSISTENT.when(types & persistent != 0),
            ..self.remote(WrType::FLUSH, at)
        })
    }

    #[inline]
    pub fn invalidate(self, key: u32) -> SendRequest {
        SendRequest {
            stag: key.into(),
            ..self.request(WrType::STAG_INVALIDATE)
        }
    }

    pub fn bind(self, bind: &Bind) -> SendRequest {
        let asked = |right| bind.range.mw_access_flags & right != 0;
        SendRequest {
            stag: ((bind.window.rkey & !0xff) | (bind.key & 0xff)).into(),
            region: bind.region.into(),
            address: bind.range.addr.into(),
            operand: bind.range.length.into(),
            access: MemFlags::REMOTE_READ.when(asked(c::IBV_ACCESS_REMOTE_READ))
                | MemFlags::REMOTE_WRITE.when(asked(c::IBV_ACCESS_REMOTE_WRITE))
                | MemFlags::REMOTE_ATOMIC.when(asked(c::IBV_ACCESS_REMOTE_ATOMIC))
                | MemFlags::VA_BASED.when(!asked(c::IBV_ACCESS_ZERO_BASED))
                | MemFlags::WINDOW_TYPE_2.when(bind.window.type_ == c::IBV_MW_TYPE_2),
            ..self.request(WrType::MW_BIND)
        }
    }
}
