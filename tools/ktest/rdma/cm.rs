// SPDX-License-Identifier: GPL-2.0

//! Connection identifiers.

use super::{c, events::Events};
use core::{net::SocketAddr, ptr};
use kernel::{
    bindings,
    error::{from_err_ptr, to_result},
    prelude::*,
    sync::atomic::{Atomic, Full},
};

const RESOLVE_MS: c_ulong = 10_000;

/// What an identifier's handler shares with its owner.
#[pin_data]
struct Inbox {
    #[pin]
    events: Events,
    /// A listener's waiting request, or null. Whoever takes it out owns it, as an [`Id`] would.
    request: Atomic<*mut c::rdma_cm_id>,
}

impl Inbox {
    /// Allocates an inbox, to be freed by [`Inbox::free`].
    fn allocate() -> Result<*mut c_void> {
        let inbox = pin_init!(Self {
            events <- Events::new(),
            request: Atomic::new(ptr::null_mut()),
        });
        let inbox = KBox::pin_init(inbox, GFP_KERNEL)?;
        // SAFETY: The inbox is never moved out of its box.
        Ok(KBox::into_raw(unsafe { Pin::into_inner_unchecked(inbox) }).cast())
    }

    /// Frees an inbox, and rejects the request that waits in it.
    ///
    /// # Safety
    ///
    /// `inbox` comes from [`Inbox::allocate`], and nothing uses it any more.
    unsafe fn free(inbox: *mut c_void) {
        // SAFETY: By the caller's promise.
        drop(unsafe { KBox::<Self>::from_raw(inbox.cast()) }.take_request());
    }

    fn take_request(&self) -> Option<Id> {
        let id = self.request.xchg(ptr::null_mut(), Full);
        (!id.is_null()).then(|| Id(id))
    }
}

/// Records an event. A request gets an inbox of its own, and waits in its listener's.
///
/// # Safety
///
/// Only `rdma_cm` calls it, for an [`Id`] or for a request to one.
unsafe extern "C" fn handler(id: *mut c::rdma_cm_id, event: *mut c::rdma_cm_event) -> c_int {
    // SAFETY: Both are valid during the call. The context is the inbox of the identifier or of its
    // listener, and destroying either waits for this call.
    let (inbox, kind) = unsafe { (&*(*id).context.cast::<Inbox>(), (*event).event) };
    if kind == c::RDMA_CM_EVENT_CONNECT_REQUEST {
        let Ok(own) = Inbox::allocate() else {
            return ENOMEM.to_errno();
        };
        // SAFETY: The new identifier is not shared yet.
        unsafe { (*id).context = own };
        if inbox.request.cmpxchg(ptr::null_mut(), id, Full).is_err() {
            // SAFETY: After an error, `rdma_cm` destroys the identifier without another event.
            unsafe { Inbox::free(own) };
            return EBUSY.to_errno();
        }
    }
    inbox.events.post(kind);
    0
}

/// Calls `f` with `address` as a `struct sockaddr`.
fn with_sockaddr<T>(address: SocketAddr, f: impl FnOnce(*mut bindings::sockaddr) -> T) -> T {
    #[repr(C, align(8))]
    struct Storage([u8; size_of::<bindings::__kernel_sockaddr_storage>()]);

    let mut storage = Storage([0; _]);
    let family = match address {
        SocketAddr::V4(v4) => {
            storage.0[4..8].copy_from_slice(&v4.ip().octets());
            bindings::AF_INET
        }
        SocketAddr::V6(v6) => {
            storage.0[8..24].copy_from_slice(&v6.ip().octets());
            bindings::AF_INET6
        }
    };
    storage.0[..2].copy_from_slice(&(family as u16).to_ne_bytes());
    storage.0[2..4].copy_from_slice(&address.port().to_be_bytes());
    f(ptr::from_mut(&mut storage).cast())
}

/// A `struct rdma_cm_id`.
///
/// # Invariants
///
/// It owns the identifier, and the [`Inbox`] that is its context.
pub(crate) struct Id(*mut c::rdma_cm_id);

impl Id {
    fn new(qp_type: u32) -> Result<Self> {
        let inbox = Inbox::allocate()?;
        // SAFETY: The context is what `handler` expects.
        let id = from_err_ptr(unsafe { c::ktest_create_id(Some(handler), inbox, qp_type) });
        // SAFETY: No identifier has the inbox.
        id.map(Self).inspect_err(|_| unsafe { Inbox::free(inbox) })
    }

