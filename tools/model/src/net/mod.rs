// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The link to other adapters. As yet it reaches none.

use crate::{
    engine::{link::*, Engine},
    Config,
};
use rnic_wr::status::Status;
use std::{io, net::IpAddr, os::fd::BorrowedFd, time::Instant};

pub struct Net;

impl Net {
    pub fn new(_: &Config) -> io::Result<Self> {
        Ok(Self)
    }

    /// Readable when `poll` has work. It stays the same for good, resets included.
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// Does a bounded amount of work, and says whether there was any.
    pub fn poll(&mut self, _: &mut Engine, _now: Instant) -> bool {
        false
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        None
    }

    /// Drops every socket and address.
    pub fn reset(&mut self) {}

    /// Those that a QP holds, and those still closing.
    pub fn connections(&self) -> usize {
        0
    }

    pub fn order(&mut self, _: Order, _now: Instant) {}

    pub fn add_address(&mut self, _: IpAddr) {}

    /// The engine has aborted the connections of QPs.
    pub fn del_address(&mut self, _: IpAddr) {}

    /// The engine has aborted the connections of QPs.
    pub fn set_link(&mut self, _up: bool) {}

    pub fn listen(&mut self, _listener: u32, _: &Listen) -> Result<(), Status> {
        Ok(())
    }

    pub fn unlisten(&mut self, _listener: u32) {}

    /// Unless it fails here, `Engine::connected` or `Engine::refused` follows in bounded time.
    pub fn connect(&mut self, _: QpId, _: &Connect<'_>, _now: Instant) -> Result<(), Status> {
        Err(Status::NET_UNREACHABLE)
    }

    /// Seeks the peer until `Engine::paired` or an abort. The ports are 0.
    pub fn pair(&mut self, _: QpId, _remote_qp: QpId, _: Ends, _now: Instant) {}

    /// If the peer has gone, `Engine::ended` follows.
    pub fn accept(&mut self, _request: u32, _: QpId, _: Depths, _private: &[u8], _now: Instant) {}

    pub fn reject(&mut self, _request: u32, _private: &[u8], _now: Instant) {}
}
