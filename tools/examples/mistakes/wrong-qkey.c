// SPDX-License-Identifier: GPL-2.0 OR MIT

/* A datagram has another Q_Key than the QP that it is for. */

#include "common.h"

int main(int argc, char **argv)
{
	open_device(argc, argv);
	create_end(&client, IBV_QPT_UD, 32);
	create_end(&server, IBV_QPT_UD, 32);
	if (!fixed) {
		server.attr.qkey++;
		patience_seconds = 1;
	}
	connect_ends(&client, &server);
	post_receive(&server, 0, 1024);
	post(&client, request(IBV_WR_SEND, &client, &server, 64));
	await(&client);
	await(&server);
}
