//! Runs a test again in a process of its own, for what depends on the environment or the user.

use std::env;
use std::process::Command;

const MARK: &str = "UVERBS_TEST_CHILD";

pub(crate) fn is_child() -> bool {
    env::var_os(MARK).is_some()
}

/// Runs the calling test in a child that `prepare` has set up, and returns its standard error.
pub(crate) fn rerun(prepare: impl FnOnce(&mut Command) -> &mut Command) -> String {
    rerun_from(Command::new(env::current_exe().unwrap()), prepare)
}

/// The same, with a `command` that starts this program in some other way.
pub(crate) fn rerun_from(
    mut command: Command,
    prepare: impl FnOnce(&mut Command) -> &mut Command,
) -> String {
    command
        .args(["--exact", "--include-ignored", "--nocapture"])
        .arg(std::thread::current().name().unwrap())
        .env(MARK, "1")
        .env_remove("UVERBS_EMULATE")
        .env_remove("UVERBS_LOG");
    let output = prepare(&mut command).output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(stdout.contains("ok. 1 passed"), "{stdout}{stderr}");
    stderr
}
