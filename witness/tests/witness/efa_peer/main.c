/* efa-peer SEED REQUESTS: goes through pairs of QPs until it has posted that many send requests. */

#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "efa.h"

/* WQEs hold addresses, so both runs need the same ones. */
#define ARENA_ADDRESS ((void *)0x200000000000)

enum { PATIENCE_SECONDS = 900, DEEPEST = 150, CAN_WRITE = 1 << 3 };

static struct efadv_device_attr limits;

static void open_efa(struct device *device)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	require(list && list[0]);
	require(device->context = ibv_open_device(list[0]));
	note("node %d, transport %d", list[0]->node_type, list[0]->transport_type);
	ibv_free_device_list(list);
	require(efadv_query_device(device->context, &limits, sizeof limits) == 0);
	note("%u sends of %u entries or %u bytes, %u receives of %u, RDMA of %u, capabilities %#x",
	     limits.max_sq_wr, limits.max_sq_sge, limits.inline_buf_size, limits.max_rq_wr,
	     limits.max_rq_sge, limits.max_rdma_size, limits.device_caps);
	require(ibv_query_device(device->context, &device->limits) == 0);
	note("firmware %s, depth %d", device->limits.fw_ver, device->limits.max_qp_wr);
	require(ibv_query_gid(device->context, PORT, 0, &device->gid) == 0);
	require(device->channel = ibv_create_comp_channel(device->context));
	require(device->pd = ibv_alloc_pd(device->context));
	device->arena = mmap(ARENA_ADDRESS, sizeof(struct arena), PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
	require(device->arena == ARENA_ADDRESS);
	int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
	require(device->mr = ibv_reg_mr(device->pd, device->arena, sizeof(struct arena), access));
}

static struct ibv_cq *create_cq(const struct device *device, uint32_t entries, bool has_events)
{
	struct ibv_cq_init_attr_ex attr = { .cqe = entries, .channel = has_events ? device->channel : NULL };
	struct efadv_cq_init_attr extra = { .wc_flags = one_in(2) ? EFADV_WC_EX_WITH_SGID : 0 };
	struct ibv_cq_ex *cq = efadv_create_cq(device->context, &attr, &extra, sizeof extra);
	require(cq);
	note("cq of %u has %d", entries, cq->cqe);
	return ibv_cq_ex_to_cq(cq);
}

static struct ibv_qp *create_qp(const struct efa_pair *pair, struct ibv_qp_cap *cap)
{
	uint64_t operations = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
	if (pair->reliable)
		operations |= IBV_QP_EX_WITH_RDMA_READ;
	if (pair->reliable && pair->writes)
		operations |= IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = pair->send_cq,
		.recv_cq = pair->recv_cq,
		.cap = *cap,
		.qp_type = pair->reliable ? IBV_QPT_DRIVER : IBV_QPT_UD,
		.sq_sig_all = pair->signal_all,
		.comp_mask = IBV_QP_INIT_ATTR_PD | (pair->builds ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
		.pd = pair->device->pd,
		.send_ops_flags = operations,
	};
	struct efadv_qp_init_attr srd = { .driver_qp_type = EFADV_QP_DRIVER_TYPE_SRD };
	struct ibv_context *context = pair->device->context;
	struct ibv_qp *qp = pair->reliable ? efadv_create_qp_ex(context, &attr, &srd, sizeof srd) :
					     ibv_create_qp_ex(context, &attr);
	require(qp);
	*cap = attr.cap;
	note("qp %#x has %u sends of %u entries or %u bytes, and %u receives of %u", qp->qp_num,
	     cap->max_send_wr, cap->max_send_sge, cap->max_inline_data, cap->max_recv_wr,
	     cap->max_recv_sge);
	return qp;
}

static void create_efa_pair(struct efa_pair *pair, struct device *device, bool reliable)
{
	*pair = (struct efa_pair){ .device = device, .reliable = reliable };
	pair->writes = limits.device_caps & CAN_WRITE;
	pair->builds = !one_in(4);
	pair->signal_all = one_in(4);
	struct ibv_qp_cap asked;
	asked.max_send_wr = mostly_small(1, DEEPEST);
	asked.max_recv_wr = one_in(2) ? asked.max_send_wr : mostly_small(1, DEEPEST);
	asked.max_send_sge = between(1, limits.max_sq_sge);
	asked.max_recv_sge = between(1, limits.max_rq_sge);
	asked.max_inline_data = one_in(2) ? limits.inline_buf_size : between(0, limits.inline_buf_size);

	/* A batch is no longer than the receive queue, which may be granted up to twice. */
	pair->has_events = one_in(2);
	pair->send_cq = create_cq(device, 4 * asked.max_recv_wr, pair->has_events);
	pair->recv_cq = one_in(2) ? pair->send_cq : create_cq(device, 2 * asked.max_recv_wr, one_in(2));
	pair->cap = asked;
	pair->sender = create_qp(pair, &pair->cap);
	pair->receiver = create_qp(pair, &asked);

	struct ibv_ah_attr path = { .port_num = PORT, .is_global = 1, .grh.dgid = device->gid };
	struct efadv_ah_attr handle;
	require(pair->address = ibv_create_ah(device->pd, &path));
	require(efadv_query_ah(pair->address, &handle, sizeof handle) == 0);
	note("address %u", handle.ahn);
}

static void make_ready(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = { .port_num = PORT, .qkey = QKEY };
	const int needed[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY,
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN,
	};
	for (attr.qp_state = IBV_QPS_RESET; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		require(ibv_modify_qp(qp, &attr, IBV_QP_STATE | needed[attr.qp_state]) == 0);
}

static void destroy_efa_pair(const struct efa_pair *pair)
{
	require(ibv_destroy_qp(pair->sender) == 0 && ibv_destroy_qp(pair->receiver) == 0);
	require(ibv_destroy_ah(pair->address) == 0);
	require(pair->recv_cq == pair->send_cq || ibv_destroy_cq(pair->recv_cq) == 0);
	require(ibv_destroy_cq(pair->send_cq) == 0);
}

int main(int argc, char **argv)
{
	require(argc == 3);
	alarm(PATIENCE_SECONDS);
	start(strtoull(argv[1], NULL, 10));
	struct device device;
	open_efa(&device);

	unsigned long srd = 0, ud = 0, one_sided = 0;
	for (int i = 0; i < 8 || srd + ud < strtoul(argv[2], NULL, 10); i++) {
		struct efa_pair pair;
		create_efa_pair(&pair, &device, i % 4 != 1);
		do {
			make_ready(pair.sender);
			make_ready(pair.receiver);
			for (uint32_t batches = between(1, 30); batches > 0; batches--)
				*(pair.reliable ? &srd : &ud) += efa_exchange(&pair, &one_sided);
			efa_flush(&pair);
		} while (one_in(2));
		destroy_efa_pair(&pair);
	}
	require(ibv_dereg_mr(device.mr) == 0 && ibv_dealloc_pd(device.pd) == 0);
	require(ibv_destroy_comp_channel(device.channel) == 0);
	require(ibv_close_device(device.context) == 0);
	note("end");
	look();
	printf("srd %lu\nud %lu\nrdma %lu\n", srd, ud, one_sided);
	return EXIT_SUCCESS;
}
