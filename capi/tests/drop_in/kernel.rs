//! On kernel rxe: Debian's tools with our library at one end and at both, and the C program.

use std::process::Command;

use crate::process::Library::{self, Ours, Stock};
use crate::process::wait_until;
use crate::{program, tools};

/// The libraries of the server and of the client.
const PAIRINGS: [(Library, Library); 3] = [(Ours, Stock), (Stock, Ours), (Ours, Ours)];

fn pingpong(command: &str, (server, client): (Library, Library)) {
    let command = format!("{command} -g 1");
    tools::pingpong(&command, (server, "-d rxe0"), (client, "-d rxe1 127.0.0.1"));
}

/// Each command runs with ours at both ends, and at one end, which alternates.
fn at_one_end_and_both(commands: &[&str], run: impl Fn(&str, (Library, Library))) {
    for (index, command) in commands.iter().enumerate() {
        run(command, PAIRINGS[index % 2]);
        run(command, (Ours, Ours));
    }
}

#[test]
#[ignore = "needs the lab"]
fn devices_and_devinfo_print_what_they_print_on_stock() {
    for (tool, args) in [("ibv_devices", &[][..]), ("ibv_devinfo", &["-v"])] {
        let [stock, ours] = [Stock, Ours].map(|library| library.launch(tool).args(args).run());
        assert!(stock.contains("rxe0") && stock.contains("rxe1"), "{stock}");
        assert_eq!(ours, stock);
    }
}

#[test]
#[ignore = "needs the lab"]
fn asyncwatch_sees_a_port_go_down() {
    let ip = |args: &str| {
        assert!(
            Command::new("ip")
                .args(args.split(' '))
                .status()
                .unwrap()
                .success()
        )
    };
    let rdma = |args: &str| {
        assert!(
            Command::new("rdma")
                .args(args.split(' '))
                .status()
                .unwrap()
                .success()
        )
    };
    // A link of its own, since the others would lose their addresses.
    ip("link add watched0 up type veth peer name watched1");
    ip("link set watched1 up");
    rdma("link add watched type rxe netdev watched0");

    let watcher = Ours
        .launch("ibv_asyncwatch")
        .args(["-d", "watched"])
        .spawn();
    let shows = |text: &str| wait_until(|| watcher.stdout().contains(text));
    let mut seen = shows("async event FD");
    ip("link set watched0 down");
    seen &= shows("IBV_EVENT_PORT_ERR (10), port 1");
    watcher.confirm_library();
    let output = watcher.describe();
    drop(watcher);
    rdma("link delete watched");
    ip("link delete watched0");
    assert!(seen, "{output}");
}

#[test]
#[ignore = "needs the lab"]
fn the_pingpongs_work_with_events() {
    let commands = [
        "ibv_rc_pingpong -e",
        "ibv_uc_pingpong -e",
        "ibv_ud_pingpong -e -s 1000",
        "ibv_srq_pingpong -e -q 4",
    ];
    at_one_end_and_both(&commands, pingpong);
}

#[test]
#[ignore = "needs the lab"]
fn on_kernel_6_1_the_rc_pingpong_works_polling_and_with_the_new_post_interface() {
    at_one_end_and_both(&["ibv_rc_pingpong", "ibv_rc_pingpong -N"], pingpong);
}

#[test]
#[ignore = "needs the lab"]
fn on_kernel_odp_the_rc_pingpong_works_with_prefetched_on_demand_paging() {
    for pairing in PAIRINGS {
        pingpong("ibv_rc_pingpong -o -P", pairing);
    }
}

#[test]
#[ignore = "needs the lab"]
fn rping_works_through_the_stock_librdmacm() {
    for (server, client) in PAIRINGS {
        tools::rping("192.0.2.1", server, client);
    }
}

#[test]
#[ignore = "needs the lab"]
fn on_kernel_6_1_perftest_works() {
    let commands = [
        "ib_send_bw -s 4096",
        "ib_write_lat",
        "ib_read_bw -s 4096",
        "ib_atomic_lat",
    ];
    at_one_end_and_both(&commands, |command, (server, client)| {
        tools::perftest(
            &format!("{command} -x 1"),
            (server, "-d rxe0"),
            (client, "-d rxe1 127.0.0.1"),
        );
    });
}

