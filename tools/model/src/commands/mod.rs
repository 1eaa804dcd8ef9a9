// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The verbs: each is decoded, checked, carried out and answered.

mod audits;
mod console;
mod iwarp;
mod paging;
mod qps;
mod report;
mod rnic;

use crate::{core::Core, journal::words, service::Service, transport::Personality, Result};
use iwarp::IwarpVerbs;
use rnic::RNIC_HANDLE;
use rnic_wr::{
    cmd::*,
    codes::{HeaderFlags, RnicFlags, Verb},
    shape::{REPLIES, REQUESTS},
    status::Status,
    Be64, Header, Plain,
};
use zerocopy::{Immutable, IntoBytes};

/// The contents of a slot of the request ring, and of the reply ring.
pub type Request = [u8; REQUESTS.slot_size()];
pub type Reply = [u8; REPLIES.slot_size()];

/// The verbs that are refused while events are congested, as each could lead to more. No verb is
/// held back instead, since that would hold up the verbs that end the congestion.
const LEAD_TO_EVENTS: [Verb; 9] = [
    Verb::ODP_REGISTER,
    Verb::CQ_CREATE,
    Verb::QP_CREATE,
    Verb::SRQ_CREATE,
    Verb::SRQ_MODIFY,
    Verb::QP_CONNECT,
    Verb::EP_CONNECT,
    Verb::CR_ACCEPT,
    Verb::QP_PAIR,
];

/// How far the host has brought the adapter up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Started,
    Initialised,
    Open(RnicFlags),
    Terminated,
}

/// All that verbs act on.
pub struct Rnic {
    pub core: Core,
    pub personality: Personality,
    pub service: Service,
    pub interface_version: u32,
    pub stage: Stage,
}

fn decode<T: Plain>(bytes: &[u8]) -> T {
    T::read_from_prefix(bytes).map_or_else(|_| T::new_zeroed(), |(value, _)| value)
}

/// What serves as a reply of type `R`. A verb that has only a header to return may return nothing.
trait Answer<R>: IntoBytes + Immutable {}
impl<R: Plain> Answer<R> for R {}
impl Answer<Header> for () {}

/// Gives a request to `serve` in its own layout, and stores the reply.
fn call<C: Command, A: Answer<C::Reply>>(
    (request, reply): (&Request, &mut Reply),
    serve: impl FnOnce(&C) -> Result<A>,
) -> Result {
    reply[..size_of::<A>()].copy_from_slice(serve(&decode(request))?.as_bytes());
    Ok(())
}

/// Writes all of `bytes` to host memory, or none.
fn write_buffer(core: &Core, address: Be64, bytes: &[u8]) -> Result {
    let (dma, address) = (&core.memory.dma, address.get());
    dma.check(address, bytes.len())
        .and_then(|()| dma.write(address, bytes))
        .or(Err(Status::INVALID_ADDRESS))
}

impl Rnic {
    pub fn dispatch(&mut self, request: &Request) -> Reply {
        let mut reply = [0; size_of::<Reply>()];
        let Header { id, context, .. } = decode(request);
        let verb = Verb::new(id);
        self.core.counters.add(Counter::COMMANDS, 1);
        let result = match self.core.faults.command_failure(verb) {
            Some(status) => Err(status),
            None => self.serve(verb, (request, &mut reply)),
        };
        if let Err(status) = result {
            self.note_refusal(verb, request, status);
        }
        self.core.counters.executed.verbs |= result.map_or(0, |()| 1 << id);
        let header = Header {
            id,
            result: result.err().unwrap_or(Status::OK),
            flags: decode::<Header>(&reply).flags & HeaderFlags::EXTENDED,
            context,
            ..Header::default()
        };
        tracing::debug!(?verb, result = ?header.result, "request");
        reply[..size_of::<Header>()].copy_from_slice(header.as_bytes());
        reply
    }

    #[cold]
    fn note_refusal(&mut self, verb: Verb, request: &Request, status: Status) {
        let id = decode::<QpSetAttributes>(request).qp_handle.get();
        if verb == Verb::QP_SET_ATTRIBUTES && self.core.qp(id).is_ok() {
            // QP_REPORT follows, with the rest of the story.
            self.core.journal.labels.of(id).refusal = Some(status);
        } else {
            let text = words!("refused {verb:?} with {status:?}");
            (self.core.journal).dropped(None, verb.name().unwrap_or_default(), text);
        }
    }

    fn modes(&self) -> RnicFlags {
        match self.stage {
            Stage::Open(modes) => modes,
            _ => RnicFlags::NONE,
        }
    }

