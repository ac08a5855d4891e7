//! Discovery, queries and events on the lab's kernels.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};

use uverbs::internal::prelude::*;
use uverbs::{AsyncEvent, AsyncEvents, Device, ErrorKind, GidType, LinkLayer, devices};

use crate::child::{is_child, rerun_from};
use crate::{PATIENCE, assert_refused, until};

const NOBODY: u32 = 65534;

fn start(line: &str) -> Child {
    let mut words = line.split(' ');
    Command::new(words.next().unwrap())
        .args(words)
        .spawn()
        .unwrap()
}

fn run(line: &str) {
    assert!(start(line).wait().unwrap().success(), "{line}");
}

fn expect(events: &AsyncEvents, wanted: AsyncEvent) {
    while events.wait(PATIENCE).unwrap() != wanted {}
}

/// An rxe device on an interface of its own, which a test can do harm to.
struct Spare(Device);

impl Spare {
    fn new() -> Self {
        run("ip link add spare0 type veth peer name spare1");
        run("ip link set spare0 up");
        run("ip link set spare1 up");
        run("rdma link add spare type rxe netdev spare0");
        Self(Device::find("spare").unwrap())
    }
}

impl Drop for Spare {
    fn drop(&mut self) {
        // The device goes with its interface.
        run("ip link delete spare0");
        until(|| Device::find("spare").is_err());
    }
}

#[test]
#[ignore = "needs the lab"]
fn netlink_and_sysfs_find_the_same_devices() {
    let facts = |device: &Device| {
        let directory = device.sysfs_directory().map(Path::to_owned);
        (format!("{device:?}"), device.node(), directory)
    };
    let (by_netlink, by_sysfs) = (
        devices().unwrap(),
        Device::list_in_sysfs("/sys".as_ref()).unwrap(),
    );
    assert_eq!(
        by_netlink.iter().map(Device::name).collect::<Vec<_>>(),
        ["rxe0", "rxe1"]
    );
    assert_eq!(by_sysfs.len(), 2);
    for (netlink, sysfs) in by_netlink.iter().zip(&by_sysfs) {
        assert!(netlink.index().is_some() && sysfs.index().is_none());
        assert_eq!(facts(netlink), facts(sysfs));
        assert_eq!((netlink.driver(), netlink.pci_address()), ("rxe", None));
        sysfs.open().unwrap();
    }
}

#[test]
#[ignore = "needs the lab, and strace"]
fn discovery_falls_back_to_sysfs_where_netlink_is_refused() {
    if is_child() {
        let device = Device::find("rxe1").unwrap();
        assert_eq!(device.index(), None);
        device.open().unwrap();
        return;
    }
    let program = std::env::current_exe().unwrap();
    let refusal = ["-f", "-o", "/dev/null", "-e", "inject=socket:error=EPERM"];
    let mut strace = Command::new("strace");
    strace.args(refusal).arg(program);
    rerun_from(strace, |child| child);
}

#[test]
#[ignore = "needs the lab"]
fn queries_agree_with_sysfs() {
    let context = Device::find("rxe0").unwrap().open().unwrap();
    let read = |name: &str| {
        fs::read_to_string(Path::new("/sys/class/infiniband/rxe0").join(name)).unwrap()
    };
    assert_eq!(
        read("sys_image_guid").trim(),
        context.attributes().system_image_guid().to_string()
    );

    let port = context.default_port().unwrap();
    assert!(port.link_layer() == LinkLayer::Ethernet && port.requires_gid());
    let rate = format!("{} Gb/sec", port.megabits_per_second() as f64 / 1000.0);
    assert!(read("ports/1/rate").starts_with(&rate), "{rate}");
    assert_eq!(context.query_pkey(1, 0).unwrap(), 0xffff);

    for entry in context.gid_table(1).unwrap() {
        assert_eq!(
            entry.gid(),
            read(&format!("ports/1/gids/{}", entry.index()))
                .trim()
                .parse()
                .unwrap()
        );
    }
    let default = context.default_gid(1).unwrap();
    assert_eq!(
        (default.gid(), default.gid_type()),
        ("192.0.2.1".parse().unwrap(), GidType::RoceV2)
    );
    assert!(default.interface_index().is_some());
    assert_refused(context.query_gid(1, 9), ErrorKind::NotFound, &["is empty"]);
    assert_refused(
        context.query_gid(1, u32::MAX),
        ErrorKind::NotFound,
        &["length is 1024"],
    );
}

#[test]
#[ignore = "needs the lab"]
fn the_default_gid_follows_the_addresses_of_the_interface() {
    let spare = Spare::new();
    let context = spare.0.open().unwrap();
    let events = context.events().unwrap();
    for address in ["2001:db8::1", "198.51.100.1"] {
        run(&format!("ip address add {address} dev spare0"));
        expect(&events, AsyncEvent::GidChanged(1));
        until(|| {
            context
                .default_gid(1)
                .is_ok_and(|entry| entry.gid() == address.parse().unwrap())
        });
    }

    // More than the first attempt at the table has room for.
    let batch = tempfile::NamedTempFile::new().unwrap();
    let lines = (2..50).map(|host| format!("address add 198.51.100.{host} dev spare0\n"));
    fs::write(&batch, lines.collect::<String>()).unwrap();
    run(&format!("ip -batch {}", batch.path().display()));
    until(|| context.gid_table(1).unwrap().len() >= 50);
}

