/* What a program pays outside the data path. The emulated kernel's own time and memory are part of
 * every figure, for both libraries alike. */

#include <malloc.h>
#include <stdio.h>
#include <sys/mman.h>

#include "bench.h"

enum { PAGE = 4096, LIVE_REGIONS = 30000, REGISTRATIONS = 16, OBJECTS = 200, DEPTH = 128 };

void measure_open(void)
{
	double start = now_ns();

	open_device();
	printf("open %.0f\n", now_ns() - start);
}

static struct ibv_mr *register_page(struct ibv_pd *pd, char *memory, size_t page)
{
	struct ibv_mr *mr = ibv_reg_mr(pd, memory + page * PAGE, PAGE, IBV_ACCESS_LOCAL_WRITE);

	REQUIRE(mr);
	return mr;
}

/* Every fourth page is registered. The timed ones lie between, and touch none of them. */
void measure_registration(int rounds)
{
	enum { STRIDE = 4, SCATTER = 7919 };
	char *memory = mmap(NULL, (size_t)LIVE_REGIONS * STRIDE * PAGE, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	REQUIRE(memory != MAP_FAILED && !ibv_fork_init());
	REQUIRE(ibv_is_fork_initialized() == IBV_FORK_ENABLED);
	struct ibv_pd *pd = ibv_alloc_pd(open_device());
	REQUIRE(pd);
	for (size_t region = 0; region < LIVE_REGIONS; region++)
		register_page(pd, memory, region * STRIDE);

	printf("register");
	for (size_t region = 0; rounds--;) {
		double start = now_ns();

		for (int i = 0; i < REGISTRATIONS; i++, region = (region + SCATTER) % LIVE_REGIONS)
			REQUIRE(!ibv_dereg_mr(register_page(pd, memory, region * STRIDE + STRIDE / 2)));
		printf(" %.0f", (now_ns() - start) / REGISTRATIONS);
	}
	printf("\n");
}

struct usage {
	/* Bytes that malloc has handed out. */
	double heap;
	/* Those, and private pages mapped behind its back: one library takes its rings from the heap,
	 * and the other maps them. */
	double total;
};

static struct usage usage_now(void)
{
	FILE *statm = fopen("/proc/self/statm", "r");
	size_t data_pages;

	REQUIRE(statm && fscanf(statm, "%*u %*u %*u %*u %*u %zu", &data_pages) == 1);
	fclose(statm);
	struct mallinfo2 heap = mallinfo2();
	return (struct usage){ heap.uordblks + heap.hblkhd, (double)data_pages * PAGE - heap.fordblks };
}

static void print_growth(const char *name, struct usage from, struct usage to)
{
	printf("%s-heap %.0f\n", name, (to.heap - from.heap) / OBJECTS);
	printf("%s-total %.0f\n", name, (to.total - from.total) / OBJECTS);
}

void measure_memory(void)
{
	struct ibv_context *context = open_device();
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_cq *queue = NULL;
	struct usage start = usage_now();

	for (int i = 0; i < OBJECTS; i++)
		REQUIRE(pd && (queue = ibv_create_cq(context, DEPTH - 1, NULL, NULL, 0)));
	struct usage with_cqs = usage_now();
	for (int i = 0; i < OBJECTS; i++)
		create_qp(pd, queue, DEPTH, PLAIN);
	struct usage with_qps = usage_now();
	print_growth("cq", start, with_cqs);
	print_growth("qp", with_cqs, with_qps);
}
