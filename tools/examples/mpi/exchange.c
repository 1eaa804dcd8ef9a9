// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Moves data between MPI ranks with point-to-point, collective and one-sided calls, and checks
 * every word. MPI's default error handler ends the job if a call fails.
 */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define WORDS (1 << 17) /* 1 MiB */
#define INCREMENTS 20

static int rank, ranks, left, right;
static uint64_t out[WORDS], in[WORDS];

/* The word at index i of what a rank sends in a round. */
static uint64_t word(int from, int round, int i)
{
	return (uint64_t)(from + 1) << 48 | (uint64_t)round << 24 | i;
}

static void fill(uint64_t *words, int count, int round)
{
	for (int i = 0; i < count; i++)
		words[i] = word(rank, round, i);
}

static void expect(const char *call, uint64_t got, uint64_t wanted)
{
	if (got == wanted)
		return;
	fprintf(stderr, "rank %d: %s gave %#lx, not %#lx\n", rank, call, got, wanted);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

static void verify(const char *call, const uint64_t *words, int count, int from, int round)
{
	for (int i = 0; i < count; i++)
		expect(call, words[i], word(from, round, i));
}

static void report(const char *what)
{
	MPI_Barrier(MPI_COMM_WORLD);
	if (rank == 0)
		printf("%s: verified on %d ranks\n", what, ranks);
	fflush(stdout);
}

/* Small messages are sent at once. For large ones, the receiver is asked first. */
static void point_to_point(void)
{
	for (int count = 1; count <= WORDS; count *= 2) {
		fill(out, count, count);
		MPI_Sendrecv(out, count, MPI_UINT64_T, right, 0, in, count, MPI_UINT64_T, left, 0,
			     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		verify("MPI_Sendrecv", in, count, left, count);
	}
	report("point-to-point");
}

static void collective(void)
{
	int share = WORDS / ranks;

	fill(in, WORDS, 3);
	MPI_Bcast(in, WORDS, MPI_UINT64_T, 0, MPI_COMM_WORLD);
	verify("MPI_Bcast", in, WORDS, 0, 3);

	fill(out, WORDS, 5);
	MPI_Allreduce(out, in, WORDS, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
	for (int i = 0; i < WORDS; i++) {
		uint64_t sum = 0;

		for (int from = 0; from < ranks; from++)
			sum += word(from, 5, i);
		expect("MPI_Allreduce", in[i], sum);
	}

	for (int to = 0; to < ranks; to++)
		fill(out + to * share, share, 100 + to);
	MPI_Alltoall(out, share, MPI_UINT64_T, in, share, MPI_UINT64_T, MPI_COMM_WORLD);
	for (int from = 0; from < ranks; from++)
		verify("MPI_Alltoall", in + from * share, share, from, 100 + rank);
	report("collective");
}

static void one_sided(void)
{
	uint64_t *exposed, one = 1, old, sum = 0, total = (uint64_t)ranks * INCREMENTS;
	MPI_Win window;

	/* A counter follows the data. */
	MPI_Win_allocate(sizeof(out) + sizeof(one), sizeof(one), MPI_INFO_NULL, MPI_COMM_WORLD,
			 &exposed, &window);
	exposed[WORDS] = 0;

	fill(out, WORDS, 7);
	MPI_Win_fence(0, window);
	MPI_Put(out, WORDS, MPI_UINT64_T, right, 0, WORDS, MPI_UINT64_T, window);
	MPI_Win_fence(0, window);
	verify("MPI_Put", exposed, WORDS, left, 7);

	fill(exposed, WORDS, 9);
	MPI_Win_fence(0, window);
	MPI_Get(in, WORDS, MPI_UINT64_T, right, 0, WORDS, MPI_UINT64_T, window);
	MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
	verify("MPI_Get", in, WORDS, right, 9);

	/* All ranks count up on rank 0, and see each value below the total once between them. */
	MPI_Win_lock_all(0, window);
	for (int i = 0; i < INCREMENTS; i++) {
		MPI_Fetch_and_op(&one, &old, MPI_UINT64_T, 0, WORDS, MPI_SUM, window);
		MPI_Win_flush(0, window);
		sum += old;
	}
	MPI_Win_unlock_all(window);
	MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
	expect("MPI_Fetch_and_op", sum, total * (total - 1) / 2);

	MPI_Win_free(&window);
	report("one-sided");
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	left = (rank + ranks - 1) % ranks;
	right = (rank + 1) % ranks;

	point_to_point();
	collective();
	one_sided();

	MPI_Finalize();
	return EXIT_SUCCESS;
}
