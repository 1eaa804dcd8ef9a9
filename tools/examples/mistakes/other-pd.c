// SPDX-License-Identifier: GPL-2.0 OR MIT

/* A region is registered in another PD than its QP. */

#include "common.h"

int main(int argc, char **argv)
{
	begin(argc, argv);
	register_buffer(&server, fixed ? pd : ibv_alloc_pd(pd->context), SIZE, ALL_ACCESS);
	connect_ends(&client, &server);
	post(&client, request(IBV_WR_RDMA_WRITE, &client, &server, 64));
	await(&client);
}
