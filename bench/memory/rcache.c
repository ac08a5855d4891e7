/*
 * Times hits in UCX's registration cache, as main.rs does ours.
 *
 * Usage: rcache REGIONS LOOKUPS. For each LOOKUPS region numbers that it reads, as native 32-bit
 * integers, it looks those regions up and prints the nanoseconds per get and put.
 */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <ucs/memory/rcache.h>
#include <unistd.h>

static ucs_status_t mem_reg(void *context, ucs_rcache_t *cache, void *arg,
			    ucs_rcache_region_t *region, uint16_t flags)
{
	++*(size_t *)context;
	return UCS_OK;
}

static void mem_dereg(void *context, ucs_rcache_t *cache, ucs_rcache_region_t *region) {}

static void dump_region(void *context, ucs_rcache_t *cache, ucs_rcache_region_t *region,
			char *text, size_t size) {}

static double now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1e9 + time.tv_nsec;
}

static inline void look_up(ucs_rcache_t *cache, char *start, size_t len)
{
	ucs_rcache_region_t *region;
	if (ucs_rcache_get(cache, start, len, PROT_READ, NULL, &region) != UCS_OK)
		exit(1);
	ucs_rcache_region_put(cache, region);
}

int main(int argc, char **argv)
{
	if (argc != 3)
		return 2;
	size_t regions = atol(argv[1]), lookups = atol(argv[2]), page = getpagesize(), misses = 0;
	const ucs_rcache_ops_t ops = { mem_reg, mem_dereg, dump_region };
	const ucs_rcache_params_t settings = {
		.region_struct_size = sizeof(ucs_rcache_region_t),
		.alignment = page,
		.max_alignment = page,
		.ops = &ops,
		.context = &misses,
		.flags = UCS_RCACHE_FLAG_NO_PFN_CHECK,
		.max_regions = -1,
		.max_size = -1,
		.max_unreleased = -1,
	};
	char *memory = mmap(NULL, regions * 2 * page, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	unsigned *order = calloc(lookups, sizeof(*order));
	ucs_rcache_t *cache;
	if (memory == MAP_FAILED || !order || ucs_rcache_create(&settings, "peer", NULL, &cache))
		return 1;
	for (size_t region = 0; region < regions; region++)
		look_up(cache, memory + region * 2 * page, page);

	while (fread(order, sizeof(*order), lookups, stdin) == lookups) {
		double start = now();
		for (size_t i = 0; i < lookups; i++)
			look_up(cache, memory + order[i] * 2 * page, page);
		printf("%f\n", (now() - start) / lookups);
		fflush(stdout);
	}
	return misses != regions;
}
