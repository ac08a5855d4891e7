//! EFA's firmware, under a driver that gets things wrong.

use uverbs_abi::efa::admin::*;
use uverbs_abi::verbs::{QpState, read_extensible};
use uverbs_emulator::memory::Dma;
use uverbs_pci::Function;
use zerocopy::IntoBytes;

use crate::efa_driver::{self, DATA, LISTS, MESSAGE, PAGE, RAM, RAM_SIZE, Rig, naming};

fn at(rig: &Rig, address: u64) -> [u8; 8] {
    let mut bytes = [0; 8];
    rig.guest.read(address, &mut bytes).unwrap();
    bytes
}

#[test]
fn a_wrong_command_gets_its_own_status_and_changes_nothing() {
    let mut rig = Rig::new();
    let outside = CreateCq {
        cq_ba: (RAM + RAM_SIZE).into(),
        ..rig.cq
    };
    let cases: [(Vec<u8>, _); 8] = [
        (vec![0, 0, 0x42], Failure::BadOpcode),
        (
            naming(Opcode::GetFeature, 0).as_bytes().to_vec(),
            Failure::Unsupported,
        ),
        (outside.as_bytes().to_vec(), Failure::IllegalParameter),
        (rig.region(5).as_bytes().to_vec(), Failure::IllegalParameter),
        (
            rig.entering(QpState::Rtr).as_bytes().to_vec(),
            Failure::IllegalParameter,
        ),
        (
            naming(Opcode::DeregMr, rig.key + 1).as_bytes().to_vec(),
            Failure::IllegalParameter,
        ),
        (
            naming(Opcode::DestroyCq, rig.cq_number).as_bytes().to_vec(),
            Failure::Busy,
        ),
        (
            naming(Opcode::DeallocPd, rig.pd.into()).as_bytes().to_vec(),
            Failure::Busy,
        ),
    ];
    for (bytes, failure) in &cases {
        assert_eq!(
            rig.run::<AnswerHeader>(&bytes[..]),
            Err(*failure),
            "{bytes:?}"
        );
    }
    assert_eq!(rig.device.counters().refused, cases.len() as u32);
    rig.play(&rig.sending(rig.key, 8));
    assert_eq!(at(&rig, DATA + 8), MESSAGE);
}

/// The driver chains chunks only when the kernel has no room for a flat list, so the lab sees none.
#[test]
fn a_region_is_found_through_a_chain_of_chunks() {
    const PER_CHUNK: u64 = 510;
    const BEFORE_LAST: u64 = PER_CHUNK * 512;
    let mut rig = Rig::new();
    let [first_chunk, second_chunk, filler, last] = [0, 1, 2, 3].map(|page| LISTS + page * PAGE);
    let chunk = |address: u64| ControlBuffer {
        length: PAGE as u32,
        address: address.into(),
    };
    let write = |address, bytes: &[u8]| rig.guest.write(address, bytes).unwrap();
    write(first_chunk, [filler; PER_CHUNK as usize].as_bytes());
    write(first_chunk + 8 * PER_CHUNK, chunk(second_chunk).as_bytes());
    write(second_chunk, last.as_bytes());
    write(filler, [DATA; 512].as_bytes());
    write(last, (DATA + 5 * PAGE).as_bytes());

    let mut command = rig.region(BEFORE_LAST + 1);
    command.header.flags = (CommandFlags::CTRL_DATA | CommandFlags::CTRL_DATA_INDIRECT).bits();
    command.pbl = read_extensible(chunk(first_chunk).as_bytes());
    let key = rig.run::<MrRegistered>(&command).unwrap().l_key;
    rig.play(&rig.sending(key, BEFORE_LAST * PAGE + 16));
    assert_eq!(at(&rig, DATA + 5 * PAGE + 16), MESSAGE);
}

#[test]
fn nothing_that_a_guest_does_upsets_the_device() {
    let (seeds, mut random) = (efa_driver::seeds(), fastrand::Rng::with_seed(1));
    for _ in 0..3000 {
        let mut input = Vec::new();
        for _ in 0..4 {
            // The first seed sends a message.
            let mut step = seeds[random.usize(..seeds.len()) * random.usize(..2)].clone();
            for _ in 0..random.usize(..6) {
                let at = random.usize(6..step.len());
                step[at] = [0, 1, 0x40, 0xff, random.u8(..)][random.usize(..5)];
            }
            input.extend(step);
        }
        efa_driver::check(&input);
    }
}
