// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The looks for misuse that a process asks for with its hints. It waits until they are over.

use super::Rnic;
use crate::{check::Check, core::Core, journal::words, QpId, Result};
use rnic_wr::hint::Hint;

impl Rnic {
    /// Follows the turns of a step, in which the QPs have fetched what was posted.
    #[cold]
    pub fn serve_audits(&mut self) -> Result {
        while let Some((context, hint)) = self.core.audits.pop() {
            let Core {
                memory,
                queues,
                journal,
                audit,
                qps,
                ..
            } = &mut self.core;
            match hint {
                Hint::Polling => audit.verify((memory, queues, journal), (context, None)),
                Hint::Deregistering(index) => {
                    let own = qps.iter().filter(|(_, qp)| qp.context == context);
                    for id in Vec::from_iter(own.map(|(id, _)| id)) {
                        self.core.qp(id)?.audit_deregistration(index);
                    }
                }
                Hint::Qp(id) if qps.get(id).is_ok_and(|qp| qp.context == context) => {
                    self.audit_post(id)?
                }
                _ => {}
            }
        }
        self.core.queues.contexts.release(&self.core.memory.dma);
        Ok(())
    }

    fn audit_post(&mut self, id: QpId) -> Result {
        let core = &mut self.core;
        let ird = match self.personality.local_peer(id) {
            Some(peer) => core
                .qp(peer)
                .ok()
                .filter(|peer| peer.is_connected())
                .map(|peer| peer.depths.ird),
            None => core.audit.beliefs.of(id).peer.map(|peer| peer.ird),
        };
        let mut qp = core.qp(id)?;
        ird.into_iter().for_each(|ird| qp.audit_reads(ird));

        if !qp.journal.seeks(id, Check::SmallCq) {
            return Ok(());
        }
        for handle in [qp.send_cq, qp.receive_cq] {
            let owed: usize = core
                .qps
                .iter()
                .map(|(_, qp)| qp.owed_to(&core.memory, handle))
                .sum();
            // Last, so that what another thread polls meanwhile is not counted.
            let cq = core.queues.cqs.table.get(handle)?;
            let (depth, work) = (
                cq.producer.ring().depth(),
                owed + cq.unpolled(&core.memory.dma) as usize,
            );
            if work > depth as usize {
                let text = words!("CQ {handle} holds {depth} completions, but {work} requests are outstanding on it");
                core.journal.finding(id, Check::SmallCq, text);
            }
        }
        Ok(())
    }
}