    fn serve(&mut self, verb: Verb, slots: (&Request, &mut Reply)) -> Result {
        let (open, modes) = (matches!(self.stage, Stage::Open(_)), self.modes());
        // Each of these verbs names the open RNIC. The request is the last argument.
        macro_rules! table {
            ($($request:ident => $($path:ident).+($($argument:expr),*),)* _ => $other:expr) => {
                match verb {
                    $($request::VERB => call(slots, |request: &$request| {
                        if !open || request.rnic_handle != RNIC_HANDLE {
                            return Err(Status::INVALID_RNIC);
                        }
                        $($path).+($($argument,)* request)
                    }),)*
                    _ => $other,
                }
            };
        }
        let (rnic, unknown) = (self, Err(Status::NOT_IMPLEMENTED));
        match verb {
            Verb::INIT => call(slots, |request| rnic.init(request)),
            _ if rnic.stage == Stage::Started => Err(Status::INVALID_RNIC),
            Verb::TERM => call(slots, |request| rnic.term(request)),
            Verb::RNIC_OPEN => call(slots, |request| rnic.open(request)),
            Verb::CONSOLE => call(slots, |request| rnic.console(request)),
            _ if rnic.core.queues.events.is_congested() && LEAD_TO_EVENTS.contains(&verb) => {
                Err(Status::NO_BUFS)
            }
            _ => table! {
                RnicQuery => rnic.query(),
                RnicSetConfig => rnic.set_config(),
                RnicClose => rnic.close(),
                RnicStats => rnic.stats(),
                ContextCreate => rnic.core.queues.contexts.create(&rnic.core.memory, rnic.core.journal.checks.any()),
                ContextDestroy => rnic.core.queues.contexts.destroy(),

                PdAlloc => rnic.core.memory.keys.pd_alloc(),
                PdDealloc => rnic.core.memory.keys.pd_dealloc(),
                NsmrStagAlloc => rnic.core.memory.keys.stag_alloc(),
                NsmrRegister => rnic.core.memory.keys.register(),
                NsmrPbl => rnic.core.memory.keys.continue_list(),
                NsmrReregister => rnic.core.memory.keys.reregister(),
                SmrRegister => rnic.core.memory.keys.share(),
                StagDealloc => rnic.stag_dealloc(),
                MrQuery => rnic.core.memory.keys.region_query(),
                MwAlloc => rnic.core.memory.keys.window_alloc(),
                MwQuery => rnic.core.memory.keys.window_query(),

                CqCreate => rnic.core.queues.cqs.create(&rnic.core.memory),
                CqQuery => rnic.core.queues.cqs.query(&rnic.core.memory.dma),
                CqModify => rnic.core.queues.cqs.modify(&rnic.core.memory),
                CqDestroy => rnic.core.queues.cqs.destroy(&mut rnic.core.schedule),
                SrqCreate => rnic.srq_create(),
                SrqQuery => rnic.core.queues.srqs.query(&rnic.core.memory.dma),
                SrqModify => rnic.core.queues.srqs.modify(&rnic.core.memory),
                SrqDestroy => rnic.srq_destroy(),
                QpCreate => rnic.qp_create(),
                QpDestroy => rnic.qp_destroy(),
                QpReport => rnic.qp_report(),

                BufAlloc => rnic.service.buf_alloc(),
                BufFree => rnic.service.buf_free(),
                FlashInit => rnic.service.flash_init(),
                Flash => rnic.service.flash(),
                FlashWrite => rnic.service.flash_write(),

                _ => match (&mut rnic.personality, &mut rnic.core) {
                    (Personality::Iwarp(iwarp), core) => {
                        let mut iwarp = IwarpVerbs { core, iwarp };
                        table! {
                            RnicGetConfig => iwarp.get_config(),
                            QpQuery => iwarp.qp_query(),
                            QpModify => iwarp.qp_modify(modes),
                            QpConnect => iwarp.qp_connect(),
                            QpPair => iwarp.qp_pair(),
                            CrAccept => iwarp.accept(),
                            CrReject => iwarp.reject(),
                            EpListenCreate => iwarp.listen_create(),
                            EpListenDestroy => iwarp.listen_destroy(),
                            EpCreate => iwarp.ep_create(),
                            EpGetOpt => iwarp.ep_get_option(),
                            EpSetOpt => iwarp.ep_set_option(),
                            EpDestroy => iwarp.ep_destroy(),
                            EpBind => iwarp.ep_bind(),
                            EpConnect => iwarp.ep_connect(),
                            EpListen => iwarp.ep_listen(),
                            EpShutdown => iwarp.ep_shutdown(),
                            EpQuery => iwarp.ep_query(),
                            _ => unknown
                        }
                    }
                    (Personality::Roce(roce), core) => table! {
                        PortModify => roce.modify_port(),
                        GidAdd => roce.add_gid(),
                        GidDelete => roce.delete_gid(),
                        QpSetAttributes => roce.set_attributes(core),
                        QpGetAttributes => roce.attributes(core),
                        McastAttach => roce.attach(core),
                        McastDetach => roce.detach(core),
                        OdpRegister => core.memory.keys.register_paged(),
                        PagesMap => core.memory.keys.map_pages(),
                        PagesUnmap => rnic.pages_unmap(),
                        PageFaultResume => rnic.page_fault_resume(),
                        _ => unknown
                    },
                }
            },
        }
    }
}
