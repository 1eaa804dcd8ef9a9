// SPDX-License-Identifier: GPL-2.0 OR MIT

/* A message is sent from the stack, with the key of another buffer. */

#include "common.h"

int main(int argc, char **argv)
{
	char message[] = "hello";
	struct ibv_send_wr wr;

	begin(argc, argv);
	connect_ends(&client, &server);
	wr = request(IBV_WR_RDMA_WRITE, &client, &server, sizeof(message));
	if (fixed)
		strcpy(client.buffer, message);
	else
		wr.sg_list->addr = (uintptr_t)message;
	post(&client, wr);
	await(&client);
}
