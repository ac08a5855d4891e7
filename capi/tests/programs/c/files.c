/* The files of mlx5:name=mlx5_0:pci=0000:3b:00.1:numa=1, and that libc is otherwise unchanged. */
#include "check.h"
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <glob.h>
#include <infiniband/verbs.h>
#include <net/if.h>
#include <pthread.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define DEVICE "/sys/class/infiniband/mlx5_0"
#define PORT DEVICE "/ports/1"
#define FUNCTION "/sys/devices/pci0000:3b/0000:3b:00.1"

static const char *contents(const char *path)
{
	static __thread char text[256];
	FILE *file = fopen(path, "re");
	CHECK(file && fgets(text, sizeof text, file) && !fclose(file));
	return strtok(text, "\n");
}

#define HOLDS(path, text) CHECK(!strcmp(contents(path), text))

static struct ibv_context *open_device(void)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	CHECK(list && list[0] && !list[1]);
	struct ibv_context *context = ibv_open_device(list[0]);
	CHECK(context);
	return context;
}

static void check_gid(struct ibv_context *context)
{
	struct ibv_gid_entry entry;
	char text[40], *end = text, name[IF_NAMESIZE];
	CHECK(!ibv_query_gid_ex(context, 1, 3, &entry, 0));
	for (int i = 0; i < 16; i += 2)
		end += sprintf(end, "%s%02x%02x", i ? ":" : "", entry.gid.raw[i], entry.gid.raw[i + 1]);
	HOLDS(PORT "/gids/3", text);
	HOLDS(PORT "/gid_attrs/types/3", "RoCE v2");
	HOLDS(PORT "/gid_attrs/ndevs/3", if_indextoname(entry.ndev_ifindex, name));
}

static void check_sysfs(struct ibv_context *context)
{
	char text[PATH_MAX];
	struct stat status;
	CHECK(!strcmp(context->device->ibdev_path, DEVICE));
	CHECK(!strcmp(context->device->dev_path, "/sys/class/infiniband_verbs/uverbs0"));
	HOLDS("/sys/class/infiniband_verbs/uverbs0/ibdev", "mlx5_0");
	CHECK(!stat("/dev/infiniband/uverbs0", &status) && S_ISCHR(status.st_mode));
	CHECK(!access("/dev//infiniband/./uverbs0", R_OK | W_OK));
	FAILS(access("/dev/infiniband/uverbs1", F_OK), ENOENT);

	HOLDS(PORT "/pkeys/0", "0xffff");
	HOLDS(PORT "/rate", "100 Gb/sec (4X EDR)");
	HOLDS(DEVICE "/device/numa_node", "1");
	HOLDS("/sys/bus/pci/devices/0000:3b:00.1/vendor", "0x15b3");
	CHECK(!strcmp(realpath(DEVICE "/../..", text), FUNCTION));
	CHECK(!strcmp(realpath(DEVICE "/device", NULL), FUNCTION));
	CHECK(!strcmp(realpath("/dev/infiniband/rdma_cm", text), "/dev/infiniband/rdma_cm"));
	CHECK(!strcmp(basename(realpath(FUNCTION "/driver", text)), "mlx5_core"));
	FAILS(open(PORT "/state", O_WRONLY), EACCES);

	int empty = open(PORT "/gid_attrs/types/7", O_RDONLY | O_CLOEXEC);
	CHECK(fcntl(empty, F_GETFD) == FD_CLOEXEC);
	FAILS(read(empty, text, sizeof text), EINVAL);

	int state = openat(open(PORT, O_DIRECTORY), "state", O_RDONLY);
	CHECK(read(state, text, sizeof text) == 10 && !memcmp(text, "4: ACTIVE\n", 10));
	CHECK(fcntl(state, F_GETFD) == 0);

	glob_t found;
	CHECK(!glob("/sys/class/infiniband/*/ports/*/lid", 0, NULL, &found));
	CHECK(found.gl_pathc == 1 && !strcmp(found.gl_pathv[0], PORT "/lid"));
}

