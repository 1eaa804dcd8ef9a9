// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Preloaded into perftest, it makes a provider that does nothing: each RDMA WRITE completes at once.
 * The message rate is then perftest's own limit. Other requests still reach the device, since
 * perftest's two sides talk through them.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <infiniband/verbs.h>

/* More than perftest keeps in flight. */
#define DEPTH 4096

static struct ibv_context_ops device;
static uint64_t ids[DEPTH];
static unsigned int posted, polled;

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **refused)
{
	if (wr->opcode != IBV_WR_RDMA_WRITE)
		return device.post_send(qp, wr, refused);
	if (wr->send_flags & IBV_SEND_SIGNALED)
		ids[posted++ % DEPTH] = wr->wr_id;
	return 0;
}

static int poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *wcs)
{
	int count = 0;

	while (count < most && polled != posted)
		wcs[count++] = (struct ibv_wc){ .wr_id = ids[polled++ % DEPTH], .opcode = IBV_WC_RDMA_WRITE };
	return count ?: device.poll_cq(cq, most, wcs);
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	typeof(ibv_alloc_pd) *next = dlsym(RTLD_NEXT, "ibv_alloc_pd");

	if (context->ops.post_send != post_send) {
		device = context->ops;
		context->ops.post_send = post_send;
		context->ops.poll_cq = poll_cq;
	}
	return next(context);
}
