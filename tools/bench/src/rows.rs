// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What is measured, and what rnic aims for.

use clap::ValueEnum;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Kind {
    Rnic,
    RnicRoce,
    Siw,
    Rxe,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Rnic, Self::RnicRoce, Self::Siw, Self::Rxe];
    const PERSONALITIES: [Self; 2] = [Self::Rnic, Self::RnicRoce];
    const ROCE: [Self; 2] = [Self::RnicRoce, Self::Rxe];

    pub fn name(self) -> &'static str {
        match self {
            Self::Rnic => "rnic",
            Self::RnicRoce => "rnic-roce",
            Self::Siw => "siw",
            Self::Rxe => "rxe",
        }
    }
}

/// The lab that a row needs. Rows of one setting share a boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Setting {
    /// No guest at all.
    Host,
    OneGuest,
    TwoGuests,
    TwoGuestsCrc,
    TwoGuestsUcx,
    NineGuests,
    /// One guest with room for 4 GiB of buffers.
    LargeGuest,
}

/// What the median of one of rnic's personalities should reach.
#[derive(Clone, Copy)]
pub enum Aim {
    /// This many times better than the better peer.
    Peer(f64),
    /// This many times better than one device.
    Over(Kind, f64),
    /// This part of a row that is measured once, under `rnic`.
    Limit(&'static str, f64),
    /// This part of its own result in another row.
    Own(&'static str, f64),
    AtLeast(f64),
    AtMost(f64),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Curve {
    Bandwidth,
    Latency,
}

pub struct Row {
    pub name: String,
    pub title: String,
    pub unit: &'static str,
    pub setting: Setting,
    /// A function of `guest.sh` with its arguments, and which of its results this row takes.
    pub job: String,
    pub field: &'static str,
    pub devices: &'static [Kind],
    pub aims: Vec<(Kind, Aim)>,
    /// The chart that it is a point of, and the message size there.
    pub point: Option<(Curve, u32)>,
}

impl Row {
    fn new(name: &str, title: &str, setting: Setting, job: &str, quantity: Quantity) -> Self {
        Self {
            name: name.into(),
            title: title.into(),
            unit: quantity.1,
            setting,
            job: job.into(),
            field: quantity.0,
            devices: &Kind::ALL,
            aims: Vec::new(),
            point: None,
        }
    }

    /// For both personalities.
    fn aim(self, aim: Aim) -> Self {
        self.iwarp_aim(aim).roce_aim(aim)
    }

    fn iwarp_aim(mut self, aim: Aim) -> Self {
        self.aims.push((Kind::Rnic, aim));
        self
    }

    fn roce_aim(mut self, aim: Aim) -> Self {
        self.aims.push((Kind::RnicRoce, aim));
        self
    }

    fn only(mut self, devices: &'static [Kind]) -> Self {
        self.devices = devices;
        self
    }

    fn rnic_only(self) -> Self {
        self.only(&[Kind::Rnic])
    }

    pub fn applies_to(&self, kind: Kind) -> bool {
        self.devices.contains(&kind)
    }

    pub fn lower_is_better(&self) -> bool {
        self.unit == MEDIAN.1
    }
}

/// A job's field, and its unit.
type Quantity = (&'static str, &'static str);

const BANDWIDTH: Quantity = ("mib_per_s", "MiB/s");
const IOPS: Quantity = ("iops", "1/s");
const RATE: Quantity = ("messages_per_s", "1/s");
const MEDIAN: Quantity = ("median_us", "us");
const P99: Quantity = ("p99_us", "us");
const MEMCPY: Quantity = ("memcpy", "MiB/s");
const TCP: Quantity = ("tcp", "MiB/s");

/// The sizes of the charts' points.
pub const SIZES: [(u32, &str); 6] = [
    (64, "64"),
    (512, "512"),
    (4 << 10, "4K"),
    (32 << 10, "32K"),
    (256 << 10, "256K"),
    (1 << 20, "1M"),
];

pub fn all() -> Vec<Row> {
    let mut rows = limits();
    rows.extend(one_guest());
    rows.extend(two_guests());
    rows.extend(incast());
    rows.extend(scaling());
    rows.extend(paging());
    rows.extend(curves());
    rows
}

#[rustfmt::skip]
fn limits() -> Vec<Row> {
    use Setting::*;
    [
        ("host-memcpy-idle", "Idle host: memcpy of 1 MiB", Host, MEMCPY),
        ("host-memcpy-busy", "Beside one spinning guest: the same", OneGuest, MEMCPY),
        ("host-tcp-idle", "Idle host: one TCP stream on loopback", Host, TCP),
        ("host-tcp-busy", "Beside two spinning guests: the same", TwoGuests, TCP),
    ]
    .map(|(name, title, setting, field)| Row::new(name, title, setting, "spin", field).rnic_only())
    .into()
}

#[rustfmt::skip]
fn one_guest() -> Vec<Row> {
    use Aim::*;
    let row = |name: &str, title: &str, job: &str, quantity| {
        Row::new(name, &format!("One guest: {title}"), Setting::OneGuest, job, quantity)
    };
    let bulk = |verb: &str| {
        let (name, title) = (format!("local-{verb}"), format!("{} 1 MiB", verb.to_uppercase()));
        row(&name, &title, &format!("bandwidth {verb} 1048576"), BANDWIDTH).aim(Limit("host-memcpy-idle", 0.6))
    };
    let beside = |name, title, job, quantity| Row::new(name, title, Setting::OneGuest, job, quantity);
    let looped = |name, job, quantity| beside(name, "The same by nvme-loop, without RDMA", job, quantity).rnic_only();
    let reads = "nvme_load randread 4k";
    vec![
        bulk("write"),
        bulk("read"),
        bulk("send"),
        row("local-rate", "WRITE 64 B", "bandwidth write 64", RATE).aim(Limit("local-rate-nothing", 0.6)).aim(Peer(60.0)),
        beside("local-rate-nothing", "The same on a provider that does nothing", "without_provider write 64", RATE).rnic_only(),
        row("local-latency-read", "READ 64 B, median", "latency read 64", MEDIAN).aim(Peer(50.0)),
        row("local-latency-send", "SEND 64 B, median", "latency send 64", MEDIAN).aim(Peer(8.0)),
        row("local-latency-send-p99", "SEND 64 B, 99th percentile", "latency send 64", P99).aim(Peer(4.0)),
        row("local-connections", "setting up and closing 1,000 connections", "scale connections", ("per_s", "1/s")).aim(Peer(1.0)),
        row("nvme-read", "NVMe-oF 4 KiB random read", reads, IOPS).aim(Limit("nvme-read-loop", 0.35)).aim(Peer(1.5)),
        beside("nvme-read-interrupts", "Its interrupts", reads, ("interrupts", "per I/O")).only(&Kind::PERSONALITIES),
        looped("nvme-read-loop", "nvme_loop randread 4k", IOPS),
        row("nvme-write", "NVMe-oF 128 KiB write", "nvme_load write 128k", BANDWIDTH).aim(Limit("nvme-write-loop", 0.35)).aim(Peer(4.0)),
        looped("nvme-write-loop", "nvme_loop write 128k", BANDWIDTH),
    ]
}

#[rustfmt::skip]
fn two_guests() -> Vec<Row> {
    use {Aim::*, Setting::*};
    let row = |name, title: &str, setting, job, quantity| Row::new(name, &format!("Two guests: {title}"), setting, job, quantity);
    let write = "bandwidth write 1048576";
    vec![
        row("wire-write", "WRITE 1 MiB", TwoGuests, write, BANDWIDTH)
            .iwarp_aim(Limit("host-tcp-busy", 0.9))
            .iwarp_aim(Over(Kind::Siw, 50.0))
            .roce_aim(Limit("wire-write", 0.8))
            .roce_aim(Over(Kind::Rxe, 100.0)),
        row("wire-write-crc", "the same with CRC", TwoGuestsCrc, write, BANDWIDTH)
            .rnic_only()
            .iwarp_aim(Limit("host-tcp-busy", 0.5)),
        row("wire-write-loss", "the same with 1% loss", TwoGuests, "lossy 1 bandwidth write 1048576", BANDWIDTH)
            .only(&[Kind::RnicRoce])
            .roce_aim(Own("wire-write", 0.3)),
        row("wire-latency", "SEND 64 B, median", TwoGuests, "latency send 64", MEDIAN).aim(Peer(8.0)),
        row("wire-latency-ud", "the same on UD", TwoGuests, "datagram_latency 64", MEDIAN)
            .only(&Kind::ROCE)
            .roce_aim(Over(Kind::Rxe, 8.0)),
        row("ucx-latency", "UCX tag latency, median", TwoGuestsUcx, "ucx tag_lat 8", MEDIAN)
            .only(&Kind::ROCE)
            .roce_aim(Over(Kind::Rxe, 5.0)),
        row("ucx-bandwidth", "UCX tag bandwidth, 1 MiB", TwoGuestsUcx, "ucx tag_bw 1048576", BANDWIDTH)
            .only(&Kind::ROCE)
            .roce_aim(Over(Kind::Rxe, 50.0)),
    ]
}

#[rustfmt::skip]
fn incast() -> Vec<Row> {
    let row = |name, title, quantity| {
        Row::new(name, title, Setting::NineGuests, "scale incast", quantity).only(&Kind::PERSONALITIES)
    };
    vec![
        row("incast-write", "Eight guests to one: WRITE 1 MiB", BANDWIDTH),
        row("incast-least-share", "The slowest of those", ("least_share", "% of mean")).aim(Aim::AtLeast(50.0)),
        row("incast-lost", "Those that lose their connection", ("lost", "guests")).aim(Aim::AtMost(0.0)),
    ]
}

#[rustfmt::skip]
fn scaling() -> Vec<Row> {
    use Aim::*;
    let (qps, memory) = ("scale qps", "scale memory");
    [
        ("rate_beside_idle", "One QP's rate beside 4,000 idle ones", "% of alone", qps, AtLeast(90.0)),
        ("busy_bandwidth", "Bandwidth of 1,000 busy QPs", "% of one", qps, AtLeast(70.0)),
        ("least_share", "The slowest of those", "% of mean", qps, AtLeast(50.0)),
        ("connect", "Connecting 4,000 QPs", "x 400", qps, AtMost(12.0)),
        ("model_memory", "The model's memory per idle connection", "KiB", qps, AtMost(16.0)),
        ("model_memory_qp", "The model's memory per idle QP", "KiB", qps, AtMost(5.0)),
        ("model_cpu", "The model beside idle connections", "% of a core", qps, AtMost(1.0)),
        ("register", "Registering 4 GiB", "x 400 MiB", memory, AtMost(12.0)),
        ("overtake", "A small WRITE behind one of 1 GiB", "% of its time", memory, AtMost(10.0)),
        ("system_calls", "System calls in a million WRITEs", "calls", "data_path", AtMost(0.0)),
        // The adapter sleeps before the first, and whenever the guest loses its core for a while.
        ("doorbells", "Doorbells in a million WRITEs", "writes", "data_path", AtMost(100.0)),
    ]
    .map(|(field, title, unit, job, aim)| {
        let name = format!("scale-{}", field.replace('_', "-"));
        Row::new(&name, title, Setting::LargeGuest, job, (field, unit))
            .only(&Kind::PERSONALITIES)
            .aim(aim)
    })
    .into()
}

#[rustfmt::skip]
fn paging() -> Vec<Row> {
    [
        ("register", "Registering 64 GiB on demand", "x 64 MiB", Aim::AtMost(1.1)),
        ("bandwidth", "WRITE 1 MiB on resident pages", "% of pinned", Aim::AtLeast(80.0)),
    ]
    .map(|(field, title, unit, aim)| {
        Row::new(&format!("paging-{field}"), title, Setting::OneGuest, "scale paging", (field, unit))
            .only(&[Kind::RnicRoce])
            .roce_aim(aim)
    })
    .into()
}

fn curves() -> Vec<Row> {
    let curves = [
        (Curve::Bandwidth, "bandwidth", "write", BANDWIDTH),
        (Curve::Latency, "latency", "read", MEDIAN),
    ];
    let points = curves.into_iter().flat_map(|(curve, job, verb, quantity)| {
        SIZES.map(|(size, label)| Row {
            point: Some((curve, size)),
            ..Row::new(
                &format!("chart-{job}-{label}"),
                &format!("One guest: {} {label} {job}", verb.to_uppercase()),
                Setting::OneGuest,
                &format!("{job} {verb} {size}"),
                quantity,
            )
        })
    });
    points.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_unique_and_every_limit_is_a_row() {
        let rows = all();
        let named = |name: &str| rows.iter().filter(|row| row.name == name).count();
        for row in &rows {
            assert_eq!(named(&row.name), 1, "{}", row.name);
            for (_, aim) in &row.aims {
                assert!(
                    !matches!(aim, Aim::Limit(limit, _) | Aim::Own(limit, _) if named(limit) == 0)
                );
            }
        }
    }
}
