/* What the parts of the C benchmark share. See ../src/main.rs for the method and the output. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* These match the Rust benchmark. */
enum { ROUND = 256, BATCH = 32, POLL_BATCH = 16, INLINE_BYTES = 64, MESSAGE_BYTES = 8 };
enum { SRD_INLINE_BYTES = 32 };

/* How a row's queues are made. GATHERING has room for two entries, and EXTENDED for ibv_wr_* and
 * ibv_start_poll. */
enum kind { PLAIN, GATHERING, EXTENDED, DATAGRAM, SRD };

/* A round is `before`, `timed` and `after`. Only `timed` counts, and does ROUND operations. */
struct row {
	const char *name;
	/* The QPs on the CQ, or zero for a row that needs no device. */
	int qps;
	void (*before)(void), (*timed)(void), (*after)(void);
	enum kind kind;
};

/* Each ends with an entry that has no name. */
extern const struct row library_rows[], further_rows[], srd_rows[], floor_rows[];

/* Ends the program unless `condition` holds. */
#define REQUIRE(condition) (__builtin_expect(!!(condition), 1) ? (void)0 : fail(#condition))
_Noreturn void fail(const char *what);

double now_ns(void);

struct ibv_context *open_device(void);
struct ibv_qp *create_qp(struct ibv_pd *pd, struct ibv_cq *cq, uint32_t depth, enum kind kind);
void set_up_queues(int qps, enum kind kind);
void tear_down_queues(void);

/* Each of these needs a process of its own, and prints its own row. */
void measure_open(void);
void measure_registration(int rounds);
void measure_memory(void);
