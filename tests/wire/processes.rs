//! Two processes over UDP. The second is this test binary again, running the same test.

use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use uverbs::cm::{self, Connection};
use uverbs::emulator::{Emulator, Model};
use uverbs::memory::{BufMut, RemoteBuf};
use uverbs::{ConnectOptions, Request, Status};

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
            connection.wait_disconnected(None).unwrap();
            return None;
        }
        let options = options.qp_options(ConnectOptions::new().ack_timeout(ack_timeout));
        let mut listener = options.listen("127.0.0.1:0").unwrap();
        let mut command = Command::new(env::current_exe().unwrap());
        command
            .args(["--exact", &format!("processes::{test}")])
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
