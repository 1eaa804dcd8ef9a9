// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Queues and keys, random work for them, and what must hold whatever that work is.

use super::Dice;
use crate::driver::*;

/// A mapping with nothing around it, for all that is given by bus address. Any of it may change.
pub const ARENA: u64 = 0x20_0000;
pub const ARENA_PAGES: u32 = 16;
/// Each region lies this far into its pages, and is this long.
const MARGIN: usize = 104;
const LENGTH: usize = 6000;

pub struct World {
    pub host: Host,
    pub qps: Vec<Qp>,
    pub srq: u32,
    pub context: u32,
    pub keys: Vec<u32>,
    /// The pages of each region. Work may change only the first two.
    regions: Vec<Area>,
    /// Nothing but the adapter and the rules have touched the queues, so every entry must be right.
    pub orderly: bool,
    /// Whether the case may write over rings.
    scribbles: bool,
    /// One request in so many is damaged.
    pub rarity: u32,
}

impl World {
    pub fn new(mut h: Host, dice: &mut Dice) -> Self {
        let arena = h.ram.contiguous(ARENA_PAGES as usize * PAGE_SIZE);
        h.device
            .map(
                ARENA,
                arena.length as u64,
                h.ram.file(),
                arena.bus(0) - RAM,
                true,
            )
            .unwrap();
        // The arena starts with a page list of itself.
        let pages: Vec<_> = (1..ARENA_PAGES)
            .map(|page| ARENA + u64::from(page) * PAGE)
            .collect();
        arena.put(0, addresses::<15>(&pages).as_bytes());

        let read_only = MemFlags::LOCAL_READ
            | MemFlags::REMOTE_READ
            | MemFlags::REMOTE
            | MemFlags::WINDOW_BIND
            | MemFlags::VA_BASED;
        let (mut keys, mut regions) = (Vec::new(), Vec::new());
        for (pd, flags) in [
            (PD, ALL_RIGHTS),
            (PD, ALL_RIGHTS),
            (PD, read_only),
            (h.other_pd(), ALL_RIGHTS),
        ] {
            let area = h.ram.scattered(2 * PAGE_SIZE);
            area.put(MARGIN, &pattern(LENGTH));
            if keys.len() == 1 && h.is_roce() && dice.one_in(2) {
                let request = with!(h.paged_registration(LENGTH as u64), fbo = MARGIN as u32);
                let (stag, area) = (h.call(request).unwrap().stag_index.get(), area.clone());
                h.map(&Region { stag, area }, 0..2, READ_WRITE).unwrap();
                keys.push(stag);
            } else {
                let request = h.registration(&area.pages(), LENGTH as u64, flags);
                keys.push(h.register(with!(request, pd_id = pd, pages.fbo = MARGIN as u32), &[]));
            }
            regions.push(area);
        }
        keys.extend([
            h.fast_region(4, MemFlags::REMOTE),
            h.window(MemFlags::NONE),
            h.window(MemFlags::WINDOW_TYPE_2),
            0,
        ]);

        let context = if dice.one_in(2) { h.context() } else { 0 };
        let srq = h.srq_with(4, |srq| with!(srq, context_handle = context, srq_limit = 2));
        let cqs = [h.cq(dice.pick(&[2, 64, 64, 64])), h.cq(64)];
        let rarity = dice.pick(&[3, 10, 100, 1000]);
        let qp = |_| {
            let [ird, ord] = [(); 2].map(|()| {
                if dice.one_in(rarity) {
                    dice.within(0..2)
                } else {
                    4
                }
            });
            let services = [QpType::RC, QpType::RC, QpType::UC, QpType::UD];
            let request = with!(
                h.qp_request(dice.pick(&cqs)),
                qp_type = dice.pick(&services[..if h.is_roce() { 4 } else { 1 }]),
                rq_cq_handle = dice.pick(&cqs),
                context_handle = context,
                srq_handle = dice.pick(&[0, 0, srq]),
                flags = if context == 0 { KERNEL } else { USER },
                ird = ird,
                ord = ord,
            );
            h.create_qp(request)
        };
        Self {
            qps: (0..4).map(qp).collect(),
            host: h,
            srq,
            context,
            keys,
            regions,
            orderly: true,
            scribbles: dice.one_in(4),
            rarity,
        }
    }

