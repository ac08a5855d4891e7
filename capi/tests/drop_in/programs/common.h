/* A C program on the verbs, built against the stock headers and library. main.c lists its tests. */
#pragma once

#include <errno.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition) \
	((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define COUNT(array) (sizeof(array) / sizeof(*(array)))

enum { PORT = 1, QKEY = 0x1234, DEPTH = 64, INLINE = 32, BUFFER = 1 << 16, GRH = 40 };

enum {
	ALL_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
		     IBV_ACCESS_REMOTE_ATOMIC,
};

/* An open device, with a registered buffer and the path to itself. */
struct rig {
	struct ibv_context *context;
	struct ibv_device_attr device;
	struct ibv_pd *pd;
	struct ibv_mr *mr;
	uint8_t *buffer;
	struct ibv_ah_attr path;
};

/* Two QPs, connected to each other. */
struct pair {
	struct ibv_qp *from, *to;
};

_Noreturn void fail(const char *file, int line, const char *condition);

struct rig open_rig(void);
void close_rig(struct rig *rig);
struct ibv_cq *create_cq(struct rig *rig);
struct ibv_qp_init_attr_ex qp_attributes(struct rig *rig, enum ibv_qp_type type,
					 struct ibv_cq *send_cq, struct ibv_cq *recv_cq);
void connect_qp(struct rig *rig, struct ibv_qp *qp, uint32_t peer);
void connect_qp_with(struct rig *rig, struct ibv_qp *qp, uint32_t peer, __typeof__(ibv_modify_qp) modify);
struct pair connect_pair(struct rig *rig, struct ibv_qp_init_attr_ex attributes);
void destroy_pair(struct pair pair);

struct ibv_sge piece(struct rig *rig, size_t offset, uint32_t length);
void post_receive(struct ibv_qp *qp, uint64_t id, struct ibv_sge into);
void post(struct ibv_qp *qp, struct ibv_send_wr request, struct ibv_sge data);
/* Waits for the next completion, which must be a success with this id and opcode. */
struct ibv_wc expect(struct ibv_cq *cq, uint64_t id, enum ibv_wc_opcode opcode);

void test_direct(void);
void test_direct_memory(void);
void test_not_direct(void);
void test_direct_idle(void);
void test_stack(void);
void test_buffers(void);
void test_null_mr(void);
void test_allocators(void);
void test_imports(void);
void test_moderation(void);
void test_clock(void);
void test_ece(void);
void test_rate_limit(void);
void test_port_speed(void);
void test_neighbours(void);
void test_costs(void);
void test_registers(void);
void test_xrc(void);
void test_xrc_reopened(void);
void test_no_xrc(void);
void test_loopback(void);
void test_extended(void);
void test_memory(void);
void test_fork(void);
void test_threads(void);
void test_orphan(void);
void test_leader_exit(void);
void test_conventions(void);
void test_events(void);
void test_endings(void);
void test_fetched_receives(void);
void test_refusals(void);
void test_helpers(void);
void test_symbols(void);
void test_lists(void);
void test_marked_calls(void);
