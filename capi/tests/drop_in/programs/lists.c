/* Lists of requests: kinds mixed in one list, a bad one in the middle, and what each call costs. */
#include <sched.h>
#include <unistd.h>

#include "common.h"

enum { LIST = 8, CELL = 16, TARGET = BUFFER / 2 };

struct lists {
	struct ibv_sge from[LIST][2], into[LIST][2];
	struct ibv_send_wr sends[LIST];
	struct ibv_recv_wr receives[LIST];
};

/* Signalled sends and their receives, of one entry each. Bit i of `split` gives number i two. */
static void prepare(struct rig *rig, struct lists *lists, unsigned split)
{
	memset(rig->buffer + TARGET, 0, LIST * CELL);
	for (int i = 0; i < LIST; i++) {
		int entries = 1 + (split >> i & 1), length = CELL / entries;
		bool last = i + 1 == LIST;

		memset(rig->buffer + i * CELL, 1 + i + split, CELL);
		for (int j = 0; j < entries; j++) {
			lists->from[i][j] = piece(rig, i * CELL + j * length, length);
			lists->into[i][j] = piece(rig, TARGET + i * CELL + j * length, length);
		}
		lists->sends[i] = (struct ibv_send_wr){
			i, last ? NULL : &lists->sends[i + 1], lists->from[i], entries,
			IBV_WR_SEND, IBV_SEND_SIGNALED,
		};
		lists->receives[i] = (struct ibv_recv_wr){
			i, last ? NULL : &lists->receives[i + 1], lists->into[i], entries,
		};
	}
}

/* Polls in batches for the ids whose bits are set, which must come in order. */
static void collect(struct ibv_cq *cq, unsigned ids)
{
	struct ibv_wc wc[LIST];

	while (ids) {
		int count = ibv_poll_cq(cq, LIST, wc);

		CHECK(count >= 0);
		for (int i = 0; i < count; i++, ids &= ids - 1)
			CHECK(ids && !wc[i].status && wc[i].wr_id == __builtin_ctz(ids));
		sched_yield();
	}
}

static void on_a_pair(void (*run)(struct rig *, struct pair))
{
	struct rig rig = open_rig();
	struct ibv_cq *sent = create_cq(&rig), *received = create_cq(&rig);
	struct pair pair = connect_pair(&rig, qp_attributes(&rig, IBV_QPT_RC, sent, received));

	run(&rig, pair);
	destroy_pair(pair);
	CHECK(!ibv_destroy_cq(sent) && !ibv_destroy_cq(received));
	close_rig(&rig);
}

static void mixed(struct rig *rig, struct pair pair)
{
	const unsigned all = (1 << LIST) - 1, patterns[] = { 0, 0x01, 0x38, 0x55, all };
	struct ibv_send_wr *bad_send;
	struct ibv_recv_wr *bad_receive;
	struct lists lists;

	for (size_t n = 0; n < COUNT(patterns) * COUNT(patterns); n++) {
		unsigned inlined = patterns[n / COUNT(patterns)], silent = n * 37 & all >> 1;

		prepare(rig, &lists, patterns[n % COUNT(patterns)]);
		for (int i = 0; i < LIST; i++)
			lists.sends[i].send_flags = (inlined >> i & 1 ? IBV_SEND_INLINE : 0) |
						    (silent >> i & 1 ? 0 : IBV_SEND_SIGNALED);
		CHECK(!ibv_post_recv(pair.to, lists.receives, &bad_receive));
		CHECK(!ibv_post_send(pair.from, lists.sends, &bad_send));
		collect(pair.from->send_cq, all & ~silent);
		collect(pair.to->recv_cq, all);
		CHECK(!memcmp(rig->buffer, rig->buffer + TARGET, LIST * CELL));
	}
	for (int spoilt = 0; spoilt < LIST; spoilt++) {
		prepare(rig, &lists, 0);
		lists.sends[spoilt].sg_list = lists.receives[spoilt].sg_list = NULL;
		CHECK(ibv_post_recv(pair.to, lists.receives, &bad_receive) == EINVAL);
		CHECK(ibv_post_send(pair.from, lists.sends, &bad_send) == EINVAL);
		CHECK(bad_receive == &lists.receives[spoilt] && bad_send == &lists.sends[spoilt]);
		collect(pair.from->send_cq, (1 << spoilt) - 1);
		collect(pair.to->recv_cq, (1 << spoilt) - 1);
	}
}

void test_lists(void)
{
	on_a_pair(mixed);
}

/* Shows up in a trace of system calls. */
static void mark(const char *name)
{
	CHECK(access(name, F_OK) < 0);
}

static void marked(struct rig *rig, struct pair pair)
{
	struct ibv_send_wr *bad_send;
	struct ibv_recv_wr *bad_receive;
	struct lists lists;

	prepare(rig, &lists, 0);
	mark("mark:receives");
	CHECK(!ibv_post_recv(pair.to, lists.receives, &bad_receive));
	mark("mark:send");
	lists.sends[0].next = NULL;
	CHECK(!ibv_post_send(pair.from, lists.sends, &bad_send));
	mark("mark:batch");
	CHECK(!ibv_post_send(pair.from, lists.sends + 1, &bad_send));
	mark("mark:polls");
	collect(pair.from->send_cq, (1 << LIST) - 1);
	collect(pair.to->recv_cq, (1 << LIST) - 1);
	mark("mark:arm");
	CHECK(!ibv_req_notify_cq(pair.from->send_cq, 0));
	mark("mark:end");
}

void test_marked_calls(void)
{
	on_a_pair(marked);
}
