// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What must happen when a request names memory that it may not touch.

use crate::prelude::*;
use std::any::Any;

/// A name for 8 bytes of an endpoint's memory that must not work.
pub struct Bait {
    name: Remote,
    _objects: Box<dyn Any>,
}

/// A [`Bait`] that keeps `objects` alive.
pub fn bait(name: Remote, objects: impl Any) -> Outcome<Bait> {
    let _objects = Box::new(objects);
    Ok(Bait { name, _objects })
}

/// A way to use the peer's memory.
pub type RemoteUse = fn(Remote) -> Op;

pub const WRITE: RemoteUse = Op::Write;
pub const READ: RemoteUse = Op::Read;
pub const ATOMIC: RemoteUse = |at| Op::FetchAdd(at, 1);

/// Both sides: sees a fault end the connection, and later work flushed.
#[track_caller]
pub fn aftermath(c: &Connection) {
    c.ends();
    c.ends_with(&c.start(Op::Send, &[]), IBV_WC_WR_FLUSH_ERR);
    c.all_flushed(&[c.receive(&[])]);
}

/// The passive side lays a bait, and the active side tries each use on a new connection.
pub fn refused_remotely(
    side: &Side,
    uses: &[RemoteUse],
    lay: impl Fn(&Connection) -> Outcome<Bait>,
) -> Outcome {
    for op in uses {
        let c = side.connect(&Setup::default())?;
        if side.active {
            c.memory.write(0, b"intruder");
            let request = c.start(op(side.hear_remote()), &[c.memory.sge(0, 8)]);
            c.peer_refuses(&request, IBV_WC_REM_ACCESS_ERR);
            aftermath(&c);
            c.memory.assert_holds_only(&[(0, b"intruder")]);
        } else {
            let bait = lay(&c)?;
            side.tell_remote(bait.name);
            let event = Device::get().event(PATIENCE);
            assert_eq!(event, Some(c.qp.event(IBV_EVENT_QP_ACCESS_ERR)));
            aftermath(&c);
            c.memory.assert_untouched();
        }
    }
    Ok(())
}

/// The active side lays a bait, and names it in the list of each request in turn.
pub fn refused_in_requests(
    side: &Side,
    uses: &[RemoteUse],
    lay: impl Fn(&Connection) -> Outcome<Bait>,
) -> Outcome {
    for op in uses {
        let c = side.connect(&Setup::default())?;
        c.memory.write(PAGE, b"bystander");
        let receive = c.receive(&[c.memory.sge(0, 8)]);
        side.sync();
        if side.active {
            let bait = lay(&c)?;
            let request = Request::new(op(c.remote.at(PAGE)), &[bait.name.sge(8)]);
            // A failure is reported even if success would not have been.
            c.ends_with(&c.post(request.unsignalled()), IBV_WC_LOC_PROT_ERR);
        }
        c.all_flushed(&[receive]);
        aftermath(&c);
        c.memory.assert_holds_only(&[(PAGE, b"bystander")]);
    }
    Ok(())
}

/// The passive side lays a bait, and names it in a receive.
pub fn refused_in_receives(side: &Side, lay: impl Fn(&Connection) -> Outcome<Bait>) -> Outcome {
    let c = side.connect(&Setup::default())?;
    if side.active {
        side.sync();
        let request = c.start(Op::Send, &[c.memory.put(0, b"intruder")]);
        c.peer_refuses(&request, IBV_WC_REM_OP_ERR);
    } else {
        let bait = lay(&c)?;
        let receive = c.receive(&[bait.name.sge(8)]);
        side.sync();
        c.receive_fails(&receive, IBV_WC_LOC_PROT_ERR);
        c.memory.assert_untouched();
    }
    aftermath(&c);
    Ok(())
}

/// The bait works for nothing, here or from the peer.
pub fn refused_everywhere(side: &Side, lay: impl Fn(&Connection) -> Outcome<Bait>) -> Outcome {
    refused_remotely(side, &[WRITE, READ, ATOMIC], &lay)?;
    refused_in_requests(side, &[|_| Op::Send, READ], &lay)?;
    refused_in_receives(side, &lay)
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
        let name = side.hear_remote();
        let piece = [c.memory.put(0, &data)];
        c.run(Op::Write(name), &piece);
        c.memory.wipe();
        c.run(Op::Read(name), &piece);
        c.memory.assert_holds_only(&[(0, &data)]);
        c.memory.wipe();
        side.sync();
    } else {
        side.tell_remote(name);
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
            op(side.hear_remote()),
            &[c.memory.put(0, &pattern(0, length))],
        );
        c.peer_refuses(&request, IBV_WC_REM_ACCESS_ERR);
        c.memory.wipe();
    } else {
        side.tell_remote(name);
    }
    aftermath(c);
    c.memory.assert_untouched();
}
