// SPDX-License-Identifier: GPL-2.0 OR MIT

/* The two sides have different path MTUs. */

#include "common.h"

int main(int argc, char **argv)
{
	begin(argc, argv);
	if (!fixed)
		server.attr.path_mtu = IBV_MTU_512;
	connect_ends(&client, &server);
	post(&client, request(IBV_WR_RDMA_WRITE, &client, &server, 4096));
	await(&client);
}
