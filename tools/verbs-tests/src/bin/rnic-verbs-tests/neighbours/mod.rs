// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Whatever one user does with its own objects, another's traffic goes on and nothing is reset.
//!
//! The neighbour is a process of the account `user`, beside the active side.

mod callers;
mod objects;
mod rings;

use crate::prelude::*;
use fastrand::Rng;
use std::env;

macro_rules! neighbours {
    ($($module:ident: [$($name:ident),* $(,)?]),* $(,)?) => {
        $($(fn $name(side: &Side) -> Outcome {
            traffic_beside(side, $module::$name)
        })*)*
        tests! { both: [$($($name),*),*], alone: [] }
    };
}

neighbours! {
    callers: [
        two_thousand_threads_call_verbs,
        callers_are_killed_in_verbs,
        callers_are_stopped_in_verbs,
        connection_storm,
    ],
    objects: [
        every_qp_fails_and_is_destroyed_at_once,
        huge_registrations,
        huge_messages,
        full_cq_is_resized,
        events_go_unread,
        cqs_overrun,
        requests_wait_for_ever,
    ],
    rings: [doorbell_is_written_in_a_loop, hint_rings_are_kept_full],
}

/// The time for which a neighbour misbehaves, once it has prepared.
#[derive(Clone, Copy)]
struct Period(Instant);

impl Period {
    fn start() -> Self {
        let seconds = env::var("RNIC_NEIGHBOUR_SECONDS").map_or(Ok(2), |text| text.trim().parse());
        let seconds = seconds.expect("RNIC_NEIGHBOUR_SECONDS must be a whole number");
        Self(Instant::now() + Duration::from_secs(seconds))
    }

    fn is_over(self) -> bool {
        Instant::now() >= self.0
    }

    /// Runs `step` at least once, and until the period is over.
    fn repeat(self, mut step: impl FnMut() -> Outcome) -> Outcome {
        step()?;
        while !self.is_over() {
            step()?;
        }
        Ok(())
    }
}

/// A small QP that is its own peer, and sends as `change` leaves the usual values.
fn looped_qp(setup: QpSetup, change: impl FnOnce(&mut Pairing)) -> Outcome<Qp> {
    let qp = Qp::new(setup)?;
    let mut pairing = Pairing::new(Device::get().gid(false)?, qp.number);
    change(&mut pairing);
    qp.initialise()?;
    qp.pair(pairing)?;
    Ok(qp)
}

/// Runs checked traffic and a verb in turns, from before the neighbour starts until after it ends.
fn traffic_beside(side: &Side, misbehave: fn() -> Outcome) -> Outcome {
    Device::wait_until_active();
    let inode = Device::inode();
    let neighbour = side.active.then(|| {
        spawn_unprivileged(usize::MAX, |parent| {
            parent.sync();
            misbehave()
        })
    });
    let neighbour = neighbour.transpose()?;
    let connection = side.connect(&Setup::with(|s| s.bytes = Traffic::MEMORY))?;
    let traffic = Traffic::new(side, connection, 1);
    let mut random = Rng::with_seed(1);
    if let Some((_, channel)) = &neighbour {
        channel.sync();
    }

    let (start, mut rounds, mut longest) = (Instant::now(), 0, Duration::ZERO);
    loop {
        // The channel closes when the neighbour ends.
        let ended = neighbour.as_ref().is_some_and(|(_, c)| c.has_message());
        let round = Instant::now();
        assert!(traffic.round(&mut random)?, "a request failed");
        assert_eq!(traffic.connection.qp.state(), IBV_QPS_RTS);
        (rounds, longest) = (rounds + 1, longest.max(round.elapsed()));
        assert!(longest < TIMEOUT, "a round and a verb took {longest:?}");
        if side.swap([ended.into()]) == [1] || ended {
            break;
        }
        sleep(QUIET_TIME);
    }
    assert_eq!(Device::get().event(Duration::ZERO), None);
    assert_eq!(Device::inode(), inode, "the adapter was reset");
    if let Some((child, _)) = neighbour {
        let status = child.wait();
        assert!(status.success(), "the neighbour ended with {status}");
        let total = start.elapsed();
        println!("# {rounds} rounds in {total:.1?}, the longest {longest:.1?}");
    }
    side.connect(&Setup::default())?.ping_pong();
    Ok(())
}
