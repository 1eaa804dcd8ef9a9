// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A QP with all that it needs, and the assertions about its completions.

use super::Outcome;
use crate::verbs::{sys::*, *};
use std::{ops::Range, slice};

/// How to make an [`Endpoint`] and connect it.
#[derive(Clone)]
pub struct Setup {
    pub kind: ibv_qp_type,
    pub capacity: Capacity,
    /// The size of the endpoint's memory.
    pub bytes: usize,
    pub ird: u8,
    pub ord: u8,
    /// Use the extended CQ and `ibv_wr_*`.
    pub extended: bool,
    /// More `send_ops_flags` than the type has on every device.
    pub more_operations: u32,
    pub signal_all: bool,
    pub ipv6: bool,
    /// Objects to use in place of new ones.
    pub pd: Option<Pd>,
    pub send_cq: Option<Cq>,
    pub recv_cq: Option<Cq>,
    pub srq: Option<Srq>,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            kind: IBV_QPT_RC,
            capacity: Capacity {
                max_send_wr: 64,
                max_recv_wr: 64,
                max_send_sge: 4,
                max_recv_sge: 4,
                max_inline_data: 64,
            },
            bytes: 4 * PAGE,
            ird: 4,
            ord: 4,
            extended: false,
            more_operations: 0,
            signal_all: false,
            ipv6: false,
            pd: None,
            send_cq: None,
            recv_cq: None,
            srq: None,
        }
    }
}

impl Setup {
    /// The default, as `change` leaves it.
    pub fn with(change: impl FnOnce(&mut Self)) -> Self {
        let mut setup = Self::default();
        change(&mut setup);
        setup
    }

    /// Sets the depth of both queues.
    pub fn depth(mut self, depth: u32) -> Self {
        self.capacity.max_send_wr = depth;
        self.capacity.max_recv_wr = depth;
        self
    }

    /// This setup with the classic interfaces, and with the extended ones.
    pub fn both_interfaces(self) -> [Self; 2] {
        [false, true].map(|extended| Self {
            extended,
            ..self.clone()
        })
    }

    pub fn conn_param(&self) -> ConnParam {
        ConnParam {
            data: Vec::new(),
            ird: self.ird,
            ord: self.ord,
        }
    }
}

pub struct Endpoint {
    pub qp: Qp,
    pub send_cq: Cq,
    pub recv_cq: Cq,
    /// Guard bytes at first, with every right.
    pub memory: Region,
    pub pd: Pd,
    /// Whether its datagrams come over IPv6.
    pub ipv6: bool,
}

impl Endpoint {
    pub fn new(setup: &Setup, id: Option<&Id>) -> Result<Self> {
        let pd = setup.pd.clone().map_or_else(Pd::new, Ok)?;
        let cq = |given: &Option<Cq>, depth: u32| match given {
            Some(cq) => Ok(cq.clone()),
            None => Cq::with(CqSetup {
                entries: depth.max(1),
                vector: 0,
                extended: setup.extended,
            }),
        };
        let send_cq = cq(&setup.send_cq, setup.capacity.max_send_wr)?;
        let recv_cq = cq(&setup.recv_cq, setup.capacity.max_recv_wr)?;
        let qp = Qp::in_init(QpSetup {
            kind: setup.kind,
            pd: &pd,
            send_cq: &send_cq,
            recv_cq: &recv_cq,
            srq: setup.srq.as_ref(),
            id,
            capacity: setup.capacity,
            signal_all: setup.signal_all,
            extended: setup.extended,
            more_operations: setup.more_operations,
        })?;
        let memory = Region::allocate(&pd, setup.bytes)?;
        Ok(Self {
            qp,
            send_cq,
            recv_cq,
            memory,
            pd,
            ipv6: setup.ipv6,
        })
    }

    /// Another region over part of the endpoint's memory.
    pub fn register(&self, part: Range<usize>, rights: u32) -> Result<Region> {
        Region::new(&self.pd, &self.memory, part, rights)
    }

    #[track_caller]
    pub fn post(&self, request: Request) -> Request {
        self.qp.post(slice::from_ref(&request)).expect("posting");
        request
    }

    #[track_caller]
    pub fn start(&self, op: Op, list: &[Sge]) -> Request {
        self.post(Request::new(op, list))
    }

    /// Posts a request and sees it succeed.
    #[track_caller]
    pub fn run(&self, op: Op, list: &[Sge]) {
        self.completes(&self.start(op, list));
    }

    /// Posts `count` requests as one list.
    #[track_caller]
    pub fn start_many(&self, count: usize, make: impl FnMut(usize) -> Request) -> Vec<Request> {
        let requests: Vec<_> = (0..count).map(make).collect();
        self.qp.post(&requests).expect("posting");
        requests
    }

