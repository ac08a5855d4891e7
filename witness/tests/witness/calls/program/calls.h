/* Calls the whole C API with edge values, and prints one line for each probe:
 *
 *   create_cq cqe=5 vector=0 => result=ok cqe=7
 *
 * Each probe makes its own objects, so a difference doesn't spread. No line depends on timing, an
 * address, or a number that the device picks. The program is built with the newest headers and
 * linked to the oldest library; newer functions are looked up. */
#pragma once
#define _GNU_SOURCE

#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof(*(array)))
#define MUST(condition) ((condition) ? (void)0 : give_up(__FILE__, __LINE__, #condition))
/* Null where the library predates the function. */
#define NEWER(function) ((__typeof__(&function))dlsym(RTLD_DEFAULT, #function))
#define VALUES(...) ((const long long[]){ __VA_ARGS__ })
#define PICK(...) (VALUES(__VA_ARGS__)[draw(COUNT(VALUES(__VA_ARGS__)))])
#define EACH(name, ...)                                                            \
	for (long long name, name##_index = 0;                                     \
	     name##_index < COUNT(VALUES(__VA_ARGS__)) &&                          \
	     (name = VALUES(__VA_ARGS__)[name##_index], true); name##_index++)
#define FIELD(structure, name) field(#name, (structure).name)

enum { PORT = 1, QKEY = 0x1234, PAGE = 4096, BUFFER = 1 << 16, GRH = 40 };
enum {
	REMOTE_ACCESS = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
	ALL_ACCESS = IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS,
};

/* The device under test. */
extern struct ibv_context *context;
extern struct ibv_device_attr device;
extern struct ibv_port_attr port;
extern struct ibv_pd *pd;
extern struct ibv_mr *mr;
extern uint8_t *buffer;
extern struct ibv_ah_attr path_to_self;
extern bool is_rxe;
/* How many seeded probes each family makes. */
extern int rounds;

/* report.c */
extern FILE *report;
_Noreturn void give_up(const char *file, int line, const char *condition);
void seed(uint64_t value);
unsigned draw(unsigned bound);
/* Starts a line, and clears errno. */
void probe(const char *format, ...) __attribute__((format(printf, 1, 2)));
void field(const char *name, long long value);
void word(const char *name, const char *value);
/* Each reports a verb's result in one convention, and tells whether it succeeded. */
bool made(const void *object);
bool returned(long status);
bool returned_or_errno(long status);

/* rig.c */
void open_device(const char *name);
struct ibv_cq *new_cq(void);
struct ibv_srq *new_srq(void);
struct ibv_qp_init_attr_ex qp_request(enum ibv_qp_type type, struct ibv_cq *cq);
/* With `send_ops`, the QP has ibv_wr_*, or is null if the library lacks those. */
struct ibv_qp *new_qp(struct ibv_qp_init_attr_ex request, uint64_t send_ops);
struct ibv_qp_attr usual_attributes(uint32_t peer);
int required_mask(enum ibv_qp_type type, enum ibv_qp_state from, enum ibv_qp_state to);
/* False if a QP of this type can't get there on this device. */
bool bring_to(struct ibv_qp *qp, enum ibv_qp_state state, uint32_t peer);
struct ibv_sge piece(size_t offset, uint32_t length);
int post_receive(struct ibv_qp *qp, struct ibv_sge into);
/* Waits for a completion that must come. Fields that the library leaves alone hold UNSET. */
struct ibv_wc next_completion(struct ibv_cq *cq);
enum { UNSET = 0xa5 };
void report_completion(const char *side, struct ibv_wc wc, struct ibv_qp *own, struct ibv_qp *peer);

void probe_device(void);
void probe_domains(void);
void probe_memory(void);
void probe_queues(void);
void probe_qp_creation(void);
void probe_qp_states(void);
void probe_posting(void);
void probe_traffic(void);
