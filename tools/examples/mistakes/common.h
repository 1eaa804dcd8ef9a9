/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * Each program of this folder joins two QPs of one device, and makes one mistake. With the
 * argument "fixed" it does not. It exits with 1 if a call or a request fails.
 */

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

#define SIZE 16384
#define ALL_ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | \
		    IBV_ACCESS_REMOTE_ATOMIC)

/* A QP with its own CQ and buffer, and what connect_ends() will give to ibv_modify_qp(). */
struct end {
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	char *buffer;
	struct ibv_qp_attr attr;
	int init_mask, rtr_mask, rts_mask;
};

extern bool fixed;
extern struct ibv_pd *pd;
extern struct end client, server;
/* How long await() waits. */
extern int patience_seconds;

/* Opens the device. */
void open_device(int argc, char **argv);
void create_end(struct end *end, enum ibv_qp_type type, int cq_entries);
/* Opens the device, and creates the client and the server as RC QPs that name each other. */
void begin(int argc, char **argv);
void introduce(struct end *one, struct end *other);
void move(struct end *end, enum ibv_qp_state state);
/* Takes both to RTS. */
void connect_ends(struct end *one, struct end *other);
void register_buffer(struct end *end, struct ibv_pd *pd, size_t length, int access);

/* A signalled request for the start of both buffers. Its one piece stays until the next call. */
struct ibv_send_wr request(enum ibv_wr_opcode opcode, struct end *from, struct end *to, int length);
void post(struct end *end, struct ibv_send_wr wr);
void post_receive(struct end *end, int offset, int length);
/* Waits for a successful completion. */
void await(struct end *end);
/* Ends the program unless the condition holds. */
void expect(bool condition, const char *complaint);
