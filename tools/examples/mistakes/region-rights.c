// SPDX-License-Identifier: GPL-2.0 OR MIT

/* A region that a peer is to write was registered for local writes only. */

#include "common.h"

int main(int argc, char **argv)
{
	begin(argc, argv);
	register_buffer(&server, pd, SIZE, fixed ? ALL_ACCESS : IBV_ACCESS_LOCAL_WRITE);
	connect_ends(&client, &server);
	post(&client, request(IBV_WR_RDMA_WRITE, &client, &server, 64));
	await(&client);
}
