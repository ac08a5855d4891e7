//! The pcap capture, with Wireshark's decoder as the witness.

use std::path::Path;
use std::process::Command;

use uverbs::emulator::Emulator;
use uverbs::internal::prelude::*;
use uverbs::{ConnectOptions, DEFAULT_QKEY, Mtu, Request, Status, Ud};
use uverbs_emulator::{Attachment, Config, Model};

use crate::{End, PATIENCE, eventually};

fn device(attachment: Attachment, capture: Option<&Path>) -> uverbs::Result<Emulator> {
    Emulator::from_config(Config {
        attachment,
        capture: capture.map(Into::into),
        ..Config::new(Model::Mlx5)
    })
}

/// Makes `ours` send or receive every opcode of RC but those that invalidate, and a datagram.
fn traffic(ours: &Emulator, theirs: &Emulator) {
    let options = ConnectOptions::new().mtu(Mtu::Bytes1024);
    let (mut a, mut b) = End::pair(&ours.device(), &theirs.device(), &options);
    let ((near, _), (far, remote)) = (a.expose(4096), b.expose(4096));
    // Wireshark takes some payloads for other protocols', zeros among them.
    near.write_at(0, &[b'x'; 4096]).unwrap();
    for size in [61, 3001] {
        let (near, remote) = (near.slice(..size).unwrap(), remote.slice(..size).unwrap());
        (0..3).for_each(|_| b.qp.post_recv(0, far.clone()).unwrap());
        a.run(Request::send(near.clone()));
        a.run(Request::send_with_immediate(near.clone(), 1));
        a.run(Request::write(near.clone(), remote));
        a.run(Request::write_with_immediate(near.clone(), remote, 1));
        a.run(Request::read(near, remote));
    }
    let word = || near.slice(..8).unwrap();
    a.run(Request::fetch_add(word(), remote, 1));
    a.run(Request::compare_swap(word(), remote, 1, 2));

    let mut datagrams = a.qp.pd().qp_builder(&a.cq).build::<Ud>().unwrap();
    let address = datagrams.address_of(&b.qp.endpoint().unwrap()).unwrap();
    let address = a.qp.pd().create_ah(&address).unwrap();
    let request = Request::send_to(near.slice(64..128).unwrap(), &address, 77, DEFAULT_QKEY);
    datagrams.post_send(request).unwrap();
    a.next();

    let (_, stale) = b.expose(8);
    a.qp.post_send(Request::read(word(), stale)).unwrap();
    assert_eq!(a.cq.wait(PATIENCE).unwrap().status(), Status::RemoteAccess);
}

/// The BTH opcode of each packet in the file that passes the display filter.
fn opcodes(file: &Path, filter: &str) -> Vec<u8> {
    let output = Command::new("tshark")
        .args(["-n", "-Y", filter, "-T", "fields"])
        .args(["-e", "infiniband.bth.opcode", "-r"])
        .arg(file)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let lines = String::from_utf8(output.stdout).unwrap();
    let opcode = |line: &str| line.parse().expect("a BTH");
    lines.lines().map(opcode).collect()
}

#[test]
#[ignore = "needs tshark"]
fn tshark_decodes_every_packet_of_both_link_layers() {
    const DATAGRAM: u8 = 0x64;
    for attachment in [Attachment::Roce(None), Attachment::InfiniBand] {
        let file = tempfile::NamedTempFile::new().unwrap();
        let ours = device(attachment, Some(file.path())).unwrap();
        traffic(&ours, &device(attachment, None).unwrap());
        let sound = "!_ws.malformed && !(_ws.expert.severity >= warning)";
        let (mut found, counters) = (opcodes(file.path(), sound), ours.counters());
        let packets = counters.packets_sent() + counters.packets_received();
        assert_eq!(found.len() as u64, packets, "{attachment:?}");
        found.sort();
        found.dedup();
        assert!(found.into_iter().eq((0..=0x14).chain([DATAGRAM])));
    }
}

#[test]
fn devices_share_a_capture_file_and_a_later_run_replaces_it() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let roce = || device(Attachment::Roce(None), Some(file.path())).unwrap();
    let size = || file.as_file().metadata().unwrap().len();
    let first = roce();
    let empty = size();
    traffic(&first, &device(Attachment::Roce(None), None).unwrap());
    let full = size();
    let second = roce();
    assert!(empty < full && size() == full);

    let error = device(Attachment::InfiniBand, Some(file.path())).unwrap_err();
    assert!(error.to_string().contains("other link layer"), "{error}");
    drop((first, second));
    // Another test's child may hold the lock between its fork and its exec.
    eventually(|| {
        let _third = roce();
        size() == empty
    });
    let error = device(Attachment::Roce(None), Some(&file.path().join("below"))).unwrap_err();
    assert!(error.to_string().contains("below"), "{error}");
}
