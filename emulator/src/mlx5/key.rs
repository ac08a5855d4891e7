//! Regions that are made of a key's context and translations, and the UMRs that change them.
//!
//! Only a kernel's own queue pairs may post such a UMR. Others can bind windows, and no more.

use uverbs_abi::mlx5::firmware::{KeyContext, KeyFields, Layout, PageRights};
use uverbs_abi::mlx5::umr::{Translation, UmrControl, UmrFlags};
use uverbs_abi::mlx5::wqe::{Data, UNIT};
use uverbs_abi::verbs::AccessFlags;
use zerocopy::{FromBytes, transmute};

use super::wqe::span;
use crate::memory::{Backing, Claim, Extent, KeyEntry, KeyList, Memory, Region, Validity};
use crate::transport::{Span, Status};

/// The key that stands for an absent part in a list of keys. No region ever has it.
pub const NULL_KEY: u32 = 0x101;
/// The units of translations that a window has room for.
pub const WINDOW_UNITS: usize = 4;
const MIN_LOG_PAGE_SIZE: u8 = 12;

/// The region that a context describes, if its page size is possible.
pub fn region(context: &KeyContext, backing: Backing) -> Option<Region> {
    let mut region = Region {
        pd: context.pd,
        // A key has no such right: it is the provider's to check.
        access: AccessFlags::MW_BIND,
        extent: Extent::EVERYTHING,
        backing,
        validity: Validity::Valid,
    };
    apply(&mut region, context, KeyFields::all())?;
    Some(region)
}

/// Gives a region these fields of a context, unless the page size is impossible.
fn apply(region: &mut Region, context: &KeyContext, fields: KeyFields) -> Option<()> {
    let log_size = Some(context.log_page_size).filter(|&log_size| log_size >= MIN_LOG_PAGE_SIZE);
    let page_size = |old| match fields.contains(KeyFields::PAGE_SIZE) {
        true => log_size.map(|log_size| 1 << log_size),
        false => Some(old),
    };
    let iova = match fields.contains(KeyFields::START_ADDR) {
        true => context.start_addr,
        false => region.extent.iova,
    };
    // A list begins with the page that holds the first byte.
    region.extent.start = match &mut region.backing {
        Backing::Paged(pages) => {
            pages.set_page_size(page_size(pages.page_size())?);
            iova.checked_rem(pages.page_size())?
        }
        Backing::Indirect(KeyList {
            stride: Some(stride),
            ..
        }) => {
            *stride = page_size(*stride)?;
            iova.checked_rem(*stride)?
        }
        Backing::Indirect(_) => 0,
        _ => iova,
    };
    region.extent.iova = iova;
    for field in fields {
        match field {
            KeyFields::LEN if context.length64 => region.extent.length = u64::MAX,
            KeyFields::LEN => region.extent.length = context.len,
            KeyFields::PD => region.pd = context.pd,
            KeyFields::LW => region.access.set(AccessFlags::LOCAL_WRITE, context.lw),
            KeyFields::RR => region.access.set(AccessFlags::REMOTE_READ, context.rr),
            KeyFields::RW => region.access.set(AccessFlags::REMOTE_WRITE, context.rw),
            KeyFields::A => region.access.set(AccessFlags::REMOTE_ATOMIC, context.a),
            KeyFields::FREE if context.free => region.validity = Validity::Free,
            KeyFields::FREE if context.en_rinval => region.validity = Validity::Revocable,
            KeyFields::FREE => region.validity = Validity::Valid,
            _ => {}
        }
    }
    Some(())
}

