// SPDX-License-Identifier: GPL-2.0

//! Connections and listeners, as `iw_cm` sees them.
//!
//! `iw_cm` crashes on an event in the wrong state, so each state is a type that can raise only the
//! events that it allows, and raises those that are still owed when it is dropped.

use super::{
    super::{
        device::{data, Data},
        object::{array, errno},
    },
    Driver,
};
use crate::sys::c;
use core::{
    net::{SocketAddr, SocketAddrV6},
    ptr::NonNull,
};
use kernel::{error::to_result, prelude::*};

fn from_c(address: &c::__kernel_sockaddr_storage) -> Result<SocketAddr> {
    let address = core::ptr::from_ref(address);
    // SAFETY: The storage is large and aligned enough for either family, which comes first.
    let v4 = unsafe { &*address.cast::<c::sockaddr_in>() };
    // SAFETY: As above.
    let v6 = unsafe { &*address.cast::<c::sockaddr_in6>() };
    match u32::from(v4.sin_family) {
        c::AF_INET => Ok((v4.sin_addr.s_addr.to_ne_bytes(), u16::from_be(v4.sin_port)).into()),
        c::AF_INET6 => {
            // SAFETY: Every member of the union is the same 16 bytes.
            let ip = unsafe { v6.sin6_addr.in6_u.u6_addr8 }.into();
            Ok(SocketAddrV6::new(ip, u16::from_be(v6.sin6_port), 0, v6.sin6_scope_id).into())
        }
        _ => Err(EAFNOSUPPORT),
    }
}

fn to_c(address: SocketAddr) -> c::__kernel_sockaddr_storage {
    let mut storage = c::__kernel_sockaddr_storage::default();
    let port = address.port().to_be();
    match address {
        SocketAddr::V4(address) => {
            // SAFETY: The storage is zeroed, and large and aligned enough.
            let v4 = unsafe { &mut *(&raw mut storage).cast::<c::sockaddr_in>() };
            (v4.sin_family, v4.sin_port) = (c::AF_INET as u16, port);
            v4.sin_addr.s_addr = u32::from_ne_bytes(address.ip().octets());
        }
        SocketAddr::V6(address) => {
            // SAFETY: As above.
            let v6 = unsafe { &mut *(&raw mut storage).cast::<c::sockaddr_in6>() };
            (v6.sin6_family, v6.sin6_port) = (c::AF_INET6 as u16, port);
            v6.sin6_addr.in6_u.u6_addr8 = address.ip().octets();
            v6.sin6_scope_id = address.scope_id();
        }
    }
    storage
}

/// The terms of a connection, as one side proposes them or as they were agreed.
#[derive(Clone, Copy)]
pub(crate) struct Terms<'a> {
    pub(crate) local: SocketAddr,
    pub(crate) remote: SocketAddr,
    pub(crate) ird: u32,
    pub(crate) ord: u32,
    /// Events carry up to 255 bytes.
    pub(crate) private_data: &'a [u8],
}

impl Terms<'_> {
    /// # Safety
    ///
    /// `parameters` must be the argument of an operation that outlasts the result.
    unsafe fn new(id: &Id, parameters: *const c::iw_cm_conn_param) -> Result<Self> {
        // SAFETY: The caller promises it.
        let parameters = unsafe { &*parameters };
        let length = parameters.private_data_len.into();
        Ok(Self {
            local: id.local()?,
            remote: id.remote()?,
            ird: parameters.ird,
            ord: parameters.ord,
            // SAFETY: The private data is part of the parameters.
            private_data: unsafe { array(parameters.private_data.cast(), length) },
        })
    }

    fn event(&self, event: c::iw_cm_event_type) -> c::iw_cm_event {
        let byte = |value: usize| u8::try_from(value).unwrap_or(u8::MAX);
        c::iw_cm_event {
            local_addr: to_c(self.local),
            remote_addr: to_c(self.remote),
            ird: byte(self.ird as usize),
            ord: byte(self.ord as usize),
            ..event_with(event, self.private_data)
        }
    }
}

