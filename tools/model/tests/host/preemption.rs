// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A poster loses its CPU between publishing an entry and reading the wake word.
//!
//! Meanwhile the adapter takes the entry and asks to be told of the next. The poster answers that
//! with a hint for the old one, so the adapter has to ask again.

use crate::driver::*;

#[test]
fn a_receive_after_a_stale_hint_is_noticed() {
    let mut h = Host::new();
    let (a, b) = h.connected();
    h.post(a, work(WrType::SEND), &[]);
    h.post(a, work(WrType::SEND), &[]);

    let rings = h.rings_of(b);
    let area = rings.region.area.clone();
    (rings.receive.push_receive(&area, 1, [].into_iter())).unwrap();
    (rings.receive.shape().ring).store(&area, Word::Producer, 1);
    h.sleep();
    assert_eq!(h.results(a), [(Status::OK, 0)]);

    assert!(h.rings_of(b).receive.submit(&area));
    h.hint_qp(b);
    h.sleep();

    h.post_receive(b, &[]);
    assert_eq!(h.results(a), [(Status::OK, 0)]);
}

#[test]
fn a_command_after_a_stale_hint_is_noticed() {
    let mut h = Host::new();
    let (a, _) = h.connected();
    let header = with!(Header::default(), id = Verb::RNIC_STATS.get());
    let (area, requests) = &mut h.rings.requests;
    requests.push(area, &header);
    requests.publish(area);
    h.wake();
    h.sleep();
    let _ = h.reply::<Header>(header);

    // Other work has the adapter watch the hint ring, so the stale hint needs no doorbell.
    assert_eq!(h.run(a, work(WrType::NOP), &[]), Ok(0));
    let (area, requests) = &mut h.rings.requests;
    assert!(requests.submit(area));
    h.hint(regs::KERNEL_CONTEXT, Hint::Requests);
    h.sleep();

    assert_eq!(h.counter(Counter::QPS), 2);
}
