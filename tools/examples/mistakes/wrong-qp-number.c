// SPDX-License-Identifier: GPL-2.0 OR MIT

/* A QP is given a number that its peer does not have. */

#include "common.h"

int main(int argc, char **argv)
{
	begin(argc, argv);
	if (!fixed)
		client.attr.dest_qp_num += 1000;
	connect_ends(&client, &server);
	post(&client, request(IBV_WR_RDMA_WRITE, &client, &server, 64));
	await(&client);
}
