// SPDX-License-Identifier: GPL-2.0

//! The multicast groups of a datagram QP.

use super::Qp;
use crate::wr::{
    address::Gid,
    cmd::{McastAttach, McastDetach},
    limits::MAX_GROUPS,
};
use kernel::prelude::*;

/// Each group, with how often the QP is attached to it.
///
/// The core counts every attachment, and tells them apart by a LID, which RoCE ignores. It destroys
/// the QP only once each has been undone, so that must not depend on the adapter.
#[derive(Default)]
pub(crate) struct Groups(KVec<(Gid, usize)>);

impl Groups {
    fn position(&self, group: Gid) -> Option<usize> {
        self.0.iter().position(|&(joined, _)| joined == group)
    }
}

impl Qp {
    pub(crate) fn attach(&self, group: Gid) -> Result {
        self.with_control(|control| {
            let groups = &mut control.settings;
            if let Some(index) = groups.position(group) {
                groups.0[index].1 += 1;
                return Ok(());
            }
            if groups.0.len() == MAX_GROUPS {
                return Err(ENOMEM);
            }
            groups.0.reserve(1, GFP_KERNEL)?;
            self.adapter.send(&McastAttach {
                rnic_handle: self.adapter.rnic(),
                qp_handle: self.number.into(),
                group,
                ..Default::default()
            })?;
            Ok(groups.0.push_within_capacity((group, 1))?)
        })
    }

    pub(crate) fn detach(&self, group: Gid) -> Result {
        self.with_control(|control| {
            let groups = &mut control.settings;
            let index = groups.position(group).ok_or(EINVAL)?;
            groups.0[index].1 -= 1;
            if groups.0[index].1 == 0 {
                groups.0.remove(index)?;
                self.adapter.send_or_halt(&McastDetach {
                    rnic_handle: self.adapter.rnic(),
                    qp_handle: self.number.into(),
                    group,
                    ..Default::default()
                });
            }
            Ok(())
        })
    }
}
