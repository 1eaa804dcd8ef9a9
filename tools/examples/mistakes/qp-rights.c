// SPDX-License-Identifier: GPL-2.0 OR MIT

/* The region allows remote writes, but the QP's access flags do not. */

#include "common.h"

int main(int argc, char **argv)
{
	begin(argc, argv);
	server.attr.qp_access_flags = fixed ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_READ;
	connect_ends(&client, &server);
	post(&client, request(IBV_WR_RDMA_WRITE, &client, &server, 64));
	await(&client);
}
