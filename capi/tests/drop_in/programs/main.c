/* Runs the named tests on the first device. Each exits at its first failed check. */
#include "common.h"

static const struct {
	const char *name;
	void (*run)(void);
} tests[] = {
	{ "allocators", test_allocators },
	{ "buffers", test_buffers },
	{ "clock", test_clock },
	{ "conventions", test_conventions },
	{ "costs", test_costs },
	{ "direct", test_direct },
	{ "direct-idle", test_direct_idle },
	{ "direct-memory", test_direct_memory },
	{ "ece", test_ece },
	{ "endings", test_endings },
	{ "events", test_events },
	{ "extended", test_extended },
	{ "fetched-receives", test_fetched_receives },
	{ "fork", test_fork },
	{ "helpers", test_helpers },
	{ "imports", test_imports },
	{ "leader-exit", test_leader_exit },
	{ "lists", test_lists },
	{ "loopback", test_loopback },
	{ "marked-calls", test_marked_calls },
	{ "memory", test_memory },
	{ "moderation", test_moderation },
	{ "neighbours", test_neighbours },
	{ "no-xrc", test_no_xrc },
	{ "not-direct", test_not_direct },
	{ "null-mr", test_null_mr },
	{ "orphan", test_orphan },
	{ "port-speed", test_port_speed },
	{ "rate-limit", test_rate_limit },
	{ "refusals", test_refusals },
	{ "registers", test_registers },
	{ "stack", test_stack },
	{ "symbols", test_symbols },
	{ "threads", test_threads },
	{ "xrc", test_xrc },
	{ "xrc-reopened", test_xrc_reopened },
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
