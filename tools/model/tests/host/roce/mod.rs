// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The RoCE personality, on a simulated Ethernet and on the local link.

mod addresses;
mod datagrams;
mod errors;
mod frames;
mod groups;
mod impairments;
mod injection;
mod paging;
mod placement;
mod port;
mod properties;
mod recovery;
mod requester;
mod responder;
mod retries;
mod rig;
mod states;
mod transfers;
mod unreliable;
mod verbs;
mod xrc;

use crate::driver::*;
use rig::*;
use rnic_wr::completion::{Outcome, Sender};

const MILLISECOND: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);

/// Every pair of one from each.
fn each<A: Copy, B: Copy, const N: usize>(
    first: impl IntoIterator<Item = A>,
    second: [B; N],
) -> impl Iterator<Item = (A, B)> {
    first.into_iter().flat_map(move |a| second.map(|b| (a, b)))
}
