/* An emulated device in a process that loses its first thread, or that dies and leaves a child. */
#include "common.h"

#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static struct rig rig;

static bool leader_has_exited(void)
{
	char stat[512] = "";
	FILE *file = fopen("/proc/self/stat", "r");
	CHECK(file && fgets(stat, sizeof(stat), file));
	fclose(file);
	return strrchr(stat, ')')[2] == 'Z';
}

static void *outlive_leader(void *unused)
{
	while (!leader_has_exited())
		sched_yield();
	struct ibv_cq *cq = create_cq(&rig);
	struct pair pair = connect_pair(&rig, qp_attributes(&rig, IBV_QPT_RC, cq, cq));
	memset(rig.buffer, 'x', 1000);
	struct ibv_send_wr write = {
		.opcode = IBV_WR_RDMA_WRITE,
		.wr.rdma = { (uintptr_t)rig.buffer + 1000, rig.mr->rkey },
	};
	post(pair.from, write, piece(&rig, 0, 1000));
	expect(cq, 0, IBV_WC_RDMA_WRITE);
	CHECK(!memcmp(rig.buffer, rig.buffer + 1000, 1000));
	exit(0);
}

void test_leader_exit(void)
{
	pthread_t thread;
	rig = open_rig();
	CHECK(!pthread_create(&thread, NULL, outlive_leader, NULL));
	pthread_exit(NULL);
}

/* The peer forks a child that stays, and exits. It must not seem alive, and be waited for. */
void test_orphan(void)
{
	int to_parent[2], to_peer[2];
	char byte = 0;
	CHECK(!pipe(to_parent) && !pipe(to_peer));
	pid_t peer = fork();
	rig = open_rig();
	if (!peer) {
		close(to_peer[1]);
		CHECK(write(to_parent[1], &rig.path, sizeof(rig.path)) == sizeof(rig.path));
		CHECK(read(to_peer[0], &byte, 1) == 1);
		if (!fork())
			CHECK(read(to_peer[0], &byte, 1) == 0);
		_exit(0);
	}
	CHECK(read(to_parent[0], &rig.path, sizeof(rig.path)) == sizeof(rig.path));
	struct ibv_cq *cq = create_cq(&rig);
	struct pair pair = connect_pair(&rig, qp_attributes(&rig, IBV_QPT_RC, cq, cq));
	CHECK(write(to_peer[1], &byte, 1) == 1 && waitpid(peer, NULL, 0) == peer);

	struct ibv_wc wc;
	alarm(60);
	post(pair.from, (struct ibv_send_wr){ .opcode = IBV_WR_SEND }, piece(&rig, 0, 0));
	while (!ibv_poll_cq(cq, 1, &wc))
		usleep(1000);
	CHECK(wc.status == IBV_WC_RETRY_EXC_ERR);
}
