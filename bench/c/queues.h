/* What the rows that use the library share. */
#pragma once

#include "bench.h"

enum { REMOTE_ADDRESS = 0x10000, REMOTE_KEY = 0x1234, QKEY = 0x1111 };

/* What set_up_queues has made. Requests are made once and reused, as a tuned program would. */
extern struct ibv_cq *cq;
extern struct ibv_cq_ex *extended_cq;
extern struct ibv_qp *qps[];
extern struct ibv_ah *address;
extern struct ibv_sge entries[BATCH];
extern struct ibv_send_wr chain[BATCH];

/* Writes CQEs for a round of the first QP's requests. */
void complete_round(bool sends);

/* Parts of rows. */
void post_receives(void);
void poll_singly(void);
void poll_batches(void);
void poll_empty(void);
void fill_cq(void);
void retire_sends(void);
void retire_receives(void);