    /// Sends `count` empty messages and sees them succeed.
    #[track_caller]
    pub fn send_empty(&self, count: usize) {
        self.all_complete(&self.start_many(count, |_| Request::new(Op::Send, &[])));
    }

    #[track_caller]
    pub fn receive(&self, list: &[Sge]) -> Receive {
        let receive = Receive::new(list);
        self.qp
            .post_receives(slice::from_ref(&receive))
            .expect("posting");
        receive
    }

    /// Posts `count` receives of the same pieces as one list.
    #[track_caller]
    pub fn receive_many(&self, count: usize, list: &[Sge]) -> Vec<Receive> {
        let receives: Vec<_> = (0..count).map(|_| Receive::new(list)).collect();
        self.qp.post_receives(&receives).expect("posting");
        receives
    }

    /// Binds a new type 2 window, and returns it with the name of its first byte.
    #[track_caller]
    pub fn open_window(&self, part: Range<usize>, rights: u32) -> Outcome<(Window, Remote)> {
        let window = Window::new(&self.pd, IBV_MW_TYPE_2)?;
        let address = self.memory.address(part.start);
        let binding = Binding::new(&window, &self.memory, part, rights);
        let key = binding.key;
        self.run(Op::Bind(binding), &[]);
        Ok((window, Remote { address, key }))
    }

    fn wc(&self, id: u64, opcode: ibv_wc_opcode, status: ibv_wc_status, bytes: usize) -> Wc {
        Wc {
            id,
            status,
            opcode,
            byte_len: if status == IBV_WC_SUCCESS { bytes } else { 0 },
            extra: Extra::None,
            qp: self.qp.number,
            sender: None,
        }
    }

    /// The completion that is right for `request` if it ends with `status`.
    pub fn send_wc(&self, request: &Request, status: ibv_wc_status) -> Wc {
        let opcode = request.completion_opcode();
        self.wc(request.id, opcode, status, request.bytes())
    }

    /// The completion that is right for `receive` if a plain message of `length` bytes takes it.
    pub fn recv_wc(&self, receive: &Receive, length: usize) -> Wc {
        self.wc(receive.id, IBV_WC_RECV, IBV_WC_SUCCESS, length)
    }

    #[track_caller]
    pub fn completes(&self, request: &Request) {
        self.ends_with(request, IBV_WC_SUCCESS);
    }

    #[track_caller]
    pub fn all_complete(&self, requests: &[Request]) {
        for request in requests {
            self.completes(request);
        }
    }

    #[track_caller]
    pub fn ends_with(&self, request: &Request, status: ibv_wc_status) {
        assert_eq!(self.send_cq.wait(), self.send_wc(request, status));
    }

    #[track_caller]
    pub fn receives(&self, receive: &Receive, length: usize) {
        assert_eq!(self.recv_cq.wait(), self.recv_wc(receive, length));
    }

    #[track_caller]
    pub fn all_receive(&self, receives: &[Receive], length: usize) {
        for receive in receives {
            self.receives(receive, length);
        }
    }

    /// The completion that is right for `receive` if the peer's `op` of `length` bytes takes it.
    pub fn recv_wc_for(&self, receive: &Receive, op: &Op, length: usize) -> Wc {
        let (opcode, extra) = match *op {
            Op::SendImm(data) => (IBV_WC_RECV, Extra::Immediate(data)),
            Op::SendInv(key) => (IBV_WC_RECV, Extra::Invalidated(key)),
            Op::WriteImm(_, data) => (IBV_WC_RECV_RDMA_WITH_IMM, Extra::Immediate(data)),
            _ => (IBV_WC_RECV, Extra::None),
        };
        let plain = self.wc(receive.id, opcode, IBV_WC_SUCCESS, length);
        Wc { extra, ..plain }
    }

    #[track_caller]
    pub fn receives_op(&self, receive: &Receive, op: &Op, length: usize) {
        assert_eq!(self.recv_cq.wait(), self.recv_wc_for(receive, op, length));
    }

    #[track_caller]
    pub fn receive_fails(&self, receive: &Receive, status: ibv_wc_status) {
        let failure = self.wc(receive.id, IBV_WC_RECV, status, 0);
        assert_eq!(self.recv_cq.wait(), failure);
    }

    #[track_caller]
    pub fn all_flushed(&self, receives: &[Receive]) {
        for receive in receives {
            self.receive_fails(receive, IBV_WC_WR_FLUSH_ERR);
        }
    }

    #[track_caller]
    pub fn assert_no_completion(&self) {
        assert_eq!(self.send_cq.poll(4), [], "in the send CQ");
        assert_eq!(self.recv_cq.poll(4), [], "in the receive CQ");
    }
}
