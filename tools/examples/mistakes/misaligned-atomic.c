// SPDX-License-Identifier: GPL-2.0 OR MIT

/* An atomic aims at a word that is not aligned to 8 bytes. */

#include "common.h"

int main(int argc, char **argv)
{
	struct ibv_send_wr wr;

	begin(argc, argv);
	connect_ends(&client, &server);
	wr = request(IBV_WR_ATOMIC_FETCH_AND_ADD, &client, &server, 8);
	wr.wr.atomic.remote_addr += fixed ? 8 : 4;
	post(&client, wr);
	await(&client);
}
