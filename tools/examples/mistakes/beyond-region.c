// SPDX-License-Identifier: GPL-2.0 OR MIT

/* A write is longer than the region that it goes to. */

#include "common.h"

int main(int argc, char **argv)
{
	begin(argc, argv);
	register_buffer(&server, pd, fixed ? 8192 : 5536, ALL_ACCESS);
	connect_ends(&client, &server);
	post(&client, request(IBV_WR_RDMA_WRITE, &client, &server, 8192));
	await(&client);
}
