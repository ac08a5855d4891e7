/* The device, and pairs of QPs with random capabilities. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "peer.h"

/* WQEs hold addresses, so both runs need the same ones. */
#define ARENA_ADDRESS ((void *)0x200000000000)

enum {
	MAX_ENTRIES = 20,
	MAX_INLINE = 400,
	READ_DEPTH = 4,
	REMOTE_ACCESS = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
};

void open_device(struct device *device)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	require(list && list[0] && strcmp(ibv_get_device_name(list[0]), "witness0") == 0);
	require(device->context = ibv_open_device(list[0]));
	ibv_free_device_list(list);
	require(ibv_query_device(device->context, &device->limits) == 0);
	require(ibv_query_port(device->context, PORT, &device->port) == 0);
	require(ibv_query_gid(device->context, PORT, 0, &device->gid) == 0);
	require(device->channel = ibv_create_comp_channel(device->context));
	require(fcntl(device->channel->fd, F_SETFL, O_NONBLOCK) == 0);
	require(device->pd = ibv_alloc_pd(device->context));

	device->arena = mmap(ARENA_ADDRESS, sizeof(struct arena), PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
	require(device->arena == ARENA_ADDRESS);
	require(device->mr = ibv_reg_mr(device->pd, device->arena, sizeof(struct arena),
					IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS |
						(device->limits.max_mw ? IBV_ACCESS_MW_BIND : 0)));
}

void close_device(struct device *device)
{
	require(ibv_dereg_mr(device->mr) == 0);
	require(ibv_dealloc_pd(device->pd) == 0);
	require(ibv_destroy_comp_channel(device->channel) == 0);
	require(ibv_close_device(device->context) == 0);
}

static struct ibv_ah_attr any_path(const struct device *device)
{
	struct ibv_ah_attr path = { .port_num = PORT, .dlid = device->port.lid };
	path.sl = between(0, 7);
	path.static_rate = one_in(2) ? IBV_RATE_MAX : IBV_RATE_2_5_GBPS;
	path.is_global = one_in(2) || device->port.link_layer == IBV_LINK_LAYER_ETHERNET;
	if (path.is_global) {
		path.grh.dgid = device->gid;
		/* Not zero, for which libmlx5 draws a UDP port at random. */
		path.grh.flow_label = between(1, 0xfffff);
		path.grh.hop_limit = between(2, 255);
		path.grh.traffic_class = between(0, 255);
	}
	return path;
}

static struct ibv_cq *create_cq(const struct device *device, uint32_t entries)
{
	struct ibv_cq *cq = ibv_create_cq(device->context, entries, NULL, device->channel, 0);
	require(cq);
	note("cq of %u has %d", entries, cq->cqe);
	return cq;
}

/* Those that libmlx5 makes room for unless it is told otherwise. */
static uint64_t all_operations(enum ibv_qp_type type)
{
	uint64_t ud = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
	uint64_t uc = ud | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM |
		      IBV_QP_EX_WITH_SEND_WITH_INV | IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_BIND_MW;
	uint64_t rc = uc | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
		      IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
	return type == IBV_QPT_UD ? ud : type == IBV_QPT_UC ? uc : rc;
}

static struct ibv_qp *create_qp(const struct pair *pair, struct ibv_srq *srq, struct ibv_qp_cap *cap)
{
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = pair->send_cq,
		.recv_cq = pair->recv_cq,
		.srq = srq,
		.cap = *cap,
		.qp_type = pair->type,
		.sq_sig_all = pair->signal_all,
		.comp_mask = IBV_QP_INIT_ATTR_PD | (pair->builds ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
		.pd = pair->device->pd,
		.send_ops_flags = all_operations(pair->type),
	};
	struct ibv_qp *qp = ibv_create_qp_ex(pair->device->context, &attr);
	require(qp);
	*cap = attr.cap;
	note("qp %#x has %u sends of %u entries or %u bytes", qp->qp_num, cap->max_send_wr,
	     cap->max_send_sge, cap->max_inline_data);
	if (!srq)
		note("and %u receives of %u entries", cap->max_recv_wr, cap->max_recv_sge);
	return qp;
}

