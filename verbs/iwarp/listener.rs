// SPDX-License-Identifier: GPL-2.0

//! Listening for connections.

use crate::{
    adapter::{view, Adapter, Kind, Object, Sink},
    qp::terms,
    sys::{rdma::iwarp::ListenId, table::Slot},
    wr::{
        address::Address,
        cmd::EpListenCreate,
        codes::EventId,
        event::{ConnectionRequest, Event},
    },
};
use kernel::{prelude::*, sync::Arc};

struct RequestSink {
    adapter: Arc<Adapter>,
    id: ListenId,
}

impl Sink for RequestSink {
    fn event(&self, event: &Event, bytes: &[u8]) {
        if EventId::new(event.header.id) != EventId::CONNECTION_REQUEST {
            return;
        }
        let request: ConnectionRequest = view(bytes);
        let terms = terms(&request.extension, &request.private_data);
        if terms.is_none_or(|terms| self.id.request(request.cr_handle.get(), &terms).is_err()) {
            self.adapter.refuse(request.cr_handle);
        }
    }
}

pub(crate) struct Listener {
    _object: Object<Slot<Arc<dyn Sink>>>,
}

impl Listener {
    pub(super) fn new(adapter: &Arc<Adapter>, id: ListenId, backlog: u32) -> Result<Self> {
        let slot = adapter.sink_slot()?;
        let local = Address::from(id.local);
        let request = EpListenCreate {
            user_context: slot.key().into(),
            rnic_handle: adapter.rnic(),
            local_addr: local.ipv4(),
            local_port: local.port,
            backlog: backlog.into(),
            local,
            tos: u32::from(id.tos).into(),
            v6_only: u32::from(id.v6_only).into(),
            ..Default::default()
        };
        slot.fill(Arc::new(
            RequestSink {
                adapter: adapter.clone(),
                id,
            },
            GFP_KERNEL,
        )?);
        Ok(Self {
            _object: adapter.own(Kind::Listener, adapter.send(&request)?.ep_handle, slot),
        })
    }
}
