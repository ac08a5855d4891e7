/* How verbs fail. The stock library passes these too, but for the refusals. */
#include "common.h"

#include <fcntl.h>
#include <infiniband/efadv.h>
#include <infiniband/mlx5dv.h>
#include <sched.h>

static bool is_rxe(struct rig *rig)
{
	return !strncmp(rig->context->device->name, "rxe", 3);
}

static void queries(struct rig *rig)
{
	union ibv_gid gid;
	struct ibv_gid_entry entry;
	struct ibv_port_attr port;
	__be16 pkey;
	CHECK(ibv_query_port(rig->context, 99, &port) == EINVAL);
	CHECK(ibv_query_gid(rig->context, PORT, 1 << 20, &gid) == -1);
	CHECK(ibv_query_pkey(rig->context, PORT, 1 << 20, &pkey) == -1);
	CHECK(ibv_query_gid_table(rig->context, &entry, 0, 0) == -EINVAL);
	CHECK(!ibv_query_pkey(rig->context, PORT, 0, &pkey) && pkey == 0xffff);
	CHECK(ibv_get_pkey_index(rig->context, PORT, pkey) == 0);
	CHECK(ibv_get_pkey_index(rig->context, PORT, 0x1234) == -1);

	/* The exported function serves programs whose structure ends before this field. */
	memset(&port, 0xaa, sizeof(port));
	CHECK(!(ibv_query_port)(rig->context, PORT, (void *)&port));
	CHECK(port.state == IBV_PORT_ACTIVE && port.port_cap_flags2 == 0xaaaa);

	int empty = port.gid_tbl_len - 1;
	if (port.link_layer == IBV_LINK_LAYER_ETHERNET)
		CHECK(ibv_query_gid_ex(rig->context, PORT, empty, &entry, 0) == ENODATA);
	CHECK(!ibv_query_gid(rig->context, PORT, empty, &gid) && !gid.global.interface_id);
}

static void constructors(struct rig *rig, struct ibv_cq *cq)
{
	CHECK(!ibv_create_cq(rig->context, rig->device.max_cqe + 1, NULL, NULL, 0) && errno == EINVAL);
	CHECK(!ibv_create_cq(rig->context, -1, NULL, NULL, 0) && errno == EINVAL);
	CHECK(!ibv_create_cq(rig->context, 1, NULL, NULL, 1 << 20) && errno == EINVAL);
	CHECK(!ibv_reg_mr(rig->pd, rig->buffer, 8, IBV_ACCESS_REMOTE_WRITE) && errno == EINVAL);
	struct ibv_qp_init_attr_ex attr = qp_attributes(rig, IBV_QPT_RC, cq, cq);
	attr.cap.max_send_wr = UINT32_MAX;
	CHECK(!ibv_create_qp_ex(rig->context, &attr) && errno == EINVAL);
}

/* The fifth request has too many entries: four are posted, and the queue still works. */
static void bad_request_in_a_list(struct rig *rig, struct pair pair)
{
	struct ibv_sge data[200];
	struct ibv_send_wr list[6], *bad;
	for (size_t i = 0; i < COUNT(data); i++)
		data[i] = piece(rig, i, 1);
	for (int i = 0; i < 6; i++)
		list[i] = (struct ibv_send_wr){
			.wr_id = i,
			.next = i < 5 ? &list[i + 1] : NULL,
			.sg_list = data,
			.num_sge = i == 4 ? COUNT(data) : 1,
			.opcode = IBV_WR_RDMA_WRITE,
			.send_flags = IBV_SEND_SIGNALED,
			.wr.rdma = { (uintptr_t)rig->buffer + 512, rig->mr->rkey },
		};
	CHECK(ibv_post_send(pair.from, list, &bad) > 0 && bad == &list[4]);
	CHECK(!ibv_post_send(pair.from, &list[5], &bad));
	for (int i = 0; i < 6; i++)
		if (i != 4)
			expect(pair.from->send_cq, i, IBV_WC_RDMA_WRITE);
}

static void full_queue_and_reset(struct rig *rig, struct ibv_qp *qp)
{
	struct ibv_sge into = piece(rig, 0, 8);
	struct ibv_recv_wr receive = { .sg_list = &into, .num_sge = 1 }, *bad;
	int status;
	while (!(status = ibv_post_recv(qp, &receive, &bad)))
		receive.wr_id++;
	CHECK(status == ENOMEM && bad == &receive && receive.wr_id >= DEPTH);

	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT };
	CHECK(ibv_modify_qp(qp, &attr, IBV_QP_STATE) == EINVAL && qp->state == IBV_QPS_RTS);
	attr.qp_state = IBV_QPS_RESET;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE) && qp->state == IBV_QPS_RESET);
	if (is_rxe(rig))
		CHECK(ibv_post_recv(qp, &receive, &bad) == EINVAL);
}

