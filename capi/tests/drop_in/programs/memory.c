/* The kinds of memory that mlx5 has, and fork protection. */
#include "common.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGE = 4096 };

static void *map_page(void)
{
	void *page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(page != MAP_FAILED);
	return page;
}

/* Writes a new value to a remote address, and returns it. */
static uint64_t write_word(struct rig *rig, struct ibv_qp *qp, uint64_t address, uint32_t rkey)
{
	uint64_t *word = (uint64_t *)rig->buffer;
	*word += 0x0101;
	struct ibv_send_wr write = { .opcode = IBV_WR_RDMA_WRITE, .wr.rdma = { address, rkey } };
	post(qp, write, piece(rig, 0, sizeof(*word)));
	expect(qp->send_cq, 0, IBV_WC_RDMA_WRITE);
	return *word;
}

static void regions(struct rig *rig, struct ibv_qp *qp)
{
	uint64_t *first = map_page(), *second = map_page();
	struct ibv_mr *mr = ibv_reg_mr_iova(rig->pd, first, PAGE, 0x70000, ALL_ACCESS);
	CHECK(mr && mr->addr == first && mr->length == PAGE && mr->pd == rig->pd);
	uint64_t written = write_word(rig, qp, 0x70008, mr->rkey);
	CHECK(first[1] == written);

	CHECK(ibv_rereg_mr(mr, 1 << 9, NULL, NULL, 0, 0) == IBV_REREG_MR_ERR_INPUT);
	CHECK(!ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, second, PAGE, 0));
	written = write_word(rig, qp, (uintptr_t)second, mr->rkey);
	CHECK(mr->addr == second && *second == written && !ibv_dereg_mr(mr));

	CHECK(mr = ibv_reg_mr(rig->pd, NULL, SIZE_MAX, ALL_ACCESS | IBV_ACCESS_ON_DEMAND));
	struct ibv_sge range = { (uintptr_t)first, PAGE, mr->lkey };
	CHECK(!ibv_advise_mr(rig->pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE,
			     IBV_ADVISE_MR_FLAG_FLUSH, &range, 1));
	written = write_word(rig, qp, (uintptr_t)first, mr->rkey);
	CHECK(*first == written && !ibv_dereg_mr(mr));
}

static void windows(struct rig *rig, struct pair pair)
{
	uint64_t *page = map_page();
	struct ibv_mr *mr = ibv_reg_mr(rig->pd, page, PAGE, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
	struct ibv_mw_bind_info info = { mr, (uintptr_t)page, 64, IBV_ACCESS_REMOTE_WRITE };
	for (enum ibv_mw_type type = IBV_MW_TYPE_1; type <= IBV_MW_TYPE_2; type++) {
		struct ibv_mw *mw = ibv_alloc_mw(rig->pd, type);
		CHECK(mr && mw);
		uint32_t rkey = ibv_inc_rkey(mw->rkey);
		if (type == IBV_MW_TYPE_1) {
			CHECK(!ibv_bind_mw(pair.to, mw, &(struct ibv_mw_bind){ 0, IBV_SEND_SIGNALED, info }));
			CHECK(mw->rkey == rkey);
		} else {
			struct ibv_send_wr bind = { .opcode = IBV_WR_BIND_MW, .bind_mw = { mw, rkey, info } };
			post(pair.to, bind, (struct ibv_sge){});
		}
		expect(pair.to->send_cq, 0, IBV_WC_BIND_MW);
		uint64_t written = write_word(rig, pair.from, (uintptr_t)page, rkey);
		CHECK(*page == written && !ibv_dealloc_mw(mw));
	}
	CHECK(!ibv_dereg_mr(mr));
}

static void device_memory(struct rig *rig, struct ibv_qp *qp)
{
	uint64_t words[2] = { 1, 2 };
	struct ibv_dm *dm = ibv_alloc_dm(rig->context, &(struct ibv_alloc_dm_attr){ .length = 64 });
	CHECK(dm && !ibv_memcpy_to_dm(dm, 0, words, sizeof(words)));
	CHECK(ibv_memcpy_to_dm(dm, 64, words, sizeof(words)));
	struct ibv_mr *mr = ibv_reg_dm_mr(rig->pd, dm, 0, 64, ALL_ACCESS | IBV_ACCESS_ZERO_BASED);
	CHECK(mr && ibv_free_dm(dm) == EBUSY);
	uint64_t written = write_word(rig, qp, 8, mr->rkey);
	CHECK(!ibv_memcpy_from_dm(words, dm, 0, sizeof(words)));
	CHECK(words[0] == 1 && words[1] == written);
	CHECK(!ibv_dereg_mr(mr) && !ibv_free_dm(dm));
}

void test_memory(void)
{
	struct rig rig = open_rig();
	struct ibv_cq *cq = create_cq(&rig);
	struct pair pair = connect_pair(&rig, qp_attributes(&rig, IBV_QPT_RC, cq, cq));
	regions(&rig, pair.from);
	windows(&rig, pair);
	device_memory(&rig, pair.from);
	destroy_pair(pair);
	CHECK(!ibv_destroy_cq(cq));
	close_rig(&rig);
}

static const char *in_a_child(void *page)
{
	int status;
	pid_t child = fork();
	if (!child)
		_exit(msync(page, PAGE, MS_ASYNC) != 0);
	CHECK(waitpid(child, &status, 0) == child);
	return status ? "absent" : "present";
}

/* Prints the fork status, and whether a child has a page while it is registered, and after. */
void test_fork(void)
{
	const char *names[] = { "disabled", "enabled", "unneeded" };
	if (getenv("CALL_FORK_INIT"))
		CHECK(!ibv_fork_init());
	struct rig rig = open_rig();
	void *page = map_page();
	struct ibv_mr *mr = ibv_reg_mr(rig.pd, page, PAGE, IBV_ACCESS_LOCAL_WRITE);
	CHECK(mr);
	printf("%s %s ", names[ibv_is_fork_initialized()], in_a_child(page));
	CHECK(!ibv_dereg_mr(mr));
	printf("%s, late ibv_fork_init: %d\n", in_a_child(page), ibv_fork_init());
	close_rig(&rig);
}
