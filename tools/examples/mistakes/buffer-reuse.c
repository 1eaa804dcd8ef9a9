// SPDX-License-Identifier: GPL-2.0 OR MIT

/* A buffer is used again before its request is known to have completed. */

#include "common.h"

int main(int argc, char **argv)
{
	begin(argc, argv);
	connect_ends(&client, &server);
	for (int round = 0; round < 200; round++) {
		memset(client.buffer, 'a', 64);
		post(&client, request(IBV_WR_RDMA_WRITE, &client, &server, 64));
		if (fixed)
			await(&client);
		usleep(200);
		memset(client.buffer, 'b', 64);
		if (!fixed)
			await(&client);
		expect(server.buffer[0] == 'a', "the wrong data has arrived");
	}
}
