/* The floor: the stores, loads and barriers that mlx5 needs on x86-64, with no checks, no flow
 * control, no cookies and no calls. */

#include <endian.h>
#include <infiniband/mlx5dv.h>
#include <string.h>

#include "bench.h"

/* The sizes that the libraries choose for these queues. */
enum { SEND_BLOCKS = 2048, CQ_ENTRIES = 2 * ROUND, REGISTER_HALF = 256, QP_NUMBER = 0x41 };

struct block {
	struct mlx5_wqe_ctrl_seg control;
	struct mlx5_wqe_raddr_seg remote;
	struct mlx5_wqe_data_seg data[2];
};

/* Not static, so that the compiler keeps every store. */
_Alignas(4096) struct block floor_sends[SEND_BLOCKS];
_Alignas(4096) struct mlx5_wqe_data_seg floor_receives[ROUND];
_Alignas(4096) struct mlx5_cqe64 floor_cqes[CQ_ENTRIES];
_Alignas(4096) volatile uint64_t floor_register[2][REGISTER_HALF / sizeof(uint64_t)];
_Alignas(64) char floor_payload[INLINE_BYTES];
volatile uint32_t floor_record;
struct ibv_sge floor_entry;
static uint32_t posted, produced, consumed;

#define COMPILER_BARRIER() __asm__ volatile("" ::: "memory")
#define WRITE_COMBINING_BARRIER() __asm__ volatile("sfence" ::: "memory")

typedef uint64_t __attribute__((may_alias)) word;

/* As two words: field by field, it would take more stores, and be no floor. */
static inline void set_segment(void *segment, uint64_t first, uint64_t second)
{
	volatile word *words = segment;

	words[0] = htobe64(first);
	words[1] = htobe64(second);
}

static inline void set_data(struct mlx5_wqe_data_seg *data)
{
	set_segment(data, (uint64_t)floor_entry.length << 32 | floor_entry.lkey, floor_entry.addr);
}

static inline struct block *start_write(uint32_t counter, uint8_t units)
{
	struct block *block = &floor_sends[counter % SEND_BLOCKS];
	uint64_t head = (uint16_t)counter << 8 | MLX5_OPCODE_RDMA_WRITE;

	set_segment(&block->control, head << 32 | QP_NUMBER << 8 | units, (uint64_t)MLX5_WQE_CTRL_CQ_UPDATE << 32);
	set_segment(&block->remote, floor_entry.addr, (uint64_t)floor_entry.lkey << 32);
	return block;
}

static inline void ring(uint32_t next, int half, const struct block *wqe, size_t bytes)
{
	COMPILER_BARRIER();
	floor_record = htobe32((uint16_t)next);
	WRITE_COMBINING_BARRIER();
#pragma GCC unroll 16
	for (size_t i = 0; i < bytes / sizeof(word); i++)
		floor_register[half][i] = ((const word *)wqe)[i];
	WRITE_COMBINING_BARRIER();
}

static void post_writes(void)
{
	for (uint32_t counter = posted, end = posted += ROUND; counter != end; counter++) {
		struct block *wqe = start_write(counter, 3);

		set_data(wqe->data);
		ring(counter + 1, counter % 2, wqe, sizeof(*wqe));
	}
}

static void post_inline(void)
{
	for (uint32_t counter = posted, end = posted += 2 * ROUND; counter != end; counter += 2) {
		struct block *wqe = start_write(counter, 7);
		char *payload = (char *)wqe + offsetof(struct block, data);

		wqe->data->byte_count = htobe32(INLINE_BYTES | MLX5_INLINE_SEG);
		memcpy(payload + sizeof(struct mlx5_wqe_inl_data_seg), floor_payload, INLINE_BYTES);
		ring(counter + 2, counter / 2 % 2, wqe, 2 * sizeof(*wqe));
	}
}

static void post_batches(void)
{
	for (uint32_t counter = posted, end = posted += ROUND; counter != end;) {
		struct block *wqe;

		do {
			wqe = start_write(counter++, 3);
			set_data(wqe->data);
		} while (counter % BATCH);
		ring(counter, counter / BATCH % 2, wqe, sizeof(uint64_t));
	}
}

static void post_receives(void)
{
	for (uint32_t i = 0; i < ROUND; i++) {
		set_data(&floor_receives[i]);
		COMPILER_BARRIER();
		floor_record = htobe32(i + 1);
	}
}

static void fill_cq(void)
{
	for (int i = 0; i < ROUND; i++, produced++)
		floor_cqes[produced % CQ_ENTRIES] = (struct mlx5_cqe64){ .op_own = produced / CQ_ENTRIES % 2 };
}

static inline bool arrived(uint32_t number)
{
	const volatile struct mlx5_cqe64 *cqe = &floor_cqes[number % CQ_ENTRIES];

	return (cqe->op_own & MLX5_CQE_OWNER_MASK) == number / CQ_ENTRIES % 2;
}

static inline void poll_in(uint32_t step)
{
	for (uint32_t number = consumed, end = consumed += ROUND; number != end;) {
		const struct mlx5_cqe64 *cqe = &floor_cqes[number % CQ_ENTRIES];

		REQUIRE(arrived(number));
		COMPILER_BARRIER();
		__asm__ volatile("" : : "r"(be32toh(cqe->sop_drop_qpn)), "r"(be16toh(cqe->wqe_counter)));
		if (++number % step == 0)
			floor_record = htobe32(number & 0xffffff);
	}
}

static void poll_singly(void)
{
	poll_in(1);
}

static void poll_batches(void)
{
	poll_in(POLL_BATCH);
}

static void poll_empty(void)
{
	for (int i = 0; i < ROUND; i++)
		REQUIRE(!arrived(consumed + CQ_ENTRIES - 1));
}

static void go_round_once(void)
{
	fill_cq();
	poll_batches();
}

const struct row floor_rows[] = {
	{ "write", 0, NULL, post_writes, NULL },
	{ "inline", 0, NULL, post_inline, NULL },
	{ "batch", 0, NULL, post_batches, NULL },
	{ "receive", 0, NULL, post_receives, NULL },
	{ "poll-1", 0, fill_cq, poll_singly, NULL },
	{ "poll-16", 0, fill_cq, poll_batches, NULL },
	{ "empty", 0, go_round_once, poll_empty, NULL },
	{ 0 },
};
