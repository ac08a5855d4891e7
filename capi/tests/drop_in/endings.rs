//! An SRQ's slots when its queue pairs end, and the device list in a container.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::process::Library::{Emulating, Ours, Stock};
use crate::program;

#[test]
#[ignore = "needs a C compiler, libibverbs-dev and target/dist"]
fn an_srq_keeps_its_slots_through_resets_and_destroys() {
    for model in ["mlx5", "mthca-tavor", "mthca-arbel"] {
        program::tests(Emulating(model), &["endings"]).run();
    }
}

#[test]
#[ignore = "needs the lab"]
fn on_kernel_6_1_an_srq_has_room_when_it_has_on_stock() {
    for library in [Stock, Ours] {
        program::tests(library, &["fetched-receives"]).run();
    }
}

#[test]
#[ignore = "needs the lab"]
fn on_kernel_6_1_a_device_without_its_node_is_left_out_as_on_stock() {
    let node = "/dev/infiniband/uverbs1";
    let number = fs::metadata(node).unwrap().rdev();
    let (major, minor) = (libc::major(number), libc::minor(number));
    let script = format!(
        "mount -t tmpfs none /dev/infiniband; mknod {node} c {major} {minor}; exec ibv_devices"
    );
    let [stock, ours] = [Stock, Ours].map(|library| {
        let launch = library.launch("unshare");
        launch.args(["--mount", "sh", "-ec", &script]).run()
    });
    assert!(ours.contains("rxe1") && !ours.contains("rxe0"), "{ours}");
    assert_eq!(ours, stock);
}
