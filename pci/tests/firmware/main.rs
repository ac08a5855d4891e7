//! The firmware, under a driver that gets things wrong. The lab runs it under Linux's own.

mod driver;
mod efa;
mod efa_driver;

use driver::rig::{CQ_RING, DATA, PAGE, RAM, RAM_SIZE, RECORDS, Rig, command, naming};
use uverbs_abi::mlx5::cqe::{Cqe, ErrorCqe, Syndrome};
use uverbs_abi::mlx5::firmware::registers::Command;
use uverbs_abi::mlx5::firmware::{
    AccessMode, CreateRmp, DeliveryError, KeyContext, ModifyQp, Opcode, PageFaultInfo,
    ResumePageFault, Status, WorkQueue,
};
use uverbs_abi::mlx5::wqe;
use uverbs_emulator::memory::{Dma, Mapping};
use uverbs_pci::{Function, Guest, LinkLayer};
use zerocopy::{IntoBytes, transmute};

const MESSAGE: [u8; 8] = *b"8 bytes!";

fn rig(is_privileged: bool) -> Rig {
    let rig = Rig::new(LinkLayer::InfiniBand, is_privileged);
    rig.guest.write(DATA, &MESSAGE).unwrap();
    rig
}

fn outcome(cqe: Cqe) -> Result<(), Syndrome> {
    assert_ne!(cqe, Cqe::default(), "nothing completed");
    let error: ErrorCqe = transmute!(cqe);
    match cqe.op_own.is_success() {
        true => Ok(()),
        false => Err(Syndrome::from_code(error.syndrome).unwrap()),
    }
}

/// Posts a WQE with a plain doorbell.
fn ring(rig: &mut Rig, wqe: impl FnOnce(&Rig) -> Vec<u8>) -> Result<(), Syndrome> {
    let wqe = wqe(rig);
    outcome(rig.post(&wqe, &wqe[..8]))
}

#[test]
fn a_wrong_command_gets_its_own_status_and_changes_nothing() {
    let mut fresh = Rig::plugged_in(LinkLayer::Ethernet);
    assert_eq!(
        fresh.run(&naming(Opcode::AllocPd, 0)),
        Err(Status::BadSystemState)
    );

    let mut rig = rig(false);
    let cq = |pages: &[u64]| command(Opcode::CreateCq, &rig.cq_command(), pages);
    let mut orphan = rig.cq_command();
    orphan.context.eqn += 1;
    let again = ModifyQp {
        qpn: rig.qp,
        ..ModifyQp::default()
    };
    let cases = [
        (vec![0x08, 0x42, 0, 0, 0, 0, 0, 0], Status::BadOpcode),
        (naming(Opcode::CreateQp, 0), Status::BadInputLength),
        (cq(&[]), Status::BadInputLength),
        (cq(&[CQ_RING + 64]), Status::BadParameter),
        (cq(&[RAM + RAM_SIZE]), Status::BadParameter),
        (
            command(Opcode::CreateCq, &orphan, &[CQ_RING]),
            Status::BadResource,
        ),
        (naming(Opcode::DestroyQp, rig.qp + 1), Status::BadResource),
        (naming(Opcode::DestroyCq, rig.cq), Status::ResourceBusy),
        (naming(Opcode::DeallocPd, rig.pd), Status::ResourceBusy),
        (
            command(Opcode::InitToRtrQp, &again, &[]),
            Status::BadQpState,
        ),
    ];
    for (bytes, status) in &cases {
        assert_eq!(rig.run(bytes), Err(*status));
    }
    assert_eq!(rig.device.counters().refused, cases.len() as u32);
    assert_eq!(
        ring(&mut rig, |rig| rig.write_wqe(rig.key, DATA + 8)),
        Ok(())
    );
    assert_eq!(rig.load::<[u8; 8]>(DATA + 8), MESSAGE);
}

#[test]
fn a_command_with_broken_mailboxes_is_not_run() {
    type Spoil = fn(&mut Command);
    let cases: [(Spoil, _); 5] = [
        (|slot| slot.kind = 0, DeliveryError::Descriptor),
        (|slot| slot.token = 1, DeliveryError::Token),
        (
            |slot| slot.input_length.set(u32::MAX),
            DeliveryError::InputLength,
        ),
        (
            |slot| slot.input_length.set(1 << 20),
            DeliveryError::BlockNumber,
        ),
        (
            |slot| slot.output_mailbox.set(u64::MAX - 8),
            DeliveryError::OutputPointer,
        ),
    ];
    let mut rig = rig(false);
    for (spoil, error) in cases {
        let slot = rig.submit(&naming(Opcode::DestroyQp, rig.qp), spoil);
        assert_eq!(slot.status_own, error.raw() << 1, "{error:?}");
    }
    rig.run(&naming(Opcode::DestroyQp, rig.qp)).unwrap();
}

#[test]
fn no_address_leads_outside_the_guest() {
    let mut outside = [0_u8; 8];
    for address in [
        outside.as_mut_ptr().expose_provenance() as u64,
        0,
        RAM + RAM_SIZE,
        u64::MAX - 8,
    ] {
        let written = ring(&mut rig(false), |rig| rig.write_wqe(rig.key, address));
        // The queue pair is its own peer, so the violation stops it before the NAK arrives.
        assert_eq!(written, Err(Syndrome::Flushed));
    }
    assert_eq!(std::hint::black_box(outside), [0; 8]);

    let guest = Guest::default();
    for start in [0, PAGE] {
        guest.map(start, Mapping::anonymous(PAGE as usize).unwrap());
    }
    guest.write(PAGE - 4, &MESSAGE).unwrap();
    assert_eq!(
        guest.pin([(PAGE - 4, 8)]).unwrap().read::<[u8; 8]>(0),
        MESSAGE
    );
    assert!(guest.read(2 * PAGE - 4, &mut outside).is_err());
    assert!(guest.pin([(2 * PAGE - 4, 8)]).is_none());
}

