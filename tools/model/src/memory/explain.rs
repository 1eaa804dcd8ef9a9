// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Why a key does not grant an access, in words.

use super::{
    keys::{Keys, Kind, Owner},
    pages_of, PageTable,
};
use crate::journal::Journal;
use rnic_transport::Denial;
use rnic_wr::{codes::MemFlags, work::Sge};

impl Keys {
    /// `range` is what was asked of its key, with this `right`.
    pub fn explain(&self, journal: &Journal, owner: Owner, right: MemFlags, range: &Sge) -> String {
        let (stag, address) = (range.stag.get(), range.address.get());
        let length = u64::from(range.length.get());
        let Some(key) = self.table.get(stag >> 8).filter(|key| !key.is_ring()) else {
            return match journal.retired(stag) {
                Some(ago) => {
                    format!(
                        "key {stag:#x} was deregistered {:.3} s ago",
                        ago.as_secs_f64()
                    )
                }
                None => format!("there is no key {stag:#x}"),
            };
        };
        let name = format!(
            "{} {stag:#x}",
            ["region", "window"][usize::from(key.is_window())]
        );
        match (self.grant(owner, right, stag, (address, length)), key.kind) {
            (Err(Denial::Key), _) if key.stag != stag => {
                format!(
                    "key {stag:#x} is stale or wrong: that memory has key {:#x}",
                    key.stag
                )
            }
            (Err(Denial::Key), Kind::Window { .. }) => format!("{name} is not bound"),
            (Err(Denial::Key), _) => {
                format!("{name} has been invalidated, or is not registered yet")
            }
            (Err(Denial::Owner), Kind::Window { qp: Some(qp), .. }) if key.pd == owner.pd => {
                format!("{name} is bound to QP {qp}")
            }
            (Err(Denial::Owner), _) => {
                format!("{name} is in PD {}, and not in PD {}", key.pd, owner.pd)
            }
            (Err(Denial::Rights), _) => {
                let flag = right.names().next().unwrap_or_default();
                format!("{name} lacks IBV_ACCESS_{flag}")
            }
            (Err(Denial::Bounds), _) if address < key.base => {
                format!("it starts {} bytes before {name}", key.base - address)
            }
            (Err(Denial::Bounds), _) => {
                let beyond = (address - key.base).saturating_add(length) - key.length;
                format!("it ends {beyond} bytes beyond {name}")
            }
            (Err(Denial::Wrap), _) => "it runs past the end of the address space".into(),
            (Ok((pages, _)), _) if pages.table.is_some() => {
                format!("{name} is paged on demand, and its process has no such memory there")
            }
            _ => format!("a page of {name} is not in the guest's memory"),
        }
    }

    /// The same for the first piece of a list that is denied, if one is.
    pub fn explain_list(
        &self,
        journal: &Journal,
        owner: Owner,
        write: bool,
        sges: &[Sge],
    ) -> Option<String> {
        let is_denied = |sge: &&Sge| self.check_list(owner, write, &[**sge]).is_err();
        let right = [MemFlags::LOCAL_READ, MemFlags::LOCAL_WRITE][usize::from(write)];
        let lacks_page = |sge: &&Sge| {
            let range = (sge.address.get(), sge.length.get().into());
            let granted = self.grant(owner, right, sge.stag.get(), range);
            granted.is_ok_and(|(pages, offset)| {
                let wanted = pages_of(pages.first + offset, sge.length.get());
                let missing = |table: &PageTable| table.first_missing(wanted, write);
                pages.table.as_deref().and_then(missing).is_some()
            })
        };
        let sge = sges.iter().find(is_denied);
        let sge = sge.or_else(|| sges.iter().find(lacks_page))?;
        let why = self.explain(journal, owner, right, sge);
        Some(format!(
            "its buffer of {} bytes at {:#x} is refused: {why}",
            sge.length, sge.address
        ))
    }
}
