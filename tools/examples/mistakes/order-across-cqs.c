// SPDX-License-Identifier: GPL-2.0 OR MIT

/* A send's completion is taken as proof that the receive's can be polled. */

#include "common.h"

int main(int argc, char **argv)
{
	struct ibv_wc wc;

	begin(argc, argv);
	connect_ends(&client, &server);
	for (int round = 0; round < 200; round++) {
		post_receive(&server, 0, 64);
		post(&client, request(IBV_WR_SEND, &client, &server, 64));
		await(&client);
		if (fixed)
			await(&server);
		else
			expect(ibv_poll_cq(server.cq, 1, &wc) == 1, "the receive has not completed");
	}
}
