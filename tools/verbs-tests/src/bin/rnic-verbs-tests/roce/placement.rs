// SPDX-License-Identifier: GPL-2.0 OR MIT

//! FLUSH and ATOMIC WRITE.

use crate::prelude::*;

tests! {
    both: [either_side_flushes_and_writes_atomically, both_reach_paged_memory, completions_are_right, refusals],
    alone: [senseless_flushes_are_not_posted],
}

const BOTH_VERBS: u32 = IBV_QP_EX_WITH_FLUSH | IBV_QP_EX_WITH_ATOMIC_WRITE;
const FLUSHES: u32 = IBV_ACCESS_FLUSH_GLOBAL | IBV_ACCESS_FLUSH_PERSISTENT;
const WRITES: u32 = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
const WORD: [u8; 8] = *b"12345678";

fn setup() -> Result<Setup> {
    Ok(Setup {
        extended: true,
        more_operations: BOTH_VERBS,
        send_cq: Some(Cq::new(64)?),
        recv_cq: Some(Cq::new(1)?),
        ..Setup::default()
    })
}

fn either_side_flushes_and_writes_atomically(side: &Side) -> Outcome {
    exchange(side, 0)
}

fn both_reach_paged_memory(side: &Side) -> Outcome {
    exchange(side, IBV_ACCESS_ON_DEMAND)
}

/// The peer may be rxe, so this relies on no field of a completion but its status.
fn exchange(side: &Side, paging: u32) -> Outcome {
    let c = side.pair(&setup()?, FLUSHES)?;
    let rights = WRITES | IBV_ACCESS_FLUSH_GLOBAL | paging;
    let region = Region::new(&c.pd, &Buffer::untouched(4 * PAGE)?, 0..4 * PAGE, rights)?;
    side.send_remote(region.remote(0));
    let (remote, data) = (side.recv_remote(), pattern(0, PAGE + 9));
    let requests = [
        Request::new(Op::Write(remote.at(3)), &[c.memory.put(0, &data)]),
        Request::new(
            Op::Flush(remote.at(3), data.len(), IBV_FLUSH_GLOBAL, IBV_FLUSH_RANGE),
            &[],
        ),
        Request::new(Op::AtomicWrite(remote.at(3 * PAGE + 8), WORD), &[]),
        Request::new(Op::Flush(remote, 0, IBV_FLUSH_GLOBAL, IBV_FLUSH_MR), &[]),
    ];
    c.qp.post(&requests)?;
    assert_eq!(
        requests.map(|_| c.send_cq.wait_for_status()),
        [IBV_WC_SUCCESS; 4]
    );
    side.sync();
    region.assert_holds(3, &data);
    region.assert_holds(3 * PAGE, &[[0; 8], WORD, [0; 8]].concat());
    Ok(())
}

/// There are more of them than the read depth, which they count towards.
fn completions_are_right(side: &Side) -> Outcome {
    let c = side.pair(&setup()?, FLUSHES)?;
    let region = c.register(0..PAGE, WRITES | FLUSHES)?;
    side.send_remote(region.remote(0));
    let remote = side.recv_remote();
    let types = [
        IBV_FLUSH_GLOBAL,
        IBV_FLUSH_PERSISTENT,
        IBV_FLUSH_GLOBAL | IBV_FLUSH_PERSISTENT,
    ];
    c.all_complete(&c.start_many(30, |n| {
        let op = match n % 3 {
            0 => Op::AtomicWrite(remote, [n as u8; 8]),
            1 => Op::Flush(remote, PAGE, types[n / 3 % 3], IBV_FLUSH_RANGE),
            // The range of such a flush means nothing.
            _ => Op::Flush(remote.at(MIB), usize::MAX, types[n / 3 % 3], IBV_FLUSH_MR),
        };
        Request::new(op, &[])
    }));
    side.sync();
    region.assert_holds_only(&[(0, &[27; 8])]);
    Ok(())
}

fn refusals(side: &Side) -> Outcome {
    type Case = (u32, u32, fn(Remote) -> Op, ibv_wc_status);
    fn flush(at: Remote, types: ibv_placement_type) -> Op {
        Op::Flush(at, 8, types, IBV_FLUSH_RANGE)
    }
    let (access, invalid) = (IBV_WC_REM_ACCESS_ERR, IBV_WC_REM_INV_REQ_ERR);
    // The rights of the QP and of the region.
    let cases: [Case; 7] = [
        (
            FLUSHES,
            IBV_ACCESS_FLUSH_GLOBAL,
            |at| flush(at, IBV_FLUSH_PERSISTENT),
            access,
        ),
        (
            FLUSHES,
            WRITES,
            |at| Op::Flush(at, 0, IBV_FLUSH_GLOBAL, IBV_FLUSH_MR),
            access,
        ),
        (
            FLUSHES,
            FLUSHES,
            |at| flush(at.at(PAGE - 4), IBV_FLUSH_GLOBAL),
            access,
        ),
        (
            IBV_ACCESS_FLUSH_PERSISTENT,
            FLUSHES,
            |at| flush(at, IBV_FLUSH_GLOBAL),
            invalid,
        ),
        (
            0,
            IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
            |at| Op::AtomicWrite(at, WORD),
            access,
        ),
        (0, WRITES, |at| Op::AtomicWrite(at.at(PAGE), WORD), access),
        (0, WRITES, |at| Op::AtomicWrite(at.at(4), WORD), invalid),
    ];
    for (of_qp, of_region, op, status) in cases {
        let c = side.pair(&setup()?, of_qp)?;
        let region = c.register(0..PAGE, of_region)?;
        side.send_remote(region.remote(0));
        let remote = side.recv_remote();
        if side.active {
            c.ends_with(&c.start(op(remote), &[]), status);
        }
        side.sync();
        c.memory.assert_untouched();
    }
    Ok(())
}

fn senseless_flushes_are_not_posted() -> Outcome {
    let end = Endpoint::looped(&setup()?)?;
    for (types, level) in [
        (0, IBV_FLUSH_RANGE),
        (4, IBV_FLUSH_RANGE),
        (IBV_FLUSH_GLOBAL, 2),
    ] {
        let request = Request::new(Op::Flush(end.memory.remote(0), 8, types, level), &[]);
        assert_eq!(end.qp.batch(&[request]).complete(), Err(EINVAL));
    }
    let unreliable = Setup {
        kind: IBV_QPT_UC,
        ..setup()?
    };
    assert_eq!(Endpoint::new(&unreliable, None).err(), Some(EOPNOTSUPP));
    Ok(())
}
