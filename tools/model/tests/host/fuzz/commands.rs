// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Random verbs, between random work and before random register accesses.

use super::{
    world::{any_host, World, ARENA, ARENA_PAGES},
    Dice,
};
use crate::driver::*;
use std::panic::{catch_unwind, resume_unwind, AssertUnwindSafe};

/// An address that the case adds and removes. It connects only to [`IP`], which stays.
const SECOND_IP: &str = "2001:db8::1";

/// Every handle that the adapter has given out, whether or not its object is still there.
#[derive(Default)]
struct Handles {
    pds: Vec<u32>,
    keys: Vec<u32>,
    contexts: Vec<u32>,
    cqs: Vec<u32>,
    qps: Vec<u32>,
    srqs: Vec<u32>,
    endpoints: Vec<u32>,
    requests: Vec<u32>,
    buffers: Vec<(u32, u32)>,
}

/// Sends a request. If it is refused, no object may have come or gone.
fn attempt<C: Command>(h: &mut Host, request: C) -> Option<C::Reply> {
    h.settle();
    let before = h.objects();
    let reply = h.call(request);
    assert!(reply.is_ok() || h.objects() == before, "{:?}", C::VERB);
    reply.ok()
}

fn verb(h: &mut Host, known: &mut Handles, dice: &mut Dice) -> Option<()> {
    let [pd, key, context, cq, qp, srq, ep, cr] = [
        &known.pds,
        &known.keys,
        &known.contexts,
        &known.cqs,
        &known.qps,
        &known.srqs,
        &known.endpoints,
        &known.requests,
    ]
    .map(|handles| dice.pick(handles));
    let (offset, size) = dice.pick(&known.buffers);
    let (small, state) = (dice.within(0..6), dice.pick(QpState::NAMED).0);
    let bus = ARENA + u64::from(dice.within(0..ARENA_PAGES)) * PAGE;
    let local = address(
        dice.pick(&[IP, IP, SECOND_IP, "0.0.0.0", "::"]),
        dice.pick(&[0, 7, 8]),
    );
    let remote = address(IP, dice.pick(&[7, 8]));
    let pages = vec![bus; dice.pick(&[1, 2, 20])];
    let flags = dice.pick(&[ALL_RIGHTS, LOCAL, MemFlags::RING]);
    let list = with!(
        h.registration(&pages, pages.len() as u64 * PAGE, flags),
        pd_id = pd
    );
    let mut ring = || {
        // Half of these lie in the arena, where work and other rings write over them.
        let stag = match dice.one_in(2) {
            true => h.ring_region(3 * PAGE_SIZE).stag,
            false => h.register(h.registration(&[bus; 3], 3 * PAGE, MemFlags::RING), &[]),
        };
        known.keys.push(stag);
        stag
    };
    let ring = if small == 0 { key } else { ring() };

    macro_rules! send {
        (= $request:expr) => {{
            let request = $request;
            attempt(h, dice.mutate(3, request))?
        }};
        ($($request:tt)*) => { send!(= request!(h, $($request)*)) };
    }
    let mut chosen = dice.pick(Verb::NAMED);
    if h.is_roce() && chosen.1.starts_with("EP_") && !dice.one_in(8) {
        chosen.0 = Verb::QP_SET_ATTRIBUTES;
    }
    let (ip, group) = (dice.pick(&[IP, IPV6[0], IPV4[1]]), gid(dice.pick(&GROUPS)));
    match chosen.0 {
        Verb::RNIC_OPEN => _ = send!(= RnicOpen::default()),
        Verb::INIT => _ = send!(= h.init()),
        Verb::RNIC_QUERY => _ = send!(RnicQuery),
        Verb::RNIC_STATS => _ = send!(RnicStats),
        Verb::RNIC_SETCONFIG => {
            let good = h.setting(dice.pick(SetOption::NAMED).0, SECOND_IP, 64);
            attempt(
                h,
                with!(
                    dice.mutate(3, good),
                    extension.address = good.extension.address
                ),
            )?;
        }
        Verb::RNIC_GETCONFIG => {
            _ = send!(
                RnicGetConfig,
                option = GetOption::new(small),
                reply_buf = bus,
                reply_buf_len = 100
            )
        }
        Verb::CONSOLE => {
            let mut request = with!(
                Console::default(),
                reply_buf = bus,
                reply_buf_len = dice.edge()
            );
            request.command[..4].copy_from_slice(b"dump");
            send!(= request);
        }
        Verb::CONTEXT_CREATE => known
            .contexts
            .push(send!(ContextCreate, ring_stag = ring).context_handle.get()),
        Verb::CONTEXT_DESTROY => _ = send!(ContextDestroy, context_handle = context),

        Verb::PD_ALLOC => {
            let request = dice.mutate(3, request!(h, PdAlloc, pd_id = small));
            attempt(h, request)?;
            known.pds.push(request.pd_id.get());
        }
        Verb::PD_DEALLOC => _ = send!(PdDealloc, pd_id = pd),
        Verb::NSMR_REGISTER => known.keys.push(send!(= list).stag_index.get()),
        Verb::NSMR_PBL => _ = send!(= h.continuation(key, &[bus; 4], true)),
        Verb::NSMR_REREGISTER => {
            _ = send!(
                NsmrReregister,
                stag_index = key,
                pd_id = pd,
                flags = list.flags,
                pages = dice.pick(&[list.pages, PageList::default()]),
                paddrs = list.paddrs
            )
        }
        Verb::SMR_REGISTER => known.keys.push(
            send!(SmrRegister, stag_index = key, pd_id = pd, flags = flags)
                .stag_index
                .get(),
        ),
        Verb::NSMR_STAG_ALLOC => known.keys.push(
            send!(NsmrStagAlloc, pd_id = pd, pbl_depth = small)
                .stag_index
                .get(),
        ),
        Verb::MW_ALLOC => known.keys.push(send!(MwAlloc, pd_id = pd).stag_index.get()),
        Verb::ODP_REGISTER => {
            let request = with!(h.paged_registration(dice.edge().into()), pd_id = pd);
            known.keys.push(send!(= request).stag_index.get());
        }
        Verb::PAGES_MAP => {
            _ = send!(
                PagesMap,
                stag_index = key,
                entries = addresses(&[bus | READ_WRITE; 3])
            )
        }
        Verb::PAGES_UNMAP => _ = send!(PagesUnmap, stag_index = key, pages = u64::from(small)),
        Verb::PAGE_FAULT_RESUME => _ = send!(PageFaultResume, stag_index = key, failed = small % 2),
        Verb::MR_QUERY => _ = send!(MrQuery, stag_index = key),
        Verb::MW_QUERY => _ = send!(MwQuery, stag_index = key),
        Verb::STAG_DEALLOC => _ = send!(StagDealloc, stag_index = key),

        Verb::CQ_CREATE => known.cqs.push(
            send!(CqCreate, msg_size = 64, depth = small, ring_stag = ring)
                .cq_handle
                .get(),
        ),
        Verb::QP_REPORT => {
            let request = request!(
                h,
                QpReport,
                qp_handle = qp,
                given = Given::new(dice.edge()),
                to = state
            );
            send!(= with!(request, refused = small % 2, path_mtu = small));
        }
        Verb::CQ_QUERY => _ = send!(CqQuery, cq_handle = cq),
        Verb::CQ_MODIFY => {
            _ = send!(
                CqModify,
                cq_handle = cq,
                new_depth = dice.pick(&[u32::MAX, small, 64]),
                ring_stag = ring,
                moderation_count = small,
                moderation_usecs = 500
            )
        }
        Verb::CQ_DESTROY => _ = send!(CqDestroy, cq_handle = cq),
        Verb::SRQ_CREATE => known.srqs.push(
            send!(
                SrqCreate,
                srq_depth = small,
                pd_id = pd,
                cq_handle = dice.pick(&[0, 0, cq]),
                xrc_domain = pd,
                ring_stag = ring,
                context_handle = context
            )
            .srq_handle
            .get(),
        ),
        Verb::SRQ_QUERY => _ = send!(SrqQuery, srq_handle = srq),
        Verb::SRQ_MODIFY => {
            _ = send!(
                SrqModify,
                srq_handle = srq,
                srq_limit = small,
                srq_depth = dice.pick(&[u32::MAX, 8]),
                ring_stag = ring
            )
        }
        Verb::SRQ_DESTROY => _ = send!(SrqDestroy, srq_handle = srq),
        Verb::QP_CREATE => {
            let service = dice
                .pick(&QpType::NAMED[..if h.is_roce() { 6 } else { 1 }])
                .0;
            let request = with!(
                h.qp_request(if service == QpType::XRC_TARGET { 0 } else { cq }),
                pd_id = pd,
                ring_stag = ring,
                context_handle = context,
                srq_handle = dice.pick(&[0, srq]),
                flags = dice.pick(&[USER, USER, KERNEL]),
                qp_type = service
            );
            known.qps.push(send!(= request).qp_handle.get());
        }
        Verb::QP_QUERY => _ = send!(QpQuery, qp_handle = qp),
        Verb::QP_DESTROY => _ = send!(QpDestroy, qp_handle = qp),

        Verb::QP_CONNECT | Verb::RNIC_CLOSE => {
            let request = request!(
                h,
                QpConnect,
                header.flags = HeaderFlags::EXTENDED,
                qp_handle = qp,
                extension.connection.ord = small
            );
            let request = with!(
                dice.mutate(3, request),
                remote_addr = remote.ipv4(),
                extension.connection.remote = remote
            );
            attempt(h, request)?;
        }
        Verb::EP_CONNECT => {
            let request = dice.mutate(3, request!(h, EpConnect, ep_handle = ep, qp_handle = qp));
            attempt(h, with!(request, remote = remote))?;
        }
        Verb::QP_PAIR => {
            let request = request!(
                h,
                QpPair,
                qp_handle = qp,
                remote_qp = dice.pick(&known.qps[..])
            );
            attempt(h, with!(dice.mutate(3, request), remote = remote))?;
        }
        Verb::CR_ACCEPT => _ = send!(CrAccept, qp_handle = qp, ep_handle = cr),
        Verb::CR_REJECT => _ = send!(CrReject, ep_handle = cr),
        Verb::EP_LISTEN_CREATE => known
            .endpoints
            .push(send!(= h.listening(local)).ep_handle.get()),
        Verb::EP_LISTEN_DESTROY => _ = send!(EpListenDestroy, ep_handle = ep),
        Verb::EP_CREATE => known.endpoints.push(send!(EpCreate).ep_handle.get()),
        Verb::EP_GETOPT => _ = send!(EpGetOpt, ep_handle = ep, option = EpOption::new(small)),
        Verb::EP_SETOPT => {
            _ = send!(
                EpSetOpt,
                ep_handle = ep,
                option = EpOption::new(small),
                value = 1
            )
        }
        Verb::EP_BIND => _ = send!(EpBind, ep_handle = ep, local = local),
        Verb::EP_LISTEN => _ = send!(EpListen, ep_handle = ep, backlog = small),
        Verb::EP_SHUTDOWN => _ = send!(EpShutdown, ep_handle = ep),
        Verb::EP_QUERY => _ = send!(EpQuery, ep_handle = dice.pick(&[ep, cr])),
        Verb::EP_DESTROY => _ = send!(EpDestroy, ep_handle = ep),

        Verb::PORT_MODIFY => _ = send!(PortModify, mtu = 128 << small),
        Verb::GID_ADD => _ = send!(= h.adding_gid(small, ip)),
        Verb::GID_DELETE => _ = send!(GidDelete, index = small),
        Verb::QP_GET_ATTRIBUTES => _ = send!(QpGetAttributes, qp_handle = qp),
        Verb::QP_SET_ATTRIBUTES => {
            let to = attributes_for(ip, dice.pick(&known.qps));
            let way = [QpState::IDLE, QpState::INIT, QpState::RTR, QpState::RTS];
            for &state in dice.pick(&[&way[..], &way[1..3], &[state]]) {
                let mask = required(dice.pick(&[QpType::RC, QpType::RC, QpType::UD]), state);
                let attributes = with!(to, state = state, min_rnr_timer = 31u8);
                send!(
                    QpSetAttributes,
                    qp_handle = qp,
                    mask = mask,
                    attributes = attributes
                );
            }
        }
        Verb::MCAST_ATTACH => _ = send!(McastAttach, qp_handle = qp, group = group),
        Verb::MCAST_DETACH => _ = send!(McastDetach, qp_handle = qp, group = group),

        Verb::BUF_ALLOC => {
            let reply = send!(BufAlloc, size = dice.edge());
            known.buffers.push((reply.offset.get(), reply.size.get()));
        }
        Verb::BUF_FREE => _ = send!(BufFree, offset = offset, size = size),
        Verb::FLASH_INIT => _ = send!(FlashInit),
        Verb::FLASH => _ = send!(Flash, len = dice.edge()),
        Verb::FLASH_WRITE => _ = send!(FlashWrite, offset = offset, size = size),
        // This takes the turns of TERM too, which would end the case.
        _ => _ = send!(= with!(QpModify::unchanged(h.rnic, qp.into()), next_qp_state = state)),
    }
    Some(())
}

