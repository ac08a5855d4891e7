/* peer SEED REQUESTS: goes through pairs of QPs until it has posted that many send requests. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "peer.h"

enum { PATIENCE_SECONDS = 900 };

static const struct {
	enum ibv_qp_type type;
	bool shared;
} kinds[] = {
	{ IBV_QPT_RC, false }, { IBV_QPT_UC, false }, { IBV_QPT_UD, false },
	{ IBV_QPT_RC, true },  { IBV_QPT_RC, false }, { IBV_QPT_UD, true },
};
enum { KINDS = sizeof kinds / sizeof kinds[0] };

static uint32_t exercise(struct pair *pair)
{
	uint32_t posted = 0;
	for (;;) {
		connect_pair(pair);
		if (posted == 0)
			use_window(pair);
		for (uint32_t batches = between(1, 12); batches > 0; batches--)
			posted += exchange(pair);
		if (one_in(2))
			return posted;
		posted += fail_and_flush(pair);
		/* An SRQ keeps its receives, which belong to requests that are gone. */
		if (pair->srq)
			return posted;
		set_state(pair->sender, IBV_QPS_RESET);
		set_state(pair->receiver, IBV_QPS_RESET);
		look();
	}
}

int main(int argc, char **argv)
{
	require(argc == 3);
	alarm(PATIENCE_SECONDS);
	start(strtoull(argv[1], NULL, 10));
	struct device device;
	open_device(&device);

	unsigned long rc = 0, uc = 0, ud = 0, shared = 0;
	for (int i = 0; i < KINDS || rc + uc + ud < strtoul(argv[2], NULL, 10); i++) {
		struct pair pair;
		create_pair(&pair, &device, kinds[i % KINDS].type, kinds[i % KINDS].shared);
		uint32_t posted = exercise(&pair);
		*(pair.type == IBV_QPT_RC ? &rc : pair.type == IBV_QPT_UC ? &uc : &ud) += posted;
		shared += pair.srq ? posted : 0;
		destroy_pair(&pair);
	}
	close_device(&device);
	note("end");
	look();
	printf("rc %lu\nuc %lu\nud %lu\nsrq %lu\n", rc, uc, ud, shared);
	return EXIT_SUCCESS;
}
