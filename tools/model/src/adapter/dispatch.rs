// SPDX-License-Identifier: GPL-2.0 OR MIT

//! From a request's id to the code that serves it.

use super::{rnic::RNIC_HANDLE, Adapter, Slot, Stage};
use rnic_wr::{
    cmd::*,
    codes::{HeaderFlags, Verb},
    shape::REPLIES,
    status::Status,
    Be32, Header, Plain,
};
use zerocopy::IntoBytes as _;

/// The contents of a slot of the reply ring.
pub type Reply = [u8; REPLIES.slot_size()];

fn decode<T: Plain>(bytes: &[u8]) -> T {
    T::read_from_prefix(bytes).map_or_else(|_| T::new_zeroed(), |(value, _)| value)
}

/// Gives a request to `serve` in its own layout, and stores the reply.
fn call<C: Command>(
    (request, reply): (&Slot, &mut Reply),
    serve: impl FnOnce(&C) -> Result<C::Reply, Status>,
) -> Result<(), Status> {
    let answer = serve(&decode(request))?;
    reply[..size_of::<C::Reply>()].copy_from_slice(answer.as_bytes());
    Ok(())
}

impl Adapter {
    pub(super) fn dispatch(&mut self, request: &Slot) -> Reply {
        let mut reply = [0; size_of::<Reply>()];
        let Header { id, context, .. } = decode(request);
        let verb = Verb::new(id);
        self.engine.count(Counter::COMMANDS, 1);
        let result = match self.engine.faults.command_failure(verb) {
            Some(status) => Err(status),
            None => self.serve(verb, (request, &mut reply)),
        };
        self.engine.executed.verbs[usize::from(id)] |= result.is_ok();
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

    fn check_open(&self, handle: Be32) -> Result<(), Status> {
        let open = self.stage == Stage::Open && handle == RNIC_HANDLE;
        open.then_some(()).ok_or(Status::INVALID_RNIC)
    }

    fn serve(&mut self, verb: Verb, slots: (&Slot, &mut Reply)) -> Result<(), Status> {
        // Each of these verbs names the open RNIC.
        macro_rules! table {
            ($($request:ident => $($path:ident).+,)*) => {
                match verb {
                    $($request::VERB => call(slots, |request: &$request| {
                        self.check_open(request.rnic_handle)?;
                        self.$($path).+(request)
                    }),)*
                    _ => Err(Status::NOT_IMPLEMENTED),
                }
            };
        }
        match verb {
            Verb::INIT => call(slots, |request| self.init(request)),
            _ if self.stage == Stage::Started => Err(Status::INVALID_RNIC),
            Verb::TERM => call(slots, |request| self.term(request)),
            Verb::RNIC_OPEN => call(slots, |request| self.open(request)),
            Verb::CONSOLE => call(slots, |request| self.console(request)),
            _ => table! {
                RnicQuery => query,
                RnicSetConfig => set_config,
                RnicGetConfig => get_config,
                RnicClose => close,
                RnicStats => stats,
                ContextCreate => engine.context_create,
                ContextDestroy => engine.context_destroy,

                PdAlloc => engine.keys.pd_alloc,
                PdDealloc => engine.keys.pd_dealloc,
                NsmrStagAlloc => engine.keys.stag_alloc,
                NsmrRegister => engine.keys.register,
                NsmrPbl => engine.keys.continue_list,
                NsmrReregister => engine.keys.reregister,
                SmrRegister => engine.keys.share,
                StagDealloc => engine.keys.dealloc,
                MrQuery => engine.keys.region_query,
                MwAlloc => engine.keys.window_alloc,
                MwQuery => engine.keys.window_query,

                CqCreate => engine.cq_create,
                CqQuery => engine.cq_query,
                CqModify => engine.cq_modify,
                CqDestroy => engine.cq_destroy,
                QpCreate => engine.qp_create,
                QpQuery => engine.qp_query,
                QpModify => engine.qp_modify,
                QpDestroy => engine.qp_destroy,
                SrqCreate => engine.srq_create,
                SrqQuery => engine.srq_query,
                SrqModify => engine.srq_modify,
                SrqDestroy => engine.srq_destroy,

                QpConnect => qp_connect,
                QpPair => qp_pair,
                CrAccept => accept,
                CrReject => reject,
                EpListenCreate => listen_create,
                EpListenDestroy => listen_destroy,
                EpCreate => ep_create,
                EpGetOpt => ep_get_option,
                EpSetOpt => ep_set_option,
                EpDestroy => ep_destroy,
                EpBind => ep_bind,
                EpConnect => ep_connect,
                EpListen => ep_listen,
                EpShutdown => ep_shutdown,
                EpQuery => ep_query,

                BufAlloc => service.buf_alloc,
                BufFree => service.buf_free,
                FlashInit => service.flash_init,
                Flash => service.flash,
                FlashWrite => service.flash_write,
            },
        }
    }
}
