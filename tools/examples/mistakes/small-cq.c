// SPDX-License-Identifier: GPL-2.0 OR MIT

/* A CQ has fewer entries than there are receives posted on it. */

#include "common.h"

int main(int argc, char **argv)
{
	open_device(argc, argv);
	create_end(&client, IBV_QPT_RC, 32);
	create_end(&server, IBV_QPT_RC, fixed ? 16 : 4);
	introduce(&client, &server);
	connect_ends(&client, &server);
	for (int i = 0; i < 16; i++)
		post_receive(&server, 64 * i, 64);
	post(&client, request(IBV_WR_SEND, &client, &server, 64));
	await(&client);
	await(&server);
}