/// Destroys everything. The RNIC then closes only if every count of users has come out right.
fn close(h: &mut Host, known: &Handles) {
    macro_rules! destroy {
        ($type:ty, $field:ident, $handles:expr) => {
            for handle in $handles {
                let _ = verb!(h, $type, $field = *handle);
                h.events();
            }
        };
    }
    destroy!(QpDestroy, qp_handle, &known.qps);
    destroy!(SrqDestroy, srq_handle, &known.srqs);
    destroy!(CqDestroy, cq_handle, &known.cqs);
    destroy!(ContextDestroy, context_handle, &known.contexts);
    destroy!(EpDestroy, ep_handle, &known.endpoints);
    // A window's region goes in the second pass.
    destroy!(
        StagDealloc,
        stag_index,
        known.keys.iter().chain(&known.keys[..8])
    );
    destroy!(PdDealloc, pd_id, &known.pds);
    for &(offset, size) in &known.buffers {
        let _ = verb!(h, BufFree, offset = offset, size = size);
    }
    h.advance(timing::REQUEST + timing::WATCH);
    h.events();
    assert_eq!(h.objects(), Some([0; 8]));
    verb!(h, RnicClose).unwrap();
}

fn poke(h: &mut Host, dice: &mut Dice) {
    let space = [Space::Config, Space::Window, Space::Doorbells][dice.below(3)];
    let near = dice.pick(&[
        0,
        regs::RESET,
        regs::START,
        regs::BUFFERS,
        space.size(),
        usize::MAX,
    ]);
    let offset = near
        .wrapping_add(dice.within(0..32) as usize)
        .wrapping_sub(16);
    let words = [(); 4].map(|()| dice.pick(&[0, 1, ARENA as u32, u32::MAX]));
    let mut bytes = words.as_bytes()[..dice.pick(&[0, 1, 2, 4, 4, 4, 8, 16])].to_vec();
    h.write(space, offset, &bytes);
    h.device.read(space, offset as u64, &mut bytes);
    h.step();
}

