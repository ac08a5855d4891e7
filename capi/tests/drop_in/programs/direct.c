/* mlx5's direct verbs: this file writes WQEs, rings doorbells and reads CQEs itself. */
#include "common.h"

#include <dirent.h>
#include <fcntl.h>
#include <infiniband/mlx5dv.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

struct direct_cq {
	struct ibv_cq *cq;
	struct mlx5dv_cq dv;
	uint32_t consumed, events;
};

struct direct_qp {
	struct ibv_qp *qp;
	struct mlx5dv_qp dv;
	uint16_t blocks, receives;
};

static struct direct_cq direct_cq(struct rig *rig, uint16_t size, struct ibv_comp_channel *channel)
{
	struct ibv_cq_init_attr_ex attr = { .cqe = 15, .channel = channel };
	struct mlx5dv_cq_init_attr own = { MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE, .cqe_size = size };
	struct direct_cq cq = { ibv_cq_ex_to_cq(mlx5dv_create_cq(rig->context, &attr, &own)) };
	CHECK(cq.cq && !mlx5dv_init_obj(&(struct mlx5dv_obj){ .cq = { cq.cq, &cq.dv } }, MLX5DV_OBJ_CQ));
	CHECK(cq.dv.cqe_cnt == 16 && cq.dv.cqe_size == size);
	return cq;
}

static struct direct_qp direct_qp(struct ibv_qp *qp)
{
	struct direct_qp direct = { qp, .dv.uar_mmap_offset = -1 };
	CHECK(!mlx5dv_init_obj(&(struct mlx5dv_obj){ .qp = { qp, &direct.dv } }, MLX5DV_OBJ_QP));
	CHECK(direct.dv.sq.stride == MLX5_SEND_WQE_BB && direct.dv.sq.wqe_cnt >= DEPTH);
	CHECK(direct.dv.uar_mmap_offset == -1);
	return direct;
}

static void set_data(struct mlx5_wqe_data_seg *segment, struct ibv_sge data)
{
	mlx5dv_set_data_seg(segment, data.length, data.lkey, data.addr);
}

/* A signalled send. With `to`, it is a datagram, and takes two blocks. */
static void direct_send(struct direct_qp *qp, const struct mlx5_wqe_av *to, struct ibv_sge data)
{
	uint64_t wqe[16] = {};
	int units = to ? 5 : 2, blocks = (units + 3) / 4;
	mlx5dv_set_ctrl_seg((void *)wqe, qp->blocks, MLX5_OPCODE_SEND, 0, qp->qp->qp_num,
			    MLX5_WQE_CTRL_CQ_UPDATE, units, 0, 0);
	if (to)
		memcpy(wqe + 2, to, sizeof(*to));
	set_data((void *)(wqe + 2 * (units - 1)), data);
	for (int i = 0; i < blocks; i++)
		memcpy(qp->dv.sq.buf + qp->blocks++ % qp->dv.sq.wqe_cnt * 64, wqe + 8 * i, 64);
	__sync_synchronize();
	qp->dv.dbrec[MLX5_SND_DBR] = htobe32(qp->blocks);
	__sync_synchronize();
	volatile uint64_t *doorbell = qp->dv.bf.reg;
	for (int i = 0; i < (qp->dv.bf.size ? 8 * blocks : 1); i++)
		doorbell[i] = wqe[i];
	__sync_synchronize();
}

static void direct_receive(struct direct_qp *qp, struct ibv_sge into)
{
	CHECK(qp->dv.rq.stride == sizeof(struct mlx5_wqe_data_seg));
	set_data(qp->dv.rq.buf + qp->receives++ % qp->dv.rq.wqe_cnt * qp->dv.rq.stride, into);
	__sync_synchronize();
	qp->dv.dbrec[MLX5_RCV_DBR] = htobe32(qp->receives);
}

