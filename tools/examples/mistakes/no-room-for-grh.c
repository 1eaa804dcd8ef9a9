// SPDX-License-Identifier: GPL-2.0 OR MIT

/* A receive for a datagram has no room for the 40 bytes of header that come first. */

#include "common.h"

int main(int argc, char **argv)
{
	open_device(argc, argv);
	create_end(&client, IBV_QPT_UD, 32);
	create_end(&server, IBV_QPT_UD, 32);
	connect_ends(&client, &server);
	post_receive(&server, 0, fixed ? sizeof(struct ibv_grh) + 64 : 64);
	if (!fixed)
		patience_seconds = 1;
	post(&client, request(IBV_WR_SEND, &client, &server, 64));
	await(&client);
	await(&server);
}
