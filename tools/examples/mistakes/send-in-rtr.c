// SPDX-License-Identifier: GPL-2.0 OR MIT

/* A QP sends without having been moved to RTS. */

#include "common.h"

int main(int argc, char **argv)
{
	begin(argc, argv);
	move(&server, IBV_QPS_INIT);
	move(&server, IBV_QPS_RTR);
	move(&client, IBV_QPS_INIT);
	move(&client, IBV_QPS_RTR);
	if (fixed)
		move(&client, IBV_QPS_RTS);
	post(&client, request(IBV_WR_RDMA_WRITE, &client, &server, 64));
	await(&client);
}
