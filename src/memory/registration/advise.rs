//! Prefetches on-demand memory, so that the first access to it doesn't wait for a page fault.

use uverbs_abi::verbs as abi;

use crate::memory::buffer::slice::unregistered;
use crate::memory::{Buffer, bounds};
use crate::{ProtectionDomain, Result, Sge, command};

/// The most that one entry takes from a buffer, whose length may not fit 32 bits.
const ENTRY_LEN: usize = 1 << 30;

/// What to prepare on-demand memory for.
#[doc(alias = "ibv_advise_mr_advice")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Advice {
    /// Fault the pages in for the adapter to read.
    Prefetch,
    /// Fault the pages in for the adapter to read and write.
    PrefetchWrite,
    /// Show the adapter the pages that are present already, and fault none in.
    PrefetchNoFault,
}

bitflags::bitflags! {
    /// How advice is followed.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct AdviseFlags: u32 {
        /// Return only when it is done. Without this, most failures go unreported.
        const FLUSH = abi::AdviseFlags::FLUSH.bits();
    }
}

impl ProtectionDomain {
    /// Prefetches ranges of this domain's on-demand registrations.
    ///
    /// The errno tells the failures apart. On mlx5 they are `ENOENT` for a key that is unknown or
    /// not on-demand, `EPERM` for another domain's or for writing without the right, and `EFAULT`
    /// for a range that is outside its registration or unmapped. A device without on-demand paging
    /// gives `EOPNOTSUPP`.
    #[doc(alias = "ibv_advise_mr")]
    pub fn advise_mr(&self, advice: Advice, flags: AdviseFlags, ranges: &[Sge]) -> Result<()> {
        let advice = match advice {
            Advice::Prefetch => abi::Advice::Prefetch,
            Advice::PrefetchWrite => abi::Advice::PrefetchWrite,
            Advice::PrefetchNoFault => abi::Advice::PrefetchNoFault,
        };
        let flags = abi::AdviseFlags::from_bits_retain(flags.bits());
        let entry = |sge: &Sge| abi::Sge {
            addr: sge.addr(),
            length: sge.len(),
            lkey: sge.lkey().get(),
        };
        let ranges: Vec<_> = ranges.iter().map(entry).collect();
        command::advise_mr(
            self.context().channel(),
            self.handle(),
            advice,
            flags,
            &ranges,
        )
        .map_err(|error| {
            let check = match error.raw_os_error() {
                Some(libc::ENOENT) => "a key is not that of an ON_DEMAND registration",
                Some(libc::EPERM) => "a registration is another domain's, or lacks LOCAL_WRITE",
                Some(libc::EFAULT) => "a range lies outside its registration, or is not mapped",
                Some(libc::EINVAL) => {
                    "check the flags, and that there are ranges, with ON_DEMAND keys"
                }
                _ => return error,
            };
            error.with_advice(check)
        })
    }

    /// Prefetches the whole capacity of a buffer that is registered here with
    /// [`ON_DEMAND`](crate::memory::Access::ON_DEMAND). Fails as [`advise_mr`](Self::advise_mr) does.
    pub fn advise_buf<B: Buffer>(&self, advice: Advice, flags: AdviseFlags, buf: &B) -> Result<()> {
        let slice = B::as_slice(buf);
        let (addr, lkey) = slice.sge(self.id()).ok_or_else(unregistered)?;
        let len = slice.capacity();
        let entry =
            |offset: usize| bounds::sge(addr + offset as u64, ENTRY_LEN.min(len - offset), lkey);
        let ranges = (0..len)
            .step_by(ENTRY_LEN)
            .map(entry)
            .collect::<Result<Vec<_>>>()?;
        if ranges.is_empty() {
            return Ok(());
        }
        self.advise_mr(advice, flags, &ranges)
    }
}
