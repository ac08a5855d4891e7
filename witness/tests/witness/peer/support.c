/* Random numbers, failures, and the way into the shim's trace. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "peer.h"

static uint64_t state;
static void (*witness_note)(const char *line);
static void (*witness_look)(void);

void start(uint64_t seed)
{
	state = seed;
	witness_note = dlsym(RTLD_DEFAULT, "witness_note");
	witness_look = dlsym(RTLD_DEFAULT, "witness_look");
	require(witness_note && witness_look);

	Dl_info library;
	require(dladdr(dlsym(RTLD_DEFAULT, "ibv_open_device"), &library));
	printf("library %s\n", library.dli_fname);
}

void give_up(const char *file, int line, const char *condition)
{
	fprintf(stderr, "%s:%d: expected %s (errno %d)\n", file, line, condition, errno);
	if (witness_look)
		witness_look();
	exit(EXIT_FAILURE);
}

/* SplitMix64. */
uint64_t any(void)
{
	uint64_t z = state += 0x9e3779b97f4a7c15;
	z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
	z = (z ^ z >> 27) * 0x94d049bb133111eb;
	return z ^ z >> 31;
}

uint32_t between(uint32_t least, uint32_t most)
{
	return least + any() % (most - least + 1);
}

/* Reaches `most` often enough to test the limit, and stays small often enough to wrap rings. */
uint32_t mostly_small(uint32_t least, uint32_t most)
{
	if (one_in(12))
		return most;
	return between(least, least + ((most - least) >> between(0, 6)));
}

bool one_in(uint32_t n)
{
	return any() % n == 0;
}

void note(const char *format, ...)
{
	char line[256];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(line, sizeof line, format, arguments);
	va_end(arguments);
	witness_note(line);
}

void look(void)
{
	witness_look();
}
