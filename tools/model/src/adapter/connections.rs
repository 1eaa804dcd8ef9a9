// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The verbs about endpoints and connections, which involve both the engine and TCP.

use super::Adapter;
use crate::engine::{
    link::{Connect, Depths, Ends, QpId},
    Phase,
};
use rnic_wr::{
    address::{Address, PrivateData},
    cmd::*,
    codes::{EpOption, HeaderFlags},
    status::Status,
    Be32, Header,
};
use std::net::SocketAddr;

fn private(data: &PrivateData) -> Result<&[u8], Status> {
    data.get().ok_or(Status::INVALID_PRIVATE_DATA_LENGTH)
}

fn required(address: &Address) -> Result<SocketAddr, Status> {
    address.get().ok_or(Status::INVALID_ADDRESS)
}

fn tos(value: Be32) -> Result<u8, Status> {
    value.get().try_into().or(Err(Status::INVALID_MODIFIER))
}

fn extension<'a, T>(header: &Header, extension: &'a T) -> Option<&'a T> {
    (header.flags.contains(HeaderFlags::EXTENDED)).then_some(extension)
}

impl Adapter {
    pub(super) fn qp_connect(&mut self, request: &QpConnect) -> Result<Header, Status> {
        let id = request.qp_handle.get();
        let given = extension(&request.header, &request.extension);
        let ConnectExtension { connection, .. } = given.copied().unwrap_or_default();
        let connect = Connect {
            ends: Ends {
                local: connection.local.or_ipv4([0; 4], 0.into()),
                remote: (connection.remote).or_ipv4(request.remote_addr, request.remote_port),
            },
            depths: match given {
                Some(_) => Depths::checked(connection.ird.get(), connection.ord.get())?,
                None => self.engine.depths(id),
            },
            tos: given.map_or(Ok(0), |given| tos(given.tos))?,
            private_data: private(&request.private_data)?,
        };
        let rest = self.engine.connect(id, connect)?;
        self.dial(id, rest)
    }

    pub(super) fn ep_connect(&mut self, request: &EpConnect) -> Result<Header, Status> {
        let (handle, id) = (request.ep_handle.get(), request.qp_handle.get());
        let (remote, data) = (required(&request.remote)?, private(&request.private_data)?);
        let rest = self.engine.connect_from(handle, id, remote, data)?;
        self.dial(id, rest)
    }

    fn dial(&mut self, id: QpId, connect: Option<Connect<'_>>) -> Result<Header, Status> {
        if let Some(Err(status)) = connect.map(|own| self.net.connect(id, &own, self.now)) {
            self.engine.refused(id, status, &[]);
        }
        Ok(Header::default())
    }

    pub(super) fn qp_pair(&mut self, request: &QpPair) -> Result<Header, Status> {
        let (id, peer) = (request.qp_handle.get(), request.remote_qp.get());
        let ip = |address: Address| Some(address.get()?.ip().to_canonical());
        let (local, remote) = (ip(request.local), ip(request.remote));
        if let Some(ends) = self.engine.pair((id, peer), local, remote)? {
            self.net.pair(id, peer, ends, self.now);
        }
        Ok(Header::default())
    }

    pub(super) fn accept(&mut self, request: &CrAccept) -> Result<CrAcceptReply, Status> {
        let (handle, id) = (request.ep_handle.get(), request.qp_handle.get());
        let data = private(&request.private_data)?;
        let wanted = match extension(&request.header, &request.extension) {
            Some(depths) => Depths::checked(depths.ird.get(), depths.ord.get())?,
            None => self.engine.depths(id),
        };
        let by_tcp = self.engine.accept(handle, id, wanted, data)?;
        let depths = self.engine.depths(id);
        if by_tcp {
            self.net.accept(handle, id, depths, data, self.now);
        }
        Ok(CrAcceptReply {
            header: Header::default(),
            depths: ReadDepths {
                ird: depths.ird.into(),
                ord: depths.ord.into(),
            },
        })
    }

    pub(super) fn reject(&mut self, request: &CrReject) -> Result<Header, Status> {
        let (handle, data) = (request.ep_handle.get(), private(&request.private_data)?);
        if self.engine.reject(handle, Status::CONN_REJECTED, data)? {
            self.net.reject(handle, data, self.now);
        }
        Ok(Header::default())
    }

