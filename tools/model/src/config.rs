// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the user chooses about an adapter.

use crate::Checks;
use ipnet::IpNet;
use std::path::PathBuf;

/// The adapter's personality.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Protocol {
    #[default]
    Iwarp,
    Roce,
}

#[derive(Clone, Debug)]
pub struct Config {
    pub protocol: Protocol,
    /// That of the guest's network interface with which the driver is to pair.
    pub mac: [u8; 6],
    /// What the guest may bind and reach. If it is empty, no network socket is opened.
    pub nets: Vec<IpNet>,
    pub flash: Option<PathBuf>,
    /// Ask peers for MPA's CRC.
    pub crc: bool,
    /// A message that finds no receive waits for one, rather than ending its connection.
    pub receive_wait: bool,
    pub interface_version: u32,
    /// The misuse to look for.
    pub checks: Checks,
}

impl Config {
    /// An adapter with the local link only.
    pub fn new(mac: [u8; 6]) -> Self {
        Self {
            protocol: Protocol::Iwarp,
            mac,
            nets: Vec::new(),
            flash: None,
            crc: false,
            receive_wait: true,
            interface_version: rnic_wr::regs::IVN,
            checks: Checks::default(),
        }
    }
}
