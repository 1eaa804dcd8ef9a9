// SPDX-License-Identifier: GPL-2.0 OR MIT

#include "common.h"

#include <err.h>
#include <stdlib.h>
#include <time.h>

#define QKEY 0x1234

bool fixed;
struct ibv_pd *pd;
struct end client, server;
int patience_seconds = 20;

static struct ibv_ah_attr path = { .is_global = 1, .port_num = 1, .grh.hop_limit = 64 };

void expect(bool condition, const char *complaint)
{
	if (!condition)
		errx(1, "%s", complaint);
}

static void call(const char *name, int error)
{
	if (error)
		errx(1, "%s: %s", name, strerror(error));
}

static void *made(const char *name, void *object)
{
	if (!object)
		err(1, "%s", name);
	return object;
}

void open_device(int argc, char **argv)
{
	struct ibv_device **devices = made("ibv_get_device_list", ibv_get_device_list(NULL));
	const char *gid = getenv("RNIC_GID");

	fixed = argc > 1;
	if (argc > 2 || (fixed && strcmp(argv[1], "fixed")))
		errx(2, "the only argument is \"fixed\"");
	expect(devices[0], "there is no RDMA device");
	pd = made("ibv_alloc_pd", ibv_alloc_pd(made("ibv_open_device", ibv_open_device(devices[0]))));
	path.grh.sgid_index = gid ? atoi(gid) : 0;
	expect(!ibv_query_gid(pd->context, 1, path.grh.sgid_index, &path.grh.dgid), "there is no such GID");
}

void register_buffer(struct end *end, struct ibv_pd *pd, size_t length, int access)
{
	end->mr = made("ibv_reg_mr", ibv_reg_mr(pd, end->buffer, length, access));
}

void create_end(struct end *end, enum ibv_qp_type type, int cq_entries)
{
	struct ibv_cq *cq = made("ibv_create_cq", ibv_create_cq(pd->context, cq_entries, NULL, NULL, 0));
	struct ibv_qp_init_attr init = {
		.send_cq = cq, .recv_cq = cq, .qp_type = type,
		.cap = { .max_send_wr = 16, .max_recv_wr = 16, .max_send_sge = 1, .max_recv_sge = 1 },
	};

	*end = (struct end){
		.cq = cq,
		.qp = made("ibv_create_qp", ibv_create_qp(pd, &init)),
		.buffer = made("calloc", calloc(1, SIZE)),
		.attr = {
			.port_num = 1, .qkey = QKEY, .qp_access_flags = ALL_ACCESS, .ah_attr = path,
			.path_mtu = IBV_MTU_1024, .sq_psn = 100, .rq_psn = 100,
			.max_rd_atomic = 4, .max_dest_rd_atomic = 4,
			.timeout = 14, .retry_cnt = 7, .rnr_retry = 7, .min_rnr_timer = 12,
		},
		.init_mask = IBV_QP_PKEY_INDEX | IBV_QP_PORT,
		.rts_mask = IBV_QP_SQ_PSN,
	};
	if (type == IBV_QPT_UD) {
		end->init_mask |= IBV_QP_QKEY;
	} else {
		end->init_mask |= IBV_QP_ACCESS_FLAGS;
		end->rtr_mask = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
		end->rts_mask |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				 IBV_QP_MAX_QP_RD_ATOMIC;
	}
	register_buffer(end, pd, SIZE, ALL_ACCESS);
}

void introduce(struct end *one, struct end *other)
{
	one->attr.dest_qp_num = other->qp->qp_num;
	other->attr.dest_qp_num = one->qp->qp_num;
}

void begin(int argc, char **argv)
{
	open_device(argc, argv);
	create_end(&client, IBV_QPT_RC, 32);
	create_end(&server, IBV_QPT_RC, 32);
	introduce(&client, &server);
}

void move(struct end *end, enum ibv_qp_state state)
{
	int masks[] = {
		[IBV_QPS_INIT] = end->init_mask,
		[IBV_QPS_RTR] = end->rtr_mask,
		[IBV_QPS_RTS] = end->rts_mask,
	};

	end->attr.qp_state = state;
	call("ibv_modify_qp", ibv_modify_qp(end->qp, &end->attr, IBV_QP_STATE | masks[state]));
}

void connect_ends(struct end *one, struct end *other)
{
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
		move(one, state);
		move(other, state);
	}
}

struct ibv_send_wr request(enum ibv_wr_opcode opcode, struct end *from, struct end *to, int length)
{
	static struct ibv_sge piece;
	struct ibv_send_wr wr = {
		.opcode = opcode, .send_flags = IBV_SEND_SIGNALED, .sg_list = &piece, .num_sge = 1,
	};

	piece = (struct ibv_sge){ (uintptr_t)from->buffer, length, from->mr->lkey };
	if (from->qp->qp_type == IBV_QPT_UD) {
		wr.wr.ud.ah = made("ibv_create_ah", ibv_create_ah(pd, &path));
		wr.wr.ud.remote_qpn = to->qp->qp_num;
		wr.wr.ud.remote_qkey = QKEY;
	} else if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr.wr.atomic.remote_addr = (uintptr_t)to->buffer;
		wr.wr.atomic.rkey = to->mr->rkey;
	} else {
		wr.wr.rdma.remote_addr = (uintptr_t)to->buffer;
		wr.wr.rdma.rkey = to->mr->rkey;
	}
	return wr;
}

void post(struct end *end, struct ibv_send_wr wr)
{
	struct ibv_send_wr *refused;

	call("ibv_post_send", ibv_post_send(end->qp, &wr, &refused));
}

void post_receive(struct end *end, int offset, int length)
{
	struct ibv_sge piece = { (uintptr_t)end->buffer + offset, length, end->mr->lkey };
	struct ibv_recv_wr wr = { .sg_list = &piece, .num_sge = 1 }, *refused;

	call("ibv_post_recv", ibv_post_recv(end->qp, &wr, &refused));
}

void await(struct end *end)
{
	time_t deadline = time(NULL) + patience_seconds;
	struct ibv_wc wc;
	int count;

	while (!(count = ibv_poll_cq(end->cq, 1, &wc))) {
		expect(time(NULL) <= deadline, "no completion has come");
		usleep(20);
	}
	expect(count == 1, "ibv_poll_cq has failed");
	expect(wc.status == IBV_WC_SUCCESS, ibv_wc_status_str(wc.status));
}
