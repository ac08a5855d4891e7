/* Every transport and operation through ibv_post_send and ibv_poll_cq, with the data checked. */
#include "common.h"

enum { SOURCE = 0, TARGET = BUFFER / 2, IMMEDIATE = 0x01020304 };

static void fill(struct rig *rig, uint8_t seed)
{
	for (size_t i = 0; i < TARGET; i++)
		rig->buffer[SOURCE + i] = seed + i * 7 + i / 251;
	memset(rig->buffer + TARGET, 0, BUFFER - TARGET);
}

static bool arrived(struct rig *rig, size_t offset, size_t length)
{
	return !memcmp(rig->buffer + SOURCE, rig->buffer + TARGET + offset, length);
}

static void sends(struct rig *rig, struct pair pair)
{
	const uint32_t lengths[] = { 0, 1, INLINE, 1024, 5000 };
	for (size_t i = 0; i < COUNT(lengths); i++) {
		fill(rig, i + 1);
		post_receive(pair.to, 100 + i, piece(rig, TARGET, 8192));
		struct ibv_send_wr send = {
			.wr_id = i,
			.opcode = i % 2 ? IBV_WR_SEND : IBV_WR_SEND_WITH_IMM,
			.imm_data = htobe32(IMMEDIATE),
			.send_flags = lengths[i] <= INLINE ? IBV_SEND_INLINE : 0,
		};
		post(pair.from, send, piece(rig, SOURCE, lengths[i]));
		expect(pair.from->send_cq, i, IBV_WC_SEND);
		struct ibv_wc wc = expect(pair.to->recv_cq, 100 + i, IBV_WC_RECV);
		CHECK(wc.byte_len == lengths[i] && wc.qp_num == pair.to->qp_num);
		CHECK(wc.wc_flags & IBV_WC_WITH_IMM ? i % 2 == 0 : i % 2 == 1);
		CHECK(i % 2 || be32toh(wc.imm_data) == IMMEDIATE);
		CHECK(arrived(rig, 0, lengths[i]));
	}
}

static void writes(struct rig *rig, struct pair pair)
{
	fill(rig, 9);
	post_receive(pair.to, 1, piece(rig, TARGET, 1));
	struct ibv_send_wr write = {
		.wr_id = 2,
		.opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
		.imm_data = htobe32(IMMEDIATE),
		.wr.rdma = { (uintptr_t)rig->buffer + TARGET, rig->mr->rkey },
	};
	post(pair.from, write, piece(rig, SOURCE, 3000));
	expect(pair.from->send_cq, 2, IBV_WC_RDMA_WRITE);
	struct ibv_wc wc = expect(pair.to->recv_cq, 1, IBV_WC_RECV_RDMA_WITH_IMM);
	CHECK(be32toh(wc.imm_data) == IMMEDIATE && arrived(rig, 0, 3000));
}

static void reads_and_atomics(struct rig *rig, struct pair pair)
{
	fill(rig, 10);
	struct ibv_send_wr read = {
		.opcode = IBV_WR_RDMA_READ,
		.wr.rdma = { (uintptr_t)rig->buffer + SOURCE, rig->mr->rkey },
	};
	post(pair.from, read, piece(rig, TARGET, 3000));
	CHECK(expect(pair.from->send_cq, 0, IBV_WC_RDMA_READ).byte_len == 3000);
	CHECK(arrived(rig, 0, 3000));

	uint64_t *word = (uint64_t *)(rig->buffer + TARGET), *old = (uint64_t *)rig->buffer;
	*word = 40;
	struct ibv_send_wr atomic = {
		.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
		.wr.atomic = { (uintptr_t)word, 2, 0, rig->mr->rkey },
	};
	post(pair.from, atomic, piece(rig, SOURCE, 8));
	expect(pair.from->send_cq, 0, IBV_WC_FETCH_ADD);
	CHECK(*old == 40 && *word == 42);

	atomic.opcode = IBV_WR_ATOMIC_CMP_AND_SWP;
	atomic.wr.atomic.compare_add = 42;
	atomic.wr.atomic.swap = 7;
	post(pair.from, atomic, piece(rig, SOURCE, 8));
	expect(pair.from->send_cq, 0, IBV_WC_COMP_SWAP);
	CHECK(*old == 42 && *word == 7);
}

