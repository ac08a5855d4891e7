//! The numbers by which the kernel tells its RDMA drivers apart.

/// A kernel driver. Every ioctl must name the one that it is meant for.
#[doc(alias = "rdma_driver_id")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct DriverId(pub u32);

impl DriverId {
    /// A driver that could not be identified.
    pub const UNKNOWN: Self = Self(0);
    /// ConnectX-4 and later.
    pub const MLX5: Self = Self(1);
    /// InfiniHost.
    pub const MTHCA: Self = Self(5);
    /// Soft-RoCE.
    pub const RXE: Self = Self(14);
    /// Amazon's Elastic Fabric Adapter.
    pub const EFA: Self = Self(17);

    /// The drivers' names, in the order of their numbers.
    const NAMES: &'static str = "unknown mlx5 mlx4 cxgb3 cxgb4 mthca bnxt_re ocrdma nes irdma \
        vmw_pvrdma qedr hns usnic rxe hfi1 qib efa siw erdma mana ionic";

    /// The driver's usual name, such as `mlx5`.
    pub fn name(self) -> Option<&'static str> {
        let mut names = Self::NAMES.split(' ');
        names.nth(self.0 as usize).filter(|_| self != Self::UNKNOWN)
    }
}
