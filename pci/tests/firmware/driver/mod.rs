//! A guest that does anything: any bytes are commands, stores to its memory and stores to the BAR.

pub(crate) mod rig;

use rig::{DATA, PAGE, RAM, RAM_SIZE, RECORDS, Rig, SEND_RING, naming};
use uverbs_abi::mlx5::firmware::Opcode;
use uverbs_emulator::memory::Dma;
use uverbs_pci::{Function, LinkLayer};

const COMMAND: u8 = 0;
const MEMORY: u8 = 1;
const REGISTER: u8 = 2;

/// One step of an input: what to do, where, and with which bytes.
fn step(action: u8, place: u64, bytes: &[u8]) -> Vec<u8> {
    let length = (bytes.len() as u16).to_le_bytes();
    [&[action][..], &(place as u32).to_le_bytes(), &length, bytes].concat()
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let mut rig = Rig::new(LinkLayer::InfiniBand, true);
    let key = rig.create_free_key();
    let make_key = step(COMMAND, 0, rig.history.last().unwrap());
    let mut steps: Vec<_> = rig
        .history
        .iter()
        .map(|bytes| step(COMMAND, 0, bytes))
        .collect();
    for &opcode in Opcode::ALL {
        let mut bytes = naming(opcode, rig.qp);
        bytes.resize(600, 0);
        steps.push(step(COMMAND, 0, &bytes));
    }
    for wqe in [
        rig.write_wqe(rig.key, DATA + 8),
        rig.umr_wqe(key, DATA + PAGE),
    ] {
        let blocks = wqe.len().div_ceil(64) as u32;
        let post = [
            make_key.clone(),
            step(MEMORY, SEND_RING - RAM, &wqe),
            step(MEMORY, RECORDS + 4 - RAM, &blocks.to_be_bytes()),
            step(REGISTER, rig.doorbell(), &wqe[..8]),
        ];
        steps.push(post.concat());
    }
    let on_each_link = |step: Vec<u8>| [0, 1].map(|link| [&[link][..], &step].concat());
    steps.into_iter().flat_map(on_each_link).collect()
}

/// The device survives `input`, and a new driver can then take it over.
pub(crate) fn check(input: &[u8]) {
    let Some((&link, mut input)) = input.split_first() else {
        return;
    };
    let links = [LinkLayer::InfiniBand, LinkLayer::Ethernet];
    let mut rig = Rig::new(links[usize::from(link & 1)], link & 2 == 0);
    while let Some((&[action, a, b, c, d, low, high], rest)) = input.split_first_chunk() {
        let place = u64::from(u32::from_le_bytes([a, b, c, d]));
        let length = usize::from(u16::from_le_bytes([low, high]));
        let bytes;
        (bytes, input) = rest.split_at(length.min(rest.len()));
        match action % 3 {
            COMMAND => _ = rig.submit(bytes, |_| ()),
            MEMORY => _ = rig.guest.write(RAM + place % RAM_SIZE, bytes),
            _ => {
                let offset = place % rig.device.description().bars[0];
                rig.store(offset, &bytes[..bytes.len().min(8)]);
                rig.device.read(0, offset, &mut [0; 8]);
            }
        }
    }
    rig.wait();
    // Work that is under way may write anywhere in the guest, and so over a command.
    let is_taken_over = (0..3).any(|_| {
        let slot = rig.submit(&naming(Opcode::EnableHca, 0), |_| ());
        (slot.status_own, slot.output) == (0, [0; 16])
    });
    assert!(is_taken_over);
}
