// SPDX-License-Identifier: GPL-2.0

//! The device offers what the kernel's storage consumers need, and grants what it offers.

use super::prelude::*;

tests!("limits":
    suit_the_storage_consumers,
    largest_qp_is_granted,
    largest_cq_is_granted,
    largest_region_is_granted,
    deepest_reads_are_granted,
);

fn suit_the_storage_consumers(t: &Test<'_>) -> Check {
    let device = t.device();
    let attr = device.attributes();
    at_least(
        attr.device_cap_flags & IB_DEVICE_MEM_MGT_EXTENSIONS as u64,
        1,
    )?;
    at_least(attr.kernel_cap_flags & u64::from(IBK_LOCAL_DMA_LKEY), 1)?;
    // NVMe and iSER share their PDs by it.
    at_least(device.guid(), 1)?;
    // SMB Direct needs six. The NVMe target asks for `max_sge_rd` on both queues.
    at_least(
        attr.max_send_sge.min(attr.max_recv_sge),
        attr.max_sge_rd.max(8),
    )?;
    // Above 16, the NFS client takes it for the size of its regions.
    equal(attr.max_sge_rd.clamp(1, 16), attr.max_sge_rd)?;
    equal(attr.max_fast_reg_page_list_len, PAGES)?;
    at_least(attr.max_qp_wr, 8192)?;
    at_least(attr.max_cqe, 32768)?;
    at_least(attr.max_mr, 65536)?;
    at_least(attr.max_mr_size, MEMORY as u64)?;
    // SRP takes the lowest bit for its page size.
    equal(attr.page_size_cap.trailing_zeros(), 12)?;
    at_least(attr.page_size_cap & u64::from(PAGE), 1)?;
    equal(attr.max_qp_rd_atom.clamp(32, 255), attr.max_qp_rd_atom)?;
    equal(attr.max_qp_init_rd_atom, attr.max_qp_rd_atom)?;
    equal(device.vectors(), online_cpus().min(32))
}

fn largest_qp_is_granted(t: &Test<'_>) -> Check {
    let attr = t.device().attributes();
    let (depth, sges) = (attr.max_qp_wr, attr.max_send_sge);
    let shape = |depth, sges| Shape {
        depth,
        sges,
        ..Shape::default()
    };
    equal(t.lone_qp(&shape(depth + 1, 1)).err(), Some(EINVAL))?;
    equal(t.lone_qp(&shape(1, sges + 1)).err(), Some(EINVAL))?;

    let qp = t.connect_with(&shape(depth, sges))?;
    at_least(qp.cap.max_send_wr.min(qp.cap.max_recv_wr), depth)?;
    let list = chain(0..sges.into(), |i| piece(i as usize * 100, 100))?;
    t.responder(|| Ok(qp.receive(&chain(0..depth.into(), |id| (id, &list[..]))?)?))?;
    t.requester(|| {
        t.fill(0, t.data(0, sges * 100))?;
        qp.completes(Work::new(1, Op::Send, &list), IB_WC_SEND, sges * 100)
    })?;
    t.responder(|| {
        qp.received(0, sges * 100)
            .and_then(|()| t.holds_only(0, t.data(0, sges * 100)))
    })
}

fn largest_cq_is_granted(t: &Test<'_>) -> Check {
    let most = t.device().attributes().max_cqe;
    at_least(Cq::new(t.device(), most, 0)?.depth(), most)?;
    equal(Cq::new(t.device(), most + 1, 0).err(), Some(EINVAL))
}

fn largest_region_is_granted(t: &Test<'_>) -> Check {
    Region::new(t.memory, PAGES)?;
    equal(Region::new(t.memory, PAGES + 1).err(), Some(EINVAL))?;
    equal(Region::new(t.memory, u32::MAX).err(), Some(EINVAL))?;
    equal(
        t.device().attributes().kernel_cap_flags & u64::from(IBK_SG_GAPS_REG),
        0,
    )?;
    equal(
        Region::of_type(t.memory, IB_MR_TYPE_SG_GAPS, 1).is_err(),
        true,
    )
}

fn deepest_reads_are_granted(t: &Test<'_>) -> Check {
    let depth = t.device().attributes().max_qp_rd_atom;
    let qp = t.connect_with(&Shape {
        depth,
        read_depth: depth as u8,
        ..Shape::default()
    })?;
    let (_region, peer) = t.expose(&qp, ALL_RIGHTS)?;
    let list = [piece(MEMORY / 2, PAGE)];
    // Both ends read at once.
    qp.post(&chain(0..depth.into(), |id| {
        Work::new(id, Op::Read(peer), &list)
    })?)?;
    for id in 0..depth.into() {
        qp.send_cq().yields(qp.done(id, IB_WC_RDMA_READ, PAGE))?;
    }
    t.meet()
}
