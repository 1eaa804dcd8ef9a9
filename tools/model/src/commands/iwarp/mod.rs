// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The verbs that only the iWARP personality has. Those here are about its addresses and routes.

mod connections;
mod legacy;
mod qps;

use super::{
    qps::{depths, RIGHTS},
    write_buffer,
};
use crate::{core::Core, transport::iwarp::Iwarp, Result};
use ipnet::IpNet;
use rnic_wr::{
    cmd::*,
    codes::{GetOption, SetOption},
    status::Status,
    Header,
};
use zerocopy::IntoBytes as _;

pub struct IwarpVerbs<'a> {
    pub core: &'a mut Core,
    pub iwarp: &'a mut Iwarp,
}

fn prefix(request: &RnicSetConfig) -> Result<IpNet> {
    let prefix = match request.extension.address.get() {
        Some(address) => {
            let length = u8::try_from(request.extension.length.get());
            IpNet::new(address.ip(), length.unwrap_or(u8::MAX))
        }
        None => IpNet::with_netmask(request.address.into(), request.netmask.into()),
    };
    prefix.or(Err(Status::INVALID_NETMASK))
}

impl IwarpVerbs<'_> {
    pub fn set_config(self, request: &RnicSetConfig) -> Result {
        let Self { core, iwarp } = self;
        match request.option {
            SetOption::ADD_ADDR => iwarp.add_address(core, prefix(request)?),
            SetOption::DEL_ADDR => iwarp.del_address(core, prefix(request)?.addr()),
            SetOption::ADD_ROUTE => iwarp.addresses.add_route(prefix(request)?),
            SetOption::DEL_ROUTE => iwarp.addresses.del_route(prefix(request)?),
            _ => Err(Status::INVALID_MODIFIER),
        }
    }

    pub fn get_config(&self, request: &RnicGetConfig) -> Result<RnicGetConfigReply> {
        let list = match request.option {
            GetOption::ADDRS => &self.iwarp.addresses.own,
            GetOption::ROUTES => &self.iwarp.addresses.routes,
            _ => return Err(Status::INVALID_MODIFIER),
        };
        let record = |prefix: &IpNet| Prefix {
            address: prefix.addr().into(),
            length: u32::from(prefix.prefix_len()).into(),
        };
        let records: Vec<_> = list.iter().map(record).collect();
        if records.as_bytes().len() > request.reply_buf_len.get() as usize {
            return Err(Status::INVALID_BUFFER_SIZE);
        }
        write_buffer(self.core, request.reply_buf, records.as_bytes())?;
        Ok(RnicGetConfigReply {
            header: Header::default(),
            option: request.option,
            count_len: (records.len() as u32).into(),
        })
    }
}
