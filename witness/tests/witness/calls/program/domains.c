/* Thread and parent domains, their allocators, and objects that another context imports. */
#include "calls.h"

enum { ALLOCATORS = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS, PD_CONTEXT = IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT };
enum answer { OWN_MEMORY, DEFAULT_MEMORY, NO_MEMORY };

static struct {
	enum answer answer;
	struct ibv_pd *parent;
	/* A bit for each resource type that was asked for. */
	unsigned types;
	int outstanding, strangers;
} allocator;

static void *allocate(struct ibv_pd *from, void *pd_context, size_t size, size_t alignment, uint64_t type)
{
	allocator.strangers += from != allocator.parent || pd_context != &allocator;
	allocator.types |= 1 << (type & 31);
	if (allocator.answer != OWN_MEMORY)
		return allocator.answer == NO_MEMORY ? NULL : IBV_ALLOCATOR_USE_DEFAULT;
	void *memory;
	MUST(!posix_memalign(&memory, alignment < 8 ? 8 : alignment, size));
	allocator.outstanding++;
	return memset(memory, 0, size);
}

static void release(struct ibv_pd *from, void *pd_context, void *memory, uint64_t type)
{
	allocator.strangers += from != allocator.parent || pd_context != &allocator;
	allocator.outstanding--;
	free(memory);
}

static void report_allocator(void)
{
	FIELD(allocator, types), FIELD(allocator, outstanding), FIELD(allocator, strangers);
	allocator.types = 0;
}

static void allocators(enum answer answer)
{
	struct ibv_parent_domain_init_attr attr = { pd, NULL, ALLOCATORS | PD_CONTEXT, allocate, release, &allocator };
	struct ibv_pd *parent = allocator.parent = ibv_alloc_parent_domain(context, &attr);
	if (!parent)
		return;
	allocator.answer = answer;

	probe("allocator.cq answer=%d", answer);
	struct ibv_cq_ex *extended = ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){
		.cqe = 8, .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD, .parent_domain = parent });
	if (made(extended)) {
		field("resize", ibv_resize_cq(ibv_cq_ex_to_cq(extended), 100));
		field("busy", ibv_dealloc_pd(parent));
		MUST(!ibv_destroy_cq(ibv_cq_ex_to_cq(extended)));
	}
	report_allocator();

	probe("allocator.srq answer=%d", answer);
	struct ibv_srq *srq = ibv_create_srq(parent, &(struct ibv_srq_init_attr){ .attr = { 8, 1 } });
	MUST(!made(srq) || !ibv_destroy_srq(srq));
	report_allocator();

	struct ibv_qp_init_attr_ex request = qp_request(IBV_QPT_RC, new_cq());
	request.pd = parent;
	probe("allocator.qp answer=%d", answer);
	struct ibv_qp *qp = ibv_create_qp_ex(context, &request);
	if (made(qp)) {
		MUST(bring_to(qp, IBV_QPS_RTS, qp->qp_num) && !post_receive(qp, piece(0, 8)));
		struct ibv_send_wr send = { .opcode = IBV_WR_SEND }, *bad;
		MUST(!ibv_post_send(qp, &send, &bad));
		field("received", next_completion(request.recv_cq).status);
		MUST(!ibv_destroy_qp(qp));
	}
	report_allocator();

	if (NEWER(ibv_alloc_buf)) {
		struct ibv_buf *buf;
		probe("allocator.buf answer=%d", answer);
		if (made(NEWER(ibv_alloc_buf)(parent, 100, &buf)))
			NEWER(ibv_free_buf)(buf);
		report_allocator();
	}
	MUST(!ibv_destroy_cq(request.send_cq) && !ibv_dealloc_pd(parent));
}

static void parent_domains(void)
{
	EACH(mask, 0, 1) {
		probe("alloc_td comp_mask=%lld", mask);
		struct ibv_td *td = ibv_alloc_td(context, &(struct ibv_td_init_attr){ mask });
		if (!made(td))
			continue;
		struct ibv_pd *own = ibv_alloc_pd(context);
		struct ibv_pd *parent = ibv_alloc_parent_domain(context, &(struct ibv_parent_domain_init_attr){ own, td });
		MUST(parent);
		field("same_handle", parent->handle == own->handle);
		field("td_in_use", ibv_dealloc_td(td)), field("pd_in_use", ibv_dealloc_pd(own));
		MUST(!ibv_dealloc_pd(parent) && !ibv_dealloc_td(td) && !ibv_dealloc_pd(own));
	}
	EACH(mask, 0, ALLOCATORS, PD_CONTEXT, IBV_PARENT_DOMAIN_INIT_ATTR_ALLOW_CC_UNPROTECTED_ALLOC, 1 << 9)
		EACH(has_pd, true, false) {
			struct ibv_parent_domain_init_attr attr = { has_pd ? pd : NULL, NULL, mask, allocate, release };
			probe("alloc_parent_domain comp_mask=%#llx pd=%lld", mask, has_pd);
			struct ibv_pd *parent = ibv_alloc_parent_domain(context, &attr);
			MUST(!made(parent) || !ibv_dealloc_pd(parent));
		}
	EACH(answer, OWN_MEMORY, DEFAULT_MEMORY, NO_MEMORY)
		allocators(answer);
}

static void imported_objects(struct ibv_context *other)
{
	probe("import_pd handle=unknown");
	made(ibv_import_pd(other, 9999));
	probe("import_pd");
	struct ibv_pd *same_pd = ibv_import_pd(other, pd->handle);
	if (!made(same_pd))
		return;
	field("same_handle", same_pd->handle == pd->handle);

	probe("import_mr handle=unknown");
	made(ibv_import_mr(same_pd, 9999));
	probe("import_mr");
	struct ibv_mr *same_mr = ibv_import_mr(same_pd, mr->handle);
	if (made(same_mr)) {
		field("same_keys", same_mr->lkey == mr->lkey && same_mr->rkey == mr->rkey);
		FIELD(*same_mr, length), field("addr", (uintptr_t)same_mr->addr);
		field("rereg", ibv_rereg_mr(same_mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, 0));
		ibv_unimport_mr(same_mr);
	}
	ibv_unimport_pd(same_pd);

	probe("import_dm handle=unknown");
	made(ibv_import_dm(other, 9999));
	struct ibv_dm *dm = ibv_alloc_dm(context, &(struct ibv_alloc_dm_attr){ 128 });
	if (!dm)
		return;
	probe("import_dm");
	struct ibv_dm *same_dm = ibv_import_dm(other, dm->handle);
	if (made(same_dm)) {
		field("last_word", ibv_memcpy_from_dm(buffer, same_dm, 124, 4));
		field("past_the_end", ibv_memcpy_from_dm(buffer, same_dm, 128, 4));
		ibv_unimport_dm(same_dm);
	}
	field("free", ibv_free_dm(dm));
}

static void imports(void)
{
	int ends[2];
	MUST(!pipe(ends));
	probe("import_device fd=none");
	made(ibv_import_device(-1));
	probe("import_device fd=pipe");
	made(ibv_import_device(ends[0]));
	MUST(!close(ends[0]) && !close(ends[1]));

	int fd = dup(context->cmd_fd);
	probe("import_device");
	struct ibv_context *other = ibv_import_device(fd);
	if (made(other))
		field("same_device", other->device == context->device), field("same_fd", other->cmd_fd == fd);
	imported_objects(other ?: context);
	MUST(!other || !ibv_close_device(other));
}

void probe_domains(void)
{
	parent_domains();
	imports();
}
