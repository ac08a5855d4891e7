/* A verbs program that makes seeded random queues and requests, and checks every byte they move.
 * It is built against Debian's headers, and runs unchanged on either libibverbs. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdint.h>

enum {
	PORT = 1,
	QKEY = 0x11111111,
	MAX_DEPTH = 600, /* More than two of Tavor's and Arbel's longest doorbells. */
	MAX_ADDRESSES = 300, /* More than two of Tavor's pages. */
	MAX_MESSAGE = 1024,
	GRH_SIZE = 40,
	SLOT_SIZE = 1152, /* A message, a GRH, and some slack. */
};

/* The registered memory. Each request of a batch has a slot on both sides. */
struct arena {
	uint8_t local[MAX_DEPTH][SLOT_SIZE];
	uint8_t remote[MAX_DEPTH][SLOT_SIZE];
	uint8_t inbox[MAX_DEPTH][SLOT_SIZE];
};

struct device {
	struct ibv_context *context;
	struct ibv_device_attr limits;
	struct ibv_port_attr port;
	union ibv_gid gid;
	struct ibv_comp_channel *channel;
	struct ibv_pd *pd;
	struct arena *arena;
	struct ibv_mr *mr;
};

/* Two QPs, of which one sends to the other. */
struct pair {
	struct device *device;
	enum ibv_qp_type type;
	bool signal_all;
	bool builds; /* The sender also has ibv_wr_*. */
	struct ibv_qp *sender, *receiver;
	struct ibv_cq *send_cq, *recv_cq; /* Perhaps the same. */
	struct ibv_srq *srq; /* Or null. */
	struct ibv_qp_cap cap; /* As granted; of the SRQ, if there is one. */
	struct ibv_ah *addresses[MAX_ADDRESSES];
	uint32_t address_count;
};

/* support.c */
#define require(condition) ((condition) ? (void)0 : give_up(__FILE__, __LINE__, #condition))
_Noreturn void give_up(const char *file, int line, const char *condition);
void start(uint64_t seed);
uint64_t any(void);
uint32_t between(uint32_t least, uint32_t most);
uint32_t mostly_small(uint32_t least, uint32_t most);
bool one_in(uint32_t n);
void note(const char *format, ...) __attribute__((format(printf, 1, 2)));
void look(void);

/* pair.c */
void open_device(struct device *device);
void close_device(struct device *device);
void create_pair(struct pair *pair, struct device *device, enum ibv_qp_type type, bool shared);
void connect_pair(struct pair *pair);
void destroy_pair(struct pair *pair);
void set_state(struct ibv_qp *qp, enum ibv_qp_state state);

/* build.c */
void build(struct ibv_qp *qp, const struct ibv_send_wr *list);

/* window.c: for a pair that has just been made and connected, if it can have windows. */
void use_window(const struct pair *pair);

/* batch.c: each returns how many send requests it posted. */
uint32_t exchange(struct pair *pair);
uint32_t fail_and_flush(struct pair *pair);
