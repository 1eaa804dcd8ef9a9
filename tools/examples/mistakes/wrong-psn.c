// SPDX-License-Identifier: GPL-2.0 OR MIT

/* Each side sets its own first PSN as the one to expect, too. */

#include "common.h"

int main(int argc, char **argv)
{
	begin(argc, argv);
	client.attr.sq_psn = 500;
	server.attr.sq_psn = 200;
	client.attr.rq_psn = fixed ? server.attr.sq_psn : client.attr.sq_psn;
	server.attr.rq_psn = fixed ? client.attr.sq_psn : server.attr.sq_psn;
	connect_ends(&client, &server);
	post(&client, request(IBV_WR_RDMA_WRITE, &client, &server, 64));
	await(&client);
}
