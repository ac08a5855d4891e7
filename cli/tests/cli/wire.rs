//! The emulator on RoCEv2, with rdma-core's ping-pongs on kernel rxe at the other end.

#[path = "../../../tests/wire/namespace.rs"]
mod namespace;

use std::process::Command;

use crate::support::{UVERBS, run, start};
use namespace::{EMULATED_ADDRESS, NAMESPACE, RXE, Wire};

#[test]
#[ignore = "needs the lab"]
fn kernel_rxe_answers_the_emulator() {
    let _wire = Wire::lay();
    for transport in ["rc", "uc", "ud"] {
        let mut ours = Command::new("nsenter");
        ours.args([&format!("--net=/run/netns/{NAMESPACE}"), UVERBS, "pingpong"])
            .args([
                "-e",
                "-c",
                "-n",
                "10",
                "-p",
                "0",
                "--timeout",
                "60",
                "--transport",
                transport,
            ])
            .env("SYSFS_PATH", env!("CARGO_MANIFEST_DIR"))
            .env("UVERBS_EMULATE", format!("mlx5@{EMULATED_ADDRESS}"));
        let mut ours = start(&mut ours);
        let mut stock = Command::new(format!("ibv_{transport}_pingpong"));
        stock.args([
            "-e",
            "-c",
            "-n",
            "10",
            "-d",
            RXE,
            "-g",
            "1",
            "-p",
            &ours.port().to_string(),
            EMULATED_ADDRESS,
        ]);
        run(&mut stock).printed("10 iters in");
        ours.wait()
            .printed("10 iters in")
            .printed("checked every byte");
    }
}
