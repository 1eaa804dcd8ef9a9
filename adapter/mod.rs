// SPDX-License-Identifier: GPL-2.0

//! The adapter: registers, message queues, interrupts and health.
//!
//! It calls upward only through [`Sink`] and [`CqSink`].
//!
//! An adapter that times out or makes no sense is *halted*: it is reset, so that it does no more
//! DMA, and only then do the verbs in flight fail. A caller may therefore free memory after any
//! verb. Once every object has been dropped, it can be started again.
//!
//! `Documentation/architecture.rst` has the lock order.

mod commands;
mod dma;
mod events;
mod function;
mod health;
mod irq;
mod object;
mod pages;
mod service;
mod status;

pub(crate) use self::{
    dma::DmaMemory,
    events::{CqSink, KernelUse, Sink},
    function::Function,
    irq::{Interrupts, Vectors},
    object::{Handle, Kind, Object},
    pages::{PageSource, QueueMemory},
};

use self::{commands::Commands, events::Events};
use crate::{
    sys::work::{Trigger, Worker},
    wr::{
        cmd::{Command, Init, RnicClose, RnicOpen, Term},
        codes::RnicFlags,
        hint::{Hint, Hints},
        regs::{self, Features, InfoBlock},
        shape::HINTS,
        status::Status,
        Be32, Header, Plain,
    },
};
use kernel::{
    fmt,
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Relaxed, Release},
        new_mutex, new_spinlock_irq, Arc, Mutex, SpinLockIrq,
    },
    time::Msecs,
};

/// The message at the start of a slot. Every message fits its slot.
pub(crate) fn view<T: Plain>(slot: &[u8]) -> T {
    T::read_from_prefix(slot).map_or(T::new_zeroed(), |(message, _)| message)
}

/// Stops the adapter on drop, if it is running then.
pub(crate) struct Started {
    adapter: Arc<Adapter>,
    _watchdog: Worker,
}

impl Started {
    pub(crate) fn new(adapter: &Arc<Adapter>) -> Result<Self> {
        let watchdog = adapter.watchdog()?;
        adapter.start()?;
        Ok(Self {
            adapter: adapter.clone(),
            _watchdog: watchdog,
        })
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        self.adapter.stop();
    }
}

#[pin_data]
pub(crate) struct Adapter {
    function: Function,
    info: InfoBlock,
    #[pin]
    commands: Commands,
    #[pin]
    events: Events,
    hint_memory: DmaMemory,
    #[pin]
    hints: SpinLockIrq<Hints>,
    rnic: Atomic<u32>,
    objects: [Atomic<u32>; Kind::ALL.len()],
    /// Whether the adapter may be doing DMA.
    #[pin]
    running: Mutex<bool>,
    /// Set once it has stopped, and until it is ready for objects again.
    halted: Atomic<bool>,
    corrupt: Atomic<bool>,
    monitor: Trigger,
    link_up: Atomic<bool>,
    on_change: Trigger,
}

impl Adapter {
    /// An adapter that is halted. `on_change` is fired when it fails, and when its link changes.
    pub(crate) fn new(
        function: Function,
        vectors: usize,
        timeout: Msecs,
        on_change: Trigger,
    ) -> Result<Arc<Self>> {
        let init = try_pin_init!(Self {
            function,
            info: function.identify()?,
            commands <- Commands::new(function, timeout),
            events <- Events::new(function, vectors),
            hint_memory: DmaMemory::contiguous(function, HINTS.end())?,
            hints <- new_spinlock_irq!(Hints::default()),
            rnic: Atomic::new(0),
            objects: Kind::ALL.map(|_| Atomic::new(0)),
            running <- new_mutex!(false),
            halted: Atomic::new(true),
            corrupt: Atomic::new(false),
            monitor: Trigger::new()?,
            link_up: Atomic::new(true),
            on_change,
        });
        Arc::pin_init(init, GFP_KERNEL)
    }

    pub(crate) fn function(&self) -> &Function {
        &self.function
    }

    /// The address of the network interface to pair with.
    pub(crate) fn mac(&self) -> [u8; 6] {
        view(&self.info.host_enaddr)
    }

    /// Whether the adapter spoke RoCE v2 at the probe. Otherwise it speaks iWARP.
    pub(crate) fn is_roce(&self) -> bool {
        self.info.features.contains(Features::ROCE)
    }

    /// The optional parts of the interface that it had at the probe.
    pub(crate) fn features(&self) -> Features {
        self.info.features
    }

