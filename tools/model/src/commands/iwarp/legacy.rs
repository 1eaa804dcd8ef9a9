// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The verbs about bare endpoints. They are c2wr's, but the driver has no use for them.

use super::{connections::private, IwarpVerbs};
use crate::Result;
use rnic_wr::{address::Address, cmd::*, codes::EpOption, status::Status, Header};
use std::net::SocketAddr;

fn required(address: &Address) -> Result<SocketAddr> {
    address.get().ok_or(Status::INVALID_ADDRESS)
}

impl IwarpVerbs<'_> {
    pub fn ep_create(&mut self, request: &EpCreate) -> Result<EpCreateReply> {
        let handle = self.iwarp.endpoints.create(request.user_context.get())?;
        Ok(EpCreateReply {
            header: Header::default(),
            ep_handle: handle.into(),
        })
    }

    pub fn ep_get_option(&mut self, request: &EpGetOpt) -> Result<EpGetOptReply> {
        let place = self.iwarp.endpoints.get(request.ep_handle.get())?.place;
        let value: u32 = match request.option {
            EpOption::TOS => place.tos.into(),
            EpOption::V6_ONLY => place.v6_only.into(),
            _ => return Err(Status::INVALID_MODIFIER),
        };
        Ok(EpGetOptReply {
            header: Header::default(),
            value: value.into(),
        })
    }

    pub fn ep_set_option(&mut self, request: &EpSetOpt) -> Result {
        self.set_option(request.ep_handle.get(), request.option, request.value)
    }

    pub fn ep_destroy(&mut self, request: &EpDestroy) -> Result {
        self.iwarp.destroy_endpoint(request.ep_handle.get())
    }

    pub fn ep_bind(&mut self, request: &EpBind) -> Result {
        let (handle, local) = (request.ep_handle.get(), required(&request.local)?);
        self.iwarp.bind(handle, local)
    }

    pub fn ep_listen(&mut self, request: &EpListen) -> Result {
        (self.iwarp).listen(request.ep_handle.get(), request.backlog.get())
    }

    pub fn ep_connect(&mut self, request: &EpConnect) -> Result {
        let handles = (request.ep_handle.get(), request.qp_handle.get());
        let (remote, data) = (required(&request.remote)?, private(&request.private_data)?);
        (self.iwarp).connect_from(self.core, handles, remote, data)
    }

    pub fn ep_shutdown(&mut self, request: &EpShutdown) -> Result {
        self.iwarp.shutdown(self.core, request.ep_handle.get())
    }

    /// It also takes the handle of an undecided request.
    pub fn ep_query(&mut self, request: &EpQuery) -> Result<EpQueryReply> {
        let (iwarp, handle) = (&mut self.iwarp, request.ep_handle.get());
        let undecided = iwarp.endpoints.request(handle).map(|own| own.ends).ok();
        let connected = (iwarp.qp_of(handle)).and_then(|id| iwarp.connections.of(id).ends);
        let (local, remote): (Address, Address) = match undecided.or(connected) {
            Some(ends) => (ends.local.into(), ends.remote.into()),
            None => match iwarp.endpoints.get(handle)?.place.local {
                local if local.port() != 0 => (local.into(), Address::default()),
                _ => Default::default(),
            },
        };
        Ok(EpQueryReply {
            header: Header::default(),
            rnic_handle: request.rnic_handle,
            local_addr: local.ipv4(),
            remote_addr: remote.ipv4(),
            local_port: local.port,
            remote_port: remote.port,
            local,
            remote,
        })
    }
}
