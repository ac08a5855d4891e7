/* calls DEVICE SEED ROUNDS: see calls.h. */
#include "calls.h"

int rounds;

int main(int argc, char **argv)
{
	void (*const families[])(void) = {
		probe_device,	   probe_domains,   probe_memory,  probe_queues,
		probe_qp_creation, probe_qp_states, probe_posting, probe_traffic,
	};
	Dl_info library;
	/* libmthca prints to standard output. */
	MUST((report = fdopen(dup(STDOUT_FILENO), "w")) && dup2(STDERR_FILENO, STDOUT_FILENO) >= 0);
	MUST(argc == 4 && dladdr(dlsym(RTLD_NEXT, "ibv_alloc_pd"), &library));
	fprintf(report, "%s", library.dli_fname);
	/* A library that hangs must not hang the test. */
	alarm(600);
	rounds = atoi(argv[3]);
	open_device(argv[1]);
	for (size_t i = 0; i < COUNT(families); i++) {
		seed(strtoull(argv[2], NULL, 0) * COUNT(families) + i);
		families[i]();
	}
	fputs("\nend\n", report);
	return 0;
}
