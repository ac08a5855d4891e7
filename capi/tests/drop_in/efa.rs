//! Programs for EFA, on the emulator and on Linux's efa driver.

use crate::process::Library::{self, Emulating, Ours, Stock};
use crate::python::{self, Selection};
use crate::{newer, tools};

const EFA_TESTS: Selection<'_> = Selection {
    of_efa: true,
    flags: "--dev efa_0",
    fewest: 50,
};

fn perftests(server: Library, client: Library) {
    let (server, client) = ((server, ""), (client, "127.0.0.1"));
    let commands = [
        "ib_send_bw -c SRD -x 0 -s 4096",
        "ib_read_bw -c SRD -x 0 -s 20000",
    ];
    for command in commands {
        tools::perftest(command, server, client);
    }
    if (server.0, client.0) != (Stock, Ours) {
        newer::perftests(&["ib_write_bw -c SRD -x 0 -s 20000"], server, client);
    }
}

fn fi_pingpong(server: Library, client: Library) {
    for endpoint in ["rdm", "dgram"] {
        let command = format!("fi_pingpong -p efa -e {endpoint} -c -I 5 -S 2048");
        for end in tools::exchange(&command, (server, ""), (client, "127.0.0.1")) {
            assert!(end.stdout().contains("\n2k "), "{}", end.describe());
        }
    }
}

#[test]
#[ignore = "needs perftest, target/peers and target/dist"]
fn perftest_runs_over_srd() {
    perftests(Emulating("efa"), Emulating("efa"));
}

#[test]
#[ignore = "needs libfabric-bin and target/dist"]
fn libfabric_checks_its_data() {
    fi_pingpong(Emulating("efa"), Emulating("efa"));
}

#[test]
#[ignore = "needs the lab's EFA"]
fn kernel_on_efa_the_programs_work_with_stock_at_the_other_end() {
    perftests(Stock, Ours);
    perftests(Ours, Ours);
    fi_pingpong(Ours, Stock);
}

#[test]
#[ignore = "needs the lab's EFA"]
fn kernel_on_efa_the_python_tests_that_pass_on_stock_pass_on_ours_and_on_the_emulator() {
    let ours = [
        (Ours, EFA_TESTS.flags),
        (Emulating("efa"), "--dev efa_emu0"),
    ];
    python::compare(&EFA_TESTS, &ours);
}
