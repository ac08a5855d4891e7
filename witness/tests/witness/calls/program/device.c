/* Queries of the device and its ports, and address handles. */
#include "calls.h"

static void report_device(struct ibv_device_attr *a)
{
	word("fw_ver", a->fw_ver);
	field("own_guid", a->node_guid == ibv_get_device_guid(context->device));
#define F(name) FIELD(*a, name)
	F(max_mr_size), F(page_size_cap), F(vendor_id), F(vendor_part_id), F(hw_ver), F(max_qp);
	F(max_qp_wr), F(device_cap_flags), F(max_sge), F(max_sge_rd), F(max_cq), F(max_cqe), F(max_mr);
	F(max_pd), F(max_qp_rd_atom), F(max_ee_rd_atom), F(max_res_rd_atom), F(max_qp_init_rd_atom);
	F(max_ee_init_rd_atom), F(atomic_cap), F(max_ee), F(max_rdd), F(max_mw), F(max_raw_ipv6_qp);
	F(max_raw_ethy_qp), F(max_mcast_grp), F(max_mcast_qp_attach), F(max_total_mcast_qp_attach);
	F(max_ah), F(max_fmr), F(max_map_per_fmr), F(max_srq), F(max_srq_wr), F(max_srq_sge);
	F(max_pkeys), F(local_ca_ack_delay), F(phys_port_cnt);
}

static void report_extended_device(struct ibv_device_attr_ex *a)
{
	report_device(&a->orig_attr);
	F(comp_mask), F(odp_caps.general_caps), F(odp_caps.per_transport_caps.rc_odp_caps);
	F(odp_caps.per_transport_caps.uc_odp_caps), F(odp_caps.per_transport_caps.ud_odp_caps);
	F(completion_timestamp_mask), F(hca_core_clock), F(device_cap_flags_ex), F(tso_caps.max_tso);
	F(rss_caps.supported_qpts), F(max_wq_type_rq), F(packet_pacing_caps.qp_rate_limit_min);
	F(packet_pacing_caps.qp_rate_limit_max), F(packet_pacing_caps.supported_qpts);
	F(raw_packet_caps), F(tm_caps.max_num_tags), F(cq_mod_caps.max_cq_count);
	F(cq_mod_caps.max_cq_period), F(max_dm_size), F(pci_atomic_caps.fetch_add);
	F(pci_atomic_caps.swap), F(pci_atomic_caps.compare_swap), F(xrc_odp_caps), F(phys_port_cnt_ex);
}

static void report_port(struct ibv_port_attr *a)
{
	F(state), F(max_mtu), F(active_mtu), F(gid_tbl_len), F(port_cap_flags), F(max_msg_sz);
	F(bad_pkey_cntr), F(qkey_viol_cntr), F(pkey_tbl_len), F(lmc), F(max_vl_num), F(sm_sl);
	F(subnet_timeout), F(init_type_reply), F(active_width), F(active_speed), F(phys_state);
	F(link_layer), F(flags), F(port_cap_flags2), F(active_speed_ex);
	field("has_lid", a->lid != 0), field("has_sm_lid", a->sm_lid != 0);
}

static void attributes(void)
{
	struct ibv_device_attr_ex extended;
	probe("query_device");
	if (returned(ibv_query_device(context, &extended.orig_attr)))
		report_device(&extended.orig_attr);
	FIELD(*context, num_comp_vectors);
	FIELD(*context->device, node_type), FIELD(*context->device, transport_type);
	EACH(mask, 0, 1) {
		probe("query_device_ex comp_mask=%lld", mask);
		if (returned(ibv_query_device_ex(context, &(struct ibv_query_device_ex_input){ mask }, &extended)))
			report_extended_device(&extended);
	}
	EACH(mask, 0, IBV_VALUES_MASK_RAW_CLOCK, 2, 3) {
		struct ibv_values_ex values = { .comp_mask = mask };
		probe("query_rt_values_ex comp_mask=%lld", mask);
		if (returned(ibv_query_rt_values_ex(context, &values)))
			FIELD(values, comp_mask), FIELD(values, raw_clock.tv_sec);
	}
}