/* The receiver answers through an address made from its completion. */
static void datagrams(struct rig *rig, struct pair pair)
{
	struct ibv_ah *ah = ibv_create_ah(rig->pd, &rig->path);
	uint32_t peer = pair.to->qp_num;
	for (int turn = 0; turn < 2; turn++) {
		CHECK(ah);
		fill(rig, 11 + turn);
		post_receive(pair.to, 1, piece(rig, TARGET, GRH + 200));
		struct ibv_send_wr send = { .opcode = IBV_WR_SEND, .wr.ud = { ah, peer, QKEY } };
		post(pair.from, send, piece(rig, SOURCE, 200));
		expect(pair.from->send_cq, 0, IBV_WC_SEND);
		struct ibv_wc wc = expect(pair.to->recv_cq, 1, IBV_WC_RECV);
		CHECK(wc.byte_len == GRH + 200 && wc.src_qp == pair.from->qp_num);
		CHECK(arrived(rig, GRH, 200));

		CHECK(!ibv_destroy_ah(ah));
		ah = ibv_create_ah_from_wc(rig->pd, &wc, (void *)(rig->buffer + TARGET), PORT);
		peer = wc.src_qp;
		pair = (struct pair){ pair.to, pair.from };
	}
	CHECK(!ibv_destroy_ah(ah));
}

static void query(struct rig *rig, struct pair pair)
{
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr init;
	int mask = IBV_QP_STATE | IBV_QP_CAP | IBV_QP_DEST_QPN | IBV_QP_AV | IBV_QP_PATH_MTU;
	CHECK(!ibv_query_qp(pair.from, &attr, mask, &init));
	CHECK(attr.qp_state == IBV_QPS_RTS && attr.dest_qp_num == pair.to->qp_num);
	CHECK(attr.path_mtu == IBV_MTU_1024 && attr.ah_attr.is_global == rig->path.is_global);
	CHECK(attr.cap.max_send_wr >= DEPTH && init.cap.max_inline_data >= INLINE);
	CHECK(init.qp_type == IBV_QPT_RC && init.send_cq == pair.from->send_cq && !init.srq);
}

void test_loopback(void)
{
	struct rig rig = open_rig();
	struct ibv_cq *sent = create_cq(&rig), *received = create_cq(&rig);

	struct pair pair = connect_pair(&rig, qp_attributes(&rig, IBV_QPT_RC, sent, received));
	query(&rig, pair);
	sends(&rig, pair);
	CHECK(!ibv_resize_cq(sent, 16 * DEPTH) && sent->cqe >= 16 * DEPTH);
	writes(&rig, pair);
	reads_and_atomics(&rig, pair);
	destroy_pair(pair);

	pair = connect_pair(&rig, qp_attributes(&rig, IBV_QPT_UC, sent, received));
	sends(&rig, pair);
	writes(&rig, pair);
	destroy_pair(pair);

	pair = connect_pair(&rig, qp_attributes(&rig, IBV_QPT_UD, sent, received));
	datagrams(&rig, pair);
	destroy_pair(pair);

	struct ibv_srq_init_attr srq = { .attr = { .max_wr = DEPTH, .max_sge = 1 } };
	struct ibv_qp_init_attr_ex shared = qp_attributes(&rig, IBV_QPT_RC, sent, received);
	CHECK(shared.srq = ibv_create_srq(rig.pd, &srq));
	CHECK(!ibv_query_srq(shared.srq, &srq.attr) && srq.attr.max_wr >= DEPTH);
	pair = connect_pair(&rig, shared);
	sends(&rig, pair);
	destroy_pair(pair);

	CHECK(!ibv_destroy_srq(shared.srq) && !ibv_destroy_cq(sent) && !ibv_destroy_cq(received));
	close_rig(&rig);
}
