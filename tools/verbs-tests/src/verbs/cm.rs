// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The connection manager.

use super::{sys::*, Errno, Object, Result};
use crate::wait::{readable, TIMEOUT};
use std::{
    ffi::c_int,
    net::{IpAddr, SocketAddr},
    ptr,
    rc::Rc,
    slice,
    time::Duration,
};

/// The private data and read depths with which a side connects or accepts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConnParam {
    pub data: Vec<u8>,
    /// `responder_resources`.
    pub ird: u8,
    /// `initiator_depth`.
    pub ord: u8,
}

impl ConnParam {
    fn raw(&self) -> rdma_conn_param {
        rdma_conn_param {
            private_data: self.data.as_ptr().cast(),
            private_data_len: self.data.len().try_into().expect("at most 255 bytes"),
            responder_resources: self.ird,
            initiator_depth: self.ord,
            retry_count: 7,
            rnr_retry_count: 7,
            ..Default::default()
        }
    }
}

pub struct CmEvent {
    pub kind: rdma_cm_event_type,
    pub status: c_int,
    pub param: ConnParam,
    /// The id that the event is about: a new one for a connection request.
    pub id: Id,
}

/// An rdma_cm id, with an event channel of its own.
#[derive(Clone)]
pub struct Id(pub(super) Rc<Object<rdma_cm_id>>);

fn new_channel() -> Result<Rc<Object<rdma_event_channel>>> {
    unsafe extern "C" fn destroy(channel: *mut rdma_event_channel) -> c_int {
        // SAFETY: The caller gives up a valid channel.
        unsafe { rdma_destroy_event_channel(channel) };
        0
    }
    // SAFETY: A channel needs nothing else.
    unsafe { Object::adopt(rdma_create_event_channel(), destroy, vec![]) }
}

/// Calls `f` with `address` as a `sockaddr`.
fn with_sockaddr<T>(address: SocketAddr, f: impl FnOnce(*mut sockaddr) -> T) -> T {
    let port = address.port().to_be();
    match address.ip() {
        IpAddr::V4(ip) => f(ptr::from_mut(&mut libc::sockaddr_in {
            sin_family: libc::AF_INET as _,
            sin_port: port,
            sin_addr: libc::in_addr {
                s_addr: u32::from_ne_bytes(ip.octets()),
            },
            sin_zero: [0; 8],
        })
        .cast()),
        IpAddr::V6(ip) => f(ptr::from_mut(&mut libc::sockaddr_in6 {
            sin6_family: libc::AF_INET6 as _,
            sin6_port: port,
            sin6_flowinfo: 0,
            sin6_addr: libc::in6_addr {
                s6_addr: ip.octets(),
            },
            sin6_scope_id: 0,
        })
        .cast()),
    }
}

fn socket_address(v4: sockaddr_in, v6: sockaddr_in6) -> SocketAddr {
    let ip = if c_int::from(v4.sin_family) == libc::AF_INET {
        IpAddr::from(v4.sin_addr.s_addr.to_ne_bytes())
    } else {
        // SAFETY: Every member of the union is the same 16 bytes.
        IpAddr::from(unsafe { v6.sin6_addr.__in6_u.__u6_addr8 })
    };
    SocketAddr::new(ip, u16::from_be(v4.sin_port))
}

impl Id {
    fn new() -> Result<Self> {
        let channel = new_channel()?;
        let mut raw = ptr::null_mut();
        // SAFETY: The channel is the id's parent.
        unsafe {
            Errno::left(rdma_create_id(
                channel.raw,
                &mut raw,
                ptr::null_mut(),
                RDMA_PS_TCP,
            ))?;
            Object::adopt(raw, rdma_destroy_id, vec![channel]).map(Self)
        }
    }

    /// An id that has `address` but does not listen.
    pub fn bound(address: SocketAddr) -> Result<Self> {
        let id = Self::new()?;
        // SAFETY: The id and the address are valid.
        Errno::left(with_sockaddr(address, |to| unsafe {
            rdma_bind_addr(id.0.raw, to)
        }))?;
        Ok(id)
    }

    pub fn listening(address: SocketAddr) -> Result<Self> {
        let id = Self::bound(address)?;
        // SAFETY: The id is valid.
        Errno::left(unsafe { rdma_listen(id.0.raw, 8) })?;
        Ok(id)
    }

