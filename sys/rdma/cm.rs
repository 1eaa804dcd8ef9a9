// SPDX-License-Identifier: GPL-2.0

//! The iWARP connection manager.
//!
//! `iw_cm` crashes on an event in the wrong state, so each state is a type that can raise only the
//! events that it allows, and raises those that are still owed when it is dropped.

use super::{
    device::{data, driver},
    object::{array, errno},
    Driver,
};
use crate::sys::c;
use core::{net::SocketAddr, ptr::NonNull};
use kernel::{error::to_result, prelude::*};

fn from_c(address: &c::__kernel_sockaddr_storage) -> Result<SocketAddr> {
    let address = core::ptr::from_ref(address);
    // SAFETY: The storage is large and aligned enough for either family, which comes first.
    unsafe {
        let (v4, v6) = (
            &*address.cast::<c::sockaddr_in>(),
            &*address.cast::<c::sockaddr_in6>(),
        );
        match u32::from(v4.sin_family) {
            c::AF_INET => Ok((v4.sin_addr.s_addr.to_ne_bytes(), u16::from_be(v4.sin_port)).into()),
            c::AF_INET6 => Ok((v6.sin6_addr.in6_u.u6_addr8, u16::from_be(v6.sin6_port)).into()),
            _ => Err(EAFNOSUPPORT),
        }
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
    /// The arguments must be those of an operation that outlasts the result.
    unsafe fn new(id: *mut c::iw_cm_id, parameters: &c::iw_cm_conn_param) -> Result<Self> {
        // SAFETY: The caller promises it.
        unsafe {
            Ok(Self {
                local: from_c(&(*id).m_local_addr)?,
                remote: from_c(&(*id).m_remote_addr)?,
                ird: parameters.ird,
                ord: parameters.ord,
                private_data: array(
                    parameters.private_data.cast(),
                    parameters.private_data_len.into(),
                ),
            })
        }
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
    unsafe fn new(raw: *mut c::iw_cm_id) -> Self {
        // SAFETY: The caller promises it, and the core gives every id its functions.
        unsafe {
            (*raw).add_ref.unwrap_unchecked()(raw);
            Self(NonNull::new_unchecked(raw))
        }
    }

    /// # Safety
    ///
    /// The id's state must allow the event, and its private data must be valid.
    unsafe fn raise(&self, mut event: c::iw_cm_event) -> Result {
        let raw = self.0.as_ptr();
        // SAFETY: The id is valid, and the caller promises the rest.
        to_result(unsafe { (*raw).event_handler.unwrap_unchecked()(raw, &mut event) })
    }

    /// Raises one of the few events for which the core has set room aside. Only copying the private
    /// data can then fail, and the event matters more than that does.
    ///
    /// # Safety
    ///
    /// As for [`Self::raise`].
    unsafe fn deliver(&self, event: c::iw_cm_event) {
        // SAFETY: The caller promises it, and a failed attempt changes nothing.
        let _ = unsafe {
            self.raise(event).or_else(|_| {
                self.raise(c::iw_cm_event {
                    private_data_len: 0,
                    ..event
                })
            })
        };
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        let raw = self.0.as_ptr();
        // SAFETY: This holds a count, by the invariant.
        unsafe { (*raw).rem_ref.unwrap_unchecked()(raw) };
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
            let event = event_with(c::IW_CM_EVENT_CONNECT_REPLY, private_data);
            // SAFETY: This is the one reply to a connect.
            unsafe {
                id.deliver(c::iw_cm_event {
                    status: error.to_errno(),
                    ..event
                })
            };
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
    id: Id,
}

impl ListenId {
    /// Announces a request, with the peer's read depths. After an error, the driver must refuse the
    /// peer itself. A request may also go unanswered, if the consumer stops listening.
    pub(crate) fn request(&self, request: u32, terms: &Terms<'_>) -> Result {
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

unsafe extern "C" fn iw_connect<T: Driver>(
    id: *mut c::iw_cm_id,
    parameters: *mut c::iw_cm_conn_param,
) -> c_int {
    // SAFETY: The core passes an id on this driver's device, and its parameters.
    promised(|started| unsafe {
        let data = data::<T>((*id).device);
        let attempt = Outgoing {
            terms: Terms::new(id, &*parameters)?,
            tos: (*id).tos,
            id: Id::new(id),
            started,
        };
        data.driver
            .connect(&*data.qps.qp((*parameters).qpn)?, attempt)
    })
}

unsafe extern "C" fn iw_accept<T: Driver>(
    id: *mut c::iw_cm_id,
    parameters: *mut c::iw_cm_conn_param,
) -> c_int {
    // SAFETY: The core passes a requesting id on this driver's device, and its parameters.
    let result = promised(|established| unsafe {
        let data = data::<T>((*id).device);
        let attempt = Incoming {
            request: (*id).provider_data.addr() as u32,
            terms: Terms::new(id, &*parameters)?,
            id: Id::new(id),
            established,
        };
        data.driver
            .accept(&*data.qps.qp((*parameters).qpn)?, attempt)
    });
    if result != 0 {
        // SAFETY: As above. The core itself does not reject after a failed accept.
        unsafe { iw_reject::<T>(id, core::ptr::null(), 0) };
    }
    result
}

unsafe extern "C" fn iw_reject<T: Driver>(
    id: *mut c::iw_cm_id,
    private_data: *const c_void,
    length: u8,
) -> c_int {
    // SAFETY: The core passes a requesting id on this driver's device, and the private data.
    errno(|| unsafe {
        let request = (*id).provider_data.addr() as u32;
        driver::<T>((*id).device).reject(request, array(private_data.cast(), length.into()))
    })
}

unsafe extern "C" fn iw_create_listen<T: Driver>(raw: *mut c::iw_cm_id, backlog: c_int) -> c_int {
    // SAFETY: The core passes an id on this driver's device, whose `provider_data` is the driver's.
    errno(|| unsafe {
        let id = ListenId {
            local: from_c(&(*raw).m_local_addr)?,
            tos: (*raw).tos,
            v6_only: (*raw).afonly(),
            id: Id::new(raw),
        };
        let listener = driver::<T>((*raw).device).listen(id, backlog.try_into()?)?;
        (*raw).provider_data = KBox::into_raw(KBox::new(listener, GFP_KERNEL)?).cast();
        Ok(())
    })
}

unsafe extern "C" fn iw_destroy_listen<T: Driver>(id: *mut c::iw_cm_id) -> c_int {
    // SAFETY: `iw_create_listen` leaked the box, and the core calls this once.
    drop(unsafe { KBox::from_raw((*id).provider_data.cast::<T::Listener>()) });
    0
}
