//! Moves bytes from one GPU allocation to another, by dma-buf and by peer-memory.
//!
//! It has met no GPU: `Gpu` is a stand-in in host memory, whose comments name the CUDA driver calls
//! that take its place. docs/gpu-memory.md is the guide.

#![allow(unsafe_code)]

use std::error::Error;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::ptr::NonNull;
use std::sync::Arc;

use memmap2::MmapRaw;
use rustix::fs::{MemfdFlags, memfd_create};
use uverbs::memory::kind::Opaque;
use uverbs::memory::{Access, Region};
use uverbs::{Device, ProtectionDomain, Request};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const LEN: usize = 64 << 10;

/// An allocation on the GPU. Its drop would call `cuMemFree`.
struct Gpu {
    file: File,
    pages: MmapRaw,
}

impl Gpu {
    /// `cuMemAlloc`, then `cuPointerSetAttribute(CU_POINTER_ATTRIBUTE_SYNC_MEMOPS)`, so that copies
    /// have ended when their calls return.
    fn alloc(len: usize) -> io::Result<Arc<Self>> {
        let file = File::from(memfd_create("gpu", MemfdFlags::CLOEXEC)?);
        file.set_len(len as u64)?;
        let pages = MmapRaw::map_raw(&file)?;
        Ok(Arc::new(Self { file, pages }))
    }

    /// `cuMemGetHandleForAddressRange(CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD)`.
    fn export(&self) -> io::Result<OwnedFd> {
        Ok(self.file.try_clone()?.into())
    }

    /// `cuMemcpyHtoD`, or a kernel whose stream has been synchronised.
    fn upload(&self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, 0)
    }

    /// `cuMemcpyDtoH`.
    fn download(&self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.pages.len()];
        self.file.read_exact_at(&mut bytes, 0).map(|()| bytes)
    }
}

/// The descriptor keeps the memory for the adapter, so this needs no `unsafe`.
fn by_dmabuf(gpu: &Arc<Gpu>) -> Result<Region<Opaque>> {
    Ok(Region::from_dmabuf(gpu.export()?, 0, LEN)?)
}

/// The device pointer is registered like any address, and the module nvidia-peermem resolves it.
fn by_peer_memory(gpu: &Arc<Gpu>) -> Result<Region<Opaque>> {
    let start = NonNull::new(gpu.pages.as_mut_ptr()).ok_or("a null device pointer")?;
    // SAFETY: the region owns a reference to the allocation, which therefore outlives it.
    Ok(unsafe { Region::adopt(start, LEN, Arc::clone(gpu)) }?)
}

fn transfer(pd: &ProtectionDomain, wrap: fn(&Arc<Gpu>) -> Result<Region<Opaque>>) -> Result<()> {
    let (source, target) = (Gpu::alloc(LEN)?, Gpu::alloc(LEN)?);
    let (from, to) = (wrap(&source)?, wrap(&target)?);
    pd.reg_mr(&from, Access::empty())?;
    pd.reg_mr(&to, Access::REMOTE_WRITE)?;

    let mut cq = pd.context().create_cq(4)?;
    let mut qp = pd.create_qp(&cq)?;
    qp.connect(&qp.endpoint()?)?;

    // The adapter knows nothing of streams: post only once the GPU has finished writing.
    let tensor: Vec<u8> = (0..=250).cycle().take(LEN).collect();
    source.upload(&tensor)?;
    let remote = to.buf().remote_for(pd, Access::REMOTE_WRITE)?;
    qp.post_send(Request::write(from.buf(), remote))?;
    cq.wait(None)?.check()?;

    // A kernel that is running already would need `cuFlushGPUDirectRDMAWrites` first.
    assert!(target.download()? == tensor);
    Ok(())
}

fn main() -> Result<()> {
    let device = Device::first()?;
    let pd = device.open()?.alloc_pd()?;
    // A real adapter's driver can tell the stand-in from a dma-buf.
    if device.is_emulated() {
        transfer(&pd, by_dmabuf)?;
        println!("moved {LEN} bytes by dma-buf, on a stand-in");
    } else {
        println!("skipped dma-buf: only an emulated device takes the stand-in for one");
    }
    transfer(&pd, by_peer_memory)?;
    println!("moved {LEN} bytes by peer-memory, on a stand-in");
    Ok(())
}
