/* What librdmacm programs rely on in the kernel's connection manager, beyond a plain connection. */
#include "check.h"
#include <arpa/inet.h>
#include <fcntl.h>
#include <infiniband/ib.h>
#include <netdb.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

enum { NO_LISTENER = 8, BY_CONSUMER = 28, LOOKUP_UNSUPPORTED = 1, LOOKUP_REJECTED = 2 };

static struct rdma_event_channel *servers, *clients;

static struct sockaddr *at(const char *host, const char *port)
{
	struct addrinfo *found;
	CHECK(!getaddrinfo(host, port, &(struct addrinfo){ .ai_flags = AI_NUMERICHOST }, &found));
	return found->ai_addr;
}

static struct rdma_cm_id *new_id(struct rdma_event_channel *channel, enum rdma_port_space space)
{
	struct rdma_cm_id *id;
	CHECK(!rdma_create_id(channel, &id, NULL, space));
	return id;
}

/* The next event, whose private data lasts until the one after. */
static struct rdma_cm_event expect(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	static char data[256];
	struct rdma_cm_event *event;
	CHECK(!rdma_get_cm_event(channel, &event));
	struct rdma_cm_event copy = *event;
	if (event->param.conn.private_data_len)
		copy.param.conn.private_data = memcpy(data, event->param.conn.private_data, event->param.conn.private_data_len);
	if (event->event != type)
		printf("%s (%d), not %s\n", rdma_event_str(event->event), event->status, rdma_event_str(type));
	CHECK(event->event == type && !rdma_ack_cm_event(event));
	return copy;
}

static struct rdma_cm_id *listening(enum rdma_port_space space, struct sockaddr *address)
{
	struct rdma_cm_id *id = new_id(servers, space);
	CHECK(!rdma_bind_addr(id, address) && !rdma_listen(id, 1));
	return id;
}

static struct rdma_cm_id *resolved(enum rdma_port_space space, struct sockaddr *address)
{
	struct rdma_cm_id *id = new_id(clients, space);
	CHECK(!rdma_resolve_addr(id, NULL, address, 2000));
	expect(clients, RDMA_CM_EVENT_ADDR_RESOLVED);
	CHECK(!rdma_resolve_route(id, 2000));
	expect(clients, RDMA_CM_EVENT_ROUTE_RESOLVED);
	return id;
}

static struct rdma_cm_id *requesting(enum rdma_port_space space, struct sockaddr *address, int length)
{
	static char data[255];
	struct rdma_cm_id *id = resolved(space, address);
	struct rdma_conn_param param = { memset(data, 'r', sizeof data), length + 1, .qp_num = 5 };
	FAILS(rdma_connect(id, &param), EINVAL);
	param.private_data_len = length;
	CHECK(!rdma_connect(id, &param));
	return id;
}

static struct rdma_cm_id *request_of(int length)
{
	struct rdma_cm_event event = expect(servers, RDMA_CM_EVENT_CONNECT_REQUEST);
	CHECK(event.param.conn.private_data_len == length);
	CHECK(((const char *)event.param.conn.private_data)[length - 1] == 'r');
	return event.id;
}

static struct ibv_qp_attr step(struct rdma_cm_id *id, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = { .qp_state = state };
	int mask;
	CHECK(!rdma_init_qp_attr(id, &attr, &mask));
	return attr;
}

