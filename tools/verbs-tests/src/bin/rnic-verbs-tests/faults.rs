// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What must happen when a request names memory that it may not touch.

use crate::prelude::*;
use std::any::Any;

/// An address and a key for 8 bytes of an endpoint's memory, which the adapter must refuse.
pub struct BadKey {
    name: Remote,
    _objects: Box<dyn Any>,
}

/// A [`BadKey`] that keeps `objects` alive.
pub fn bad_key(name: Remote, objects: impl Any) -> Outcome<BadKey> {
    let _objects = Box::new(objects);
    Ok(BadKey { name, _objects })
}

/// A way to use the peer's memory.
pub type RemoteUse = fn(Remote) -> Op;

pub const WRITE: RemoteUse = Op::Write;
pub const READ: RemoteUse = Op::Read;
pub const ATOMIC: RemoteUse = |at| Op::FetchAdd(at, 1);

/// Both sides: sees a fault end the connection, and later work flushed.
#[track_caller]
pub fn assert_failed(c: &Connection) {
    c.ends();
    assert_flushes(c);
}

#[track_caller]
fn assert_flushes(c: &Connection) {
    c.ends_with(&c.start(Op::Send, &[]), IBV_WC_WR_FLUSH_ERR);
    c.all_flushed(&[c.receive(&[])]);
}

/// The passive side makes a bad key, and the active side tries each use on a new connection.
pub fn refused_remotely(
    side: &Side,
    uses: &[RemoteUse],
    make_key: impl Fn(&Connection) -> Outcome<BadKey>,
) -> Outcome {
    for op in uses {
        let c = side.connect(&Setup::default())?;
        if side.active {
            c.memory.write(0, b"intruder");
            let request = c.start(op(side.recv_remote()), &[c.memory.sge(0, 8)]);
            c.peer_refuses(&request, IBV_WC_REM_ACCESS_ERR);
            assert_failed(&c);
            c.memory.assert_holds_only(&[(0, b"intruder")]);
        } else {
            let key = make_key(&c)?;
            side.send_remote(key.name);
            let event = Device::get().event(TIMEOUT);
            assert_eq!(event, Some(c.qp.event(IBV_EVENT_QP_ACCESS_ERR)));
            assert_failed(&c);
            c.memory.assert_untouched();
        }
    }
    Ok(())
}

/// The active side makes a bad key, and names it in the list of each request in turn.
pub fn refused_in_requests(
    side: &Side,
    uses: &[RemoteUse],
    make_key: impl Fn(&Connection) -> Outcome<BadKey>,
) -> Outcome {
    for op in uses {
        let c = side.connect(&Setup::default())?;
        c.memory.write(PAGE, b"bystander");
        let receive = c.receive(&[c.memory.sge(0, 8)]);
        side.sync();
        if side.active {
            let key = make_key(&c)?;
            let request = Request::new(op(c.remote.at(PAGE)), &[key.name.sge(8)]);
            // A failure is reported even if success would not have been.
            c.ends_with(&c.post(request.unsignalled()), IBV_WC_LOC_PROT_ERR);
        }
        c.ends();
        c.all_flushed(&[receive]);
        assert_flushes(&c);
        c.memory.assert_holds_only(&[(PAGE, b"bystander")]);
    }
    Ok(())
}

/// The passive side makes a bad key, and names it in a receive.
pub fn refused_in_receives(
    side: &Side,
    make_key: impl Fn(&Connection) -> Outcome<BadKey>,
) -> Outcome {
    let c = side.connect(&Setup::default())?;
    if side.active {
        side.sync();
        let request = c.start(Op::Send, &[c.memory.put(0, b"intruder")]);
        c.peer_refuses(&request, IBV_WC_REM_OP_ERR);
    } else {
        let key = make_key(&c)?;
        let receive = c.receive(&[key.name.sge(8)]);
        side.sync();
        c.receive_fails(&receive, IBV_WC_LOC_PROT_ERR);
        c.memory.assert_untouched();
    }
    assert_failed(&c);
    Ok(())
}

/// The key is refused in every use, local or remote.
pub fn refused_everywhere(
    side: &Side,
    make_key: impl Fn(&Connection) -> Outcome<BadKey>,
) -> Outcome {
    refused_remotely(side, &[WRITE, READ, ATOMIC], &make_key)?;
    refused_in_requests(side, &[|_| Op::Send, READ], &make_key)?;
    refused_in_receives(side, &make_key)
}

/// Both sides: the active one writes and reads back `length` bytes through the name that the
/// passive one gives. They must land at `offset` in `memory`, which is then wiped.
#[track_caller]
pub fn granted(
    side: &Side,
    c: &Connection,
    name: Remote,
    memory: &Buffer,
    offset: usize,
    length: usize,
) {
    let data = pattern(offset, length);
    if side.active {
        let name = side.recv_remote();
        let piece = [c.memory.put(0, &data)];
        c.run(Op::Write(name), &piece);
        c.memory.wipe();
        c.run(Op::Read(name), &piece);
        c.memory.assert_holds_only(&[(0, &data)]);
        c.memory.wipe();
        side.sync();
    } else {
        side.send_remote(name);
        side.sync();
        memory.assert_holds_only(&[(offset, &data)]);
        memory.wipe();
    }
}

/// Both sides: the active one uses `length` bytes at the name that the passive one gives, and that
/// ends the connection.
#[track_caller]
pub fn denied(side: &Side, c: &Connection, op: RemoteUse, name: Remote, length: usize) {
    if side.active {
        let request = c.start(
            op(side.recv_remote()),
            &[c.memory.put(0, &pattern(0, length))],
        );
        c.peer_refuses(&request, IBV_WC_REM_ACCESS_ERR);
        c.memory.wipe();
    } else {
        side.send_remote(name);
    }
    assert_failed(c);
    c.memory.assert_untouched();
}
