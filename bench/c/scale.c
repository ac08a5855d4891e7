/* What it costs to make, use and destroy N objects of a kind, and ten times as many.
 * Prints a line for each kind: its name, N, and the CPU seconds of the two runs, separated by tabs. */
#define _GNU_SOURCE
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MUST(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))
#define EACH for (int i = 0; i < n; i++)

enum { PORT = 1, MOST = 10000, ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE };

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_mr *mr;
static struct ibv_cq *cq;
static struct ibv_qp *qp;
static struct ibv_ah_attr path = { .port_num = PORT, .is_global = 1, .grh.hop_limit = 1 };
static char memory[64 * MOST];
static void *objects[MOST], *others[MOST];

static struct ibv_qp *create_qp(enum ibv_qp_type type, struct ibv_cq *cq, struct ibv_srq *srq)
{
	struct ibv_qp_init_attr wanted = {
		.send_cq = cq, .recv_cq = cq, .srq = srq, .qp_type = type, .cap = { 1, 1, 1, 1 }, .sq_sig_all = 1
	};
	struct ibv_qp *qp = ibv_create_qp(pd, &wanted);
	MUST(qp);
	return qp;
}

/* An RC queue pair that is connected to itself. */
static struct ibv_qp *create_loop(struct ibv_cq *cq, struct ibv_srq *srq)
{
	struct ibv_qp *qp = create_qp(IBV_QPT_RC, cq, srq);
	struct ibv_qp_attr to = {
		.qp_state = IBV_QPS_INIT, .port_num = PORT, .qp_access_flags = ACCESS, .path_mtu = IBV_MTU_1024,
		.dest_qp_num = qp->qp_num, .ah_attr = path, .timeout = 14, .retry_cnt = 7,
	};
	MUST(!ibv_modify_qp(qp, &to, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	to.qp_state = IBV_QPS_RTR;
	MUST(!ibv_modify_qp(qp, &to, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
					     IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	to.qp_state = IBV_QPS_RTS;
	MUST(!ibv_modify_qp(qp, &to, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
					     IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC));
	return qp;
}

static void send_to_self(struct ibv_qp *qp, struct ibv_mr *mr)
{
	struct ibv_sge data = { (uintptr_t)mr->addr, 64, mr->lkey };
	struct ibv_recv_wr receive = { .sg_list = &data, .num_sge = 1 }, *bad_receive;
	struct ibv_send_wr send = { .sg_list = &data, .num_sge = 1, .opcode = IBV_WR_SEND }, *bad_send;
	struct ibv_wc done;
	MUST(!(qp->srq ? ibv_post_srq_recv(qp->srq, &receive, &bad_receive) : ibv_post_recv(qp, &receive, &bad_receive)));
	MUST(!ibv_post_send(qp, &send, &bad_send));
	for (int left = 2; left;)
		if (ibv_poll_cq(qp->send_cq, 1, &done) == 1) {
			MUST(done.status == IBV_WC_SUCCESS);
			left--;
		}
}

static void domains(int n)
{
	EACH MUST(objects[i] = ibv_alloc_pd(context));
	EACH MUST(!ibv_dealloc_pd(objects[i]));
}

static void regions(int n)
{
	EACH MUST(objects[i] = ibv_reg_mr(pd, memory + 64 * i, 64, ACCESS));
	EACH send_to_self(qp, objects[i]);
	EACH MUST(!ibv_dereg_mr(objects[i]));
}

static void windows(int n)
{
	EACH MUST(objects[i] = ibv_alloc_mw(pd, IBV_MW_TYPE_1));
	EACH MUST(!ibv_dealloc_mw(objects[i]));
}

static void addresses(int n)
{
	EACH MUST(objects[i] = ibv_create_ah(pd, &path));
	EACH MUST(!ibv_destroy_ah(objects[i]));
}

static void queue_pairs(int n)
{
	EACH objects[i] = create_loop(cq, NULL);
	EACH send_to_self(objects[i], mr);
	EACH MUST(!ibv_destroy_qp(objects[i]));
}

static void shared_queues(int n)
{
	EACH MUST(others[i] = ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { 1, 1 } }));
	EACH objects[i] = create_loop(cq, others[i]);
	EACH send_to_self(objects[i], mr);
	EACH MUST(!ibv_destroy_qp(objects[i]) && !ibv_destroy_srq(others[i]));
}

/* Each CQ raises an event, which is left unread. */
static void use_cqs(int n, int channels)
{
	static struct ibv_comp_channel *channel[MOST];
	for (int i = 0; i < channels; i++)
		MUST(channel[i] = ibv_create_comp_channel(context));
	EACH MUST((others[i] = ibv_create_cq(context, 2, NULL, channel[i % channels], 0)) &&
		  !ibv_req_notify_cq(others[i], 0));
	EACH objects[i] = create_loop(others[i], NULL);
	EACH send_to_self(objects[i], mr);
	EACH MUST(!ibv_destroy_qp(objects[i]) && !ibv_destroy_cq(others[i]));
	for (int i = 0; i < channels; i++)
		MUST(!ibv_destroy_comp_channel(channel[i]));
}

static void completion_queues(int n)
{
	use_cqs(n, 1);
}

static void channels(int n)
{
	use_cqs(n, n);
}

static void groups(int n)
{
	struct ibv_qp *member = create_qp(IBV_QPT_UD, cq, NULL);
	EACH MUST(!ibv_attach_mcast(member, &(union ibv_gid){ .raw = { 0xff, 0x0e, i >> 8, i } }, 0));
	EACH MUST(!ibv_detach_mcast(member, &(union ibv_gid){ .raw = { 0xff, 0x0e, i >> 8, i } }, 0));
	MUST(!ibv_destroy_qp(member));
}

static void contexts(int n)
{
	EACH MUST(objects[i] = ibv_open_device(context->device));
	EACH MUST(!ibv_close_device(objects[i]));
}

static const struct {
	const char *name;
	void (*run)(int);
	int count;
} kinds[] = {
	{ "Protection domains", domains, 1000 }, { "Regions", regions, 1000 },
	{ "Windows", windows, 1000 },		 { "Address handles", addresses, 1000 },
	{ "Queue pairs", queue_pairs, 1000 },	 { "SRQs", shared_queues, 1000 },
	{ "CQs", completion_queues, 1000 },	 { "Completion channels", channels, 100 },
	{ "Multicast groups", groups, 800 },	 { "Contexts", contexts, 100 },
};

static double cpu_seconds(void)
{
	struct timespec time;
	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

/* Each run has a process of its own, so that none finds memory that another has warmed. */
static void measure(void (*run)(int), int count)
{
	int status;
	fflush(stdout);
	if (fork()) {
		MUST(wait(&status) > 0 && status == 0);
		return;
	}
	struct ibv_device **devices = ibv_get_device_list(NULL);
	MUST(devices && devices[0] && (context = ibv_open_device(devices[0])));
	MUST(!ibv_query_gid(context, PORT, 0, &path.grh.dgid));
	MUST((pd = ibv_alloc_pd(context)) && (mr = ibv_reg_mr(pd, memory, 64, ACCESS)));
	MUST(cq = ibv_create_cq(context, 2 * count, NULL, NULL, 0));
	qp = create_loop(cq, NULL);
	double start = cpu_seconds();
	run(count);
	printf("\t%f", cpu_seconds() - start);
	exit(0);
}

int main(void)
{
	struct rlimit files;
	MUST(!getrlimit(RLIMIT_NOFILE, &files));
	files.rlim_cur = files.rlim_max;
	MUST(!setrlimit(RLIMIT_NOFILE, &files));
	for (size_t i = 0; i < sizeof(kinds) / sizeof(*kinds); i++) {
		printf("%s\t%d", kinds[i].name, kinds[i].count);
		measure(kinds[i].run, kinds[i].count);
		measure(kinds[i].run, 10 * kinds[i].count);
		puts("");
	}
	return 0;
}
