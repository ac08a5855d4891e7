/* A second context on the same open file, and the objects that it imports. */
#include "common.h"

#include <poll.h>
#include <unistd.h>

static struct rig import_rig(struct rig *owner)
{
	struct rig rig = *owner;
	CHECK(rig.context = ibv_import_device(dup(owner->context->cmd_fd)));
	CHECK(rig.pd = ibv_import_pd(rig.context, owner->pd->handle));
	CHECK(rig.mr = ibv_import_mr(rig.pd, owner->mr->handle));
	CHECK(rig.mr->lkey == owner->mr->lkey && rig.mr->length == BUFFER);
	return rig;
}

/* Writes through the rig's region, on queues of the rig's own context, and leaves them. */
static struct pair write_through(struct rig *rig, uint8_t value)
{
	struct ibv_cq *cq = create_cq(rig);
	struct pair pair = connect_pair(rig, qp_attributes(rig, IBV_QPT_RC, cq, cq));
	memset(rig->buffer, value, 100);
	post(pair.from, (struct ibv_send_wr){ .opcode = IBV_WR_RDMA_WRITE, .wr.rdma = { (uintptr_t)rig->buffer + 4096, rig->mr->rkey } },
	     piece(rig, 0, 100));
	expect(cq, 0, IBV_WC_RDMA_WRITE);
	CHECK(rig->buffer[4096 + 99] == value);
	return pair;
}

static void events_reach_the_importer(struct rig *owner, struct rig *rig, struct pair pair)
{
	struct ibv_async_event event;
	post(pair.from, (struct ibv_send_wr){ .opcode = IBV_WR_RDMA_WRITE, .wr.rdma = { 0, rig->mr->rkey } }, piece(rig, 0, 8));
	CHECK(!ibv_get_async_event(rig->context, &event));
	CHECK(event.event_type == IBV_EVENT_QP_ACCESS_ERR && event.element.qp == pair.to);
	ibv_ack_async_event(&event);
	CHECK(!poll(&(struct pollfd){ owner->context->async_fd, POLLIN }, 1, 0));
}

static void device_memory_is_shared(struct rig *owner, struct rig *rig)
{
	struct ibv_dm *dm = ibv_alloc_dm(owner->context, &(struct ibv_alloc_dm_attr){ 64 });
	struct ibv_dm *same = dm ? ibv_import_dm(rig->context, dm->handle) : NULL;
	char text[8];
	CHECK(same && !ibv_memcpy_to_dm(dm, 8, "shared.", 8));
	CHECK(!ibv_memcpy_from_dm(text, same, 8, 8) && !strcmp(text, "shared."));
	ibv_unimport_dm(same);

	/* Either side may be the one that frees it. */
	uint32_t handle = dm->handle;
	CHECK(same = ibv_import_dm(rig->context, handle));
	ibv_unimport_dm(dm);
	CHECK(!ibv_free_dm(same) && !ibv_import_dm(rig->context, handle));
}

void test_imports(void)
{
	struct rig owner = open_rig(), rig = import_rig(&owner);
	events_reach_the_importer(&owner, &rig, write_through(&rig, 1));
	device_memory_is_shared(&owner, &rig);

	/* Closing either context leaves the shared objects to the other. */
	CHECK(!ibv_close_device(rig.context));
	write_through(&owner, 2);
	rig = import_rig(&owner);
	CHECK(!ibv_close_device(owner.context));
	destroy_pair(write_through(&rig, 3));

	uint32_t region = rig.mr->handle, domain = rig.pd->handle;
	ibv_unimport_mr(rig.mr);
	CHECK(ibv_dealloc_pd(rig.pd) == EBUSY);
	CHECK((rig.mr = ibv_import_mr(rig.pd, region)) && !ibv_dereg_mr(rig.mr) && !ibv_import_mr(rig.pd, region));
	CHECK(!ibv_dealloc_pd(rig.pd) && !ibv_import_pd(rig.context, domain));
	CHECK(!ibv_close_device(rig.context));
	free(rig.buffer);
}
