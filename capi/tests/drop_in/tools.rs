//! Debian's clients and servers, run against each other.

use std::fs;
use std::net::TcpListener;
use std::process::Command;

use crate::process::{Library, Process, wait_until};

/// One end of a run: its library, and its own flags.
pub(crate) type End<'a> = (Library, &'a str);

pub(crate) fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
}

fn tcp_listens(port: u16) -> bool {
    const LISTEN: &str = "0A";
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"]
        .map(|path| fs::read_to_string(path).unwrap_or_default());
    tables.iter().flat_map(|table| table.lines()).any(|line| {
        let fields: Vec<_> = line.split_whitespace().collect();
        fields[1].ends_with(&format!(":{port:04X}")) && fields[3] == LISTEN
    })
}

pub(crate) fn rdma_cm_listens(port: u16) -> bool {
    let output = Command::new("rdma")
        .args(["resource", "show", "cm_id"])
        .output()
        .unwrap();
    let ids = String::from_utf8(output.stdout).unwrap();
    ids.lines()
        .any(|id| id.contains("LISTEN") && id.contains(&format!(":{port} ")))
}

/// Starts `command` at both ends, the client once the server listens, and returns both.
pub(crate) fn start_both(command: &str, server: End, client: End) -> [Process; 2] {
    let port = free_port();
    let start = |(library, flags): End| {
        let port_flag = match command.starts_with("fi_pingpong") {
            true if flags.is_empty() => "-B",
            true => "-P",
            false => "-p",
        };
        let line = format!("{command} {port_flag} {port} {flags}");
        let mut words = line.split_whitespace();
        let launch = library.launch(words.next().unwrap()).args(words);
        launch.env(&[("IBV_SHOW_WARNINGS", "1")]).spawn()
    };
    let through_cm = command.starts_with("rping") || command.contains(" -R");
    let listens = if through_cm {
        rdma_cm_listens
    } else {
        tcp_listens
    };

    let mut server = start(server);
    wait_until(|| listens(port) || server.status().is_some());
    assert!(
        server.status().is_none(),
        "the server ended: {}",
        server.describe()
    );
    [server, start(client)]
}

/// Runs `command` at both ends, which must succeed, and returns the server and the client.
pub(crate) fn exchange(command: &str, server: End, client: End) -> [Process; 2] {
    let mut ends = start_both(command, server, client);
    // If one fails, the other may wait for ever.
    let failed = |end: &mut Process| end.status().is_some_and(|status| !status.success());
    wait_until(|| ends.iter_mut().any(failed) || ends.iter_mut().all(|end| end.status().is_some()));
    let succeeded = ends
        .iter_mut()
        .all(|end| end.status().is_some_and(|status| status.success()));
    assert!(succeeded, "{}\n{}", ends[0].describe(), ends[1].describe());
    ends.map(Process::succeed)
}

/// Runs a stock ping-pong, with its check of the data. In the lab, spinning makes each round slow.
pub(crate) fn pingpong(command: &str, server: End, client: End) {
    for end in exchange(&format!("{command} -c -n 5"), server, client) {
        let output = end.stdout();
        assert!(
            output.contains("5 iters in") && !output.contains("invalid data"),
            "{}",
            end.describe()
        );
    }
}

/// Runs a perftest program, whose client must print a result.
pub(crate) fn perftest(command: &str, server: End, client: End) {
    let [_, client] = exchange(&format!("{command} -F -n 5"), server, client);
    assert!(has_result(&client), "{}", client.describe());
}

/// rping's threads race as it ends, on any library, so it is judged by the data that it has checked.
pub(crate) fn rping(address: &str, server: Library, client: Library) {
    let command = format!("rping -a {address} -C 3 -S 5000 -V -v");
    let [server, mut client] = start_both(&command, (server, "-s"), (client, "-c"));
    client.finish();
    server.confirm_library();
    let verified =
        client.stdout().contains("ping data: rdma-ping-2") && !client.stderr().contains("mismatch");
    assert!(verified, "{}\n{}", server.describe(), client.describe());
}

/// Runs a perftest program with `-R` on a kernel's connection manager.
///
/// It makes a second connection without waiting for its server to listen again, so a run whose
/// client is rejected is repeated. Its ends also race to disconnect after the result.
pub(crate) fn perftest_through_cm(command: &str, address: &str, server: Library, client: Library) {
    const ATTEMPTS: usize = 8;
    // The first is its wording for an event of number 8, `RDMA_CM_EVENT_REJECTED`.
    let was_rejected = |complaints: String| {
        ["bl blka 8", "REJECTED"]
            .iter()
            .any(|it| complaints.contains(it))
    };
    let command = format!("{command} -R -F -n 5");
    let run = || {
        let [server, mut client] = start_both(&command, (server, ""), (client, address));
        client.finish();
        server.confirm_library();
        (server.describe(), client)
    };
    let mut runs = std::iter::repeat_with(run).take(ATTEMPTS);
    let connected = runs.find(|(_, client)| !was_rejected(client.stderr()));
    let (server, client) = connected.expect("the client is always rejected");
    assert!(has_result(&client), "{server}\n{}", client.describe());
}

fn has_result(client: &Process) -> bool {
    let is_result = |line: &str| line.split_whitespace().nth(1) == Some("5");
    client.stdout().lines().any(is_result)
}