fn event_with(event: c::iw_cm_event_type, private_data: &[u8]) -> c::iw_cm_event {
    let length = u8::try_from(private_data.len()).unwrap_or(u8::MAX);
    c::iw_cm_event {
        event,
        private_data: if length == 0 {
            core::ptr::null_mut()
        } else {
            private_data.as_ptr().cast_mut().cast()
        },
        private_data_len: length,
        ..Default::default()
    }
}

/// # Invariants
///
/// The pointer is to an id on which this holds a count.
struct Id(NonNull<c::iw_cm_id>);

// SAFETY: Counting and raising events are safe from any thread.
unsafe impl Send for Id {}
// SAFETY: As above.
unsafe impl Sync for Id {}

impl Id {
    /// # Safety
    ///
    /// `raw` must be the argument of an operation in progress.
    unsafe fn new(raw: *mut c::iw_cm_id) -> Result<Self> {
        // SAFETY: The caller promises that the id is valid.
        let add_ref = unsafe { (*raw).add_ref }.ok_or(EINVAL)?;
        let id = NonNull::new(raw).ok_or(EINVAL)?;
        // SAFETY: The function is the id's own.
        unsafe { add_ref(raw) };
        Ok(Self(id))
    }

    /// Only for inside an operation, during which the core leaves the addresses alone.
    fn local(&self) -> Result<SocketAddr> {
        // SAFETY: The id is valid, by the invariant.
        from_c(&unsafe { (*self.0.as_ptr()).m_local_addr })
    }

    /// As for [`Self::local`].
    fn remote(&self) -> Result<SocketAddr> {
        // SAFETY: The id is valid, by the invariant.
        from_c(&unsafe { (*self.0.as_ptr()).m_remote_addr })
    }

    fn tos(&self) -> u8 {
        // SAFETY: The id is valid, by the invariant.
        unsafe { (*self.0.as_ptr()).tos }
    }

    /// # Safety
    ///
    /// The id's state must allow the event, and its private data must be valid.
    unsafe fn raise(&self, mut event: c::iw_cm_event) -> Result {
        let raw = self.0.as_ptr();
        // SAFETY: The id is valid, by the invariant.
        let handler = unsafe { (*raw).event_handler }.ok_or(EINVAL)?;
        // SAFETY: The function is the id's own, and the caller promises the rest.
        to_result(unsafe { handler(raw, &mut event) })
    }

    /// Raises one of the few events for which the core has set room aside. Only copying the private
    /// data can then fail, and the event matters more than that does.
    ///
    /// # Safety
    ///
    /// As for [`Self::raise`].
    unsafe fn deliver(&self, event: c::iw_cm_event) {
        // SAFETY: The caller promises it.
        if unsafe { self.raise(event) }.is_err() {
            let bare = c::iw_cm_event {
                private_data_len: 0,
                ..event
            };
            // SAFETY: The failed attempt has changed nothing.
            let _ = unsafe { self.raise(bare) };
        }
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        let raw = self.0.as_ptr();
        // SAFETY: The id is valid, by the invariant.
        if let Some(rem_ref) = unsafe { (*raw).rem_ref } {
            // SAFETY: This holds a count, by the invariant.
            unsafe { rem_ref(raw) };
        }
    }
}

/// A consumer wants to connect.
pub(crate) struct Outgoing<'a> {
    pub(crate) terms: Terms<'a>,
    pub(crate) tos: u8,
    id: Id,
    started: &'a mut bool,
}

impl Outgoing<'_> {
    /// Promises the consumer an answer. Until it comes, the id cannot be destroyed.
    pub(crate) fn start(self) -> Connecting {
        *self.started = true;
        Connecting(Some(self.id))
    }
}

/// A connection attempt that awaits its answer. Dropping it reports `ECONNABORTED`.
pub(crate) struct Connecting(Option<Id>);

impl Connecting {
    pub(crate) fn succeed(mut self, terms: &Terms<'_>) -> Established {
        let id = self.0.take();
        if let Some(id) = &id {
            // SAFETY: This is the one reply to a connect.
            unsafe { id.deliver(terms.event(c::IW_CM_EVENT_CONNECT_REPLY)) };
        }
        Established(id)
    }