/* Waits for the next CQE, which must be of this kind and QP. */
static struct mlx5_cqe64 *direct_expect(struct direct_cq *cq, int kind, struct direct_qp *qp)
{
	void *end = cq->dv.buf + (cq->consumed % cq->dv.cqe_cnt + 1) * cq->dv.cqe_size;
	struct mlx5_cqe64 *cqe = end - sizeof(*cqe);
	for (;; sched_yield()) {
		uint8_t op_own = __atomic_load_n(&cqe->op_own, __ATOMIC_ACQUIRE);
		if (op_own >> 4 != MLX5_CQE_INVALID && (op_own & 1) == !!(cq->consumed & cq->dv.cqe_cnt))
			break;
	}
	cq->dv.dbrec[0] = htobe32(++cq->consumed);
	CHECK(mlx5dv_get_cqe_opcode(cqe) == kind);
	CHECK((be32toh(cqe->sop_drop_qpn) & 0xffffff) == qp->qp->qp_num);
	return cqe;
}

static void direct_arm(struct direct_cq *cq)
{
	uint32_t request = (cq->events & 3) << 28 | MLX5_CQ_DB_REQ_NOT | cq->consumed;
	cq->dv.dbrec[1] = htobe32(request);
	__sync_synchronize();
	*(volatile uint64_t *)(cq->dv.cq_uar + MLX5_CQ_DOORBELL) =
		htobe64((uint64_t)request << 32 | cq->dv.cqn);
}

static void queries(struct rig *rig)
{
	CHECK(mlx5dv_is_supported(rig->context->device));
	struct ibv_context *second = mlx5dv_open_device(rig->context->device, NULL);
	CHECK(second && !ibv_close_device(second));

	/* Members that weren't asked for may lie beyond an older program's structure. */
	struct mlx5dv_context device;
	memset(&device, 0xaa, sizeof(device));
	device.comp_mask = MLX5DV_CONTEXT_MASK_SWP | 1ul << 60;
	CHECK(!mlx5dv_query_device(rig->context, &device) && device.version == 0);
	CHECK(device.comp_mask == MLX5DV_CONTEXT_MASK_SWP && !device.sw_parsing_caps.supported_qpts);
	CHECK(device.cqe_comp_caps.max_num == 0xaaaaaaaa && device.dc_odp_caps == 0xaaaaaaaa);

	struct mlx5dv_port port = { .flags = -1 };
	CHECK(!mlx5dv_query_port(rig->context, PORT, &port) && port.flags == 0);
	CHECK(mlx5dv_query_port(rig->context, 99, &port) == EINVAL);

	struct mlx5dv_clock_info clock;
	CHECK(!mlx5dv_get_clock_info(rig->context, &clock) && clock.mult && clock.mask);
	CHECK(mlx5dv_ts_to_ns(&clock, clock.last_cycles + 1000) > clock.nsec);

	struct ibv_pd *other = ibv_alloc_pd(rig->context);
	struct mlx5dv_pd pds[2];
	CHECK(!mlx5dv_init_obj(&(struct mlx5dv_obj){ .pd = { rig->pd, pds } }, MLX5DV_OBJ_PD));
	CHECK(!mlx5dv_init_obj(&(struct mlx5dv_obj){ .pd = { other, pds + 1 } }, MLX5DV_OBJ_PD));
	CHECK(pds[0].pdn != pds[1].pdn && !ibv_dealloc_pd(other));
	CHECK(mlx5dv_init_obj(&(struct mlx5dv_obj){}, 0) == EINVAL);
}

