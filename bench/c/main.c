/* One binary for any libibverbs.so.1: `bench ROUNDS ROW...`, where `floor:ROW` uses no library and
 * `srd:ROW` is for an EFA. */

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "bench.h"

enum { WARM_UP_ROUNDS = 8 };

void fail(const char *what)
{
	fprintf(stderr, "bench: %s does not hold (errno %d)\n", what, errno);
	exit(EXIT_FAILURE);
}

double now_ns(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1e9 + time.tv_nsec;
}

/* Callgrind counts what runs inside the first of these, and writes its count after the second. */
__attribute__((noipa)) void counted_part(void (*work)(void))
{
	work();
	__asm__ volatile("");
}

__attribute__((noipa)) void end_of_row(void)
{
	__asm__ volatile("");
}

static double run_round(const struct row *row, bool counts)
{
	if (row->before)
		row->before();
	double start = now_ns();
	counts ? counted_part(row->timed) : row->timed();
	double elapsed = now_ns() - start;
	if (row->after)
		row->after();
	return elapsed / ROUND;
}

static const struct row *find(const struct row *row, const char *name)
{
	while (row->name && strcmp(row->name, name))
		row++;
	return row->name ? row : NULL;
}

static void run_row(const struct row *row, int rounds)
{
	double *times = calloc(rounds, sizeof(*times));

	REQUIRE(row && times);
	if (row->qps)
		set_up_queues(row->qps, row->kind);
	for (int round = 0; round < WARM_UP_ROUNDS; round++)
		run_round(row, false);
	for (int round = 0; round < rounds; round++)
		times[round] = run_round(row, true);
	end_of_row();
	if (row->qps)
		tear_down_queues();

	printf("%s", row->name);
	for (int round = 0; round < rounds; round++)
		printf(" %.3f", times[round]);
	printf("\n");
	free(times);
}

int main(int argc, char **argv)
{
	static const char floor[] = "floor:", srd[] = "srd:";
	int rounds = argc > 2 ? atoi(argv[1]) : 0;

	REQUIRE(rounds > 0);
	for (char **name = argv + 2; *name; name++) {
		if (!strcmp(*name, "open"))
			measure_open();
		else if (!strcmp(*name, "register"))
			measure_registration(rounds);
		else if (!strcmp(*name, "memory"))
			measure_memory();
		else if (!strncmp(*name, floor, strlen(floor)))
			run_row(find(floor_rows, *name + strlen(floor)), rounds);
		else if (!strncmp(*name, srd, strlen(srd)))
			run_row(find(srd_rows, *name + strlen(srd)), rounds);
		else
			run_row(find(library_rows, *name) ?: find(further_rows, *name), rounds);
	}
	return EXIT_SUCCESS;
}
