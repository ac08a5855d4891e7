//! `uverbs doctor`: looks for what keeps RDMA from working here, and names the cure for each fault.

mod devices;
mod machine;

use std::io;
use std::process::ExitCode;

use crate::table;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Healthy,
    /// Programs run, but some will be slow or fail.
    Warning,
    Fault,
}

/// The outcome of one check.
struct Finding {
    verdict: Verdict,
    subject: String,
    /// What was found and, unless all is well, what to do about it.
    text: String,
}

impl Verdict {
    fn on(self, subject: impl ToString, text: impl ToString) -> Finding {
        Finding {
            verdict: self,
            subject: subject.to_string(),
            text: text.to_string(),
        }
    }

    fn label(self) -> &'static str {
        match self {
            Self::Healthy => "ok",
            Self::Warning => "warning",
            Self::Fault => "FAULT",
        }
    }
}

pub(crate) fn run() -> anyhow::Result<ExitCode> {
    let mut findings = Vec::new();
    let devices = uverbs::devices().unwrap_or_else(|error| {
        findings.push(Verdict::Fault.on("devices", error));
        Vec::new()
    });
    findings.extend(machine::modules(&devices));
    findings.extend(devices.iter().flat_map(devices::examine));
    findings.extend([machine::memlock(), machine::fork(), machine::userfaultfd()]);

    let faulty = findings
        .iter()
        .any(|finding| finding.verdict == Verdict::Fault);
    let row = |found: Finding| vec![found.verdict.label().to_owned(), found.subject, found.text];
    let rows: Vec<_> = findings.into_iter().map(row).collect();
    table::print(&mut io::stdout().lock(), "", &rows)?;
    Ok(if faulty {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}