    pub(crate) fn bind(address: SocketAddr) -> Result<Self> {
        Self::bind_for(c::IB_QPT_RC, address)
    }

    /// An identifier whose QP will have this `ib_qp_type`.
    pub(crate) fn bind_for(qp_type: u32, address: SocketAddr) -> Result<Self> {
        let id = Self::new(qp_type)?;
        // SAFETY: Both arguments are valid.
        to_result(with_sockaddr(address, |at| unsafe {
            c::rdma_bind_addr(id.0, at)
        }))?;
        Ok(id)
    }

    pub(crate) fn listen(address: SocketAddr) -> Result<Self> {
        let id = Self::bind(address)?;
        // SAFETY: The identifier is valid.
        to_result(unsafe { c::rdma_listen(id.0, 4) })?;
        Ok(id)
    }

    /// An identifier that is ready to connect to `peer`.
    pub(crate) fn resolve(peer: SocketAddr) -> Result<Self> {
        let id = Self::new(c::IB_QPT_RC)?;
        // SAFETY: The identifier and the destination are valid, and the source is optional.
        to_result(with_sockaddr(peer, |to| unsafe {
            c::rdma_resolve_addr(id.0, ptr::null_mut(), to, RESOLVE_MS)
        }))?;
        id.events().wait(&[c::RDMA_CM_EVENT_ADDR_RESOLVED])?;
        // SAFETY: The identifier is valid.
        to_result(unsafe { c::rdma_resolve_route(id.0, RESOLVE_MS) })?;
        id.events().wait(&[c::RDMA_CM_EVENT_ROUTE_RESOLVED])?;
        Ok(id)
    }

    pub(super) fn raw(&self) -> *mut c::rdma_cm_id {
        self.0
    }

    fn inbox(&self) -> &Inbox {
        // SAFETY: By the invariant.
        unsafe { &*(*self.0).context.cast() }
    }

    pub(crate) fn events(&self) -> &Events {
        &self.inbox().events
    }

    /// Waits for a listener's next request.
    pub(crate) fn request(&self) -> Result<Id> {
        self.events().wait_for(|| self.inbox().take_request())
    }

    /// Rejects the request that waits at a listener, if one does.
    pub(crate) fn reject_waiting(&self) {
        drop(self.inbox().take_request());
    }

    /// Starts to connect, or accepts a request, with `read_depth` as IRD and ORD.
    pub(crate) fn join(&self, active: bool, read_depth: u8) -> Result {
        let mut param = c::rdma_conn_param {
            responder_resources: read_depth,
            initiator_depth: read_depth,
            retry_count: 7,
            rnr_retry_count: 7,
            ..Default::default()
        };
        if active {
            // SAFETY: Both arguments are valid.
            return to_result(unsafe { c::rdma_connect(self.0, &mut param) });
        }
        // SAFETY: Both arguments are valid, and `rdma_accept` runs under the lock that it needs.
        to_result(unsafe {
            c::rdma_lock_handler(self.0);
            let result = c::rdma_accept(self.0, &mut param);
            c::rdma_unlock_handler(self.0);
            result
        })
    }

    /// Waits for the outcome of [`Id::join`].
    pub(crate) fn established(&self) -> Result {
        match self.events().wait(&[
            c::RDMA_CM_EVENT_ESTABLISHED,
            c::RDMA_CM_EVENT_REJECTED,
            c::RDMA_CM_EVENT_UNREACHABLE,
            c::RDMA_CM_EVENT_CONNECT_ERROR,
        ])? {
            c::RDMA_CM_EVENT_ESTABLISHED => Ok(()),
            c::RDMA_CM_EVENT_REJECTED => Err(ECONNREFUSED),
            _ => Err(ECONNABORTED),
        }
    }

    pub(crate) fn disconnect(&self) -> Result {
        // SAFETY: The identifier is valid.
        to_result(unsafe { c::rdma_disconnect(self.0) })
    }

    pub(crate) fn disconnected(&self) -> Result {
        self.events()
            .wait(&[c::RDMA_CM_EVENT_DISCONNECTED])
            .map(drop)
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        // SAFETY: Both are ours, and no handler runs once the identifier is destroyed.
        unsafe {
            let inbox = (*self.0).context;
            c::rdma_destroy_id(self.0);
            Inbox::free(inbox);
        }
    }
}
