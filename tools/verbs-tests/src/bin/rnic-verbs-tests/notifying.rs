// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Completion channels: arming, vectors and moderation.

use crate::prelude::*;

tests! {
    both: [
        each_arming_gives_one_notification,
        solicited_arming_waits_for_a_solicited_message,
        solicited_arming_yields_to_plain_arming,
        moderation_holds_a_notification_for_its_period,
        moderation_releases_it_at_its_count,
    ],
    alone: [
        failure_counts_as_solicited,
        every_vector_notifies,
        cq_can_be_destroyed_with_a_notification_unread,
    ],
}

fn write(c: &Connection) -> Request {
    c.start(Op::Write(c.remote), &[])
}

fn each_arming_gives_one_notification(side: &Side) -> Outcome {
    for setup in Setup::default().both_interfaces() {
        let c = side.connect(&setup)?;
        c.completes(&write(&c));
        // Arming twice is arming once, and what came before does not count.
        c.send_cq.arm()?;
        c.send_cq.arm()?;
        c.post(Request::new(Op::Write(c.remote), &[]).unsignalled());
        assert!(!c.send_cq.notified(QUIET_TIME));
        let request = write(&c);
        assert!(c.send_cq.notified(TIMEOUT));
        assert_eq!(c.send_cq.poll(4), [c.send_wc(&request, IBV_WC_SUCCESS)]);
        c.completes(&write(&c));
        assert!(!c.send_cq.notified(QUIET_TIME));
    }
    Ok(())
}

/// The active side sends a message, and the passive one says whether that notified it.
fn notifies(side: &Side, c: &Connection, op: &Op, flags: u32, expected: bool) {
    side.sync();
    if side.active {
        c.completes(&c.post(Request::new(op.clone(), &[]).with(flags)));
    } else {
        c.receives_op(&c.receive(&[]), op, 0);
        let timeout = if expected { TIMEOUT } else { QUIET_TIME };
        assert_eq!(c.recv_cq.notified(timeout), expected);
    }
}

fn solicited_arming_waits_for_a_solicited_message(side: &Side) -> Outcome {
    let c = side.connect(&Setup::default())?;
    let kinds: [fn(Remote) -> Op; 4] = [
        |_| Op::Send,
        |_| Op::SendImm(IMMEDIATE),
        |to| Op::SendInv(to.key),
        |to| Op::WriteImm(to, IMMEDIATE),
    ];
    c.send_cq.arm_solicited()?;
    for kind in kinds {
        c.recv_cq.arm_solicited()?;
        for flags in [0, IBV_SEND_SOLICITED] {
            let (_window, ours) = c.open_window(0..8, IBV_ACCESS_REMOTE_WRITE)?;
            side.send_remote(ours);
            let theirs = side.recv_remote();
            let op = kind(if side.active { theirs } else { ours });
            notifies(side, &c, &op, flags, flags != 0);
        }
    }
    // The flag is for the receiver only.
    assert!(!c.send_cq.notified(Duration::ZERO));
    Ok(())
}

fn solicited_arming_yields_to_plain_arming(side: &Side) -> Outcome {
    let c = side.connect(&Setup::default())?;
    for order in [[Cq::arm, Cq::arm_solicited], [Cq::arm_solicited, Cq::arm]] {
        for arm in order {
            arm(&c.recv_cq)?;
        }
        notifies(side, &c, &Op::Send, 0, true);
        notifies(side, &c, &Op::Send, IBV_SEND_SOLICITED, false);
    }
    Ok(())
}

const PERIOD: Duration = Duration::from_millis(65);

/// The time from posting `count` requests to the notification.
fn delay(c: &Connection, count: usize) -> Outcome<Duration> {
    c.send_cq.arm()?;
    let start = Instant::now();
    let requests: Vec<_> = (0..count).map(|_| write(c)).collect();
    assert!(c.send_cq.notified(TIMEOUT));
    let delay = start.elapsed();
    c.all_complete(&requests);
    Ok(delay)
}

/// A busy host can make any one notification late, but not every one.
#[track_caller]
fn is_not_held(c: &Connection, count: usize) {
    until("a prompt notification", || {
        (delay(c, count).ok()? < PERIOD / 2).then_some(())
    });
}

fn moderation_holds_a_notification_for_its_period(side: &Side) -> Outcome {
    let c = side.connect(&Setup::default())?;
    for count in [0, 8] {
        c.send_cq.moderate(count, PERIOD)?;
        assert!(delay(&c, 7)? > PERIOD * 9 / 10);
    }
    c.send_cq.moderate(0, Duration::ZERO)?;
    is_not_held(&c, 1);
    Ok(())
}

fn moderation_releases_it_at_its_count(side: &Side) -> Outcome {
    let c = side.connect(&Setup::default())?;
    c.send_cq.moderate(8, PERIOD)?;
    is_not_held(&c, 8);
    assert!(!c.send_cq.notified(PERIOD + QUIET_TIME));
    Ok(())
}

/// A QP in the error state, which completes every receive into `cq`.
pub fn flusher(cq: &Cq) -> Outcome<Endpoint> {
    let end = Endpoint::new(&Setup::with(|s| s.recv_cq = Some(cq.clone())), None)?;
    end.qp.move_to(IBV_QPS_ERR)?;
    Ok(end)
}

fn failure_counts_as_solicited() -> Outcome {
    let end = flusher(&Cq::new(4)?)?;
    end.recv_cq.arm_solicited()?;
    let receive = end.receive(&[]);
    assert!(end.recv_cq.notified(TIMEOUT));
    end.all_flushed(&[receive]);
    Ok(())
}

fn every_vector_notifies() -> Outcome {
    let on = |vector| {
        Cq::with(CqSetup {
            entries: 4,
            vector,
            extended: false,
        })
    };
    let vectors = Device::get().vectors();
    assert_eq!(
        vectors as usize,
        std::thread::available_parallelism()?.get()
    );
    assert_eq!(on(vectors).err(), Some(EINVAL));
    for vector in 0..vectors {
        let end = flusher(&on(vector)?)?;
        // More notifications than a vector's ring has slots.
        for _ in 0..300 {
            end.recv_cq.arm()?;
            let receive = end.receive(&[]);
            assert!(end.recv_cq.notified(TIMEOUT));
            end.all_flushed(&[receive]);
        }
    }
    Ok(())
}

fn cq_can_be_destroyed_with_a_notification_unread() -> Outcome {
    for _ in 0..20 {
        let end = flusher(&Cq::new(4)?)?;
        assert!(!end.recv_cq.notified(Duration::ZERO));
        end.recv_cq.arm()?;
        end.receive(&[]);
    }
    Ok(())
}
