// SPDX-License-Identifier: GPL-2.0

/* The inline functions and macros that Rust cannot call. This is also bindgen's input. */

#include <rdma/ib_cache.h>
#include <rdma/ib_verbs.h>
#include <rdma/rdma_cm.h>

struct rdma_cm_id *ktest_create_id(rdma_cm_event_handler handler, void *context,
				   enum ib_qp_type type)
{
	return rdma_create_id(&init_net, handler, context,
			      type == IB_QPT_UD ? RDMA_PS_UDP : RDMA_PS_TCP, type);
}

int ktest_destroy_ah(struct ib_ah *ah)
{
	return rdma_destroy_ah_user(ah, 0, NULL);
}

int ktest_post_send(struct ib_qp *qp, const struct ib_send_wr *wr, const struct ib_send_wr **bad)
{
	return ib_post_send(qp, wr, bad);
}

int ktest_post_recv(struct ib_qp *qp, const struct ib_recv_wr *wr, const struct ib_recv_wr **bad)
{
	return ib_post_recv(qp, wr, bad);
}

int ktest_post_srq_recv(struct ib_srq *srq, const struct ib_recv_wr *wr,
			const struct ib_recv_wr **bad)
{
	return ib_post_srq_recv(srq, wr, bad);
}

int ktest_poll_cq(struct ib_cq *cq, int count, struct ib_wc *wc)
{
	return ib_poll_cq(cq, count, wc);
}

int ktest_req_notify_cq(struct ib_cq *cq, enum ib_cq_notify_flags flags)
{
	return ib_req_notify_cq(cq, flags);
}

void ktest_update_fast_reg_key(struct ib_mr *mr, u8 key)
{
	ib_update_fast_reg_key(mr, key);
}

u64 ktest_dma_map(struct ib_device *device, void *start, size_t size)
{
	return ib_dma_map_single(device, start, size, DMA_BIDIRECTIONAL);
}

int ktest_dma_mapping_error(struct ib_device *device, u64 address)
{
	return ib_dma_mapping_error(device, address);
}

void ktest_dma_unmap(struct ib_device *device, u64 address, size_t size)
{
	ib_dma_unmap_single(device, address, size, DMA_BIDIRECTIONAL);
}

void ktest_dma_sync_for_cpu(struct ib_device *device, u64 address, size_t size)
{
	ib_dma_sync_single_for_cpu(device, address, size, DMA_BIDIRECTIONAL);
}

void ktest_dma_sync_for_device(struct ib_device *device, u64 address, size_t size)
{
	ib_dma_sync_single_for_device(device, address, size, DMA_BIDIRECTIONAL);
}

void ktest_sg_set_dma_len(struct scatterlist *sg, unsigned int length)
{
	sg_dma_len(sg) = length;
}

unsigned int ktest_online_cpus(void)
{
	return num_online_cpus();
}
