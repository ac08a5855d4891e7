//! Decides whether the pages of users' regions are hidden from forked children.

use std::env;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};

use crate::sys::PerProcess;
use crate::sys::env::Variable;
use crate::{Error, ErrorKind, Result};

/// When registered memory is hidden from forked children.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ForkMode {
    /// Where the kernel doesn't copy pinned pages for the child, as it does from Linux 5.12 on.
    #[default]
    Auto,
    /// On every kernel, which also saves the fork from copying them.
    Always,
    /// Never. On an older kernel, a fork can then part the process from its pinned pages.
    Never,
}

/// What protects new registrations from a fork.
#[doc(alias = "ibv_fork_status")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ForkStatus {
    /// Nothing.
    Disabled,
    /// The library, by hiding their pages from children.
    Enabled,
    /// The kernel, by giving children copies.
    Unneeded,
}

pub(crate) const VARIABLE: Variable<ForkMode> = Variable {
    name: "UVERBS_FORK",
    named: &[
        ("auto", ForkMode::Auto),
        ("always", ForkMode::Always),
        ("never", ForkMode::Never),
    ],
    on: ForkMode::Always,
    off: ForkMode::Never,
};

/// The mode that the program chose. Unlike the rest, a child inherits it.
static CHOSEN: AtomicU8 = AtomicU8::new(ForkMode::Auto as u8);
static POLICY: PerProcess<Policy> = PerProcess::new();

struct Policy {
    /// `UVERBS_FORK`, which outranks the program.
    forced: Result<Option<ForkMode>>,
    copy_on_fork: bool,
    /// Whether memory was pinned with no protection, which can't be made up for.
    too_late: AtomicBool,
}

impl Default for Policy {
    fn default() -> Self {
        let asked = |name| env::var_os(name).is_some_and(|value| value != "0");
        if asked("RDMAV_FORK_SAFE") || asked("IBV_FORK_SAFE") {
            let (never, auto) = (ForkMode::Never as u8, ForkMode::Auto as u8);
            let _ = CHOSEN.compare_exchange(never, auto, Ordering::Relaxed, Ordering::Relaxed);
        }
        Self {
            forced: VARIABLE.read(),
            copy_on_fork: crate::sys::netlink::copy_on_fork(),
            too_late: AtomicBool::new(false),
        }
    }
}

impl Policy {
    fn status_under(&self, chosen: ForkMode) -> ForkStatus {
        let forced = self.forced.as_ref().ok().copied().flatten();
        match forced.unwrap_or(chosen) {
            ForkMode::Always => ForkStatus::Enabled,
            _ if self.copy_on_fork => ForkStatus::Unneeded,
            ForkMode::Auto => ForkStatus::Enabled,
            ForkMode::Never => ForkStatus::Disabled,
        }
    }
}

/// What protects new registrations from a fork.
#[doc(alias = "ibv_is_fork_initialized")]
pub fn fork_status() -> ForkStatus {
    let policy = POLICY.get();
    let chosen = CHOSEN.load(Ordering::Relaxed);
    let mode = [ForkMode::Always, ForkMode::Never]
        .into_iter()
        .find(|&mode| mode as u8 == chosen);
    policy.status_under(mode.unwrap_or_default())
}

/// Chooses the mode for later registrations. `UVERBS_FORK`, if set, outranks it.
///
/// Fails with `EINVAL` if it asks for protection after memory was registered with none.
pub fn set_fork_mode(mode: ForkMode) -> Result<()> {
    let policy = POLICY.get();
    policy.forced.clone()?;
    if policy.status_under(mode) != ForkStatus::Disabled && policy.too_late.load(Ordering::Relaxed)
    {
        return Err(Error::new(
            ErrorKind::InvalidState,
            "memory was already registered with no protection from fork: turn it on before the \
             first registration, or set UVERBS_FORK=auto",
        )
        .with_errno(libc::EINVAL));
    }
    CHOSEN.store(mode as u8, Ordering::Relaxed);
    Ok(())
}

/// Makes sure that registrations are protected from a fork, as they are unless
/// [`ForkMode::Never`] was chosen. Fails as [`set_fork_mode`] does.
#[doc(alias = "ibv_fork_init")]
pub fn fork_init() -> Result<()> {
    match fork_status() {
        ForkStatus::Disabled => set_fork_mode(ForkMode::Auto),
        ForkStatus::Enabled | ForkStatus::Unneeded => Ok(()),
    }
}

/// Gives libibverbs' default: no protection until [`fork_init`], `RDMAV_FORK_SAFE` or
/// `IBV_FORK_SAFE` asks for it. To be called once, before anything else here.
pub fn make_fork_protection_opt_in() {
    CHOSEN.store(ForkMode::Never as u8, Ordering::Relaxed);
}

/// Whether memory that is about to be pinned must be marked.
pub(super) fn must_mark() -> Result<bool> {
    let policy = POLICY.get();
    policy.forced.clone()?;
    let status = fork_status();
    if status == ForkStatus::Disabled {
        policy.too_late.store(true, Ordering::Relaxed);
    }
    Ok(status == ForkStatus::Enabled)
}

/// Whether a fork copies even pinned hugetlbfs pages, as it does from Linux 5.12 on.
pub(super) fn copies_pinned_hugetlb() -> bool {
    POLICY.get().copy_on_fork || {
        let system = rustix::system::uname();
        let release = system.release().to_string_lossy();
        let mut numbers = (release.split(|c: char| !c.is_ascii_digit())).map(str::parse::<u32>);
        let mut next = || numbers.next().and_then(Result::ok).unwrap_or(0);
        (next(), next()) >= (5, 12)
    }
}
