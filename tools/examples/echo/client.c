// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Sends a text to the server, and prints what comes back. */

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common.h"

int main(int argc, char **argv)
{
	static struct {
		char out[MAX_TEXT], in[MAX_TEXT];
	} text;
	struct rdma_cm_id *id;
	struct ibv_mr *mr;
	size_t length;

	if (argc != 3 || strlen(argv[2]) > MAX_TEXT)
		errx(2, "usage: client ADDRESS TEXT, of at most %d bytes", MAX_TEXT);
	length = strlen(argv[2]);
	memcpy(text.out, argv[2], length);

	/* The server may not be listening yet. */
	for (int tries = 1;; tries++) {
		id = endpoint(argv[1], 0);
		must(mr = rdma_reg_msgs(id, &text, sizeof(text)));
		must(!rdma_post_recv(id, NULL, text.in, sizeof(text.in), mr));
		if (!rdma_connect(id, NULL))
			break;
		if (tries == 30)
			err(1, "connecting to %s", argv[1]);
		must(!rdma_dereg_mr(mr));
		rdma_destroy_ep(id);
		sleep(1);
	}

	must(!rdma_post_send(id, NULL, text.out, length, mr, 0));
	completed(id, rdma_get_send_comp);
	length = completed(id, rdma_get_recv_comp);
	printf("client: the answer is '%.*s'\n", (int)length, text.in);
	return 0;
}