#[test]
#[ignore = "needs the lab"]
fn on_kernel_6_1_perftest_works_through_the_connection_manager() {
    let commands = [
        "ib_send_lat",
        "ib_write_bw -s 4096",
        "ib_read_lat",
        "ib_atomic_bw",
    ];
    at_one_end_and_both(&commands, |command, (server, client)| {
        tools::perftest_through_cm(&format!("{command} -d rxe0"), "192.0.2.1", server, client);
    });
}

#[test]
#[ignore = "needs the lab"]
fn on_kernel_6_1_the_c_program_passes_on_both_libraries() {
    for library in [Stock, Ours] {
        program::tests(library, &["loopback", "conventions", "events"]).run();
    }
}

#[test]
#[ignore = "needs the lab"]
fn fork_protection_is_as_on_stock() {
    for variables in [
        &[][..],
        &[("CALL_FORK_INIT", "1")],
        &[("RDMAV_FORK_SAFE", "1")],
    ] {
        let [stock, ours] =
            [Stock, Ours].map(|library| program::tests(library, &["fork"]).env(variables).run());
        // Older releases track memory, or refuse to start late, even where that is unneeded.
        let compared = if stock.starts_with("unneeded") {
            "unneeded present present, late ibv_fork_init: 0\n"
        } else {
            &stock
        };
        assert_eq!(ours, compared, "with {variables:?}");
    }
}

#[test]
#[ignore = "needs the lab"]
fn on_kernel_6_1_the_extended_verbs_work_and_eight_threads_lose_no_completion() {
    program::tests(Ours, &["extended", "threads"]).run();
}

/// How many system calls the program makes in each marked part, its own yields aside.
fn calls_by_part(library: Library) -> Vec<(String, usize)> {
    let trace = tempfile::NamedTempFile::new().unwrap();
    // With -D the program keeps the process id, by which its library is confirmed.
    library
        .launch("strace")
        .args(["-D", "--trace=!sched_yield", "-o"])
        .args([trace.path(), program::path(), "marked-calls".as_ref()])
        .run();
    let read = || std::fs::read_to_string(&trace).unwrap();
    assert!(wait_until(|| read().contains("mark:end")));
    let trace = read();
    let parts = trace.split("access(\"mark:").skip(1).map(|part| {
        let (name, rest) = part.split_once('"').unwrap();
        (name.to_owned(), rest.lines().count().saturating_sub(1))
    });
    parts.take_while(|(name, _)| name != "end").collect()
}

#[test]
#[ignore = "needs the lab"]
fn on_kernel_6_1_only_a_batch_of_sends_and_arming_take_a_system_call_as_on_stock() {
    let expected = [
        ("receives", 0),
        ("send", 1),
        ("batch", 1),
        ("polls", 0),
        ("arm", 1),
    ];
    let expected = expected.map(|(name, calls)| (name.to_owned(), calls));
    assert_eq!(calls_by_part(Stock), expected);
    assert_eq!(calls_by_part(Ours), expected);
}

#[test]
#[ignore = "needs the lab"]
fn on_kernel_6_1_no_verb_takes_more_than_8_kib_of_stack() {
    crate::stack::every_verb_fits(Ours);
}

#[test]
#[ignore = "needs the lab"]
fn a_gid_resolves_to_the_ethernet_address_that_stock_finds() {
    let neighbour = "neighbour replace 192.0.2.77 lladdr 02:00:00:00:00:4d nud permanent dev veth0";
    assert!(
        Command::new("ip")
            .args(neighbour.split(' '))
            .status()
            .unwrap()
            .success()
    );
    // A neighbour, the device's own address, and one without a route.
    let addresses = "::ffff:192.0.2.77 ::ffff:192.0.2.1 2001:db8::1";
    let [stock, ours] = [Stock, Ours].map(|library| {
        program::tests(library, &["neighbours"])
            .input(addresses)
            .run()
    });
    assert!(ours.contains("77: 0 02:00:00:00:00:4d 0xffff"), "{ours}");
    assert_eq!(ours, stock);
}
