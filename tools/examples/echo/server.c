// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Sends one client's message back to it. */

#include <stdio.h>

#include "common.h"

int main(int argc, char **argv)
{
	static char text[MAX_TEXT];
	struct rdma_cm_id *listener, *id;
	unsigned int length;
	struct ibv_mr *mr;

	if (argc != 2)
		errx(2, "usage: server ADDRESS");
	listener = endpoint(argv[1], RAI_PASSIVE);
	must(!rdma_listen(listener, 1));
	must(!rdma_get_request(listener, &id));

	must(mr = rdma_reg_msgs(id, text, sizeof(text)));
	must(!rdma_post_recv(id, NULL, text, sizeof(text), mr));
	must(!rdma_accept(id, NULL));

	length = completed(id, rdma_get_recv_comp);
	printf("server: received %u bytes\n", length);
	must(!rdma_post_send(id, NULL, text, length, mr, 0));
	completed(id, rdma_get_send_comp);
	must(!rdma_disconnect(id));
	return 0;
}