static void bad_options(struct rig *rig)
{
	struct mlx5dv_cq_init_attr cqs[] = {
		{ .comp_mask = 1 << 20 },
		{ MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE, .cqe_size = 96 },
		{ MLX5DV_CQ_INIT_ATTR_MASK_COMPRESSED_CQE, MLX5DV_CQE_RES_FORMAT_HASH },
		{ MLX5DV_CQ_INIT_ATTR_MASK_FLAGS, .flags = MLX5DV_CQ_INIT_ATTR_FLAGS_CQE_PAD },
	};
	for (size_t i = 0; i < COUNT(cqs); i++)
		CHECK(!mlx5dv_create_cq(rig->context, &(struct ibv_cq_init_attr_ex){ 1 }, &cqs[i]) &&
		      errno == EINVAL);

	struct ibv_cq *cq = create_cq(rig);
	struct ibv_qp_init_attr_ex attr = qp_attributes(rig, IBV_QPT_RC, cq, cq);
	struct mlx5dv_qp_init_attr qps[] = {
		{ .comp_mask = 1 << 20 },
		{ MLX5DV_QP_INIT_ATTR_MASK_DC },
		{ MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS, 1 << 20 },
		{ MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS,
		  MLX5DV_QP_CREATE_ALLOW_SCATTER_TO_CQE | MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE },
	};
	for (size_t i = 0; i < COUNT(qps); i++)
		CHECK(!mlx5dv_create_qp(rig->context, &attr, &qps[i]) && errno == EINVAL);
	CHECK(!ibv_destroy_cq(cq));
}

/* A QP that is connected to itself. */
static struct direct_qp looped(struct rig *rig, struct ibv_qp_init_attr_ex attr, uint32_t flags)
{
	struct mlx5dv_qp_init_attr own = { MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS, flags };
	attr.cap.max_recv_sge = 1;
	struct ibv_qp *qp = mlx5dv_create_qp(rig->context, &attr, &own);
	CHECK(qp);
	connect_qp(rig, qp, qp->qp_num);
	return direct_qp(qp);
}

/* Every ring wraps, and each message is delivered inside its 128-byte CQE. */
static void through_a_shared_queue(struct rig *rig)
{
	struct direct_cq sent = direct_cq(rig, 64, NULL), received = direct_cq(rig, 128, NULL);
	struct ibv_qp_init_attr_ex attr = qp_attributes(rig, IBV_QPT_RC, sent.cq, received.cq);
	struct mlx5dv_srq srq = { .comp_mask = MLX5DV_SRQ_MASK_SRQN };
	CHECK(attr.srq = ibv_create_srq(rig->pd, &(struct ibv_srq_init_attr){ .attr = { 7, 1 } }));
	CHECK(!mlx5dv_init_obj(&(struct mlx5dv_obj){ .srq = { attr.srq, &srq } }, MLX5DV_OBJ_SRQ));
	CHECK(srq.head == 0 && srq.tail == 7 && srq.stride == 32 && srq.comp_mask);
	struct direct_qp qp = looped(rig, attr, MLX5DV_QP_CREATE_ALLOW_SCATTER_TO_CQE);

	for (uint32_t i = 0; i < qp.dv.sq.wqe_cnt + 2; i++) {
		struct mlx5_wqe_srq_next_seg *wqe = srq.buf + i % 8 * srq.stride;
		wqe->next_wqe_index = htobe16((i + 1) % 8);
		set_data((void *)(wqe + 1), piece(rig, 1024, 64));
		__sync_synchronize();
		*srq.dbrec = htobe32(i + 1);
		memset(rig->buffer, i, 64);
		direct_send(&qp, NULL, piece(rig, 0, 64));
		CHECK(be16toh(direct_expect(&sent, MLX5_CQE_REQ, &qp)->wqe_counter) == i);
		struct mlx5_cqe64 *cqe = direct_expect(&received, MLX5_CQE_RESP_SEND, &qp);
		CHECK(cqe->op_own & MLX5_INLINE_SCATTER_64 && !memcmp(cqe - 1, rig->buffer, 64));
		CHECK(be16toh(cqe->wqe_counter) == i % 8);
	}
	/* The library leaves alone a CQ that it has handed over. */
	CHECK(!ibv_destroy_qp(qp.qp) && be32toh(sent.dv.dbrec[0]) == sent.consumed);
	CHECK(!ibv_destroy_srq(attr.srq) && !ibv_destroy_cq(sent.cq) && !ibv_destroy_cq(received.cq));
}

