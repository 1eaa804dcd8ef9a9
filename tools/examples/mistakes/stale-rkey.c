// SPDX-License-Identifier: GPL-2.0 OR MIT

/* The peer has registered its buffer anew, and the old key is still in use. */

#include "common.h"

int main(int argc, char **argv)
{
	struct ibv_send_wr wr;

	begin(argc, argv);
	connect_ends(&client, &server);
	wr = request(IBV_WR_RDMA_WRITE, &client, &server, 64);
	expect(!ibv_dereg_mr(server.mr), "ibv_dereg_mr has failed");
	register_buffer(&server, pd, SIZE, ALL_ACCESS);
	if (fixed)
		wr.wr.rdma.rkey = server.mr->rkey;
	post(&client, wr);
	await(&client);
}
