// SPDX-License-Identifier: GPL-2.0 OR MIT

//! XRC domains, with their SRQs and targets.

use super::{sys::*, Cq, Device, Errno, Object, Pd, Qp, Result, Srq};
use std::{any::Any, fs::File, os::fd::AsRawFd, rc::Rc};

pub struct XrcDomain(Rc<Object<ibv_xrcd>>);

impl XrcDomain {
    /// The domain of all who name `file`, or else a new one.
    pub fn open(file: Option<&File>) -> Result<Self> {
        let mut attributes = ibv_xrcd_init_attr {
            comp_mask: IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
            fd: file.map_or(-1, File::as_raw_fd),
            oflags: libc::O_CREAT,
        };
        // SAFETY: The context is open, and a domain needs nothing else.
        unsafe {
            Object::adopt(
                ibv_open_xrcd(Device::get().0, &mut attributes),
                ibv_close_xrcd,
                vec![],
            )
        }
        .map(Self)
    }

    /// Gives the SRQ's number too.
    pub fn srq(&self, pd: &Pd, cq: &Cq, depth: u32) -> Result<(Srq, u32)> {
        let mut init = ibv_srq_init_attr_ex {
            comp_mask: IBV_SRQ_INIT_ATTR_TYPE
                | IBV_SRQ_INIT_ATTR_PD
                | IBV_SRQ_INIT_ATTR_XRCD
                | IBV_SRQ_INIT_ATTR_CQ,
            srq_type: IBV_SRQT_XRC,
            pd: pd.0.raw,
            xrcd: self.0.raw,
            cq: cq.object.raw,
            ..Default::default()
        };
        (init.attr.max_wr, init.attr.max_sge) = (depth, 1);
        let parents: Vec<Rc<dyn Any>> = vec![pd.0.clone(), self.0.clone(), cq.object.clone()];
        let mut number = 0;
        // SAFETY: All that `init` points to is among the parents.
        let object = unsafe {
            let raw = ibv_create_srq_ex(Device::get().0, &mut init);
            let object = Object::adopt(raw, ibv_destroy_srq, parents)?;
            Errno::returned(ibv_get_srq_num(raw, &mut number))?;
            object
        };
        let granted = init.attr;
        Ok((Srq { object, granted }, number))
    }

    pub fn target(&self) -> Result<Qp> {
        let mut init = ibv_qp_init_attr_ex {
            qp_type: IBV_QPT_XRC_RECV,
            comp_mask: IBV_QP_INIT_ATTR_XRCD,
            xrcd: self.0.raw,
            ..Default::default()
        };
        // SAFETY: The context is open, and the domain valid.
        self.adopt(unsafe { ibv_create_qp_ex(Device::get().0, &mut init) })
    }

    /// Another handle for a target of this domain.
    pub fn open_target(&self, qp_num: u32) -> Result<Qp> {
        let mut attributes = ibv_qp_open_attr {
            comp_mask: IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
            qp_num,
            xrcd: self.0.raw,
            qp_type: IBV_QPT_XRC_RECV,
            ..Default::default()
        };
        // SAFETY: The context is open, and the domain valid.
        self.adopt(unsafe { ibv_open_qp(Device::get().0, &mut attributes) })
    }

    fn adopt(&self, raw: *mut ibv_qp) -> Result<Qp> {
        // SAFETY: Each caller has just made it, in this domain.
        unsafe { Object::adopt(raw, ibv_destroy_qp, vec![self.0.clone()]) }.map(Qp::target)
    }

    /// Tries to close a domain that is in use.
    pub fn refuse_destruction(&self) -> Errno {
        self.0.refuse_destruction()
    }
}
