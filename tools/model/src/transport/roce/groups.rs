// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Multicast groups.

use super::{gids::is_multicast, Roce};
use crate::{core::Core, QpId, Result};
use rnic_wr::{
    cmd::{McastAttach, McastDetach},
    codes::QpType,
    limits::{MAX_GROUPS, MAX_GROUP_QPS},
    status::Status,
};
use std::{collections::BTreeMap, net::Ipv6Addr};

/// The members of each group that has any.
#[derive(Default)]
pub struct Groups(pub BTreeMap<Ipv6Addr, Vec<QpId>>);

impl Groups {
    #[inline]
    pub fn members(&self, group: Ipv6Addr) -> &[QpId] {
        self.0.get(&group).map_or(&[], Vec::as_slice)
    }

    pub fn leave_all(&mut self, id: QpId) {
        self.leave(id, |_| true);
    }

    fn leave(&mut self, id: QpId, which: impl Fn(Ipv6Addr) -> bool) {
        self.0.retain(|group, members| {
            members.retain(|member| *member != id || !which(*group));
            !members.is_empty()
        });
    }
}

impl Roce {
    pub fn attach(&mut self, core: &mut Core, request: &McastAttach) -> Result {
        let (id, group) = (request.qp_handle.get(), Ipv6Addr::from(request.group));
        if core.qp(id)?.kind != QpType::UD {
            return Err(Status::INVALID_QP);
        }
        if !is_multicast(group) {
            return Err(Status::INVALID_ADDRESS);
        }
        let groups = &mut self.qps.groups;
        let members = groups.members(group);
        if members.contains(&id) {
            return Ok(());
        }
        if members.len() == MAX_GROUP_QPS || (members.is_empty() && groups.0.len() == MAX_GROUPS) {
            return Err(Status::INSUFFICIENT_RESOURCES);
        }
        groups.0.entry(group).or_default().push(id);
        Ok(())
    }

    pub fn detach(&mut self, core: &mut Core, request: &McastDetach) -> Result {
        let (id, group) = (core.qp(request.qp_handle.get())?.id(), request.group.into());
        if !self.qps.groups.members(group).contains(&id) {
            return Err(Status::NOT_FOUND);
        }
        self.qps.groups.leave(id, |own| own == group);
        Ok(())
    }
}
