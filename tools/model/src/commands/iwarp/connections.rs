// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The verbs about listeners and connections.

use super::{depths, IwarpVerbs};
use crate::{
    transport::iwarp::{describe, network::Ends, Connect, Phase},
    Result,
};
use rnic_wr::{
    address::{Address, PrivateData},
    cmd::*,
    codes::{EpOption, HeaderFlags},
    event::Connection,
    status::Status,
    Be32, Header,
};

pub fn private(data: &PrivateData) -> Result<&[u8]> {
    data.get().ok_or(Status::INVALID_PRIVATE_DATA_LENGTH)
}

fn tos(value: Be32) -> Result<u8> {
    value.get().try_into().or(Err(Status::INVALID_MODIFIER))
}

fn extension<'a, T>(header: &Header, extension: &'a T) -> Option<&'a T> {
    (header.flags.contains(HeaderFlags::EXTENDED)).then_some(extension)
}

impl IwarpVerbs<'_> {
    pub fn qp_connect(&mut self, request: &QpConnect) -> Result {
        let id = request.qp_handle.get();
        let given = extension(&request.header, &request.extension);
        let ConnectExtension { connection, .. } = given.copied().unwrap_or_default();
        let connect = Connect {
            ends: Ends {
                local: connection.local.or_ipv4([0; 4], 0.into()),
                remote: (connection.remote).or_ipv4(request.remote_addr, request.remote_port),
            },
            depths: match given {
                Some(_) => depths(connection.ird.get(), connection.ord.get())?,
                None => self.core.qp(id)?.depths,
            },
            tos: given.map_or(Ok(0), |given| tos(given.tos))?,
            private_data: private(&request.private_data)?,
        };
        self.iwarp.connect(self.core, id, connect)
    }

    pub fn qp_pair(&mut self, request: &QpPair) -> Result {
        let (id, peer) = (request.qp_handle.get(), request.remote_qp.get());
        let ip = |address: Address| Some(address.get()?.ip().to_canonical());
        let ips = (ip(request.local), ip(request.remote));
        self.iwarp.pair(self.core, id, peer, ips)
    }

    pub fn accept(&mut self, request: &CrAccept) -> Result<CrAcceptReply> {
        let (handle, id) = (request.ep_handle.get(), request.qp_handle.get());
        let data = private(&request.private_data)?;
        let wanted = match extension(&request.header, &request.extension) {
            Some(given) => depths(given.ird.get(), given.ord.get())?,
            None => self.core.qp(id).map(|qp| qp.depths).unwrap_or_default(),
        };
        let agreed = (self.iwarp).accept(self.core, handle, id, wanted, data)?;
        let Connection { ird, ord, .. } = describe(None, agreed);
        Ok(CrAcceptReply {
            header: Header::default(),
            depths: ReadDepths { ird, ord },
        })
    }

    pub fn reject(&mut self, request: &CrReject) -> Result {
        let (handle, data) = (request.ep_handle.get(), private(&request.private_data)?);
        (self.iwarp).reject(self.core, handle, Status::CONN_REJECTED, data)
    }

    pub fn listen_create(&mut self, request: &EpListenCreate) -> Result<EpListenCreateReply> {
        let local = (request.local).or_ipv4(request.local_addr, request.local_port);
        let handle = self.iwarp.endpoints.create(request.user_context.get())?;
        let listening = (self.set_option(handle, EpOption::TOS, request.tos))
            .and_then(|()| self.set_option(handle, EpOption::V6_ONLY, request.v6_only))
            .and_then(|()| self.iwarp.bind(handle, local))
            .and_then(|()| self.iwarp.listen(handle, request.backlog.get()));
        if let Err(status) = listening {
            return self.iwarp.destroy_endpoint(handle).and(Err(status));
        }
        Ok(EpListenCreateReply {
            ep_handle: handle.into(),
            local_port: self.iwarp.endpoints.get(handle)?.place.local.port().into(),
            ..EpListenCreateReply::default()
        })
    }

    pub fn listen_destroy(&mut self, request: &EpListenDestroy) -> Result {
        self.iwarp.destroy_endpoint(request.ep_handle.get())
    }

    /// An option can be set only until it has taken effect.
    pub fn set_option(&mut self, handle: u32, option: EpOption, value: Be32) -> Result {
        let endpoint = self.iwarp.endpoints.get(handle)?;
        match (option, endpoint.phase) {
            (EpOption::TOS, Phase::Unbound | Phase::Bound) => endpoint.place.tos = tos(value)?,
            (EpOption::V6_ONLY, Phase::Unbound) => endpoint.place.v6_only = value != 0,
            (EpOption::TOS | EpOption::V6_ONLY, _) => return Err(Status::IN_USE),
            _ => return Err(Status::INVALID_MODIFIER),
        }
        Ok(())
    }
}
