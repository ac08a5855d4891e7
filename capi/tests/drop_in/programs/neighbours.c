/* ibv_resolve_eth_l2_from_gid, for each address on standard input. */
#include "common.h"

#include <arpa/inet.h>

void test_neighbours(void)
{
	struct rig rig = open_rig();
	char address[64];
	while (scanf("%63s", address) == 1) {
		uint8_t mac[ETHERNET_LL_SIZE] = {};
		uint16_t vlan = 0;
		CHECK(inet_pton(AF_INET6, address, rig.path.grh.dgid.raw) == 1);
		int status = ibv_resolve_eth_l2_from_gid(rig.context, &rig.path, mac, &vlan);
		printf("%s: %d %02x:%02x:%02x:%02x:%02x:%02x %#x\n", address, status, mac[0], mac[1], mac[2], mac[3], mac[4], mac[5], vlan);
	}
	close_rig(&rig);
}
