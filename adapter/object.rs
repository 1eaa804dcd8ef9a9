// SPDX-License-Identifier: GPL-2.0

//! Ownership of the adapter's objects.

use super::Adapter;
use crate::wr::{cmd::*, Be32};
use core::ops::Deref;
use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc, SetOnce},
};

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Context,
    Pd,
    Cq,
    Qp,
    Srq,
    Stag,
    Listener,
}

impl Kind {
    /// Each kind with its name and the adapter's counter for it.
    pub(crate) const ALL: [(Self, &'static str, Counter); 7] = [
        (Self::Context, "contexts", Counter::CONTEXTS),
        (Self::Pd, "pds", Counter::PDS),
        (Self::Cq, "cqs", Counter::CQS),
        (Self::Qp, "qps", Counter::QPS),
        (Self::Srq, "srqs", Counter::SRQS),
        (Self::Stag, "stags", Counter::STAGS),
        (Self::Listener, "endpoints", Counter::ENDPOINTS),
    ];
}

/// An object in the adapter, with the memory that the adapter may use for as long as it exists.
///
/// This is the one place that orders the two: the object is destroyed, or the adapter halted,
/// before the memory is dropped.
pub(crate) struct Object<M = ()> {
    handle: Handle,
    memory: M,
}

impl<M> Object<M> {
    pub(crate) fn memory(&self) -> &M {
        &self.memory
    }
}

impl<M> Deref for Object<M> {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.handle
    }
}

/// The adapter's part of an [`Object`].
pub(crate) struct Handle {
    adapter: Arc<Adapter>,
    kind: Kind,
    handle: Be32,
    destroyed: SetOnce<()>,
}

impl Adapter {
    /// Takes charge of an object that a verb has just created, and of its memory.
    pub(crate) fn own<M>(self: &Arc<Self>, kind: Kind, handle: Be32, memory: M) -> Object<M> {
        self.objects[kind as usize].fetch_add(1, Relaxed);
        let handle = Handle {
            adapter: self.clone(),
            kind,
            handle,
            destroyed: SetOnce::new(),
        };
        Object { handle, memory }
    }

    /// How many objects of a kind the driver holds.
    pub(crate) fn owned(&self, kind: Kind) -> u32 {
        self.objects[kind as usize].load(Relaxed)
    }
}

impl Handle {
    pub(crate) fn adapter(&self) -> &Arc<Adapter> {
        &self.adapter
    }

    pub(crate) fn handle(&self) -> Be32 {
        self.handle
    }

    /// Destroys the object ahead of the drop, or fails with `EBUSY` if another still needs it.
    pub(crate) fn try_destroy(&self) -> Result {
        match self.destroy() {
            Err(error) if error == EBUSY => return Err(error),
            Err(error) => self.refused(error),
            Ok(()) => {}
        }
        self.destroyed.populate(());
        Ok(())
    }

    fn destroy(&self) -> Result {
        let (adapter, handle) = (&self.adapter, self.handle);
        let (header, rnic_handle) = (Default::default(), adapter.rnic());
        match self.kind {
            Kind::Context => adapter.send(&ContextDestroy {
                header,
                rnic_handle,
                context_handle: handle,
            }),
            Kind::Pd => adapter.send(&PdDealloc {
                header,
                rnic_handle,
                pd_id: handle,
            }),
            Kind::Cq => adapter.send(&CqDestroy {
                header,
                rnic_handle,
                cq_handle: handle,
            }),
            Kind::Qp => adapter.send(&QpDestroy {
                header,
                rnic_handle,
                qp_handle: handle,
            }),
            Kind::Srq => adapter.send(&SrqDestroy {
                header,
                rnic_handle,
                srq_handle: handle,
            }),
            Kind::Stag => adapter.send(&StagDealloc {
                header,
                rnic_handle,
                stag_index: handle,
            }),
            Kind::Listener => adapter.send(&EpListenDestroy {
                header,
                rnic_handle,
                ep_handle: handle,
            }),
        }
        .map(drop)
    }

    /// The object's memory is about to be freed, so only a reset makes a refusal safe.
    fn refused(&self, error: Error) {
        let name = Kind::ALL[self.kind as usize].1;
        self.adapter
            .fail(fmt!("it will not destroy one of its {}: {:?}", name, error));
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if self.destroyed.as_ref().is_none() {
            self.destroy().unwrap_or_else(|error| self.refused(error));
        }
        self.adapter.objects[self.kind as usize].fetch_sub(1, Relaxed);
    }
}