static void both_sides_learn_the_terms_and_the_end(void)
{
	struct rdma_cm_id *listener = listening(RDMA_PS_TCP, at("0.0.0.0", "7000"));
	struct rdma_cm_id *client = resolved(RDMA_PS_TCP, at("127.0.0.1", "7000")), *server;
	uint8_t class = 0x20, timeout = 9;
	struct ibv_ece ece = { .vendor_id = 0x15b3, .options = 0x1234 };
	CHECK(!rdma_set_option(client, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &class, 1));
	CHECK(!rdma_set_option(client, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1));
	FAILS(rdma_set_option(client, RDMA_OPTION_ID, 99, &class, 1), ENOSYS);
	CHECK(!rdma_set_local_ece(client, &ece));
	struct rdma_conn_param param = { .responder_resources = 2, .initiator_depth = 3, .retry_count = 4,
					 .rnr_retry_count = 5, .qp_num = 77 };
	CHECK(!rdma_connect(client, &param));

	struct rdma_cm_event event = expect(servers, RDMA_CM_EVENT_CONNECT_REQUEST);
	server = event.id;
	param = event.param.conn;
	CHECK(param.responder_resources == 3 && param.initiator_depth == 2 && param.qp_num == 77);
	CHECK(rdma_get_dst_port(server) == rdma_get_src_port(client));
	CHECK(server->route.path_rec->traffic_class == class);
	CHECK(!rdma_get_remote_ece(server, &ece) && ece.vendor_id == 0x15b3 && ece.options == 0x1234);
	ece.options = 0x1200;
	CHECK(!rdma_set_local_ece(server, &ece));
	param.qp_num = 88;
	param.rnr_retry_count = 6;
	CHECK(!rdma_accept(server, &param));

	expect(clients, RDMA_CM_EVENT_CONNECT_RESPONSE);
	CHECK(!rdma_get_remote_ece(client, &ece) && ece.vendor_id == 0x15b3 && ece.options == 0x1200);
	struct ibv_qp_attr receive = step(server, IBV_QPS_RTR), send = step(client, IBV_QPS_RTS);
	CHECK(receive.dest_qp_num == 77 && receive.rq_psn == send.sq_psn && receive.max_dest_rd_atomic == 3);
	CHECK(send.timeout == 9 && send.retry_cnt == 4 && send.rnr_retry == 6 && send.max_rd_atomic == 3);
	CHECK(step(server, IBV_QPS_RTS).rnr_retry == 5);

	/* The route has named the peer's real GID from the start. */
	union ibv_gid gid;
	CHECK(!ibv_query_gid(server->verbs, 1, 0, &gid));
	CHECK(!memcmp(&gid, &client->route.addr.addr.ibaddr.dgid, sizeof gid));

	CHECK(!rdma_notify(server, IBV_EVENT_COMM_EST) && !rdma_establish(client));
	expect(servers, RDMA_CM_EVENT_ESTABLISHED);
	FAILS(rdma_notify(server, IBV_EVENT_COMM_EST), EISCONN);
	CHECK(!rdma_disconnect(client));
	expect(servers, RDMA_CM_EVENT_DISCONNECTED);
	CHECK(!rdma_disconnect(server) && !rdma_destroy_id(server));
	CHECK(expect(clients, RDMA_CM_EVENT_DISCONNECTED).status == 0);
	expect(clients, RDMA_CM_EVENT_TIMEWAIT_EXIT);
	CHECK(!rdma_destroy_id(client) && !rdma_destroy_id(listener));
}

static void refusals_have_their_reasons(void)
{
	struct sockaddr *address = at("127.0.0.1", "7001");
	requesting(RDMA_PS_TCP, address, 56);
	CHECK(expect(clients, RDMA_CM_EVENT_REJECTED).status == NO_LISTENER);
	struct rdma_cm_id *listener = listening(RDMA_PS_TCP, address);
	requesting(RDMA_PS_UDP, address, 180);
	CHECK(expect(clients, RDMA_CM_EVENT_UNREACHABLE).status == LOOKUP_UNSUPPORTED);

	/* More than the backlog, which wait their turn. */
	for (int i = 0; i < 3; i++)
		requesting(RDMA_PS_TCP, address, 56);
	for (int i = 0; i < 3; i++) {
		CHECK(!rdma_reject(request_of(56), "full", 5));
		struct rdma_cm_event event = expect(clients, RDMA_CM_EVENT_REJECTED);
		CHECK(event.status == BY_CONSUMER && !strcmp(event.param.conn.private_data, "full"));
	}
	CHECK(!rdma_destroy_id(requesting(RDMA_PS_TCP, address, 56)));
	FAILS(rdma_accept(request_of(56), &(struct rdma_conn_param){ .qp_num = 6 }), EINVAL);

	listening(RDMA_PS_UDP, address);
	requesting(RDMA_PS_UDP, address, 180);
	CHECK(!rdma_reject(request_of(180), NULL, 0));
	CHECK(expect(clients, RDMA_CM_EVENT_UNREACHABLE).status == LOOKUP_REJECTED);

	/* Nothing leads out of this namespace. */
	struct sockaddr *elsewhere = at("198.51.100.2", "7001");
	FAILS(rdma_bind_addr(new_id(servers, RDMA_PS_TCP), elsewhere), EADDRNOTAVAIL);
	CHECK(!rdma_resolve_addr(new_id(clients, RDMA_PS_TCP), NULL, elsewhere, 2000));
	CHECK(expect(clients, RDMA_CM_EVENT_ADDR_ERROR).status == -ENODEV);
	CHECK(!rdma_destroy_id(listener));
}

