/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* What the client and the server share. */

#include <err.h>
#include <rdma/rdma_verbs.h>

#define PORT "7471"
#define MAX_TEXT 4096

#define must(success)                      \
	do {                               \
		if (!(success))            \
			err(1, #success);  \
	} while (0)

/* An rdma_cm id for `address`, whose QP will have room for one send and one receive. */
static struct rdma_cm_id *endpoint(const char *address, int flags)
{
	struct rdma_addrinfo hints = { .ai_flags = flags, .ai_port_space = RDMA_PS_TCP }, *found;
	struct ibv_qp_init_attr qp = {
		.cap = { .max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1 },
		.sq_sig_all = 1,
	};
	struct rdma_cm_id *id;

	if (rdma_getaddrinfo(address, PORT, &hints, &found))
		errx(1, "'%s' is no address", address);
	must(!rdma_create_ep(&id, found, NULL, &qp));
	rdma_freeaddrinfo(found);
	return id;
}

/* Waits for a completion with rdma_get_send_comp or rdma_get_recv_comp, and returns its length. */
static unsigned int completed(struct rdma_cm_id *id, int (*get)(struct rdma_cm_id *, struct ibv_wc *))
{
	struct ibv_wc wc;

	must(get(id, &wc) == 1);
	if (wc.status != IBV_WC_SUCCESS)
		errx(1, "%s", ibv_wc_status_str(wc.status));
	return wc.byte_len;
}
