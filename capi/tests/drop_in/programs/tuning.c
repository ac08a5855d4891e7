/* What mlx5 has beyond the basic verbs: moderation, the clock, ECE, rate limits and the port's speed. */
#define _GNU_SOURCE
#include "common.h"

#include <dlfcn.h>
#include <poll.h>
#include <sched.h>
#include <time.h>

enum { MELLANOX = 0x15b3, ECE_VERSION_1 = 1 << 28 };

static void write_something(struct rig *rig, struct ibv_qp *qp)
{
	post(qp, (struct ibv_send_wr){ .opcode = IBV_WR_RDMA_WRITE, .wr.rdma = { (uintptr_t)rig->buffer + 64, rig->mr->rkey } },
	     piece(rig, 0, 8));
}

static uint64_t nanoseconds(clockid_t clock)
{
	struct timespec now;
	CHECK(!clock_gettime(clock, &now));
	return now.tv_sec * 1000000000ull + now.tv_nsec;
}

/* However slow the machine, an event can't come before its count or its period. */
void test_moderation(void)
{
	enum { PERIOD_US = 4000 };
	struct rig rig = open_rig();
	struct ibv_device_attr_ex device;
	CHECK(!ibv_query_device_ex(rig.context, NULL, &device) && device.cq_mod_caps.max_cq_period >= PERIOD_US);
	struct ibv_comp_channel *channel = ibv_create_comp_channel(rig.context);
	struct ibv_cq *cq = ibv_create_cq(rig.context, DEPTH, NULL, channel, 0), *woken;
	struct pair pair = connect_pair(&rig, qp_attributes(&rig, IBV_QPT_RC, cq, cq));
	CHECK(!ibv_modify_cq(cq, &(struct ibv_modify_cq_attr){ IBV_CQ_ATTR_MODERATE, { 3, PERIOD_US } }));
	for (int writes = 1; writes <= 3; writes++) {
		void *cq_context;
		uint64_t start = nanoseconds(CLOCK_MONOTONIC);
		CHECK(!ibv_req_notify_cq(cq, 0));
		for (int i = 0; i < writes; i++)
			write_something(&rig, pair.from);
		CHECK(!ibv_get_cq_event(channel, &woken, &cq_context));
		CHECK(writes == 3 || nanoseconds(CLOCK_MONOTONIC) - start >= PERIOD_US * 1000);
		ibv_ack_cq_events(cq, 1);
		for (int i = 0; i < writes; i++)
			expect(cq, 0, IBV_WC_RDMA_WRITE);
	}
	CHECK(!ibv_close_device(rig.context));
	free(rig.buffer);
}

static uint64_t cycles(struct rig *rig)
{
	struct ibv_values_ex values = { IBV_VALUES_MASK_RAW_CLOCK };
	CHECK(!ibv_query_rt_values_ex(rig->context, &values) && values.comp_mask == IBV_VALUES_MASK_RAW_CLOCK);
	return values.raw_clock.tv_nsec;
}

void test_clock(void)
{
	/* The two clocks were matched when the device was opened, and may have drifted since. */
	const uint64_t drift = 60 * 1000000000ull;
	struct rig rig = open_rig();
	struct ibv_cq_ex *cq = ibv_create_cq_ex(rig.context, &(struct ibv_cq_init_attr_ex){ .cqe = DEPTH,
		.wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK });
	CHECK(cq);
	struct pair pair = connect_pair(&rig, qp_attributes(&rig, IBV_QPT_RC, ibv_cq_ex_to_cq(cq), ibv_cq_ex_to_cq(cq)));

	/* The clock runs while nothing else happens. */
	uint64_t first = cycles(&rig);
	poll(NULL, 0, 2);
	uint64_t before = cycles(&rig), earliest = nanoseconds(CLOCK_REALTIME) - drift;
	CHECK(before > first);

	write_something(&rig, pair.from);
	while (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){}))
		sched_yield();
	uint64_t stamp = ibv_wc_read_completion_ts(cq), time_of_day = ibv_wc_read_completion_wallclock_ns(cq);
	ibv_end_poll(cq);
	CHECK(before <= stamp && stamp <= cycles(&rig));
	CHECK(earliest <= time_of_day && time_of_day <= nanoseconds(CLOCK_REALTIME) + drift);
	CHECK(!ibv_close_device(rig.context));
	free(rig.buffer);
}

static uint32_t ece_options(struct ibv_qp *qp)
{
	struct ibv_ece ece;
	CHECK(!ibv_query_ece(qp, &ece) && ece.vendor_id == MELLANOX);
	return ece.options;
}

/* The next transition offers the options, and the adapter keeps those that it has. */
void test_ece(void)
{
	struct rig rig = open_rig();
	struct ibv_cq *cq = create_cq(&rig);
	struct ibv_qp_init_attr_ex attr = qp_attributes(&rig, IBV_QPT_RC, cq, cq);
	struct ibv_qp *qp = ibv_create_qp_ex(rig.context, &attr);
	CHECK(qp && ece_options(qp) == ECE_VERSION_1);
	CHECK(ibv_set_ece(qp, &(struct ibv_ece){ 0x1234, ECE_VERSION_1 }) == EINVAL);
	CHECK(!ibv_set_ece(qp, &(struct ibv_ece){ MELLANOX, ECE_VERSION_1 | 0xf0 }) && ece_options(qp) == 0);
	connect_qp(&rig, qp, qp->qp_num);
	CHECK(ece_options(qp) == ECE_VERSION_1);
	write_something(&rig, qp);
	expect(cq, 0, IBV_WC_RDMA_WRITE);
	CHECK(!ibv_close_device(rig.context));
	free(rig.buffer);
}

/* Linux 6.12 paces raw packet QPs only, and so does the emulator. The log shows what it was asked. */
void test_rate_limit(void)
{
	struct rig rig = open_rig();
	struct ibv_cq *cq = create_cq(&rig);
	struct pair pair = connect_pair(&rig, qp_attributes(&rig, IBV_QPT_RC, cq, cq));
	CHECK(ibv_modify_qp_rate_limit(pair.from, &(struct ibv_qp_rate_limit_attr){ .rate_limit = 123456 }) == EINVAL);
	CHECK(ibv_modify_qp(pair.from, &(struct ibv_qp_attr){ .rate_limit = 654321 }, IBV_QP_RATE_LIMIT) == EINVAL);
	write_something(&rig, pair.from);
	expect(cq, 0, IBV_WC_RDMA_WRITE);
	CHECK(!ibv_close_device(rig.context));
	free(rig.buffer);
}

void test_port_speed(void)
{
	int (*query_port_speed)(struct ibv_context *, uint32_t, uint64_t *) = dlsym(RTLD_DEFAULT, "ibv_query_port_speed");
	struct rig rig = open_rig();
	uint64_t speed;
	int status = query_port_speed(rig.context, PORT, &speed);
	printf("%ld\n", status ? -status : (long)speed);
	close_rig(&rig);
}