static void serve_tcp(struct sockaddr *address)
{
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	CHECK(!bind(fd, address, sizeof(struct sockaddr_in)) && !listen(fd, 1));
}

static void ports_are_shared_as_in_linux(void)
{
	int yes = 1;
	listening(RDMA_PS_TCP, at("0.0.0.0", "7002"));
	struct rdma_cm_id *id = new_id(servers, RDMA_PS_TCP);
	FAILS(rdma_bind_addr(id, at("127.0.0.1", "7002")), EADDRNOTAVAIL);
	FAILS(rdma_bind_addr(id, at("::", "7002")), EADDRNOTAVAIL);
	CHECK(!rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &yes, sizeof yes));
	CHECK(!rdma_bind_addr(id, at("::", "7002")) && !rdma_listen(id, 0));

	for (int i = 0; i < 2; i++) {
		id = new_id(servers, RDMA_PS_TCP);
		CHECK(!rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &yes, sizeof yes));
		CHECK(!rdma_bind_addr(id, at("127.0.0.1", "7003")));
	}
	FAILS(rdma_listen(id, 0), EADDRINUSE);

	/* TCP can have the same port, whichever comes first. */
	serve_tcp(at("0.0.0.0", "7002"));
	serve_tcp(at("0.0.0.0", "7004"));
	listening(RDMA_PS_TCP, at("0.0.0.0", "7004"));
	for (int i = 0; i < 2; i++) {
		id = requesting(RDMA_PS_TCP, at("127.0.0.1", i ? "7002" : "7004"), 56);
		request_of(56);
		CHECK(!rdma_destroy_id(id));
	}
}

static void gids_are_addresses_too(void)
{
	struct sockaddr_ib address = { .sib_family = AF_IB, .sib_pkey = 0xffff, .sib_sid_mask = ~0ull,
				       .sib_sid = htobe64(RDMA_IB_IP_PS_TCP | 7005) };
	listening(RDMA_PS_TCP, (struct sockaddr *)&address);
	CHECK(!ibv_query_gid(rdma_get_devices(NULL)[0], 1, 0, (union ibv_gid *)&address.sib_addr));
	requesting(RDMA_PS_TCP, (struct sockaddr *)&address, 92);
	CHECK(rdma_get_local_addr(request_of(92))->sa_family == AF_IB);
}

static void a_peers_death_disconnects(void)
{
	struct sockaddr *address = at("127.0.0.1", "7006");
	struct rdma_cm_id *listener = listening(RDMA_PS_TCP, address);
	pid_t child = fork();
	if (!child) {
		FAILS(rdma_listen(listener, 0), EACCES);
		clients = rdma_create_event_channel();
		struct rdma_cm_id *id = requesting(RDMA_PS_TCP, address, 56);
		expect(clients, RDMA_CM_EVENT_CONNECT_RESPONSE);
		CHECK(!rdma_establish(id));
		pause();
	}
	struct rdma_cm_id *server = request_of(56);
	CHECK(!rdma_accept(server, &(struct rdma_conn_param){ .qp_num = 6 }));
	expect(servers, RDMA_CM_EVENT_ESTABLISHED);
	/* The child doesn't hold the port. */
	CHECK(!rdma_destroy_id(listener));
	listening(RDMA_PS_TCP, address);
	CHECK(!kill(child, SIGKILL) && wait(NULL) == child);
	expect(servers, RDMA_CM_EVENT_DISCONNECTED);
}

