//! In the lab: a new rxe device, and across a veth pair a network namespace for an emulated one.
//!
//! rxe takes the RoCE port on every address of its own namespace, hence the second.

use std::path::Path;
use std::process::Command;

pub(crate) const NAMESPACE: &str = "emulated";
pub(crate) const RXE: &str = "rxe_wire";
pub(crate) const EMULATED_ADDRESS: &str = "198.51.100.2";

/// Takes it all down again when dropped, which waits until the rxe device is closed.
pub(crate) struct Wire;

impl Wire {
    pub(crate) fn lay() -> Self {
        assert!(
            Path::new("/sys/class/infiniband/rxe1").exists(),
            "this is not the lab"
        );
        run(&format!("ip netns add {NAMESPACE}"));
        run(&format!(
            "ip link add wire0 up type veth peer name wire1 netns {NAMESPACE}"
        ));
        run("ip address add 198.51.100.1/24 dev wire0");
        run(&format!(
            "ip -n {NAMESPACE} address add {EMULATED_ADDRESS}/24 dev wire1"
        ));
        run(&format!("ip -n {NAMESPACE} link set wire1 up"));
        run(&format!("rdma link add {RXE} type rxe netdev wire0"));
        Self
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        run(&format!("rdma link delete {RXE}"));
        run("ip link delete wire0");
        run(&format!("ip netns delete {NAMESPACE}"));
    }
}

fn run(line: &str) {
    let words: Vec<_> = line.split(' ').collect();
    let status = Command::new(words[0]).args(&words[1..]).status().unwrap();
    assert!(status.success(), "{line}");
}