    pub(super) fn listen_create(
        &mut self,
        request: &EpListenCreate,
    ) -> Result<EpListenCreateReply, Status> {
        let local = (request.local).or_ipv4(request.local_addr, request.local_port);
        let handle = self.engine.endpoints.create(request.user_context.get())?;
        let listening = (self.set_option(handle, EpOption::TOS, request.tos))
            .and_then(|_| self.set_option(handle, EpOption::V6_ONLY, request.v6_only))
            .and_then(|_| self.bind(handle, local))
            .and_then(|_| self.listen(handle, request.backlog));
        if let Err(status) = listening {
            self.destroy(handle)?;
            return Err(status);
        }
        Ok(EpListenCreateReply {
            ep_handle: handle.into(),
            local_port: self.engine.endpoints.get(handle)?.place.local.port().into(),
            ..EpListenCreateReply::default()
        })
    }

    pub(super) fn listen_destroy(&mut self, request: &EpListenDestroy) -> Result<Header, Status> {
        self.destroy(request.ep_handle.get())
    }

    pub(super) fn ep_destroy(&mut self, request: &EpDestroy) -> Result<Header, Status> {
        self.destroy(request.ep_handle.get())
    }

    fn destroy(&mut self, handle: u32) -> Result<Header, Status> {
        if self.engine.endpoints.destroy(handle)? == Phase::Listening {
            self.net.unlisten(handle);
        }
        Ok(Header::default())
    }

    pub(super) fn ep_create(&mut self, request: &EpCreate) -> Result<EpCreateReply, Status> {
        let handle = self.engine.endpoints.create(request.user_context.get())?;
        Ok(EpCreateReply {
            header: Header::default(),
            ep_handle: handle.into(),
        })
    }

    pub(super) fn ep_get_option(&mut self, request: &EpGetOpt) -> Result<EpGetOptReply, Status> {
        let place = self.engine.endpoints.get(request.ep_handle.get())?.place;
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

    pub(super) fn ep_set_option(&mut self, request: &EpSetOpt) -> Result<Header, Status> {
        self.set_option(request.ep_handle.get(), request.option, request.value)
    }

    /// An option can be set only until it has taken effect.
    fn set_option(&mut self, handle: u32, option: EpOption, value: Be32) -> Result<Header, Status> {
        let endpoint = self.engine.endpoints.get(handle)?;
        match (option, endpoint.phase) {
            (EpOption::TOS, Phase::Unbound | Phase::Bound) => endpoint.place.tos = tos(value)?,
            (EpOption::V6_ONLY, Phase::Unbound) => endpoint.place.v6_only = value != 0,
            (EpOption::TOS | EpOption::V6_ONLY, _) => return Err(Status::IN_USE),
            _ => return Err(Status::INVALID_MODIFIER),
        }
        Ok(Header::default())
    }

    pub(super) fn ep_bind(&mut self, request: &EpBind) -> Result<Header, Status> {
        self.bind(request.ep_handle.get(), required(&request.local)?)
    }

    fn bind(&mut self, handle: u32, local: SocketAddr) -> Result<Header, Status> {
        let engine = &mut self.engine;
        engine.endpoints.bind(&engine.addresses, handle, local)?;
        Ok(Header::default())
    }

    pub(super) fn ep_listen(&mut self, request: &EpListen) -> Result<Header, Status> {
        self.listen(request.ep_handle.get(), request.backlog)
    }

    fn listen(&mut self, handle: u32, backlog: Be32) -> Result<Header, Status> {
        let (engine, net) = (&mut self.engine, &mut self.net);
        engine.endpoints.listen(handle, backlog.get(), |place| {
            let ip = place.local.ip();
            // The guest's loopback is not the host's.
            if ip.is_unspecified() || engine.addresses.owns(ip) {
                net.listen(handle, place)?;
            }
            Ok(())
        })?;
        Ok(Header::default())
    }

    pub(super) fn ep_shutdown(&mut self, request: &EpShutdown) -> Result<Header, Status> {
        let handle = request.ep_handle.get();
        if self.engine.endpoints.get(handle)?.phase == Phase::Listening {
            self.net.unlisten(handle);
        }
        self.engine.shutdown(handle)?;
        Ok(Header::default())
    }

    pub(super) fn ep_query(&mut self, request: &EpQuery) -> Result<EpQueryReply, Status> {
        let [local, remote] = self.engine.addresses_of(request.ep_handle.get())?;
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