/// Rings that share a page can post to each other for ever. That is no hang as long as requests are
/// completed and commands answered.
fn assert_still_serves(h: &mut Host) {
    while pop::<Header>(&mut h.rings.replies).is_some() {}
    let [before, after] = [(); 2].map(|()| {
        let request = h.submit(Verb::RNIC_STATS, request!(h, RnicStats).as_bytes());
        (0..10).for_each(|_| h.step());
        let stats: <RnicStats as Command>::Reply = h.reply(request).unwrap();
        stats.counters[usize::from(Counter::COMPLETIONS.get())].get()
    });
    assert!(after > before, "the device is busy with nothing");
}

pub fn case(dice: &mut Dice) -> u64 {
    let modes = MODES | RnicFlags::new(dice.within(0..256) as u16);
    let mut world = World::new(any_host(modes, dice), dice);
    world.orderly = false;
    let inputs = catch_unwind(AssertUnwindSafe(|| play(&mut world, dice)));
    let inputs = inputs.unwrap_or_else(|panic| {
        if panic.downcast_ref() != Some(&STAYS_BUSY) {
            resume_unwind(panic);
        }
        assert_still_serves(&mut world.host);
        0
    });
    world.host.bring_up(MODES);
    world.assert_margins();
    inputs
}

fn play(world: &mut World, dice: &mut Dice) -> u64 {
    let h = &mut world.host;
    let Queues {
        cqs,
        qps,
        srqs,
        contexts,
    } = &h.queues;
    let rings = (cqs.values().map(|cq| cq.region.stag))
        .chain(qps.values().map(|qp| qp.region.stag))
        .chain(srqs.values().map(|srq| srq.region.stag))
        .chain(contexts.values().copied());
    let mut known = Handles {
        pds: vec![PD, PD + 1],
        keys: world.keys.iter().copied().chain(rings).collect(),
        contexts: vec![0, world.context],
        cqs: cqs.keys().copied().collect(),
        qps: qps.keys().copied().collect(),
        srqs: vec![world.srq],
        ..Handles::default()
    };
    for pair in world.qps.chunks(2) {
        h.connect(pair[0], pair[1]);
    }
    if !h.is_roce() {
        known.endpoints.push(h.listen(IP, 7).0);
    }

    let (closes, most, mut steps) = (dice.one_in(2), dice.within(10..400), 0);
    while steps < most && !dice.is_spent() {
        steps += 1;
        match dice.within(0..20) {
            0 => world.pass_time(dice),
            1 => world
                .host
                .doorbell(dice.pick(&known.contexts), Hint::Qp(dice.pick(&known.qps))),
            8 => world.page(dice),
            2..=7 => world.post(world.any_qp(dice), dice),
            _ => _ = verb(&mut world.host, &mut known, dice),
        }
        while let Some(event) = world.host.event::<ConnectionRequest>() {
            if event.event.header.id == EventId::CONNECTION_REQUEST.get() {
                known.requests.push(event.cr_handle.get());
            }
        }
        if dice.one_in(10) {
            world.drain();
        }
    }
    if closes {
        close(&mut world.host, &known);
    }
    (0..20).for_each(|_| poke(&mut world.host, dice));
    u64::from(steps) + 20
}