    /// Takes a page of the second region, or gives one and ends a fault. It may not be paged.
    pub fn page(&mut self, dice: &mut Dice) {
        let (stag, area, page) = (self.keys[1], self.regions[1].clone(), dice.pick(&[0, 1]));
        let (h, rights) = (
            &mut self.host,
            dice.pick(&[READ_WRITE, READ_WRITE, PAGE_READABLE]),
        );
        let _ = match dice.one_in(3) {
            true => h.unmap(stag, page..page + 1),
            false => (h.map(&Region { stag, area }, page..2, rights))
                .and_then(|()| h.resume(stag, dice.one_in(8))),
        };
    }

    /// A piece of memory, which more often than not is in order.
    pub fn piece(&self, dice: &mut Dice) -> Sge {
        let reach = if dice.one_in(self.rarity) {
            self.keys.len()
        } else {
            2
        };
        let stag = dice.pick(&self.keys[..reach]);
        let length = dice.pick(&[0, 1, 8, 8, 64, 300, 4500]);
        let room = LENGTH as u32 - length;
        let anywhere = dice.within(0..room) & !7;
        let offset = match dice.one_in(self.rarity) {
            true => room + dice.within(0..3),
            false => dice.pick(&[0, anywhere, room & !7]),
        };
        let base = if stag == 0 { ARENA + PAGE } else { VA };
        dice.mutate(
            4 * self.rarity,
            Sge::new(stag, base + u64::from(offset), length),
        )
    }

    fn list(&self, dice: &mut Dice, most: u32) -> Vec<Sge> {
        (0..dice.within(0..most + 1))
            .map(|_| self.piece(dice))
            .collect()
    }

    fn request(&self, qp: Qp, dice: &mut Dice) -> (SendRequest, Vec<Sge>) {
        let [.., fast, type_1, type_2, _] = self.keys[..8] else {
            unreachable!()
        };
        // The others often fail for the state of their keys, which ends the connection.
        let safe = [
            WrType::SEND,
            WrType::RDMA_WRITE,
            WrType::RDMA_READ,
            WrType::FETCH_ADD,
        ];
        let service = self.host.queues.qps[&qp.handle].created.qp_type;
        let kind = match dice.one_in(self.rarity.isqrt()) {
            true => dice.pick(WrType::NAMED).0,
            false if service.is_datagram() => WrType::SEND,
            false if service == QpType::UC => dice.pick(&safe[..2]),
            false => dice.pick(&safe),
        };
        let target = self.piece(dice);
        let (mut request, mut list) = (work_on(kind, target), self.list(dice, 2));
        match kind {
            _ if service.is_datagram() => {
                let to = dice.pick(&[IP, IPV6[0], IPV4[1], IPV6[1], GROUPS[0], GROUPS[1]]);
                let number = if GROUPS.contains(&to) {
                    MULTICAST_QP
                } else {
                    self.any_qp(dice).handle
                };
                request = datagram(kind, path(to), number, QKEY);
            }
            WrType::MW_BIND => {
                let (window, kind) =
                    dice.pick(&[(type_1, MemFlags::NONE), (type_2, MemFlags::WINDOW_TYPE_2)]);
                let rights = ALL_RIGHTS.without(MemFlags::REMOTE | MemFlags::WINDOW_BIND);
                request = binding(window, target, rights | kind);
            }
            WrType::NSMR_FASTREG => {
                request = with!(
                    request,
                    stag = fast,
                    address = VA,
                    operand = LENGTH as u64,
                    argument = ARENA,
                    access = ALL_RIGHTS,
                    page_shift = 12,
                    page_count = 2
                );
            }
            WrType::STAG_INVALIDATE | WrType::SEND_INV | WrType::SEND_SE_INV => {
                request.stag.set(dice.pick(&[fast, type_2]));
            }
            WrType::FLUSH | WrType::ATOMIC_WRITE => {
                request = with!(
                    request,
                    access = MemFlags::FLUSH_GLOBAL,
                    operand = u64::from(dice.edge())
                );
                list.clear();
            }
            WrType::RDMA_READ_INV => list = vec![Sge::new(fast, VA, target.length.get())],
            WrType::FETCH_ADD | WrType::COMPARE_SWAP => {
                request.operand.set(dice.edge().into());
                list = vec![with!(self.piece(dice), length = 8)];
            }
            _ if kind.is_read() || kind.is_write() => {
                list = vec![with!(
                    self.piece(dice),
                    length = target.length,
                    address = VA
                )];
            }
            _ => {}
        }
        request.header.flags =
            HeaderFlags::new(dice.within(0..32) as u8).without(HeaderFlags::INLINE);
        if dice.one_in(8) {
            request.header.flags |= HeaderFlags::INLINE;
        }
        (dice.mutate(self.rarity, request), list)
    }