#[test]
fn a_wqe_that_is_copied_whole_is_executed_from_the_copy() {
    let mut rig = rig(false);
    for (length, target) in [(48, DATA + 16), (40, DATA + 8)] {
        let [wqe, copy] = [DATA + 8, DATA + 16].map(|address| rig.write_wqe(rig.key, address));
        assert_eq!(rig.load::<u64>(target), 0);
        assert_eq!(outcome(rig.post(&wqe, &copy[..length])), Ok(()));
        assert_eq!(rig.load::<[u8; 8]>(target), MESSAGE);
    }
    let counters = rig.device.counters();
    let counts = [counters.doorbells, counters.pushed_wqes, counters.stores];
    assert_eq!(counts.map(|count| count.get()), [2, 1, 11]);
}

#[test]
fn only_a_kernels_queue_pair_can_point_a_key_at_pages() {
    let mut user = rig(false);
    let key = user.create_free_key();
    assert!(ring(&mut user, |rig| rig.umr_wqe(key, DATA + PAGE)).is_err());

    let mut kernel = rig(true);
    let key = kernel.create_free_key();
    assert_eq!(
        ring(&mut kernel, |rig| rig.umr_wqe(key, DATA + PAGE)),
        Ok(())
    );
    assert_eq!(ring(&mut kernel, |rig| rig.write_wqe(key, 16)), Ok(()));
    assert_eq!(kernel.load::<[u8; 8]>(DATA + PAGE + 16), MESSAGE);
    let again = ring(&mut kernel, |rig| rig.umr_wqe(key, DATA));
    assert_eq!(again, Err(Syndrome::WindowBind));
}

fn key_without_pages(rig: &mut Rig) -> u32 {
    rig.create_key(KeyContext {
        access_mode_1_0: AccessMode::Pages.raw(),
        translations_octword_size: 4,
        log_page_size: 12,
        len: PAGE,
        ..rig.key_context()
    })
}

#[test]
fn a_shared_receive_without_its_pages_is_handed_back() {
    let (mut rig, ring_page, record) = (rig(false), DATA + PAGE, RECORDS + 16);
    let wq = WorkQueue {
        pd: rig.pd,
        dbr_addr: record,
        log_wq_stride: 5,
        log_wq_sz: 1,
        ..WorkQueue::default()
    };
    let srq = rig.run(&command(Opcode::CreateRmp, &CreateRmp { wq }, &[ring_page]));
    rig.connect(false, Some(srq.unwrap()));
    let buffer = wqe::Data::new(0, 8, key_without_pages(&mut rig));
    let first_entry = ring_page + size_of::<wqe::SrqNext>() as u64;
    rig.guest.write(first_entry, buffer.as_bytes()).unwrap();
    rig.guest.write(record, &1_u32.to_be_bytes()).unwrap();

    let send = rig.wqe(
        wqe::Opcode::Send,
        0,
        wqe::Data::new(DATA, 8, rig.key).as_bytes(),
    );
    let aborted: ErrorCqe = transmute!(rig.post(&send, &send));
    assert_eq!(
        (aborted.syndrome, aborted.vendor_err_synd),
        (Syndrome::RemoteAborted as u8, ErrorCqe::PAGE_FAULT)
    );
    assert_eq!(rig.device.counters().page_faults, 1);
    assert_eq!(
        outcome(rig.next_completion()),
        Err(Syndrome::RnrRetryExceeded)
    );
}

#[test]
fn a_request_waits_for_a_page_until_the_driver_says_that_there_is_none() {
    let mut rig = rig(false);
    let absent = key_without_pages(&mut rig);
    let target = std::mem::replace(&mut rig.key, absent);
    let mut wqe = rig.write_wqe(target, DATA);
    // From the start of the region that has no pages.
    wqe[40..].fill(0);
    assert_eq!(rig.post(&wqe, &wqe[..8]), Cqe::default());
    // Told to go on, it finds the page still absent and asks once more.
    for error in [false, true] {
        assert_eq!(rig.next_completion(), Cqe::default());
        let info = PageFaultInfo {
            error,
            page_fault_type: 1,
            fault_token: rig.qp,
        };
        rig.run(&command(
            Opcode::PageFaultResume,
            &ResumePageFault { info },
            &[],
        ))
        .unwrap();
        assert_eq!(rig.device.counters().page_faults, 2);
    }
    assert_eq!(
        outcome(rig.next_completion()),
        Err(Syndrome::LocalProtection)
    );
}

#[test]
fn nothing_that_a_guest_does_upsets_the_device() {
    let (seeds, mut random) = (driver::seeds(), fastrand::Rng::with_seed(1));
    seeds.iter().for_each(|seed| driver::check(seed));
    for _ in 0..3000 {
        let mut input = vec![random.u8(..)];
        for _ in 0..4 {
            // The last few seeds post work, and the first make objects.
            let choices = [0..24, seeds.len() - 4..seeds.len(), 0..seeds.len()];
            let choice = choices[random.usize(..3)].clone();
            let mut step = seeds[random.usize(choice)][1..].to_vec();
            for _ in 0..random.usize(..6) {
                let at = random.usize(7..step.len());
                step[at] = [0, 1, 0x40, 0xff, random.u8(..)][random.usize(..5)];
            }
            input.extend(step);
        }
        driver::check(&input);
    }
}
