// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Two QPs, on one adapter or on two, with any network between them.

use super::*;

const PORT: u16 = 7472;
/// On the adapters' clock, for what should take next to none.
const TIMEOUT: Duration = Duration::from_secs(20);

/// What lies between the adapters.
pub trait Medium {
    /// Runs them while a moment passes, which is no longer than `most`.
    fn run(&mut self, hosts: &mut [Host], most: Duration);
}

/// The sides are 0 and 1.
pub struct Pair {
    medium: Box<dyn Medium>,
    hosts: Vec<Host>,
    pub ips: [String; 2],
    pub qps: [Qp; 2],
}

impl Host {
    pub fn inject(&mut self, command: &str) {
        self.device.control(command.parse().unwrap()).unwrap();
        self.wake();
    }

    /// What a command of the control socket answers.
    pub fn ask(&mut self, command: &str) -> String {
        self.settle();
        self.device.control(command.parse().unwrap()).unwrap()
    }

    /// The sentences since the last call, without their times.
    pub fn why(&mut self) -> Vec<String> {
        let text = self.ask("why --clear");
        Vec::from_iter(
            text.lines()
                .map(|line| line.split_once(' ').unwrap().1.into()),
        )
    }

    /// Names a QP of the adapter at `ip` as the peer.
    pub fn pair_with(&mut self, qp: Qp, ip: &str, peer: u32) {
        let request = request!(self, QpPair, qp_handle = qp.handle, remote_qp = peer);
        self.call(with!(request, remote = address(ip, 0))).unwrap();
    }
}

impl Pair {
    /// With a single host, both sides are on it. The QPs have an SRQ each if `shared` is set.
    pub fn new(
        medium: impl Medium + 'static,
        mut hosts: Vec<Host>,
        ips: [String; 2],
        shared: bool,
    ) -> Self {
        let qps = [0, hosts.len() - 1].map(|index| {
            let host = &mut hosts[index];
            let srq = if shared { host.srq(32) } else { 0 };
            host.qp_with(|qp| with!(qp, sq_depth = 32, rq_depth = 32, srq_handle = srq))
        });
        Self::of(medium, hosts, ips, qps)
    }

    pub fn of(
        medium: impl Medium + 'static,
        hosts: Vec<Host>,
        ips: [String; 2],
        qps: [Qp; 2],
    ) -> Self {
        Self {
            medium: Box::new(medium),
            hosts,
            ips,
            qps,
        }
    }

    pub fn side(&mut self, side: usize) -> (&mut Host, Qp) {
        let index = side % self.hosts.len();
        (&mut self.hosts[index], self.qps[side])
    }

    pub fn host(&mut self, side: usize) -> &mut Host {
        self.side(side).0
    }

    pub fn now(&self) -> Instant {
        self.hosts[0].now
    }

    pub fn advance(&mut self, time: Duration) {
        let end = self.now() + time;
        while self.now() < end {
            let left = end - self.now();
            self.medium.run(&mut self.hosts, left);
        }
    }

    #[track_caller]
    pub fn until<T>(&mut self, probe: impl FnMut(&mut Self) -> Option<T>) -> T {
        self.until_within(TIMEOUT, probe)
    }

    #[track_caller]
    pub fn until_within<T>(
        &mut self,
        time: Duration,
        mut probe: impl FnMut(&mut Self) -> Option<T>,
    ) -> T {
        let end = self.now() + time;
        loop {
            if let Some(found) = probe(self) {
                return found;
            }
            let left = end - self.now();
            assert!(!left.is_zero(), "it did not happen");
            self.medium.run(&mut self.hosts, left);
        }
    }

    /// Connects the QPs as rdma_cm would. Side 0 calls.
    pub fn connected(mut self) -> Self {
        let (ip, [active, passive]) = (self.ips[1].clone(), self.qps);
        self.host(1).listen(&ip, PORT);
        self.host(0).dial(active, &ip, PORT);
        let request: ConnectionRequest = self.until(|pair| pair.host(1).event());
        let host = self.host(1);
        host.call(host.accepting(passive, &request)).unwrap();
        let results: Event = self.until(|pair| pair.host(0).event());
        assert_eq!(results.header.result, Status::OK);
        self
    }

    pub fn name_peer(&mut self, side: usize) {
        let (ip, peer) = (self.ips[1 - side].clone(), self.qps[1 - side]);
        let (host, qp) = self.side(side);
        host.pair_with(qp, &ip, peer.handle);
    }

    /// Gives each QP the other's address and number, and lets them meet.
    pub fn paired(mut self) -> Self {
        for side in [1, 0] {
            self.name_peer(side);
        }
        for (side, qp) in self.qps.into_iter().enumerate() {
            let state =
                |pair: &mut Self| QpState::new(pair.host(side).query(qp).qp_state.get().into());
            self.until(|pair| (state(pair) == QpState::RTS).then_some(()));
        }
        self
    }

    pub fn post(&mut self, side: usize, request: SendRequest, list: &[Sge]) -> u64 {
        let (host, qp) = self.side(side);
        host.post(qp, request, list)
    }

    /// Posts to the QP, or to its SRQ.
    pub fn post_receive(&mut self, side: usize, list: &[Sge]) -> u64 {
        let (host, qp) = self.side(side);
        match host.rings_of(qp).created.srq_handle.get() {
            0 => host.post_receive(qp, list),
            srq => host.post_shared(srq, list),
        }
    }

    /// The status of each completion in a side's CQ.
    pub fn statuses(&mut self, side: usize) -> Vec<Status> {
        let (host, qp) = self.side(side);
        host.results(qp).iter().map(|result| result.0).collect()
    }

    /// The same, once there are any.
    #[track_caller]
    pub fn await_statuses(&mut self, side: usize) -> Vec<Status> {
        self.until(|pair| Some(pair.statuses(side)).filter(|found| !found.is_empty()))
    }

    /// Asserts that a message gets from this side to the other, and then one back.
    #[track_caller]
    pub fn assert_carries(&mut self, first: usize) {
        for from in [first, 1 - first] {
            self.post_receive(1 - from, &[]);
            self.post(from, work(WrType::SEND), &[]);
            assert_eq!(self.await_statuses(from), [Status::OK]);
            assert_eq!(self.await_statuses(1 - from), [Status::OK]);
        }
    }

    /// Has one side of paired QPs lose its connection, in one of the [`LOSSES`].
    pub fn lose_peer(&mut self, side: usize, loss: Loss) {
        let (host, qp) = self.side(side);
        match loss {
            Loss::QpReset => {
                host.move_to(qp, QpState::IDLE).unwrap();
                self.name_peer(side);
            }
            Loss::ConnectionReset => host.inject(&format!("reset-connection {}", qp.handle)),
            Loss::AdapterLink => ["link down", "link up"].into_iter().for_each(|command| {
                host.inject(command);
                host.settle();
            }),
            Loss::Netdev => [SetOption::LINK_DOWN, SetOption::LINK_UP]
                .into_iter()
                .for_each(|option| host.configure(option, IP, 0).unwrap()),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Loss {
    QpReset,
    ConnectionReset,
    AdapterLink,
    Netdev,
}

pub const LOSSES: [Loss; 4] = [
    Loss::QpReset,
    Loss::ConnectionReset,
    Loss::AdapterLink,
    Loss::Netdev,
];
