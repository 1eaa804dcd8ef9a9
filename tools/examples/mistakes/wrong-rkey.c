// SPDX-License-Identifier: GPL-2.0 OR MIT

/* A key comes from the peer in network byte order, and is used as it is. */

#include "common.h"

int main(int argc, char **argv)
{
	struct ibv_send_wr wr;

	begin(argc, argv);
	connect_ends(&client, &server);
	wr = request(IBV_WR_RDMA_WRITE, &client, &server, 64);
	wr.wr.rdma.rkey = htobe32(server.mr->rkey);
	if (fixed)
		wr.wr.rdma.rkey = be32toh(wr.wr.rdma.rkey);
	post(&client, wr);
	await(&client);
}
