/* The functions that need no device: their results are printed, to compare with stock's. */
#define _GNU_SOURCE
#include "common.h"

#include <dlfcn.h>
#include <infiniband/sa.h>
#include <rdma/ib_user_sa.h>
#include <rdma/ib_user_verbs.h>

/* librdmacm uses these, from headers that are not installed. */
const char *ibv_get_sysfs_path(void);
int ibv_read_sysfs_file(const char *dir, const char *file, char *buf, size_t size);
void ibv_copy_ah_attr_from_kern(struct ibv_ah_attr *, struct ib_uverbs_ah_attr *);
void ibv_copy_qp_attr_from_kern(struct ibv_qp_attr *, struct ib_uverbs_qp_attr *);
void ibv_copy_path_rec_from_kern(struct ibv_sa_path_rec *, struct ib_user_path_rec *);
void ibv_copy_path_rec_to_kern(struct ib_user_path_rec *, struct ibv_sa_path_rec *);

static void print_bytes(const void *bytes, size_t length)
{
	for (size_t i = 0; i < length; i++)
		printf("%02x", ((const uint8_t *)bytes)[i]);
	printf("\n");
}

/* Copies a pattern onto a background, so that what is left alone shows too. */
#define PRINT_COPY(function, To, From)                         \
	do {                                                   \
		struct To to;                                  \
		struct From from;                              \
		memset(&to, 0xee, sizeof(to));                 \
		for (size_t i = 0; i < sizeof(from); i++)      \
			((uint8_t *)&from)[i] = i + 1;         \
		function(&to, &from);                          \
		print_bytes(&to, sizeof(to));                  \
	} while (0)

void test_helpers(void)
{
	for (int i = -2; i < 40; i++) {
		printf("%d: %s, %s, %s\n", i, ibv_node_type_str(i), ibv_port_state_str(i),
		       ibv_wc_status_str(i));
		/* Later releases have one more event. */
		if (i != IBV_EVENT_WQ_FATAL + 1)
			printf("%s\n", ibv_event_type_str(i));
		int multiple = ibv_rate_to_mult(i), mbps = ibv_rate_to_mbps(i);
		printf("%d %d %d %d\n", multiple, mult_to_ibv_rate(multiple), mbps, mbps_to_ibv_rate(mbps));
	}

	PRINT_COPY(ibv_copy_ah_attr_from_kern, ibv_ah_attr, ib_uverbs_ah_attr);
	PRINT_COPY(ibv_copy_qp_attr_from_kern, ibv_qp_attr, ib_uverbs_qp_attr);
	PRINT_COPY(ibv_copy_path_rec_from_kern, ibv_sa_path_rec, ib_user_path_rec);
	PRINT_COPY(ibv_copy_path_rec_to_kern, ib_user_path_rec, ibv_sa_path_rec);

	const char *files[] = { "sys/kernel/ostype", "missing" };
	printf("%s\n", ibv_get_sysfs_path());
	for (size_t i = 0; i < COUNT(files); i++)
		for (size_t size = 5; size < 8; size++) {
			char text[8] = "";
			int length = ibv_read_sysfs_file("/proc", files[i], text, size);
			printf("%d %s\n", length, length < 0 ? "" : text);
		}
}

/* Resolves each line of standard input: library, name, version. */
void test_symbols(void)
{
	char library[64], name[128], version[64];
	int count = 0;
	for (; scanf("%63s %127s %63s", library, name, version) == 3; count++) {
		void *handle = dlopen(library, RTLD_NOW);
		CHECK(handle && !dlvsym(handle, name, "IBVERBS_0.0"));
		if (!dlvsym(handle, name, version) || !dlsym(handle, name))
			fail(library, count, name);
	}
	printf("%d\n", count);
}
