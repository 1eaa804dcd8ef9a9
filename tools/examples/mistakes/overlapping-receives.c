// SPDX-License-Identifier: GPL-2.0 OR MIT

/* Two receives are posted with the same buffer. */

#include "common.h"

int main(int argc, char **argv)
{
	begin(argc, argv);
	connect_ends(&client, &server);
	post_receive(&server, 0, 64);
	post_receive(&server, fixed ? 64 : 0, 64);
	post(&client, request(IBV_WR_SEND, &client, &server, 64));
	await(&client);
	await(&server);
}
