// SPDX-License-Identifier: GPL-2.0 OR MIT

/* A receive is posted only after its message has been sent. */

#include "common.h"

int main(int argc, char **argv)
{
	begin(argc, argv);
	connect_ends(&client, &server);
	if (fixed)
		post_receive(&server, 0, 64);
	post(&client, request(IBV_WR_SEND, &client, &server, 64));
	usleep(100000);
	if (!fixed)
		post_receive(&server, 0, 64);
	await(&client);
	await(&server);
}