    /// The `rnic_handle` of a request.
    pub(crate) fn rnic(&self) -> Be32 {
        self.rnic.load(Relaxed).into()
    }

    /// For any context. If true, the adapter has written all that it will.
    pub(crate) fn is_halted(&self) -> bool {
        self.halted.load(Acquire)
    }

    /// Whether the adapter's own link is up, whatever the network interface does.
    pub(crate) fn is_link_up(&self) -> bool {
        self.link_up.load(Relaxed)
    }

    /// Resets and opens a halted adapter that has no objects.
    pub(crate) fn start(&self) -> Result {
        self.function.reset()?;
        self.events.rewind();
        self.hint_memory.clear();
        *self.hints.lock() = Hints::default();
        self.corrupt.store(false, Relaxed);
        self.link_up.store(true, Relaxed);
        *self.running.lock() = true;
        self.open()
            .inspect_err(|_| self.halt(&mut self.running.lock()))?;

        // Objects may be created from here on, and must not be told of the last loss.
        let _no_sinks = self.events.exclude_sinks();
        let running = self.running.lock();
        self.halted.store(!*running, Release);
        Ok(())
    }

    fn open(&self) -> Result {
        self.commands.open(&self.function)?;
        let mut init = Init {
            hint_count: self.hint_memory.address().into(),
            q2_host_msg_pool: self.events.address().into(),
            ivn: regs::IVN.into(),
            features: self.info.features & (Features::FLASH | Features::ROCE),
            vectors: self.vectors().into(),
            ..Default::default()
        };
        for (field, address) in init
            .notification_rings
            .iter_mut()
            .zip(self.events.vector_addresses())
        {
            field.set(address);
        }
        self.send(&init)?;
        let flags = RnicFlags::SRQ_SUPPORTED | RnicFlags::CQ_OVF_DETECTED | RnicFlags::PRIV_MODE;
        let reply = self.send(&RnicOpen {
            flags,
            ..Default::default()
        })?;
        self.rnic.store(reply.rnic_handle.get(), Relaxed);
        Ok(())
    }

    /// Closes and halts an adapter that has no objects and no monitor.
    fn stop(&self) {
        if !self.is_halted() {
            if self.send(&RnicClose {
                rnic_handle: self.rnic(),
                ..Default::default()
            }) == Err(EBUSY)
            {
                dev_warn!(self.function.device(), "objects were left in the adapter\n");
            }
            let _ = self.send(&Term::default());
            self.halt(&mut self.running.lock());
        }
    }

    /// Halts an adapter that has no objects, before the system sleeps.
    pub(crate) fn suspend(&self) {
        self.halt(&mut self.running.lock());
    }

    fn halt(&self, running: &mut bool) {
        if core::mem::take(running) {
            // Even a failed reset stops DMA.
            let _ = self.function.reset();
            self.halted.store(true, Release);
            self.commands.close();
        }
    }

    /// Halts the adapter, unless it is halted already.
    fn fail(&self, reason: fmt::Arguments<'_>) {
        self.fail_locked(&mut self.running.lock(), reason);
    }

    fn fail_locked(&self, running: &mut bool, reason: fmt::Arguments<'_>) {
        if *running {
            dev_err!(self.function.device(), "halting the adapter: {}\n", reason);
            self.halt(running);
            self.monitor.fire();
            self.on_change.fire();
        }
    }

    /// Sends a verb and waits for its reply. The header of `request` is filled in here.
    pub(crate) fn send<C: Command>(&self, request: &C) -> Result<C::Reply> {
        let reply = self.commands.execute(self, request).ok_or(EIO)?;
        match view::<Header>(reply.as_bytes()).result {
            Status::OK => Ok(reply),
            status => Err(status.into()),
        }
    }

    /// Sends a verb that must take effect. If it is refused, halting the adapter does instead.
    pub(crate) fn send_or_halt<C: Command>(&self, request: &C) -> Option<C::Reply> {
        self.send(request)
            .inspect_err(|error| self.fail(fmt!("{:?} failed with {:?}", C::VERB, error)))
            .ok()
    }

    /// Tells the adapter of new work in a queue of the kernel's. For any context.
    pub(crate) fn hint(&self, hint: Hint) {
        // Later hints rely on this doorbell, so the caller must not be preempted before it.
        let mut hints = self.hints.lock();
        if hints.send(&self.hint_memory, hint) {
            self.function.ring(hint);
        }
    }
}
