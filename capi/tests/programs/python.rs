//! rdma-core's own Python suite, from Debian's python3-pyverbs.

use crate::sandbox::{Sandbox, assert_has};

#[test]
#[ignore = "needs python3-pyverbs and target/dist"]
fn the_rdmacm_tests_pass_and_none_is_skipped() {
    let sandbox = Sandbox::new();
    let unpack = "cp -rL /usr/share/doc/rdma-core/tests .; rm tests/test_mlx5* tests/test_efa* tests/test_cuda*";
    sandbox.run("", &format!("sh -ec '{unpack}; gunzip -r tests'"));
    let line = "env PYTHONPATH=. /usr/bin/python3 tests/run_tests.py -v tests.test_rdmacm";
    assert_has(&sandbox.run("mlx5", line), &["\nRan 10 tests", "\nOK\n"]);
}
