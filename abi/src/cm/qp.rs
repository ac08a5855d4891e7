//! The attributes that the connection manager gives for a queue pair.

use crate::verbs::{AhAttr, ModifyQp, QpDest};

c_struct! {
    /// The answer to [`InitQpAttr`](super::InitQpAttr).
    struct QpAttr = "ib_uverbs_qp_attr" {
        qp_attr_mask: u32,
        qp_state: u32,
        cur_qp_state: u32,
        path_mtu: u32,
        path_mig_state: u32,
        qkey: u32,
        rq_psn: u32,
        sq_psn: u32,
        dest_qp_num: u32,
        qp_access_flags: u32,
        ah_attr: AhAttr,
        alt_ah_attr: AhAttr,
        max_send_wr: u32,
        max_recv_wr: u32,
        max_send_sge: u32,
        max_recv_sge: u32,
        max_inline_data: u32,
        pkey_index: u16,
        alt_pkey_index: u16,
        en_sqd_async_notify: u8,
        sq_draining: u8,
        max_rd_atomic: u8,
        max_dest_rd_atomic: u8,
        min_rnr_timer: u8,
        port_num: u8,
        timeout: u8,
        retry_cnt: u8,
        rnr_retry: u8,
        alt_port_num: u8,
        alt_timeout: u8,
        reserved: [u8; 5],
    }
}

impl From<QpAttr> for ModifyQp {
    fn from(attr: QpAttr) -> Self {
        Self {
            dest: destination(attr.ah_attr),
            alt_dest: destination(attr.alt_ah_attr),
            attr_mask: attr.qp_attr_mask,
            rq_psn: attr.rq_psn,
            sq_psn: attr.sq_psn,
            dest_qp_num: attr.dest_qp_num,
            qp_access_flags: attr.qp_access_flags,
            pkey_index: attr.pkey_index,
            alt_pkey_index: attr.alt_pkey_index,
            qp_state: attr.qp_state as u8,
            path_mtu: attr.path_mtu as u8,
            path_mig_state: attr.path_mig_state as u8,
            max_rd_atomic: attr.max_rd_atomic,
            max_dest_rd_atomic: attr.max_dest_rd_atomic,
            min_rnr_timer: attr.min_rnr_timer,
            port_num: attr.port_num,
            timeout: attr.timeout,
            retry_cnt: attr.retry_cnt,
            rnr_retry: attr.rnr_retry,
            alt_port_num: attr.alt_port_num,
            alt_timeout: attr.alt_timeout,
            ..Self::default()
        }
    }
}

fn destination(address: AhAttr) -> QpDest {
    QpDest {
        dgid: address.grh.dgid,
        flow_label: address.grh.flow_label,
        dlid: address.dlid,
        reserved: 0,
        sgid_index: address.grh.sgid_index,
        hop_limit: address.grh.hop_limit,
        traffic_class: address.grh.traffic_class,
        sl: address.sl,
        src_path_bits: address.src_path_bits,
        static_rate: address.static_rate,
        is_global: address.is_global,
        port_num: address.port_num,
    }
}
