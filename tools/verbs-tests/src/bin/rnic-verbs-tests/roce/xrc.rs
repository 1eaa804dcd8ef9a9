// SPDX-License-Identifier: GPL-2.0 OR MIT

//! XRC. The active side has the initiator, and the passive side the target and its SRQs.

use super::{of_kind, paging::PAGED};
use crate::prelude::*;
use std::{fs::File, slice};

tests! {
    both: [each_request_goes_to_its_srq, srqs_keep_their_domains_and_keys_apart],
    alone: [processes_share_a_target, each_type_does_only_its_half],
}

/// An SRQ with a PD, a CQ and memory of its own.
struct Mailbox {
    srq: Srq,
    number: u32,
    cq: Cq,
    memory: Region,
}

impl Mailbox {
    fn new(domain: &XrcDomain, rights: u32) -> Result<Self> {
        let (pd, cq) = (Pd::new()?, Cq::new(4)?);
        let (srq, number) = domain.srq(&pd, &cq, 4)?;
        let memory = Region::new(&pd, &Buffer::new(4 * PAGE)?, 0..4 * PAGE, rights)?;
        Ok(Self {
            srq,
            number,
            cq,
            memory,
        })
    }

    fn expect(&self) -> Outcome<Receive> {
        let receive = Receive::new(&[self.memory.sge(0, 2 * PAGE)]);
        self.srq.post(slice::from_ref(&receive))?;
        Ok(receive)
    }

    #[track_caller]
    fn receives(&self, receive: &Receive, target: u32, data: &[u8]) {
        let wc = Wc {
            id: receive.id,
            status: IBV_WC_SUCCESS,
            opcode: IBV_WC_RECV,
            byte_len: data.len(),
            extra: Extra::None,
            qp: target,
            sender: None,
        };
        assert_eq!(self.cq.wait(), wc);
        self.memory.assert_holds(0, data);
    }

    fn announce(&self, to: &Channel) {
        to.send([self.number.into()]);
        to.send_remote(self.memory.remote(0));
    }
}

fn hear_of_mailbox(from: &Channel) -> (u32, Remote) {
    (from.recv::<1>()[0] as u32, from.recv_remote())
}

fn target_in_init(domain: &XrcDomain) -> Result<Qp> {
    domain.target().and_then(|qp| qp.initialise().map(|()| qp))
}

fn join(side: &Side, qp: &Qp) -> Result {
    let (gid, peer) = side.swap_names(qp, false)?;
    qp.pair(Pairing::new(gid, peer)).map(|()| side.sync())
}

fn each_request_goes_to_its_srq(side: &Side) -> Outcome {
    let data = [0, 1].map(|seed| pattern(seed, PAGE + 5));
    for setup in of_kind(IBV_QPT_XRC_SEND).both_interfaces() {
        if side.active {
            let end = Endpoint::new(&setup, None)?;
            let source = Region::new(&end.pd, &Buffer::new(4 * PAGE)?, 0..4 * PAGE, PAGED)?;
            join(side, &end.qp)?;
            let mut requests = Vec::new();
            for (n, data) in data.iter().enumerate() {
                let ((srq, remote), at) = (hear_of_mailbox(side), 2 * n * PAGE);
                let (source, sink) = (source.put(at, data), end.memory.sge(at, data.len()));
                let mut start = |op, piece| requests.push(Request::new(op, &[piece]).via(srq));
                start(Op::Send, source);
                start(Op::Write(remote.at(2 * PAGE)), source);
                start(Op::Read(remote.at(2 * PAGE)), sink);
                start(
                    Op::CompareSwap(remote.at(4 * PAGE - 8), 0xeeee_eeee_eeee_eeee, 9),
                    end.memory.sge(4 * PAGE - 8, 8),
                );
            }
            end.qp.post(&requests)?;
            end.all_complete(&requests);
            end.memory
                .assert_holds_only(&[(0, &data[0]), (2 * PAGE, &data[1])]);
            side.sync();
        } else {
            let domain = XrcDomain::open(None)?;
            let target = target_in_init(&domain)?;
            let boxes = [
                Mailbox::new(&domain, ALL_RIGHTS)?,
                Mailbox::new(&domain, PAGED)?,
            ];
            let receives = [boxes[0].expect()?, boxes[1].expect()?];
            join(side, &target)?;
            boxes.iter().for_each(|own| own.announce(side));
            side.sync();
            for ((own, receive), data) in boxes.iter().zip(&receives).zip(&data) {
                own.receives(receive, target.number, data);
                own.memory.assert_holds_only(&[
                    (0, data),
                    (2 * PAGE, data),
                    (4 * PAGE - 8, &9u64.to_ne_bytes()),
                ]);
            }
        }
    }
    Ok(())
}

