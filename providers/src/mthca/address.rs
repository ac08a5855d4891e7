//! Addresses for datagrams.
//!
//! Arbel copies the address vector into each WQE. Tavor fetches it by key when it sends, so there
//! the vectors of a domain share registered pages, each of which goes with its last vector.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use uverbs_abi::mthca::{self as abi, AddressVector, Generation, GlobalRoute};

use super::context::{Context, DomainId, Region, Use};
use super::memory::{WORD, store};
use super::within;
use crate::{Path, Result};

const VECTOR_SIZE: usize = size_of::<AddressVector>();

/// The way to a peer.
#[derive(Debug)]
pub struct Address(pub(super) Vector);

#[derive(Debug)]
pub(super) enum Vector {
    Tavor(Registered),
    Arbel(AddressVector),
}

/// A vector's place in a registered page.
#[derive(Debug)]
pub(super) struct Registered {
    pub lkey: u32,
    pub address: u64,
    page: Arc<Page>,
    place: usize,
}

impl Drop for Registered {
    fn drop(&mut self) {
        self.page.taken[self.place].store(false, Ordering::Release);
    }
}

#[derive(Debug)]
struct Page {
    region: Region,
    taken: Box<[AtomicBool]>,
}

impl Page {
    /// Writes `vector` to a free place, if there is one.
    fn add(self: Arc<Self>, vector: &AddressVector) -> Option<Registered> {
        let claim = |taken: &AtomicBool| {
            !taken.load(Ordering::Relaxed) && !taken.swap(true, Ordering::Acquire)
        };
        let place = self.taken.iter().position(claim)?;
        Some(self.fill(place, vector))
    }

    fn fill(self: Arc<Self>, place: usize, vector: &AddressVector) -> Registered {
        let offset = place * VECTOR_SIZE;
        store(&self.region.words[offset / WORD..], vector);
        Registered {
            lkey: self.region.lkey,
            address: self.region.words.pages().address() + offset as u64,
            page: self,
            place,
        }
    }
}

/// The pages of one domain.
#[derive(Debug, Default)]
pub(super) struct VectorPages(Mutex<Vec<Weak<Page>>>);

impl VectorPages {
    pub(super) fn address(
        &self,
        context: &Context,
        domain: DomainId,
        path: &Path,
    ) -> Result<Address> {
        let vector = AddressVector::new(domain.pdn, &convert(path)?);
        if context.generation == Generation::Arbel {
            return Ok(Address(Vector::Arbel(vector)));
        }
        let mut pages = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        // The newest page is the likeliest to have room.
        let mut live = pages.iter().rev().filter_map(Weak::upgrade);
        if let Some(registered) = live.find_map(|page| page.add(&vector)) {
            return Ok(Address(Vector::Tavor(registered)));
        }
        let size = context.host.page_size();
        let page = Arc::new(Page {
            region: context.region(domain, size, Use::AddressVectors)?,
            taken: (0..size / VECTOR_SIZE)
                .map(|place| AtomicBool::new(place == 0))
                .collect(),
        });
        pages.retain(|page| page.strong_count() > 0);
        pages.push(Arc::downgrade(&page));
        Ok(Address(Vector::Tavor(page.fill(0, &vector))))
    }
}

fn convert(path: &Path) -> Result<abi::Path> {
    let global = path.global.map(|global| GlobalRoute {
        gid: global.gid,
        gid_index: global.source_gid_index,
        hop_limit: global.hop_limit,
        traffic_class: global.traffic_class,
        flow_label: global.flow_label,
    });
    // No kernel checks this path, and a larger index would pick another port's GID.
    let index = global.map_or(0, |route| route.gid_index);
    within(
        "the GID index",
        index.into(),
        (AddressVector::GIDS_PER_PORT - 1).into(),
    )?;
    Ok(abi::Path {
        port: path.port,
        lid: path.lid,
        path_bits: path.path_bits,
        service_level: path.service_level,
        static_rate: path.static_rate,
        global,
    })
}