void create_pair(struct pair *pair, struct device *device, enum ibv_qp_type type, bool shared)
{
	*pair = (struct pair){ .device = device, .type = type };
	/* It lets answers arrive inside CQEs, which libmlx5 44 misreads if those are wide. */
	pair->signal_all = one_in(4) && !getenv("MLX5_CQE_SIZE");
	/* libmthca has no ibv_wr_*, and its adapters have no windows. */
	pair->builds = one_in(3) && device->limits.max_mw > 0;
	note("pair of type %d, shared %d, builds %d", pair->type, shared, pair->builds);

	struct ibv_qp_cap asked;
	asked.max_send_wr = mostly_small(1, MAX_DEPTH);
	asked.max_recv_wr = one_in(2) ? asked.max_send_wr : mostly_small(1, MAX_DEPTH);
	asked.max_send_sge = mostly_small(1, MAX_ENTRIES);
	asked.max_recv_sge = mostly_small(1, MAX_ENTRIES);
	asked.max_inline_data = mostly_small(0, MAX_INLINE);

	/* Room for whatever depths are granted, but little enough that the ring wraps. */
	uint32_t depth = 4 * (asked.max_send_wr + asked.max_recv_wr);
	pair->send_cq = create_cq(device, depth < 2 * MAX_DEPTH ? depth : 2 * MAX_DEPTH);
	pair->recv_cq = one_in(2) ? pair->send_cq : create_cq(device, pair->send_cq->cqe);

	pair->cap = asked;
	pair->sender = create_qp(pair, NULL, &pair->cap);
	if (shared) {
		struct ibv_srq_init_attr attr = { .attr = { asked.max_recv_wr, asked.max_recv_sge } };
		require(pair->srq = ibv_create_srq(device->pd, &attr));
		note("srq has %u receives of %u entries", attr.attr.max_wr, attr.attr.max_sge);
		pair->cap.max_recv_wr = attr.attr.max_wr;
		pair->cap.max_recv_sge = attr.attr.max_sge;
		asked.max_recv_wr = asked.max_recv_sge = 0;
	}
	asked.max_send_wr = between(1, 4);
	pair->receiver = create_qp(pair, pair->srq, &asked);

	pair->address_count = pair->type == IBV_QPT_UD ? mostly_small(1, MAX_ADDRESSES) : 0;
	for (uint32_t i = 0; i < pair->address_count; i++) {
		struct ibv_ah_attr path = any_path(device);
		require(pair->addresses[i] = ibv_create_ah(device->pd, &path));
	}
	look();
}

void set_state(struct ibv_qp *qp, enum ibv_qp_state state)
{
	require(ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = state }, IBV_QP_STATE) == 0);
}

/* No timer ever runs, so all traffic is over when the call that caused it returns. */
static void connect_qp(const struct pair *pair, struct ibv_qp *qp, uint32_t peer, enum ibv_mtu mtu)
{
	struct ibv_qp_attr attr = {
		.port_num = PORT,
		.qkey = QKEY,
		.qp_access_flags = pair->type == IBV_QPT_RC ? REMOTE_ACCESS : IBV_ACCESS_REMOTE_WRITE,
		.ah_attr = any_path(pair->device),
		.path_mtu = mtu,
		.dest_qp_num = peer,
		.max_rd_atomic = READ_DEPTH,
		.max_dest_rd_atomic = READ_DEPTH,
	};
	int needed[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT,
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN,
	};
	needed[IBV_QPS_INIT] |= pair->type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
	if (pair->type != IBV_QPT_UD)
		needed[IBV_QPS_RTR] |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	if (pair->type == IBV_QPT_RC) {
		needed[IBV_QPS_RTR] |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
		needed[IBV_QPS_RTS] |= IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				       IBV_QP_RNR_RETRY;
	}
	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		require(ibv_modify_qp(qp, &attr, IBV_QP_STATE | needed[attr.qp_state]) == 0);
}

void connect_pair(struct pair *pair)
{
	enum ibv_mtu mtu = between(IBV_MTU_256, IBV_MTU_2048);
	connect_qp(pair, pair->sender, pair->receiver->qp_num, mtu);
	connect_qp(pair, pair->receiver, pair->sender->qp_num, mtu);
}

void destroy_pair(struct pair *pair)
{
	require(ibv_destroy_qp(pair->sender) == 0 && ibv_destroy_qp(pair->receiver) == 0);
	for (uint32_t i = 0; i < pair->address_count; i++)
		require(ibv_destroy_ah(pair->addresses[i]) == 0);
	require(!pair->srq || ibv_destroy_srq(pair->srq) == 0);
	require(pair->recv_cq == pair->send_cq || ibv_destroy_cq(pair->recv_cq) == 0);
	require(ibv_destroy_cq(pair->send_cq) == 0);
}