fn srqs_keep_their_domains_and_keys_apart(side: &Side) -> Outcome {
    // Whose number and whose key: the first two SRQs are in the domain, and the last has gone.
    for (srq, key, status) in [
        (0, 1, IBV_WC_REM_ACCESS_ERR),
        (2, 2, IBV_WC_REM_INV_REQ_ERR),
        (3, 0, IBV_WC_REM_INV_REQ_ERR),
    ] {
        if side.active {
            let end = Endpoint::new(&of_kind(IBV_QPT_XRC_SEND), None)?;
            let boxes = [(); 4].map(|()| hear_of_mailbox(side));
            join(side, &end.qp)?;
            let write = Request::new(Op::Write(boxes[key].1), &[end.memory.put(0, b"no")]);
            end.ends_with(&end.post(write.via(boxes[srq].0)), status);
            side.sync();
        } else {
            let (domain, other) = (XrcDomain::open(None)?, XrcDomain::open(None)?);
            let boxes =
                [&domain, &domain, &other, &domain].map(|own| Mailbox::new(own, ALL_RIGHTS));
            let mut boxes = boxes.into_iter().collect::<Result<Vec<_>>>()?;
            boxes.iter().for_each(|own| own.announce(side));
            boxes.pop();
            let target = target_in_init(&domain)?;
            join(side, &target)?;
            side.sync();
            let event = if status == IBV_WC_REM_ACCESS_ERR {
                IBV_EVENT_QP_ACCESS_ERR
            } else {
                IBV_EVENT_QP_REQ_ERR
            };
            assert_eq!(Device::get().event(TIMEOUT), Some(target.event(event)));
            boxes.iter().for_each(|own| own.memory.assert_untouched());
        }
    }
    Ok(())
}

/// The target outlives the process that has made it, and that process's SRQ.
fn processes_share_a_target() -> Outcome {
    let file = File::open("/proc/self/exe")?;
    let (near, far) = Channel::pair()?;
    let maker = Child::spawn(|| {
        let domain = XrcDomain::open(Some(&file))?;
        let (target, mailbox) = (target_in_init(&domain)?, Mailbox::new(&domain, ALL_RIGHTS)?);
        let receive = mailbox.expect()?;
        let [peer] = far.swap([target.number.into()]);
        target.pair(Pairing::new(Device::get().gid(false)?, peer as u32))?;
        mailbox.announce(&far);
        mailbox.receives(&receive, target.number, b"first");
        std::mem::forget((target, mailbox));
        Ok(())
    })?;
    let end = Endpoint::new(&of_kind(IBV_QPT_XRC_SEND), None)?;
    let [number] = near.swap([end.qp.number.into()]).map(|own| own as u32);
    end.qp
        .pair(Pairing::new(Device::get().gid(false)?, number))?;
    assert_eq!(
        XrcDomain::open(None)?.open_target(number).err(),
        Some(EINVAL)
    );
    let domain = XrcDomain::open(Some(&file))?;
    let (target, mailbox) = (
        domain.open_target(number)?,
        Mailbox::new(&domain, ALL_RIGHTS)?,
    );
    let send = |data: &[u8], srq| {
        end.completes(&end.post(Request::new(Op::Send, &[end.memory.put(0, data)]).via(srq)))
    };
    send(b"first", hear_of_mailbox(&near).0);
    assert!(maker.wait().success());

    let receive = mailbox.expect()?;
    send(b"second", mailbox.number);
    mailbox.receives(&receive, number, b"second");
    assert_eq!(target.state(), IBV_QPS_RTS);
    assert_eq!(domain.refuse_destruction(), EBUSY);
    Ok(())
}

fn each_type_does_only_its_half() -> Outcome {
    let (end, domain) = (
        Endpoint::new(&of_kind(IBV_QPT_XRC_SEND), None)?,
        XrcDomain::open(None)?,
    );
    let target = target_in_init(&domain)?;
    target.pair(Pairing::new(Device::get().gid(false)?, end.qp.number))?;
    for qp in [&end.qp, &target] {
        assert_eq!(
            qp.post_receives(&[Receive::new(&[])]),
            PostError::at(0, EINVAL)
        );
        assert_eq!(qp.query()?.0.cap.max_recv_wr, 0);
    }
    assert_eq!(
        target.post(&[Request::new(Op::Send, &[])]),
        PostError::at(0, EINVAL)
    );
    let mailbox = Mailbox::new(&domain, 0)?;
    let ordinary = QpSetup {
        srq: Some(&mailbox.srq),
        ..QpSetup::small(&end.pd, &end.send_cq)
    };
    assert_eq!(Qp::new(ordinary).err(), Some(EINVAL));
    assert_eq!(mailbox.cq.refuse_destruction(), EBUSY);
    Ok(())
}
