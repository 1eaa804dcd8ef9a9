// SPDX-License-Identifier: GPL-2.0 OR MIT

/* A region is deregistered before its request is known to have completed. */

#include "common.h"

int main(int argc, char **argv)
{
	begin(argc, argv);
	connect_ends(&client, &server);
	post(&client, request(IBV_WR_RDMA_WRITE, &client, &server, 64));
	if (fixed)
		await(&client);
	expect(!ibv_dereg_mr(client.mr), "ibv_dereg_mr has failed");
	if (!fixed)
		await(&client);
}