/// Enters `translations` in a region's list from `first_unit` on, if it has room for them.
/// Without `has_rights` every page is present and writable.
pub fn translate(
    region: &mut Region,
    first_unit: usize,
    translations: &[u8],
    has_rights: bool,
) -> Option<()> {
    match &mut region.backing {
        Backing::Paged(pages) => {
            let first = first_unit * (UNIT / size_of::<u64>());
            for (index, &entry) in (first..).zip(translations.as_chunks().0) {
                let entry = u64::from_be_bytes(entry);
                let has = |right: PageRights| !has_rights || entry & right.bits() != 0;
                let address = has(PageRights::READ).then_some(entry & !PageRights::all().bits());
                pages.set(index, address, has(PageRights::WRITE))?;
            }
        }
        Backing::Indirect(parts) => {
            for (index, &entry) in (first_unit..).zip(translations.as_chunks::<UNIT>().0) {
                let entry: Translation = transmute!(entry);
                let part = Span {
                    key: entry.mkey.get(),
                    address: entry.address.get(),
                    length: entry.byte_count.get(),
                };
                parts.set(index, (part.key != NULL_KEY).then_some(part))?;
            }
        }
        _ => return translations.is_empty().then_some(()),
    }
    Some(())
}

/// Carries out a UMR on `key`. `segments` follow the WQE's control segment. If there is a `pd`,
/// the keys that it names must be of that domain.
pub(super) fn update(
    memory: &mut Memory,
    pd: Option<u32>,
    key: u32,
    segments: &[u8],
) -> Result<(), Status> {
    let (control, rest) =
        UmrControl::read_from_prefix(segments).map_err(|_| Status::LocalQpOperation)?;
    let (context, rest) = rest
        .split_at_checked(KeyContext::SIZE)
        .ok_or(Status::LocalQpOperation)?;
    let context = KeyContext::decode(context);
    let translations = translations(memory, pd, &control, rest)?;

    let (tag, entry) = memory.keys.get_by_index(key).ok_or(Status::WindowBind)?;
    // The kernel's short lists of keys are made exactly as windows are.
    if let KeyEntry::Window(window) = entry {
        *entry = KeyEntry::Region(Region {
            pd: window.pd,
            access: AccessFlags::empty(),
            extent: Extent::EVERYTHING,
            backing: Backing::Indirect(KeyList::new(WINDOW_UNITS, None)),
            validity: Validity::Free,
        });
    }
    let KeyEntry::Region(region) = entry else {
        return Err(Status::WindowBind);
    };
    let is_refused = match region.validity {
        Validity::Free => control.needs_key_in_use(),
        Validity::Valid | Validity::Revocable => control.flags.contains(UmrFlags::CHECK_FREE),
    };
    let has_list = matches!(region.backing, Backing::Paged(_) | Backing::Indirect(_));
    if is_refused || !has_list || pd.is_some_and(|pd| pd != region.pd) {
        return Err(Status::WindowBind);
    }
    let fields = KeyFields::from_bits_truncate(control.mkey_mask.get());
    translate(region, control.first_unit() as usize, &translations, true)
        .and_then(|()| apply(region, &context, fields))
        .ok_or(Status::WindowBind)?;
    if fields.contains(KeyFields::KEY) {
        *tag = context.mkey_7_0;
    }
    Ok(())
}

/// The translations of a UMR: the `rest` of its WQE, or what that points to.
fn translations(
    memory: &mut Memory,
    pd: Option<u32>,
    control: &UmrControl,
    rest: &[u8],
) -> Result<Vec<u8>, Status> {
    let length = usize::from(control.klm_octowords.get()) * UNIT;
    if length == 0 || control.flags.contains(UmrFlags::INLINE) {
        return Ok(rest.get(..length).ok_or(Status::LocalQpOperation)?.to_vec());
    }
    let (list, _) = Data::read_from_prefix(rest).map_err(|_| Status::LocalQpOperation)?;
    let (mut list, mut bytes) = (span(list), vec![0; length]);
    list.length = list.length.min(length as u32);
    let owner = memory.keys.region(list.key).map(|region| region.pd);
    let claim = Claim::local(
        pd.or(owner).ok_or(Status::LocalProtection)?,
        AccessFlags::empty(),
    );
    memory
        .read(claim, list, &mut bytes)
        .map_err(|_| Status::LocalProtection)?;
    Ok(bytes)
}
