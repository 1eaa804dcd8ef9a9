// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Random work on a wire that loses, repeats, reorders and damages frames at random.

use super::*;
use fastrand::Rng;

/// How many frames in a hundred meet each fate.
#[derive(Clone, Copy, Debug)]
struct Impairment {
    lost: u32,
    repeated: u32,
    late: u32,
    damaged: u32,
}

impl Impairment {
    fn random(rng: &mut Rng, most: u32) -> Self {
        let mut rate = || rng.choice([0, most / 4, most]).unwrap();
        Self {
            lost: rate(),
            repeated: rate(),
            late: rate(),
            damaged: rate() / 4,
        }
    }

    fn apply(self, wire: &Wire, mut rng: Rng) {
        println!("{self:?}");
        wire.rule(move |_, flight| {
            let [lost, repeated, late, damaged] =
                [self.lost, self.repeated, self.late, self.damaged]
                    .map(|rate| rng.u32(..100) < rate);
            // From the next frame's turn to beyond an ACK timeout.
            let mut delay = || Duration::from_micros(1 << rng.u32(..20));
            flight.delays = vec![if late { delay() } else { Duration::ZERO }];
            flight.delays.extend(repeated.then(delay));
            flight.delays.drain(..usize::from(lost));
            if damaged {
                let at = rng.usize(..flight.frame.len());
                flight.frame[at] ^= 1 << rng.u32(..8);
            }
        });
    }
}

/// Makes a rig at random, with PSNs that wrap as often as not.
fn rig(rng: &mut Rng, link: Link, service: QpType, retries: u8) -> Rig {
    let (shared, depth) = (rng.bool(), rng.choice([1, 2, 16]).unwrap());
    let psn = 0xff_ffff - rng.u32(..200);
    let mtu = rng.choice([256, 1024]).unwrap();
    let r = Rig::idle(link, |h| {
        let srq = if shared { h.srq(32) } else { 0 };
        h.qp_with(|qp| {
            with!(
                qp,
                qp_type = service,
                sq_depth = 32,
                rq_depth = 32,
                srq_handle = srq
            )
        })
    });
    r.wire.lock().latency = Duration::from_micros(1 << rng.u32(..12));
    if rng.bool() {
        r.wire.lock().room = 2000;
        r.wire.lock().pace = Duration::from_micros(5);
    }
    r.activated(|a| {
        let a = with!(
            a,
            sq_psn = psn,
            rq_psn = psn,
            path_mtu = mtu,
            ird = depth,
            ord = depth
        );
        with!(a, retry_count = retries, min_rnr_timer = 20u8)
    })
}

fn length(rng: &mut Rng) -> u32 {
    let most = 1 << rng.u32(..13);
    rng.choice([256 * (most / 256), most - 1, most / 3])
        .unwrap()
}

#[test]
fn rc_work_in_both_directions_has_the_results_of_one_request_at_a_time() {
    for ref mut rng in seeds(24) {
        let link = rng.choice([WIRES[0], WIRES[1], WIRE, BOTH[1]]).unwrap();
        let mut r = rig(rng, link, QpType::RC, 7);
        // Eight tries in a row then all but never fail.
        Impairment::random(rng, 4).apply(&r.wire, rng.fork());
        let mut step = |_| (rng.choice(REMOTE_WORK).unwrap(), length(rng));
        let mut scripts = [(); 2].map(|()| Script::from_iter((0..24).map(&mut step)));
        scripts[0][12].0 = WrType::SEND;
        r.check_work(&scripts, rng.bool(), rng);
    }
}

/// Sends numbered messages, each with its own part of the [`pattern`].
struct Messages {
    source: Region,
    lengths: Vec<u32>,
    sinks: Vec<Region>,
}

impl Messages {
    const COUNT: usize = 16;

    fn new(r: &mut Rig, rng: &mut Rng) -> Self {
        Self {
            source: r.host(0).filled(5000),
            lengths: Vec::from_iter((0..Self::COUNT).map(|_| length(rng))),
            sinks: Vec::from_iter((0..2 * Self::COUNT).map(|_| r.receive(1, 5000))),
        }
    }