    pub(crate) fn fail(mut self, error: Error, private_data: &[u8]) {
        self.refuse(error, private_data);
    }

    fn refuse(&mut self, error: Error, private_data: &[u8]) {
        if let Some(id) = self.0.take() {
            let mut event = event_with(c::IW_CM_EVENT_CONNECT_REPLY, private_data);
            event.status = error.to_errno();
            // SAFETY: This is the one reply to a connect.
            unsafe { id.deliver(event) };
        }
    }
}

impl Drop for Connecting {
    fn drop(&mut self) {
        self.refuse(ECONNABORTED, &[]);
    }
}

/// A consumer accepts a request.
pub(crate) struct Incoming<'a> {
    /// What [`ListenId::request`] called it.
    pub(crate) request: u32,
    pub(crate) terms: Terms<'a>,
    id: Id,
    established: &'a mut bool,
}

impl Incoming<'_> {
    /// Tells the consumer that the connection stands, with these read depths.
    pub(crate) fn establish(self, ird: u32, ord: u32) -> Established {
        let terms = Terms {
            ird,
            ord,
            private_data: &[],
            ..self.terms
        };
        *self.established = true;
        // SAFETY: This is the one answer to an accept, which will return success.
        unsafe { self.id.deliver(terms.event(c::IW_CM_EVENT_ESTABLISHED)) };
        Established(Some(self.id))
    }
}

/// A connection that the consumer knows of. Dropping it reports that it has closed.
pub(crate) struct Established(Option<Id>);

impl Drop for Established {
    fn drop(&mut self) {
        if let Some(id) = &self.0 {
            // SAFETY: This is the one close of an established connection.
            unsafe { id.deliver(event_with(c::IW_CM_EVENT_CLOSE, &[])) };
        }
    }
}

/// A consumer that listens.
pub(crate) struct ListenId {
    /// It may be a wildcard or a loopback address.
    pub(crate) local: SocketAddr,
    pub(crate) tos: u8,
    pub(crate) v6_only: bool,
    /// The interface that link-local addresses are on.
    scope: u32,
    id: Id,
}

impl ListenId {
    /// Announces a request, with the peer's read depths. After an error, the driver must refuse the
    /// peer itself. A request may also go unanswered, if the consumer stops listening.
    pub(crate) fn request(&self, request: u32, terms: &Terms<'_>) -> Result {
        let mut terms = *terms;
        for address in [&mut terms.local, &mut terms.remote] {
            match address {
                SocketAddr::V6(v6) if v6.ip().is_unicast_link_local() => {
                    v6.set_scope_id(self.scope)
                }
                _ => {}
            }
        }
        let mut event = terms.event(c::IW_CM_EVENT_CONNECT_REQUEST);
        event.provider_data = core::ptr::without_provenance_mut(request as usize);
        // SAFETY: A listener takes requests at any time, and drops them once it is destroyed.
        unsafe { self.id.raise(event) }
    }
}

pub(super) fn install<T: Driver>(ops: &mut c::ib_device_ops) {
    ops.iw_connect = Some(iw_connect::<T>);
    ops.iw_accept = Some(iw_accept::<T>);
    ops.iw_reject = Some(iw_reject::<T>);
    ops.iw_create_listen = Some(iw_create_listen::<T>);
    ops.iw_destroy_listen = Some(iw_destroy_listen::<T>);
}

/// An operation must succeed exactly if it has promised an event.
fn promised(operation: impl FnOnce(&mut bool) -> Result) -> c_int {
    let mut promised = false;
    let result = operation(&mut promised);
    errno(|| {
        if promised {
            Ok(())
        } else {
            result.and(Err(EIO))
        }
    })
}

/// # Safety
///
/// `id` must be the argument of an operation of `T` that outlasts `'a`.
unsafe fn device_of<'a, T: Driver>(id: *mut c::iw_cm_id) -> &'a Data<T> {
    // SAFETY: The caller promises that the id is valid.
    let device = unsafe { (*id).device };
    // SAFETY: It is on a device of `T`.
    unsafe { data::<T>(device) }
}