/* Sends the four bytes of `data` as a datagram, and returns what arrived. */
static uint32_t datagram(struct rig *rig, struct ibv_sge data)
{
	struct direct_cq sent = direct_cq(rig, 64, NULL), received = direct_cq(rig, 64, NULL);
	struct direct_qp qp = looped(rig, qp_attributes(rig, IBV_QPT_UD, sent.cq, received.cq), 0);
	struct mlx5dv_ah ah;
	struct mlx5dv_obj objects = { .ah = { ibv_create_ah(rig->pd, &rig->path), &ah } };
	CHECK(objects.ah.in && !mlx5dv_init_obj(&objects, MLX5DV_OBJ_AH));
	struct mlx5_wqe_av to = *ah.av;
	to.key.qkey.qkey = htobe32(QKEY);
	to.dqp_dct = htobe32(qp.qp->qp_num | MLX5_EXTENDED_UD_AV);

	direct_receive(&qp, piece(rig, 1024, GRH + 4));
	direct_send(&qp, &to, data);
	direct_expect(&sent, MLX5_CQE_REQ, &qp);
	CHECK(be32toh(direct_expect(&received, MLX5_CQE_RESP_SEND, &qp)->byte_cnt) == GRH + 4);
	CHECK(!ibv_destroy_qp(qp.qp) && !ibv_destroy_cq(sent.cq) && !ibv_destroy_cq(received.cq));
	CHECK(!ibv_destroy_ah(objects.ah.in));
	return *(uint32_t *)(rig->buffer + 1024 + GRH);
}

/*
 * Two CQs are armed through one register, back to back, and a third never is. In each round the QP
 * starts afresh, so its doorbell record goes through the same values.
 */
static void events(struct rig *rig, int rounds, void (*before_round)(void))
{
	struct ibv_comp_channel *channel = ibv_create_comp_channel(rig->context);
	struct direct_cq cqs[3];
	for (size_t i = 0; i < COUNT(cqs); i++)
		cqs[i] = direct_cq(rig, 64, channel);
	struct direct_qp qps[] = {
		looped(rig, qp_attributes(rig, IBV_QPT_RC, cqs[0].cq, cqs[1].cq),
		       MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE),
		looped(rig, qp_attributes(rig, IBV_QPT_UC, cqs[2].cq, cqs[2].cq), 0),
	};
	direct_send(&qps[1], NULL, piece(rig, 0, 8));
	direct_expect(&cqs[2], MLX5_CQE_REQ, &qps[1]);

	for (int round = 1; round <= rounds; round++) {
		if (before_round)
			before_round();
		direct_arm(&cqs[0]);
		direct_arm(&cqs[1]);
		rig->buffer[0] = round;
		direct_receive(qps, piece(rig, 1024, 8));
		direct_send(qps, NULL, piece(rig, 0, 8));
		while (cqs[0].events + cqs[1].events < 2 * round) {
			struct ibv_cq *cq;
			void *context;
			CHECK(!ibv_get_cq_event(channel, &cq, &context) && cq != cqs[2].cq);
			CHECK(++cqs[cq == cqs[1].cq].events == round);
			ibv_ack_cq_events(cq, 1);
		}
		direct_expect(&cqs[0], MLX5_CQE_REQ, qps);
		direct_expect(&cqs[1], MLX5_CQE_RESP_SEND, qps);
		CHECK(rig->buffer[1024] == round);
		CHECK(!ibv_modify_qp(qps->qp, &(struct ibv_qp_attr){ IBV_QPS_RESET }, IBV_QP_STATE));
		connect_qp(rig, qps->qp, qps->qp->qp_num);
		qps[0] = direct_qp(qps->qp);
	}
	CHECK(poll(&(struct pollfd){ channel->fd, POLLIN }, 1, 0) == 0);
	CHECK(!ibv_destroy_qp(qps[0].qp) && !ibv_destroy_qp(qps[1].qp));
	for (size_t i = 0; i < COUNT(cqs); i++)
		CHECK(!ibv_destroy_cq(cqs[i].cq));
	CHECK(!ibv_destroy_comp_channel(channel));
}