#[test]
#[ignore = "needs the lab"]
fn a_link_going_down_gives_a_port_event() {
    let spare = Spare::new();
    let context = spare.0.open().unwrap();
    let events = context.events().unwrap();
    until(|| context.default_port().is_ok());

    run("ip link set spare0 down");
    expect(&events, AsyncEvent::PortDown(1));
    assert_refused(
        context.default_port(),
        ErrorKind::InvalidState,
        &["spare", "port 1 is down"],
    );
    run("ip link set spare0 up");
    expect(&events, AsyncEvent::PortActive(1));
}

#[test]
#[ignore = "needs the lab"]
fn a_pending_deletion_finishes_once_the_handles_are_dropped() {
    let spare = Spare::new();
    let context = spare.0.open().unwrap();
    let handles = (
        context.alloc_pd().unwrap(),
        context.events().unwrap(),
        context,
    );

    let mut deletion = start("rdma link delete spare");
    until(|| !spare.0.node().unwrap().exists());
    drop(handles);
    until(|| deletion.try_wait().unwrap().is_some());
    assert!(deletion.wait().unwrap().success());
}

#[test]
#[ignore = "needs the lab"]
fn a_denied_node_is_named_with_its_owner_and_mode() {
    if is_child() {
        let words = ["/dev/infiniband/uverbs", "owner 0:0", "mode 0600"];
        assert_refused(
            Device::find("spare").unwrap().open(),
            ErrorKind::PermissionDenied,
            &words,
        );
        Device::find("rxe0").unwrap().open().unwrap();
        return;
    }
    let spare = Spare::new();
    fs::set_permissions(spare.0.node().unwrap(), Permissions::from_mode(0o600)).unwrap();
    let copy = copy_of_this_program(0o755);
    rerun_from(Command::new(&copy), |child| child.uid(NOBODY));
}

#[test]
#[ignore = "needs the lab"]
fn a_set_uid_program_ignores_the_environment() {
    if is_child() {
        assert_eq!(
            devices()
                .unwrap()
                .iter()
                .map(Device::name)
                .collect::<Vec<_>>(),
            ["rxe0", "rxe1"]
        );
        Device::first().unwrap().open().unwrap();
        return;
    }
    let copy = copy_of_this_program(0o4755);
    let variables = [
        ("UVERBS_EMULATE", "mlx5"),
        ("SYSFS_PATH", "/nowhere"),
        ("UVERBS_LOG", "trace"),
    ];
    assert_eq!(
        rerun_from(Command::new(&copy), |child| child.envs(variables)),
        ""
    );
}

/// A copy that belongs to nobody, in a place that any user can reach.
fn copy_of_this_program(mode: u32) -> tempfile::TempPath {
    let copy = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    fs::copy(std::env::current_exe().unwrap(), &copy).unwrap();
    chown(&copy, Some(NOBODY), None).unwrap();
    fs::set_permissions(&copy, Permissions::from_mode(mode)).unwrap();
    copy
}

/// Runs the calling test again in new namespaces, after the shell has run `prepare` there.
fn rerun_unshared(namespaces: &str, prepare: &str) {
    let mut unshare = Command::new("unshare");
    let script = format!("{prepare}; exec \"$0\" \"$@\"");
    unshare.args([namespaces, "sh", "-ec", &script]);
    unshare.arg(std::env::current_exe().unwrap());
    rerun_from(unshare, |child| child);
}

#[test]
#[ignore = "needs the lab"]
fn the_default_device_is_one_whose_node_the_container_has() {
    if is_child() {
        assert_eq!(Device::first().unwrap().name(), "rxe1");
        Device::first().unwrap().open().unwrap();
        let left_out = Device::find("rxe0").unwrap().open();
        assert_refused(left_out, ErrorKind::NotFound, &["--device"]);
        return;
    }
    let node = Device::find("rxe1").unwrap().node().unwrap();
    let number = fs::metadata(&node).unwrap().rdev();
    let (major, minor) = (rustix::fs::major(number), rustix::fs::minor(number));
    let node = node.display();
    rerun_unshared(
        "--mount",
        &format!("mount -t tmpfs none /dev; mkdir /dev/infiniband; mknod {node} c {major} {minor}"),
    );
}

#[test]
#[ignore = "needs the lab"]
fn kernel_6_1_the_default_gid_in_a_pod_is_its_own() {
    let is_default = |address: &str| {
        let context = Device::find("spare").unwrap().open().unwrap();
        let has = |address: &str| {
            let table = context.gid_table(1).unwrap();
            table.iter().any(|it| it.gid() == address.parse().unwrap())
        };
        until(|| has("198.51.100.1") && has(address));
        let default = context.default_gid(1).unwrap();
        assert_eq!(default.gid(), address.parse().unwrap());
    };
    if is_child() {
        return is_default("198.51.100.2");
    }
    let _spare = Spare::new();
    run("ip address add 198.51.100.1 dev spare0");
    is_default("198.51.100.1");
    let host = format!("nsenter --net=/proc/{}/ns/net", std::process::id());
    rerun_unshared(
        "--net",
        &format!(
            "{host} ip link add pod0 link spare0 netns $$ type macvlan
             ip link set pod0 up; ip address add 198.51.100.2 dev pod0"
        ),
    );
}