/* A datagram to itself is counted, and its completion has the packet's type in place of a level. */
static void check_traffic(struct ibv_context *context)
{
	enum { ROCE_V2_OVER_IPV4 = 2 };
	static char buffer[64];
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_cq *cq = ibv_create_cq(context, 4, NULL, NULL, 0);
	struct ibv_mr *mr = ibv_reg_mr(pd, buffer, sizeof buffer, IBV_ACCESS_LOCAL_WRITE);
	struct ibv_qp_init_attr wish = { .send_cq = cq, .recv_cq = cq, .cap = { 1, 1, 1, 1 }, .qp_type = IBV_QPT_UD };
	struct ibv_qp *qp = ibv_create_qp(pd, &wish);
	int masks[] = { IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY, 0, IBV_QP_SQ_PSN };
	for (int i = 0; i < 3; i++) {
		struct ibv_qp_attr change = { .qp_state = IBV_QPS_INIT + i, .port_num = 1, .qkey = 5 };
		CHECK(!ibv_modify_qp(qp, &change, IBV_QP_STATE | masks[i]));
	}
	struct ibv_ah_attr itself = { .is_global = 1, .port_num = 1 };
	CHECK(!ibv_query_gid(context, 1, 0, &itself.grh.dgid));
	struct ibv_sge room = { (uintptr_t)buffer, sizeof buffer, mr->lkey }, message = { room.addr, 8, mr->lkey };
	struct ibv_recv_wr receive = { .sg_list = &room, .num_sge = 1 }, *bad_receive;
	struct ibv_send_wr send = { .sg_list = &message, .num_sge = 1, .opcode = IBV_WR_SEND }, *bad_send;
	send.wr.ud.ah = ibv_create_ah(pd, &itself);
	send.wr.ud.remote_qpn = qp->qp_num;
	send.wr.ud.remote_qkey = 5;

	struct ibv_wc done;
	HOLDS(PORT "/counters/port_xmit_packets", "0");
	CHECK(!ibv_post_recv(qp, &receive, &bad_receive) && !ibv_post_send(qp, &send, &bad_send));
	while (!ibv_poll_cq(cq, 1, &done))
		;
	CHECK(done.status == IBV_WC_SUCCESS && done.sl == ROCE_V2_OVER_IPV4);
	HOLDS(PORT "/counters/port_xmit_packets", "1");
	HOLDS(PORT "/counters/port_rcv_packets", "1");
	/* In words: the two headers of a datagram, and its eight bytes. */
	HOLDS(PORT "/counters/port_xmit_data", "7");
	HOLDS(PORT "/counters/port_rcv_data", "7");
}

static void check_other_calls(void)
{
	const char *volatile unmapped = (char *)8;
	struct stat status;
	int ends[2];
	CHECK(!dlerror());
	FAILS(open(unmapped, O_RDONLY), EFAULT);
	FAILS(stat(unmapped, &status), EFAULT);
	FAILS(stat("/sys/class/infiniband_other", &status), ENOENT);
	FAILS(stat("/sys/devices/pci0000:3b/0000:3b:1f.7", &status), ENOENT);

	errno = EDOM;
	int lowest = dup(0);
	CHECK(!close(lowest) && open("created", O_CREAT | O_WRONLY, 0600) == lowest);
	CHECK(!fstat(lowest, &status) && (status.st_mode & 07777) == 0600);
	CHECK(write(lowest, "x", 1) == 1 && !stat("/sys/class", &status) && errno == EDOM);
	CHECK(!close(lowest) && open(PORT "/state", O_RDONLY) == lowest);

	signal(SIGPIPE, SIG_IGN);
	CHECK(!pipe(ends) && !close(ends[0]));
	FAILS(write(ends[1], "x", 1), EPIPE);
}

static volatile sig_atomic_t signals;

static void on_signal(int number)
{
	struct stat status;
	int before = errno, fd = open("/dev/null", O_WRONLY);
	if (write(fd, "x", 1) != 1 || fstat(fd, &status) || close(fd) ||
	    !access("/sys/class/infiniband/other", F_OK) || close(open("created", O_RDONLY)))
		_exit(2);
	errno = before;
	signals++;
}

/* A handler that took a lock or allocated would meet these threads in the middle of doing so. */
static void *read_under_signals(void *unused)
{
	while (signals < 200) {
		HOLDS(PORT "/state", "4: ACTIVE");
		free(malloc(5000));
	}
	return NULL;
}

int main(void)
{
	struct ibv_context *context = open_device();
	check_other_calls();
	check_gid(context);
	check_sysfs(context);
	check_traffic(context);

	pthread_t threads[2];
	signal(SIGPROF, on_signal);
	CHECK(!setitimer(ITIMER_PROF, &(struct itimerval){ { 0, 500 }, { 0, 500 } }, NULL));
	for (int i = 0; i < 2; i++)
		CHECK(!pthread_create(&threads[i], NULL, read_under_signals, NULL));
	/* A child has an adapter of its own, under the same name. */
	for (int i = 0, status; i < 5; i++) {
		if (!fork()) {
			check_gid(open_device());
			_exit(0);
		}
		CHECK(wait(&status) > 0 && status == 0);
	}
	for (int i = 0; i < 2; i++)
		pthread_join(threads[i], NULL);
}