    /// An id that is ready to connect to `address`.
    #[track_caller]
    pub fn towards(address: SocketAddr) -> Result<Self> {
        let id = Self::new()?;
        let timeout = TIMEOUT.as_millis() as c_int;
        // SAFETY: The id and the address are valid, and the source is optional.
        let resolve = |to| unsafe { rdma_resolve_addr(id.0.raw, ptr::null_mut(), to, timeout) };
        Errno::left(with_sockaddr(address, resolve))?;
        id.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
        // SAFETY: The id is valid.
        Errno::left(unsafe { rdma_resolve_route(id.0.raw, timeout) })?;
        id.expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
        Ok(id)
    }

    pub fn local(&self) -> SocketAddr {
        let address = self.0.fields().route.addr.__bindgen_anon_1;
        // SAFETY: The union is plain bytes.
        unsafe { socket_address(address.src_sin, address.src_sin6) }
    }

    pub fn peer(&self) -> SocketAddr {
        let address = self.0.fields().route.addr.__bindgen_anon_2;
        // SAFETY: The union is plain bytes.
        unsafe { socket_address(address.dst_sin, address.dst_sin6) }
    }

    pub fn connect(&self, param: &ConnParam) -> Result {
        // SAFETY: The id is valid, and `param` outlives the call.
        Errno::left(unsafe { rdma_connect(self.0.raw, &mut param.raw()) })
    }

    /// Connects a QP that the id does not own, by its number.
    pub fn connect_number(&self, qp_num: u32) -> Result {
        let mut parameters = rdma_conn_param {
            qp_num,
            ..Default::default()
        };
        // SAFETY: The id is valid.
        Errno::left(unsafe { rdma_connect(self.0.raw, &mut parameters) })
    }

    /// Accepts with a QP that the id does not own, by its number.
    pub fn accept_number(&self, qp_num: u32) -> Result {
        let mut parameters = rdma_conn_param {
            qp_num,
            ..Default::default()
        };
        // SAFETY: The id is valid.
        Errno::left(unsafe { rdma_accept(self.0.raw, &mut parameters) })
    }

    pub fn accept(&self, param: &ConnParam) -> Result {
        // SAFETY: The id is valid, and `param` outlives the call.
        Errno::left(unsafe { rdma_accept(self.0.raw, &mut param.raw()) })
    }

    pub fn reject(&self, data: &[u8]) -> Result {
        // SAFETY: The id is valid, and `data` has at least this many bytes.
        Errno::left(unsafe { rdma_reject(self.0.raw, data.as_ptr().cast(), data.len() as u8) })
    }

    pub fn disconnect(&self) -> Result {
        // SAFETY: The id is valid.
        Errno::left(unsafe { rdma_disconnect(self.0.raw) })
    }

    /// Takes the next event, if one comes in time.
    pub fn event(&self, timeout: Duration) -> Option<CmEvent> {
        let channel = self.0.fields().channel;
        let mut raw = ptr::null_mut();
        // SAFETY: The channel is valid, and the event is copied before it is acknowledged. A
        // request brings a new id, which moves to a channel that becomes its parent.
        unsafe {
            if readable([(*channel).fd], timeout) == [false] {
                return None;
            }
            Errno::left(rdma_get_cm_event(channel, &mut raw)).expect("reading an event");
            let (event, param) = (*raw, (*raw).param.conn);
            let data = match param.private_data_len {
                0 => Vec::new(),
                n => slice::from_raw_parts(param.private_data.cast(), n.into()).to_vec(),
            };
            rdma_ack_cm_event(raw);
            let mut id = self.clone();
            if event.event == RDMA_CM_EVENT_CONNECT_REQUEST {
                let own = new_channel().expect("an event channel");
                Errno::left(rdma_migrate_id(event.id, own.raw)).expect("moving an id");
                id = Self(Object::adopt(event.id, rdma_destroy_id, vec![own]).expect("an id"));
            }
            let (ird, ord) = (param.responder_resources, param.initiator_depth);
            Some(CmEvent {
                kind: event.event,
                status: event.status,
                param: ConnParam { data, ird, ord },
                id,
            })
        }
    }

    /// Waits for the next event, which must be of this kind.
    #[track_caller]
    pub fn expect(&self, kind: rdma_cm_event_type) -> CmEvent {
        let Some(event) = self.event(TIMEOUT) else {
            panic!("timed out waiting for rdma_cm event {kind}");
        };
        assert_eq!(event.kind, kind, "rdma_cm event, status {}", event.status);
        event
    }
}