static void failed_completion(struct rig *rig, struct ibv_qp *qp)
{
	struct ibv_wc wc;
	struct ibv_sge data = piece(rig, 0, 8);
	data.lkey ^= 0xff;
	post(qp, (struct ibv_send_wr){ .wr_id = 5, .opcode = IBV_WR_SEND }, data);
	while (!ibv_poll_cq(qp->send_cq, 1, &wc))
		sched_yield();
	CHECK(wc.wr_id == 5 && wc.qp_num == qp->qp_num);
	CHECK(wc.status == IBV_WC_LOC_PROT_ERR || wc.status == IBV_WC_LOC_QP_OP_ERR);
}

/* Programs drain a failed QP by posting once more, and waiting for that to be flushed. */
static void drain(struct rig *rig, struct ibv_qp *qp)
{
	struct ibv_wc wc;
	CHECK(!ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE));
	post(qp, (struct ibv_send_wr){ .wr_id = 6, .opcode = IBV_WR_SEND }, piece(rig, 0, 8));
	post_receive(qp, 6, piece(rig, 0, 8));
	for (int flushed = 0; flushed < 2; flushed++) {
		while (!ibv_poll_cq(qp->send_cq, 1, &wc))
			sched_yield();
		CHECK(wc.wr_id == 6 && wc.status == IBV_WC_WR_FLUSH_ERR);
	}
}

/* A failed destruction leaves the object whole. */
static void multicast(struct rig *rig, struct ibv_cq *cq)
{
	const union ibv_gid group = { .raw = { 0xff, 0x12, [15] = 1 } };
	struct pair pair = connect_pair(rig, qp_attributes(rig, IBV_QPT_UD, cq, cq));
	CHECK(!ibv_attach_mcast(pair.to, &group, 0xc001));
	CHECK(ibv_destroy_qp(pair.to) == EBUSY);
	CHECK(!ibv_detach_mcast(pair.to, &group, 0xc001));
	destroy_pair(pair);
}

void test_conventions(void)
{
	struct rig rig = open_rig();
	struct ibv_cq *cq = create_cq(&rig);
	struct pair pair = connect_pair(&rig, qp_attributes(&rig, IBV_QPT_RC, cq, cq));
	queries(&rig);
	constructors(&rig, cq);
	CHECK(!ibv_qp_to_qp_ex(pair.from));
	CHECK(ibv_dealloc_pd(rig.pd) == EBUSY && ibv_destroy_cq(cq) == EBUSY);
	bad_request_in_a_list(&rig, pair);
	full_queue_and_reset(&rig, pair.to);
	failed_completion(&rig, pair.from);
	/* rxe has no receive doorbell, and its multicast depends on the kernel. */
	if (!is_rxe(&rig)) {
		drain(&rig, pair.from);
		multicast(&rig, cq);
	}

	/* Closing a context takes what is left on it along. */
	int async_fd = rig.context->async_fd;
	CHECK(!ibv_close_device(rig.context));
	CHECK(fcntl(async_fd, F_GETFD) == -1);
	free(rig.buffer);
}

void test_refusals(void)
{
	struct rig rig = open_rig();
	struct ibv_cq *cq = create_cq(&rig);
	struct ibv_qp_init_attr_ex raw = qp_attributes(&rig, IBV_QPT_RAW_PACKET, cq, cq);
	struct mlx5dv_context_attr devx = { .flags = MLX5DV_CONTEXT_FLAGS_DEVX };
	struct efadv_device_attr efa;
	CHECK(!ibv_create_qp_ex(rig.context, &raw) && errno == EOPNOTSUPP);
	CHECK(!ibv_create_counters(rig.context, &(struct ibv_counters_init_attr){}) && errno == EOPNOTSUPP);
	CHECK(!mlx5dv_open_device(rig.context->device, &devx) && errno == EOPNOTSUPP);
	CHECK(!mlx5dv_devx_alloc_uar(rig.context, 0) && errno == EOPNOTSUPP);
	CHECK(efadv_query_device(rig.context, &efa, sizeof(efa)) == EOPNOTSUPP);

	/* The stock library crashes on these. */
	CHECK(!ibv_open_device(NULL) && errno == EINVAL);
	CHECK(!ibv_create_qp(rig.pd, NULL) && errno == EINVAL);
	CHECK(ibv_destroy_qp(NULL) == EINVAL && ibv_close_device(NULL) == -1);

	CHECK(!ibv_create_cq(rig.context, rig.device.max_cqe + 1, NULL, NULL, 0));
	CHECK(!ibv_destroy_cq(cq));
	close_rig(&rig);
}
