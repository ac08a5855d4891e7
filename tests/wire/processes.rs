//! Two processes that meet through the connection manager. The second is this test binary again, running the same test.

use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use uverbs::cm::{self, Connection};
use uverbs::emulator::{Emulator, Model};
use uverbs::memory::{BufMut, RemoteBuf};
use uverbs::{ConnectOptions, Operation, Request, Status};

use crate::faults::{number, spoil};
use crate::{End, PATIENCE, eventually, pattern};

/// Set in the second process, to the address of the first.
const ROLE: &str = "WIRE_TEST_PARENT";
const SIZE: usize = 4 << 20;

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

/// The first process's side of a connection to one that exposes [`SIZE`] bytes and then idles.
struct Parent {
    emulator: Emulator,
    end: End,
    remote: RemoteBuf,
    connection: Connection,
    child: Process,
}

impl Parent {
    /// In the second process, plays that part and gives `None`.
    fn start(test: &str, ack_timeout: Duration) -> Option<Self> {
        Self::start_serving(test, ack_timeout, |_, _| ())
    }

    /// The second process runs `serve` before it idles.
    fn start_serving(
        test: &str,
        ack_timeout: Duration,
        serve: fn(&Emulator, &mut End),
    ) -> Option<Self> {
        let emulator = Emulator::new(Model::Mlx5).unwrap();
        let mut end = End::new(&emulator.device());
        let options = cm::Options::new()
            .device(&emulator.device())
            .timeout(PATIENCE);
        if let Ok(parent) = env::var(ROLE) {
            let (_memory, remote) = end.expose(SIZE);
            let mut connection = options
                .resolve(parent)
                .unwrap()
                .connect(&end.qp, &[])
                .unwrap();
            end.run(Request::send(&remote.to_bytes()[..]));
            serve(&emulator, &mut end);
            connection.wait_disconnected(None).unwrap();
            return None;
        }
        let options = options.qp_options(ConnectOptions::new().ack_timeout(ack_timeout));
        let mut listener = options.listen("127.0.0.1:0").unwrap();
        let mut command = Command::new(env::current_exe().unwrap());
        command
            .args([
                "--include-ignored",
                "--exact",
                &format!("processes::{test}"),
            ])
            .env(ROLE, listener.local_addr().to_string());
        let child = Process(command.stdout(Stdio::null()).spawn().unwrap());

        let buffer = end.qp.pd().alloc_buf(64).unwrap();
        end.qp.post_recv(0, buffer).unwrap();
        let connection = listener
            .wait(PATIENCE)
            .unwrap()
            .accept(&end.qp, &[])
            .unwrap();
        let remote = RemoteBuf::from_bytes(&end.next().take::<BufMut>().unwrap()).unwrap();
        Some(Self {
            emulator,
            end,
            remote,
            connection,
            child,
        })
    }
}

#[test]
fn megabytes_cross_without_a_loss() {
    let Some(mut parent) = Parent::start("megabytes_cross_without_a_loss", PATIENCE) else {
        return;
    };
    let (source, _) = parent.end.expose(SIZE);
    let (target, _) = parent.end.expose(SIZE);
    source.write_at(0, &pattern(1, SIZE)).unwrap();
    parent.end.run(Request::write(source, parent.remote));
    parent.end.run(Request::read(target.clone(), parent.remote));
    assert!(target.to_vec() == pattern(1, SIZE));
    assert_eq!(parent.emulator.counters().packets_retransmitted(), 0);
}

#[test]
#[ignore = "waits out hundreds of timeouts"]
fn a_hundred_thousand_messages_cross_a_bad_link_once_and_in_order() {
    const MESSAGES: u64 = 100_000;
    const PER_ATOMIC: u64 = 25;
    const IN_FLIGHT: usize = 100;
    let test = "a_hundred_thousand_messages_cross_a_bad_link_once_and_in_order";
    let check_order = |emulator: &Emulator, end: &mut End| {
        spoil(emulator, 2);
        let inbox = end.qp.pd().alloc_pool(IN_FLIGHT, 8).unwrap();
        for expected in 0..MESSAGES {
            while let Some(buffer) = inbox.get() {
                end.qp.post_recv(0, buffer).unwrap();
            }
            assert_eq!(number(&mut end.next()), expected);
        }
        end.run(Request::send(()));
    };
    let Some(mut parent) = Parent::start_serving(test, Duration::from_millis(1), check_order)
    else {
        return;
    };
    spoil(&parent.emulator, 1);
    let end = &mut parent.end;
    let results = end.qp.pd().alloc_pool(IN_FLIGHT, 8).unwrap();
    end.qp.post_recv(0, ()).unwrap();

    let (mut sent, mut added, mut in_order) = (0, 0, false);
    while !in_order || added < MESSAGES / PER_ATOMIC {
        while sent < MESSAGES && end.qp.send_queue().free_slots() >= 2 {
            if sent % PER_ATOMIC == 0 {
                let add = Request::fetch_add(results.get().unwrap(), parent.remote, 1);
                end.qp.post_send(add).unwrap();
            }
            end.qp
                .post_send(Request::send(&sent.to_ne_bytes()))
                .unwrap();
            sent += 1;
        }
        let mut completion = end.next();
        in_order |= completion.operation().is_recv();
        if completion.operation() == Operation::FetchAdd {
            assert_eq!(number(&mut completion), added);
            added += 1;
        }
    }
    assert!(parent.emulator.counters().packets_retransmitted() > MESSAGES / 20);
}

#[test]
fn a_killed_peer_gives_retry_exceeded_and_a_flush() {
    let test = "a_killed_peer_gives_retry_exceeded_and_a_flush";
    let Some(Parent {
        mut end,
        mut connection,
        child,
        ..
    }) = Parent::start(test, Duration::from_millis(4))
    else {
        return;
    };
    drop(child);
    end.qp.post_recv(0, ()).unwrap();
    let mut sends = end.qp.send_queue().batch();
    (0..2).for_each(|_| sends.push(Request::send(())).unwrap());
    drop(sends);
    let statuses = [(); 3].map(|()| end.cq.wait(PATIENCE).unwrap().status());
    assert_eq!(
        statuses,
        [Status::RetryExceeded, Status::Flushed, Status::Flushed]
    );
    connection.wait_disconnected(PATIENCE).unwrap();
}

#[test]
fn an_idle_device_is_never_woken() {
    let Some(parent) = Parent::start("an_idle_device_is_never_woken", PATIENCE) else {
        return;
    };
    // The state and the context switches of every thread.
    let activity = || -> Vec<String> {
        let tasks = fs::read_dir(format!("/proc/{}/task", parent.child.0.id())).unwrap();
        let text: String = tasks
            .map(|task| fs::read_to_string(task.unwrap().path().join("status")).unwrap())
            .collect();
        text.lines()
            .filter(|line| line.starts_with("State") || line.contains("ctxt"))
            .map(Into::into)
            .collect()
    };
    eventually(|| {
        let before = activity();
        thread::sleep(Duration::from_secs(2));
        before == activity() && !before.iter().any(|line| line.contains("running"))
    });
}