static void tables(int number)
{
	EACH(index, -1, 0, 1, port.gid_tbl_len - 1, port.gid_tbl_len) {
		union ibv_gid gid;
		struct ibv_gid_entry entry;
		probe("query_gid port=%d index=%lld", number, index);
		if (returned_or_errno(ibv_query_gid(context, number, index, &gid)))
			field("empty", !gid.global.interface_id);
		EACH(flags, 0, 1) {
			probe("query_gid_ex port=%d index=%lld flags=%lld", number, index, flags);
			if (returned(ibv_query_gid_ex(context, number, index, &entry, flags))) {
				FIELD(entry, gid_index), FIELD(entry, port_num), FIELD(entry, gid_type);
				FIELD(entry, ndev_ifindex), field("same", !memcmp(&gid, &entry.gid, sizeof(gid)));
			}
		}
	}
	EACH(index, -1, 0, port.pkey_tbl_len, 1 << 16) {
		__be16 pkey;
		probe("query_pkey port=%d index=%lld", number, index);
		if (returned_or_errno(ibv_query_pkey(context, number, index, &pkey)))
			field("pkey", pkey);
	}
	EACH(pkey, 0xffff, 0x1234) {
		probe("get_pkey_index port=%d pkey=%#llx", number, pkey);
		returned_or_errno(ibv_get_pkey_index(context, number, pkey));
	}
}

static void ports(void)
{
	EACH(number, 0, PORT, device.phys_port_cnt + 1, 255) {
		struct ibv_port_attr attr;
		probe("query_port port=%lld", number);
		if (returned(ibv_query_port(context, number, &attr)))
			report_port(&attr);
		tables(number);
	}
	if (NEWER(ibv_query_port_speed))
		EACH(number, 0, PORT, device.phys_port_cnt + 1, 256 + PORT) {
			uint64_t speed;
			probe("query_port_speed port=%lld", number);
			if (returned(NEWER(ibv_query_port_speed)(context, number, &speed)))
				field("speed", speed);
		}
	EACH(room, 0, 1, 64)
		EACH(flags, 0, 1) {
			struct ibv_gid_entry entries[64];
			probe("query_gid_table room=%lld flags=%lld", room, flags);
			ssize_t count = ibv_query_gid_table(context, entries, room, flags);
			if (returned(count < 0 ? count : 0))
				field("count", count);
		}
}

static void address_handles(void)
{
	for (int round = 0; round < rounds / 4; round++) {
		struct ibv_ah_attr attr = path_to_self;
		attr.port_num = PICK(PORT, PORT, PORT, PORT, PORT, 0, 9);
		attr.is_global = PICK(attr.is_global, attr.is_global, 0, 1);
		attr.grh.sgid_index = PICK(attr.grh.sgid_index, attr.grh.sgid_index, 0, 7, 255);
		attr.sl = PICK(0, 7, 15, 255);
		attr.static_rate = PICK(0, 0, IBV_RATE_10_GBPS, IBV_RATE_100_GBPS);
		attr.grh.flow_label = PICK(0, 0xfffff, UINT32_MAX);
		attr.grh.hop_limit = PICK(0, 1, 255);
		probe("create_ah port=%d global=%d sgid_index=%d sl=%d rate=%d flow_label=%#x hop_limit=%d",
		      attr.port_num, attr.is_global, attr.grh.sgid_index, attr.sl, attr.static_rate,
		      attr.grh.flow_label, attr.grh.hop_limit);
		struct ibv_ah *ah = ibv_create_ah(pd, &attr);
		if (made(ah))
			field("own_pd", ah->pd == pd), field("destroy", ibv_destroy_ah(ah));
	}
}

void probe_device(void)
{
	attributes();
	ports();
	address_handles();
}
