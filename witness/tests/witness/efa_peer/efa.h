/* The peer program for EFA, whose queue pairs take an address with each request and complete in
 * any order. It shares ../peer/support.c. */
#pragma once

#include <infiniband/efadv.h>

#include "../peer/peer.h"

/* A sender and a receiver in one protection domain. */
struct efa_pair {
	struct device *device;
	bool reliable;
	bool writes; /* Version 44 of libefa has none. */
	bool builds; /* The sender also has ibv_wr_*, without which it can only send. */
	bool signal_all;
	bool has_events; /* Of the send CQ. efadv_create_cq of libefa leaves its `channel` null. */
	struct ibv_qp *sender, *receiver;
	struct ibv_cq *send_cq, *recv_cq; /* Perhaps the same. */
	struct ibv_qp_cap cap; /* As granted. */
	struct ibv_ah *address;
};

/* traffic.c: posts one batch, checks all that comes of it, and returns its size. */
uint32_t efa_exchange(const struct efa_pair *pair, unsigned long *one_sided);
void efa_flush(const struct efa_pair *pair);
