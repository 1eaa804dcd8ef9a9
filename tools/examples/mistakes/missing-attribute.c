// SPDX-License-Identifier: GPL-2.0 OR MIT

/* The move to RTS lacks an attribute that it requires. */

#include "common.h"

int main(int argc, char **argv)
{
	begin(argc, argv);
	if (!fixed)
		client.rts_mask &= ~IBV_QP_RNR_RETRY;
	connect_ends(&client, &server);
	post(&client, request(IBV_WR_RDMA_WRITE, &client, &server, 64));
	await(&client);
}
