// SPDX-License-Identifier: GPL-2.0 OR MIT

/* A QP has more reads in flight than its peer has agreed to serve. */

#include "common.h"

int main(int argc, char **argv)
{
	begin(argc, argv);
	server.attr.max_dest_rd_atomic = fixed ? client.attr.max_rd_atomic : 1;
	connect_ends(&client, &server);
	for (int i = 0; i < 4; i++)
		post(&client, request(IBV_WR_RDMA_READ, &client, &server, SIZE));
	for (int i = 0; i < 4; i++)
		await(&client);
}