void test_direct(void)
{
	struct rig rig = open_rig();
	queries(&rig);
	bad_options(&rig);
	through_a_shared_queue(&rig);
	*(uint32_t *)rig.buffer = 0xfeedf00d;
	CHECK(datagram(&rig, piece(&rig, 0, 4)) == 0xfeedf00d);
	events(&rig, 6, NULL);
	close_rig(&rig);
}

void test_direct_memory(void)
{
	struct rig rig = open_rig();
	struct mlx5dv_dm dm = {};
	struct ibv_dm *memory = ibv_alloc_dm(rig.context, &(struct ibv_alloc_dm_attr){ 64 });
	CHECK(memory && !mlx5dv_init_obj(&(struct mlx5dv_obj){ .dm = { memory, &dm } }, MLX5DV_OBJ_DM));
	struct ibv_mr *mr = ibv_reg_dm_mr(rig.pd, memory, 0, 64, IBV_ACCESS_ZERO_BASED);
	CHECK(mr && dm.length == 64);
	((volatile uint32_t *)dm.buf)[1] = 0xcafef00d;
	CHECK(datagram(&rig, (struct ibv_sge){ 4, 4, mr->lkey }) == 0xcafef00d);
	CHECK(!ibv_dereg_mr(mr) && !ibv_free_dm(memory));
	close_rig(&rig);
}

void test_not_direct(void)
{
	struct rig rig = open_rig();
	struct mlx5dv_pd pd;
	CHECK(!mlx5dv_is_supported(rig.context->device));
	CHECK(!mlx5dv_open_device(rig.context->device, NULL) && errno == EOPNOTSUPP);
	CHECK(mlx5dv_query_device(rig.context, &(struct mlx5dv_context){}) == EOPNOTSUPP);
	CHECK(mlx5dv_init_obj(&(struct mlx5dv_obj){ .pd = { rig.pd, &pd } }, MLX5DV_OBJ_PD) == EOPNOTSUPP);
	close_rig(&rig);
}

/* The nanoseconds for which the other threads have run, or 0 if one of them wants to run. */
static uint64_t others_run_time(void)
{
	uint64_t total = 1, each;
	DIR *threads = opendir("/proc/self/task");
	for (struct dirent *thread; total && (thread = readdir(threads));) {
		char path[300], state;
		if (!atoi(thread->d_name) || atoi(thread->d_name) == getpid())
			continue;
		snprintf(path, sizeof(path), "/proc/self/task/%s/stat", thread->d_name);
		FILE *stat = fopen(path, "r");
		CHECK(stat && fscanf(stat, "%*d %*s %c", &state) == 1 && !fclose(stat));
		/* The clock of a thread, as pthread_getcpuclockid makes it. */
		struct timespec time;
		CHECK(!clock_gettime(~atoi(thread->d_name) * 8 + 6, &time));
		each = time.tv_sec * 1000000000ul + time.tv_nsec;
		total = state == 'S' ? total + each : 0;
	}
	closedir(threads);
	return total;
}

/* A thread that polls never gets through ten of its longest pauses without running. */
static void wait_until_no_thread_runs(void)
{
	for (int attempt = 0; attempt < 600; attempt++) {
		uint64_t before = others_run_time();
		usleep(100 * 1000);
		if (before && others_run_time() == before)
			return;
	}
	CHECK(!"the emulator goes idle");
}

void test_direct_idle(void)
{
	if (syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY) < 0 && syscall(SYS_userfaultfd, 0) < 0) {
		puts("skipped: this process may have no userfaultfd, so the emulator polls");
		return;
	}
	struct rig rig = open_rig();
	events(&rig, 3, wait_until_no_thread_runs);
	close_rig(&rig);
}
