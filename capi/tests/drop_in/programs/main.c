/* Runs the named tests on the first device. Each exits at its first failed check. */
#include "common.h"

static const struct {
	const char *name;
	void (*run)(void);
} tests[] = {
	{ "direct", test_direct },     { "not-direct", test_not_direct },
	{ "direct-idle", test_direct_idle }, { "direct-memory", test_direct_memory },
	{ "stack", test_stack },
	{ "buffers", test_buffers },
	{ "null-mr", test_null_mr },
	{ "allocators", test_allocators },
	{ "imports", test_imports },
	{ "moderation", test_moderation },
	{ "clock", test_clock },
	{ "ece", test_ece },
	{ "rate-limit", test_rate_limit },
	{ "port-speed", test_port_speed },
	{ "neighbours", test_neighbours },
	{ "xrc", test_xrc },           { "no-xrc", test_no_xrc },
	{ "loopback", test_loopback }, { "extended", test_extended },
	{ "memory", test_memory },     { "fork", test_fork },
	{ "orphan", test_orphan },     { "leader-exit", test_leader_exit },
	{ "threads", test_threads },   { "conventions", test_conventions },
	{ "events", test_events },     { "refusals", test_refusals },
	{ "endings", test_endings },   { "fetched-receives", test_fetched_receives },
	{ "helpers", test_helpers },   { "symbols", test_symbols },
	{ "lists", test_lists },       { "marked-calls", test_marked_calls },
};

int main(int argc, char **argv)
{
	CHECK(argc > 1);
	for (int i = 1; i < argc; i++) {
		size_t test = 0;
		while (strcmp(tests[test].name, argv[i]))
			CHECK(++test < COUNT(tests));
		tests[test].run();
	}
	return 0;
}