    /// Posts a send, a receive or a shared receive, unless the host's own checks refuse it.
    pub fn post(&mut self, qp: Qp, dice: &mut Dice) {
        let ((request, list), mut pieces) = (self.request(qp, dice), self.list(dice, 1));
        pieces.push(Sge::new(self.keys[0], VA, LENGTH as u32));
        let h = &mut self.host;
        let (data, pieces) = ([0xee; 64], pieces.into_iter());
        let shared = h.queues.srqs.get_mut(&self.srq).unwrap();
        let QpRings {
            region,
            send,
            receive,
            created,
        } = h.queues.qps.get_mut(&qp.handle).unwrap();
        let (wake, hint) = if dice.one_in(2) {
            let inline = |i: usize| &data[..list[i].length.get() as usize];
            let _ = send.push_send(&region.area, 0, request, list.iter().copied(), inline);
            (send.submit(&region.area), Hint::Qp(qp.handle))
        } else if created.srq_handle == 0 {
            let _ = receive.push_receive(&region.area, 0, pieces);
            (receive.submit(&region.area), Hint::Qp(qp.handle))
        } else {
            let _ = shared.queue.push(&shared.region.area, 0, pieces);
            (
                shared.queue.submit(&shared.region.area),
                Hint::Srq(self.srq),
            )
        };
        if wake {
            h.hint(self.context, hint);
        }
    }

    /// Empties the event ring and the CQs, and returns how many entries these held.
    pub fn drain(&mut self) -> usize {
        let h = &mut self.host;
        h.events();
        h.notifications(0);
        let mut entries = Vec::new();
        for CqRing {
            region, consumer, ..
        } in h.queues.cqs.values_mut()
        {
            entries.extend(std::iter::from_fn(|| {
                consumer.pop::<Cqe>(&region.area).ok()?
            }));
            consumer.release(&region.area);
        }
        for entry in &entries {
            if self.orderly {
                // Only a RoCE peer's bad response may have this status. Else the entry was wrong.
                let refused = h.retire(entry).status == Status::STACK_ERROR;
                let excused = h.is_roce() && entry.header.result == Status::STACK_ERROR;
                assert!(!refused || excused, "{entry:?}");
            } else if let Some(qp) = h.queues.qps.get_mut(&entry.handle.get()) {
                let receive = entry.header.id == WrType::RECV.get();
                if receive {
                    &mut qp.receive
                } else {
                    &mut qp.send
                }
                .ledger
                .complete(entry);
            }
        }
        entries.len()
    }

    pub fn pass_time(&mut self, dice: &mut Dice) {
        let micros = dice.pick(&[1, 100, 300, 2000, 2000, 300_000, 11_000_000]);
        self.host.advance(Duration::from_micros(micros));
    }

    fn fail(&mut self, qp: Qp) {
        // RoCE has no such move.
        if !self.host.is_roce() || self.host.attributes(qp).attributes.state != QpState::IDLE {
            self.host.move_to(qp, QpState::ERROR).unwrap();
        }
    }

    pub fn reset(&mut self, qp: Qp) {
        self.drain();
        // Entries that come meanwhile would be for work that IDLE has discarded.
        self.fail(qp);
        self.drain();
        self.host.move_to(qp, QpState::IDLE).unwrap();
        self.drain();
    }

    fn reconnect(&mut self, a: Qp, b: Qp, dice: &mut Dice) {
        self.reset(a);
        self.reset(b);
        if self.host.is_roce() {
            // Short waits for ever would cost a step each.
            let to = |peer: Qp| with!(attributes_for(IP, peer.handle), min_rnr_timer = 31u8);
            self.host.activate(a, to(b));
            if a != b {
                self.host.activate(b, to(a));
            }
        } else if a == b || dice.one_in(2) {
            self.host.pair(a, b);
            let _ = verb!(
                self.host,
                QpPair,
                qp_handle = b.handle,
                remote_qp = a.handle
            );
        } else {
            self.host.connect(a, b);
        }
    }

