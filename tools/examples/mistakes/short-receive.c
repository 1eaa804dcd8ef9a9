// SPDX-License-Identifier: GPL-2.0 OR MIT

/* A message is longer than the receive that takes it. */

#include "common.h"

int main(int argc, char **argv)
{
	begin(argc, argv);
	connect_ends(&client, &server);
	post_receive(&server, 0, fixed ? 1000 : 100);
	post(&client, request(IBV_WR_SEND, &client, &server, 1000));
	await(&client);
	await(&server);
}
