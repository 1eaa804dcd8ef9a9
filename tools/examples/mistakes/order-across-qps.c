// SPDX-License-Identifier: GPL-2.0 OR MIT

/* Data goes by one QP, and the word that it has come by another. */

#include "common.h"

int main(int argc, char **argv)
{
	struct end caller, listener;

	begin(argc, argv);
	connect_ends(&client, &server);
	create_end(&caller, IBV_QPT_RC, 32);
	create_end(&listener, IBV_QPT_RC, 32);
	introduce(&caller, &listener);
	connect_ends(&caller, &listener);
	for (int round = 1; round < 100; round++) {
		post_receive(&listener, 0, 0);
		client.buffer[0] = round;
		post(&client, request(IBV_WR_RDMA_WRITE, &client, &server, 64));
		if (fixed)
			await(&client);
		post(&caller, request(IBV_WR_SEND, &caller, &listener, 0));
		await(&listener);
		expect(server.buffer[0] == round, "the data has not arrived");
		await(&caller);
		if (!fixed)
			await(&client);
	}
}