    fn scribble(&mut self, qp: Qp, dice: &mut Dice) {
        self.orderly = false;
        let h = &mut self.host;
        let area = match dice.within(0..5) {
            0 => &h.queues.cqs[&qp.cq].region.area,
            1 => &h.queues.srqs[&self.srq].region.area,
            2 if self.context != 0 => &h.rings.hints[&self.context].0,
            _ => &h.queues.qps[&qp.handle].region.area,
        };
        let anywhere = dice.within(0..area.length as u32 / 4) as usize * 4;
        let offset = dice.pick(&[
            Word::Producer as usize,
            Word::Consumer as usize,
            anywhere,
            anywhere,
        ]);
        area.store(offset, dice.edge());
        h.doorbell(self.context, Hint::Qp(qp.handle));
    }

    pub fn any_qp(&self, dice: &mut Dice) -> Qp {
        self.qps[dice.below(self.qps.len())]
    }

    /// Does one thing that a process could do.
    pub fn act(&mut self, dice: &mut Dice) {
        let (qp, other) = (self.any_qp(dice), self.any_qp(dice));
        let rings = self.host.rings_of(qp);
        let state = rings.send.state(&rings.region.area);
        match dice.within(0..40) {
            _ if state != QpState::RTS && dice.one_in(3) => self.reconnect(qp, other, dice),
            0..=3 => _ = self.drain(),
            4..=9 => self.host.step(),
            10 => self.pass_time(dice),
            11 => self.host.arm(qp.cq, dice.pick(Notify::NAMED).0),
            12 if dice.one_in(3) => {
                let state = dice.pick(&[
                    QpState::CLOSING,
                    QpState::TERMINATE,
                    QpState::SQD,
                    QpState::RTS,
                    QpState::ERROR,
                ]);
                let _ = self.host.move_to(qp, state);
            }
            13 if dice.one_in(10) => _ = self.host.dealloc(dice.pick(&self.keys)),
            14 | 15 if self.scribbles => self.scribble(qp, dice),
            _ => self.post(qp, dice),
        }
    }

    pub fn assert_margins(&self) {
        for area in &self.regions {
            area.assert_holds(MARGIN, &area.get(MARGIN, LENGTH));
        }
    }

    /// Checks that all work ends, that only writable memory has changed, and that others can go on.
    pub fn finish(mut self) {
        for qp in self.qps.clone() {
            if self.host.is_roce() {
                let _ = self.host.move_to(qp, QpState::INIT);
            }
            self.fail(qp);
        }
        loop {
            let found = self.drain();
            self.host.advance(timing::FULL_RING.1);
            if found + self.drain() == 0 {
                break;
            }
        }
        let h = &mut self.host;
        let cqs: Vec<_> = h.queues.cqs.keys().copied().collect();
        let overflowed = cqs
            .iter()
            .any(|&cq| verb!(h, CqQuery, cq_handle = cq).unwrap().failed != 0);
        if self.orderly && !overflowed {
            for qp in h.queues.qps.values() {
                assert_eq!(qp.receive.ledger.outstanding(), 0);
            }
        }
        self.assert_margins();
        for area in &self.regions[2..] {
            area.assert_holds(MARGIN, &pattern(LENGTH));
        }
        let (a, b) = (self.host.qp(), self.host.qp());
        if self.host.is_roce() {
            self.host.connect(a, b);
        } else {
            self.host.pair(a, b);
            self.host.pair(b, a);
        }
        self.host.assert_carries(a, b);
    }
}

/// An open adapter of either personality, with the address [`IP`].
pub fn any_host(modes: RnicFlags, dice: &mut Dice) -> Host {
    let mut config = Config::new(MAC);
    if dice.one_in(2) {
        config.checks = rnic_model::Checks::all_but(&[]);
    }
    let mut host = match dice.one_in(2) {
        true => Wire::new().host_with(modes),
        false => Host::with(&config, modes),
    };
    if dice.one_in(8) {
        host.inject("trace-events start");
    }
    host
}

/// Random work on the local link.
pub fn case(dice: &mut Dice) -> u64 {
    let mut world = World::new(any_host(MODES, dice), dice);
    let (most, mut steps) = (dice.within(10..400), 0);
    while steps < most && !dice.is_spent() {
        world.act(dice);
        steps += 1;
    }
    world.finish();
    steps.into()
}