    fn post(&self, r: &mut Rig, n: usize) {
        let send = with!(work(WrType::SEND_IMM), immediate = [n as u8; 4]);
        r.post(0, send, &[self.source.sge(n as u64, self.lengths[n])]);
    }

    /// The numbers of those that have arrived, which must be intact.
    fn arrived(&self, r: &mut Rig) -> Vec<usize> {
        let check = |(done, sink): (Completion, &Region)| {
            let Extra::Immediate([n, ..]) = done.extra else {
                panic!("{done:?}");
            };
            let (n, length) = (usize::from(n), done.byte_len as usize);
            assert_eq!(done.byte_len, self.lengths[n]);
            assert!(sink.area.get(0, length) == self.source.area.get(n, length));
            n
        };
        r.poll(1).into_iter().zip(&self.sinks).map(check).collect()
    }
}

#[test]
fn rc_delivers_once_and_in_order_or_fails_as_its_retry_count_says() {
    let mut outcomes = [0; 2];
    for ref mut rng in seeds(60) {
        let retries = rng.u8(..8);
        let mut r = rig(rng, WIRE, QpType::RC, retries);
        Impairment::random(rng, 40).apply(&r.wire, rng.fork());
        let messages = Messages::new(&mut r, rng);
        let (olds, sum) = (r.host(0).blank(8 * Messages::COUNT), r.host(1).blank(8));
        let add = with!(work_on(WrType::FETCH_ADD, sum.whole()), operand = 1);
        for n in 0..Messages::COUNT {
            messages.post(&mut r, n);
            r.post(0, add, &[olds.sge(8 * n as u64, 8)]);
        }
        let mut statuses = Vec::new();
        while statuses.len() < 2 * Messages::COUNT {
            statuses.extend(r.until_within(600 * SECOND, |pair| {
                Some(pair.statuses(0)).filter(|s| !s.is_empty())
            }));
        }
        r.advance(2 * SECOND);

        let done = statuses.iter().take_while(|&&s| s == Status::OK).count();
        let arrived = messages.arrived(&mut r);
        assert!(arrived.iter().copied().eq(0..arrived.len()), "{arrived:?}");
        assert!(arrived.len() >= done.div_ceil(2));
        let adds = u64::read_from_bytes(&sum.area.all()).unwrap() as usize;
        assert!(adds >= done / 2 && (adds..=adds + 1).contains(&arrived.len()));
        let expected = Vec::from_iter(0..done as u64 / 2);
        assert_eq!(olds.area.get(0, done / 2 * 8), expected.as_bytes());
        assert_eq!(r.state(1), QpState::RTS);

        if let [failed, rest @ ..] = &statuses[done..] {
            assert_eq!(*failed, Status::RETRY_EXCEEDED);
            assert!(rest.iter().all(|&s| s == Status::FLUSHED));
            let mut sent = std::collections::BTreeMap::new();
            r.requests()
                .iter()
                .for_each(|p| *sent.entry(p.psn).or_insert(0) += 1);
            assert!(
                sent.values().any(|&times| times > u32::from(retries)),
                "{sent:?}"
            );
        }
        outcomes[usize::from(done < statuses.len())] += 1;
    }
    assert!(outcomes.iter().all(|&count| count > 0), "{outcomes:?}");
}

#[test]
fn uc_never_delivers_a_damaged_message() {
    let (mut sent, mut arrived) = (0, 0);
    for ref mut rng in seeds(60) {
        let mut r = rig(rng, WIRE, QpType::UC, 0);
        Impairment::random(rng, 12).apply(&r.wire, rng.fork());
        let messages = Messages::new(&mut r, rng);
        (0..Messages::COUNT).for_each(|n| messages.post(&mut r, n));
        r.advance(2 * SECOND);
        assert_eq!(r.statuses(0), [Status::OK; Messages::COUNT]);
        (sent, arrived) = (
            sent + Messages::COUNT,
            arrived + messages.arrived(&mut r).len(),
        );
        assert_eq!(r.state(1), QpState::RTS);
    }
    assert!((sent / 2..sent).contains(&arrived), "{arrived} of {sent}");
}