static int is_readable(int fd)
{
	return poll(&(struct pollfd){ fd, POLLIN }, 1, 0);
}

static void *wait_for_event(void *channel)
{
	return expect(channel, RDMA_CM_EVENT_ADDR_RESOLVED).id;
}

static void on_alarm(int number)
{
}

static void the_descriptor_is_a_devices(void)
{
	struct rdma_event_channel *first = rdma_create_event_channel(), copy = { dup(first->fd) };
	struct sockaddr *address = at("127.0.0.1", "7007");
	struct rdma_cm_event *event;
	struct stat status;
	CHECK(!fstat(copy.fd, &status) && S_ISCHR(status.st_mode));
	FAILS(write(copy.fd, "abc", 3), EINVAL);
	FAILS(write(copy.fd, (uint32_t[]){ 99, 0 }, 8), EINVAL);
	const void *volatile unmapped = (void *)8;
	FAILS(write(copy.fd, unmapped, 16), EFAULT);

	/* An event goes with its identifier. */
	struct rdma_cm_id *id = new_id(clients, RDMA_PS_TCP);
	CHECK(!rdma_resolve_addr(id, NULL, address, 2000) && is_readable(clients->fd));
	CHECK(!rdma_migrate_id(id, &copy) && !is_readable(clients->fd) && is_readable(first->fd));
	errno = EDOM;
	CHECK(!rdma_destroy_id(id) && errno == EDOM && !is_readable(first->fd));

	pthread_t waiter;
	void *result;
	CHECK(!pthread_create(&waiter, NULL, wait_for_event, first) && !pthread_cancel(waiter));
	CHECK(!pthread_join(waiter, &result) && result == PTHREAD_CANCELED);
	CHECK(!pthread_create(&waiter, NULL, wait_for_event, first));
	CHECK(!rdma_resolve_addr(id = new_id(first, RDMA_PS_TCP), NULL, address, 2000));
	CHECK(!pthread_join(waiter, &result) && result == id);

	CHECK(!sigaction(SIGALRM, &(struct sigaction){ .sa_handler = on_alarm }, NULL));
	CHECK(!setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 10000 }, { 0, 10000 } }, NULL));
	FAILS(rdma_get_cm_event(first, &event), EINTR);
	CHECK(!setitimer(ITIMER_REAL, &(struct itimerval){}, NULL));
	CHECK(!fcntl(first->fd, F_SETFL, O_NONBLOCK));
	FAILS(rdma_get_cm_event(&copy, &event), EAGAIN);

	/* Closing its last copy destroys its identifiers. */
	CHECK(!rdma_bind_addr(new_id(first, RDMA_PS_TCP), address) && !close(first->fd));
	FAILS(rdma_bind_addr(new_id(servers, RDMA_PS_TCP), address), EADDRINUSE);
	CHECK(!close(copy.fd) && !rdma_bind_addr(new_id(servers, RDMA_PS_TCP), address));
}

int main(void)
{
	void (*checks[])(void) = { both_sides_learn_the_terms_and_the_end, refusals_have_their_reasons,
				   ports_are_shared_as_in_linux, gids_are_addresses_too,
				   a_peers_death_disconnects, the_descriptor_is_a_devices };
	for (size_t i = 0; i < sizeof checks / sizeof *checks; i++) {
		CHECK((servers = rdma_create_event_channel()) && (clients = rdma_create_event_channel()));
		checks[i]();
		rdma_destroy_event_channel(servers);
		rdma_destroy_event_channel(clients);
	}
}
