//! Gives a test a process of its own, and forks it.

use std::panic::{self, AssertUnwindSafe};
use std::process::Command;
use std::{env, thread};

use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, alarm, fork};

const ROLE: &str = "UVERBS_TEST_ISOLATED";
const SETTINGS: [&str; 4] = [
    "UVERBS_FORK",
    "UVERBS_MR_CACHE",
    "RDMAV_FORK_SAFE",
    "IBV_FORK_SAFE",
];
/// A process that hangs is killed after this many seconds.
const PATIENCE: u32 = 180;

/// Runs `body` in a new process, where only these variables configure the library, and no other
/// test disturbs the address space. A test may call this once for each set of variables.
pub(crate) fn isolated(variables: &[(&str, &str)], body: impl FnOnce()) {
    isolated_under(&["env"], variables, body);
}

/// As [`isolated`], with the process started by `wrapper`. False in the new process.
pub(crate) fn isolated_under(
    wrapper: &[&str],
    variables: &[(&str, &str)],
    body: impl FnOnce(),
) -> bool {
    let role = format!("{variables:?}");
    if let Ok(given) = env::var(ROLE) {
        if given == role {
            alarm::set(PATIENCE);
            body();
        }
        return false;
    }
    let mut command = Command::new(wrapper[0]);
    command.args(&wrapper[1..]).arg(env::current_exe().unwrap());
    command.args([
        thread::current().name().unwrap(),
        "--exact",
        "--include-ignored",
        "--nocapture",
    ]);
    for name in SETTINGS {
        command.env_remove(name);
    }
    let output = command
        .envs(variables.iter().copied())
        .env(ROLE, role)
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    assert!(
        report.contains(" 1 passed;"),
        "{variables:?}: {}\n{report}",
        output.status
    );
    true
}

/// Forks, and runs `child` there. The parent runs `meanwhile` while the child still exists.
pub(crate) fn forked_while(child: impl FnOnce(), meanwhile: impl FnOnce()) {
    let (from_parent, to_child) = std::io::pipe().unwrap();
    // SAFETY: in an isolated test, the only other threads are the library's, which must cope.
    match unsafe { fork() }.unwrap() {
        ForkResult::Child => {
            alarm::set(PATIENCE);
            drop(to_child);
            let _ = rustix::io::read(&from_parent, &mut [0u8]);
            let failed = panic::catch_unwind(AssertUnwindSafe(child)).is_err();
            // SAFETY: it ends the process.
            unsafe { libc::_exit(failed.into()) }
        }
        ForkResult::Parent { child } => {
            meanwhile();
            drop(to_child);
            assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)));
        }
    }
}

pub(crate) fn forked(child: impl FnOnce()) {
    forked_while(child, || {});
}

/// Puts the calling thread under a locked-memory limit, from which root is otherwise exempt.
pub(crate) fn limit_memlock(bytes: u64) {
    use rustix::process::{Resource, Rlimit, setrlimit};
    use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

    setrlimit(
        Resource::Memlock,
        Rlimit {
            current: Some(bytes),
            maximum: Some(bytes),
        },
    )
    .unwrap();
    let mut sets = capabilities(None).unwrap();
    sets.effective -= CapabilitySet::IPC_LOCK;
    set_capabilities(None, sets).unwrap();
}

/// Makes a system call fail with `EPERM` on the calling thread, as a container's profile does.
pub(crate) fn forbid(system_call: libc::c_long) {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, sock_filter, sock_fprog};

    let step = |code: u32, k, skip_unless| sock_filter {
        code: code as u16,
        jt: 0,
        jf: skip_unless,
        k,
    };
    let mut filter = [
        step(
            BPF_LD | BPF_W | BPF_ABS,
            std::mem::offset_of!(libc::seccomp_data, nr) as u32,
            0,
        ),
        step(BPF_JMP | BPF_JEQ, system_call as u32, 1),
        step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = sock_fprog {
        len: filter.len() as u16,
        filter: filter.as_mut_ptr(),
    };
    rustix::thread::set_no_new_privs(true).unwrap();
    // SAFETY: `program` describes `filter`, which the kernel copies.
    let status = unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) };
    assert_eq!(status, 0);
}
