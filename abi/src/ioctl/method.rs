//! The common methods: a module each, with its `ID`, its `SPEC` and its attributes' numbers.
//!
//! A verb that has no method of its own goes through [`invoke_write`].

use super::{AttrId, AttrKind, AttrSpec, MethodId, MethodSpec, Object, UHW_IN, UHW_OUT};
use crate::verbs::{DestroyCqResp, DestroyQpResp, DestroySrqResp};
use crate::verbs::{GidEntry, QpCap, QueryPortRespEx, Sge};

const REQUIRED: bool = true;
const OPTIONAL: bool = false;

const DRIVER_IN: AttrSpec = AttrSpec {
    id: UHW_IN,
    name: "UHW_IN",
    kind: AttrKind::input_from::<()>(),
    required: OPTIONAL,
};

const DRIVER_OUT: AttrSpec = AttrSpec {
    id: UHW_OUT,
    name: "UHW_OUT",
    kind: AttrKind::output_from::<()>(),
    required: OPTIONAL,
};

macro_rules! methods {
    ($(
        $(#[$meta:meta])*
        $name:ident = $object:ident[$method:literal] $(+ $driver:ident)* {
            $($attr:ident = $id:literal, $required:ident, $kind:expr;)*
        }
    )*) => {
        $(
            $(#[$meta])*
            #[allow(missing_docs)]
            pub mod $name {
                use super::*;

                pub const ID: MethodId = MethodId {
                    object: Object::$object.raw(),
                    method: $method,
                };
                $(pub const $attr: AttrId = AttrId($id);)*
                pub const SPEC: MethodSpec = MethodSpec {
                    id: ID,
                    name: stringify!($name),
                    attrs: &[
                        $(AttrSpec {
                            id: $attr,
                            name: stringify!($attr),
                            kind: $kind,
                            required: $required,
                        },)*
                        $($driver,)*
                    ],
                };
            }
        )*

        /// Every common method that is described here.
        pub const ALL: &[MethodSpec] = &[$($name::SPEC),*];
    };
}

/// The description of a common method.
pub fn find(id: MethodId) -> Option<&'static MethodSpec> {
    ALL.iter().find(|spec| spec.id == id)
}

methods! {
    /// Runs a [`WriteCommand`](crate::verbs::WriteCommand).
    invoke_write = Device[0] + DRIVER_IN + DRIVER_OUT {
        CORE_IN = 0, OPTIONAL, AttrKind::input_from::<u32>();
        CORE_OUT = 1, OPTIONAL, AttrKind::output_from::<()>();
        WRITE_CMD = 2, REQUIRED, AttrKind::CONSTANT;
    }

    /// Reads a port's attributes.
    query_port = Device[2] {
        PORT_NUM = 0, REQUIRED, AttrKind::CONSTANT;
        RESP = 1, REQUIRED, AttrKind::output_from::<QueryPortRespEx>();
    }

    /// Gives the open file its context: the first command on it.
    get_context = Device[3] + DRIVER_IN + DRIVER_OUT {
        NUM_COMP_VECTORS = 0, OPTIONAL, AttrKind::output::<u32>();
        CORE_SUPPORT = 1, OPTIONAL, AttrKind::output::<u64>();
    }

    /// Describes the context that the open file has already.
    query_context = Device[4] {
        NUM_COMP_VECTORS = 0, OPTIONAL, AttrKind::output::<u32>();
        CORE_SUPPORT = 1, OPTIONAL, AttrKind::output::<u64>();
    }

    /// Reads the GIDs in use, on all ports.
    query_gid_table = Device[5] {
        ENTRY_SIZE = 0, REQUIRED, AttrKind::CONSTANT;
        FLAGS = 1, OPTIONAL, AttrKind::FLAGS;
        RESP_ENTRIES = 2, REQUIRED, AttrKind::output_from::<()>();
        RESP_NUM_ENTRIES = 3, REQUIRED, AttrKind::output::<u64>();
    }

    /// Reads one GID. An empty slot gives `ENODATA`.
    query_gid_entry = Device[6] {
        PORT = 0, REQUIRED, AttrKind::CONSTANT;
        GID_INDEX = 1, REQUIRED, AttrKind::CONSTANT;
        FLAGS = 2, REQUIRED, AttrKind::FLAGS;
        RESP_ENTRY = 3, REQUIRED, AttrKind::output_from::<GidEntry>();
    }

    /// Reads a port's effective speed, in units of 100 Mb/s. Recent kernels have it.
    query_port_speed = Device[7] {
        PORT_NUM = 0, REQUIRED, AttrKind::CONSTANT;
        RESP = 1, REQUIRED, AttrKind::output::<u64>();
    }

    /// Opens a descriptor for asynchronous events.
    async_event_alloc = AsyncEvent[0] {
        FD_HANDLE = 0, REQUIRED, AttrKind::NewFd(Object::AsyncEvent.raw());
    }

    /// Frees a protection domain.
    destroy_pd = Pd[0] {
        HANDLE = 0, REQUIRED, AttrKind::handle(Object::Pd);
    }

    /// Creates a completion queue.
    create_cq = Cq[0] + DRIVER_IN + DRIVER_OUT {
        HANDLE = 0, REQUIRED, AttrKind::new_handle(Object::Cq);
        CQE = 1, REQUIRED, AttrKind::input::<u32>();
        USER_HANDLE = 2, REQUIRED, AttrKind::input::<u64>();
        COMP_CHANNEL = 3, OPTIONAL, AttrKind::fd(Object::CompChannel);
        COMP_VECTOR = 4, REQUIRED, AttrKind::input::<u32>();
        FLAGS = 5, OPTIONAL, AttrKind::FLAGS;
        RESP_CQE = 6, REQUIRED, AttrKind::output::<u32>();
        EVENT_FD = 7, OPTIONAL, AttrKind::fd(Object::AsyncEvent);
    }

    /// Destroys a completion queue.
    destroy_cq = Cq[1] {
        HANDLE = 0, REQUIRED, AttrKind::handle(Object::Cq);
        RESP = 1, REQUIRED, AttrKind::output::<DestroyCqResp>();
    }

    /// Creates a queue pair.
    create_qp = Qp[0] + DRIVER_IN + DRIVER_OUT {
        HANDLE = 0, REQUIRED, AttrKind::new_handle(Object::Qp);
        XRCD_HANDLE = 1, OPTIONAL, AttrKind::handle(Object::Xrcd);
        PD_HANDLE = 2, OPTIONAL, AttrKind::handle(Object::Pd);
        SRQ_HANDLE = 3, OPTIONAL, AttrKind::handle(Object::Srq);
        SEND_CQ_HANDLE = 4, OPTIONAL, AttrKind::handle(Object::Cq);
        RECV_CQ_HANDLE = 5, OPTIONAL, AttrKind::handle(Object::Cq);
        IND_TABLE_HANDLE = 6, OPTIONAL, AttrKind::handle(Object::RwqIndTbl);
        USER_HANDLE = 7, REQUIRED, AttrKind::input::<u64>();
        CAP = 8, REQUIRED, AttrKind::Struct(size_of::<QpCap>() as u16);
        TYPE = 9, REQUIRED, AttrKind::CONSTANT;
        FLAGS = 10, OPTIONAL, AttrKind::FLAGS;
        SOURCE_QPN = 11, OPTIONAL, AttrKind::input::<u32>();
        EVENT_FD = 12, OPTIONAL, AttrKind::fd(Object::AsyncEvent);
        RESP_CAP = 13, REQUIRED, AttrKind::output_from::<QpCap>();
        RESP_QP_NUM = 14, REQUIRED, AttrKind::output::<u32>();
    }

    /// Destroys a queue pair.
    destroy_qp = Qp[1] {
        HANDLE = 0, REQUIRED, AttrKind::handle(Object::Qp);
        RESP = 1, REQUIRED, AttrKind::output::<DestroyQpResp>();
    }

    /// Creates a shared receive queue.
    create_srq = Srq[0] + DRIVER_IN + DRIVER_OUT {
        HANDLE = 0, REQUIRED, AttrKind::new_handle(Object::Srq);
        PD_HANDLE = 1, REQUIRED, AttrKind::handle(Object::Pd);
        XRCD_HANDLE = 2, OPTIONAL, AttrKind::handle(Object::Xrcd);
        CQ_HANDLE = 3, OPTIONAL, AttrKind::handle(Object::Cq);
        USER_HANDLE = 4, REQUIRED, AttrKind::input::<u64>();
        MAX_WR = 5, REQUIRED, AttrKind::input::<u32>();
        MAX_SGE = 6, REQUIRED, AttrKind::input::<u32>();
        LIMIT = 7, REQUIRED, AttrKind::input::<u32>();
        MAX_NUM_TAGS = 8, OPTIONAL, AttrKind::input::<u32>();
        TYPE = 9, REQUIRED, AttrKind::CONSTANT;
        EVENT_FD = 10, OPTIONAL, AttrKind::fd(Object::AsyncEvent);
        RESP_MAX_WR = 11, REQUIRED, AttrKind::output::<u32>();
        RESP_MAX_SGE = 12, REQUIRED, AttrKind::output::<u32>();
        RESP_SRQ_NUM = 13, OPTIONAL, AttrKind::output::<u32>();
    }

    /// Destroys a shared receive queue.
    destroy_srq = Srq[1] {
        HANDLE = 0, REQUIRED, AttrKind::handle(Object::Srq);
        RESP = 1, REQUIRED, AttrKind::output::<DestroySrqResp>();
    }

    /// Closes an XRC domain.
    destroy_xrcd = Xrcd[0] {
        HANDLE = 0, REQUIRED, AttrKind::handle(Object::Xrcd);
    }

    /// Destroys an address handle.
    destroy_ah = Ah[0] {
        HANDLE = 0, REQUIRED, AttrKind::handle(Object::Ah);
    }

    /// Registers part of a device memory allocation.
    reg_dm_mr = Mr[0] {
        HANDLE = 0, REQUIRED, AttrKind::new_handle(Object::Mr);
        OFFSET = 1, REQUIRED, AttrKind::input::<u64>();
        LENGTH = 2, REQUIRED, AttrKind::input::<u64>();
        PD_HANDLE = 3, REQUIRED, AttrKind::handle(Object::Pd);
        ACCESS_FLAGS = 4, OPTIONAL, AttrKind::FLAGS;
        DM_HANDLE = 5, REQUIRED, AttrKind::handle(Object::Dm);
        RESP_LKEY = 6, REQUIRED, AttrKind::output::<u32>();
        RESP_RKEY = 7, REQUIRED, AttrKind::output::<u32>();
    }

    /// Deregisters a memory region.
    destroy_mr = Mr[1] {
        HANDLE = 0, REQUIRED, AttrKind::handle(Object::Mr);
    }

    /// Prefetches ranges of on-demand regions.
    advise_mr = Mr[2] {
        PD_HANDLE = 0, REQUIRED, AttrKind::handle(Object::Pd);
        ADVICE = 1, REQUIRED, AttrKind::CONSTANT;
        FLAGS = 2, REQUIRED, AttrKind::FLAGS;
        SGE_LIST = 3, REQUIRED, AttrKind::input_from::<Sge>();
    }

    /// Describes a memory region.
    query_mr = Mr[3] {
        HANDLE = 0, REQUIRED, AttrKind::handle(Object::Mr);
        RESP_LKEY = 1, REQUIRED, AttrKind::output::<u32>();
        RESP_RKEY = 2, REQUIRED, AttrKind::output::<u32>();
        RESP_LENGTH = 3, REQUIRED, AttrKind::output::<u64>();
        RESP_IOVA = 4, OPTIONAL, AttrKind::output::<u64>();
    }

    /// Registers part of a dma-buf (Linux 5.12).
    reg_dmabuf_mr = Mr[4] {
        HANDLE = 0, REQUIRED, AttrKind::new_handle(Object::Mr);
        PD_HANDLE = 1, REQUIRED, AttrKind::handle(Object::Pd);
        OFFSET = 2, REQUIRED, AttrKind::input::<u64>();
        LENGTH = 3, REQUIRED, AttrKind::input::<u64>();
        IOVA = 4, REQUIRED, AttrKind::input::<u64>();
        FD = 5, REQUIRED, AttrKind::input::<u32>();
        ACCESS_FLAGS = 6, OPTIONAL, AttrKind::FLAGS;
        RESP_LKEY = 7, REQUIRED, AttrKind::output::<u32>();
        RESP_RKEY = 8, REQUIRED, AttrKind::output::<u32>();
    }

    /// Frees a memory window.
    destroy_mw = Mw[0] {
        HANDLE = 0, REQUIRED, AttrKind::handle(Object::Mw);
    }

    /// Allocates memory on the adapter. `ALIGNMENT` is a power of two's exponent.
    alloc_dm = Dm[0] {
        HANDLE = 0, REQUIRED, AttrKind::new_handle(Object::Dm);
        LENGTH = 1, REQUIRED, AttrKind::input::<u64>();
        ALIGNMENT = 2, REQUIRED, AttrKind::input::<u32>();
    }

    /// Frees memory on the adapter.
    free_dm = Dm[1] {
        HANDLE = 0, REQUIRED, AttrKind::handle(Object::Dm);
    }
}