/// What [`ListenId::request`] called a requesting id.
///
/// # Safety
///
/// `id` must be valid.
unsafe fn request_of(id: *mut c::iw_cm_id) -> u32 {
    // SAFETY: The caller promises it.
    unsafe { (*id).provider_data }.addr() as u32
}

unsafe extern "C" fn iw_connect<T: Driver>(
    raw: *mut c::iw_cm_id,
    parameters: *mut c::iw_cm_conn_param,
) -> c_int {
    promised(|started| {
        // SAFETY: The core passes an id on this driver's device.
        let data = unsafe { device_of::<T>(raw) };
        // SAFETY: As above.
        let id = unsafe { Id::new(raw) }?;
        // SAFETY: The core passes valid parameters.
        let number = unsafe { (*parameters).qpn };
        let qp = data.transport.stand_ins.permitted(number)?;
        let attempt = Outgoing {
            // SAFETY: The core passes valid parameters.
            terms: unsafe { Terms::new(&id, parameters) }?,
            tos: id.tos(),
            id,
            started,
        };
        data.driver.connect(&qp, attempt)
    })
}

unsafe extern "C" fn iw_accept<T: Driver>(
    raw: *mut c::iw_cm_id,
    parameters: *mut c::iw_cm_conn_param,
) -> c_int {
    // SAFETY: The core passes a requesting id on this driver's device.
    let data = unsafe { device_of::<T>(raw) };
    // SAFETY: As above.
    let request = unsafe { request_of(raw) };
    let result = promised(|established| {
        // SAFETY: As above.
        let id = unsafe { Id::new(raw) }?;
        // SAFETY: The core passes valid parameters.
        let number = unsafe { (*parameters).qpn };
        let qp = data.transport.stand_ins.permitted(number)?;
        let attempt = Incoming {
            request,
            // SAFETY: The core passes valid parameters.
            terms: unsafe { Terms::new(&id, parameters) }?,
            id,
            established,
        };
        data.driver.accept(&qp, attempt)
    });
    if result != 0 {
        // The core itself does not reject after a failed accept.
        let _ = data.driver.reject(request, &[]);
    }
    result
}

unsafe extern "C" fn iw_reject<T: Driver>(
    raw: *mut c::iw_cm_id,
    private_data: *const c_void,
    length: u8,
) -> c_int {
    // SAFETY: The core passes a requesting id on this driver's device.
    let data = unsafe { device_of::<T>(raw) };
    // SAFETY: As above.
    let request = unsafe { request_of(raw) };
    // SAFETY: The core passes that much private data.
    let private_data = unsafe { array(private_data.cast(), length.into()) };
    errno(|| data.driver.reject(request, private_data))
}

unsafe extern "C" fn iw_create_listen<T: Driver>(raw: *mut c::iw_cm_id, backlog: c_int) -> c_int {
    errno(|| {
        // SAFETY: The core passes an id on this driver's device.
        let data = unsafe { device_of::<T>(raw) };
        // SAFETY: As above.
        let id = unsafe { Id::new(raw) }?;
        let local = id.local()?;
        let id = ListenId {
            local,
            tos: id.tos(),
            // SAFETY: As above, and nothing else uses an id that is not listening yet.
            v6_only: unsafe { &*raw }.afonly(),
            scope: match local {
                SocketAddr::V6(v6) if v6.scope_id() != 0 => v6.scope_id(),
                _ => data.transport.interface_index,
            },
            id,
        };
        let listener = KBox::new(data.driver.listen(id, backlog.try_into()?)?, GFP_KERNEL)?;
        // SAFETY: This field of a listening id is the driver's.
        unsafe { (*raw).provider_data = KBox::into_raw(listener).cast() };
        Ok(())
    })
}

unsafe extern "C" fn iw_destroy_listen<T: Driver>(raw: *mut c::iw_cm_id) -> c_int {
    // SAFETY: The core passes a listening id.
    let listener = unsafe { (*raw).provider_data }.cast::<T::Listener>();
    // SAFETY: `iw_create_listen` leaked the box, and the core calls this once.
    drop(unsafe { KBox::from_raw(listener) });
    0
}
