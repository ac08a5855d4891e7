//! Defining functions of libc, and reaching the ones that they hide.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use crate::hooks::Hooks;

/// The version of glibc's oldest symbols.
const FIRST_VERSION: &CStr = match cfg!(target_arch = "x86_64") {
    true => c"GLIBC_2.2.5",
    false => c"GLIBC_2.17",
};

/// Defines functions, each given as `[name, alias] (arguments) -> Result, |next| body;`, where
/// `next` is the function that it hides. The body is an `unsafe` block under libc's contract.
///
/// `dlsym` is not for signal handlers, so each looks its `next` up when the library is loaded.
/// Thread cancellation unwinds through them, so they hold nothing that must be dropped.
macro_rules! interpose {
    ($([$($name:ident),+] $arguments:tt -> $result:ty, |$next:ident| $body:expr;)*) => {
        $($(interpose!(@one $name $arguments -> $result, |$next| $body);)+)*
    };
    (@one $name:ident ($($argument:ident: $type:ty),*) -> $result:ty, |$next:ident| $body:expr) => {
        #[unsafe(no_mangle)]
        pub(crate) unsafe extern "C-unwind" fn $name($($argument: $type),*) -> $result {
            type Function = unsafe extern "C-unwind" fn($($type),*) -> $result;
            static NEXT: $crate::next::Next = $crate::next::Next::new(concat!(stringify!($name), "\0"));
            extern "C" fn look_up() {
                NEXT.get();
            }
            #[used]
            #[unsafe(link_section = ".init_array")]
            static AT_LOAD: extern "C" fn() = look_up;

            let Some(address) = NEXT.get() else {
                return $crate::next::Outcome::failure(libc::ENOSYS);
            };
            // SAFETY: the symbol has this signature, and the caller keeps to libc's contract.
            unsafe {
                let $next = std::mem::transmute::<*mut std::ffi::c_void, Function>(address.as_ptr());
                $body
            }
        }
    };
}

/// The next definition of a symbol.
pub(crate) struct Next {
    name: &'static CStr,
    address: AtomicPtr<c_void>,
}

impl Next {
    pub(crate) const fn new(name: &'static str) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else {
            panic!("the name is no C string");
        };
        Self {
            name,
            address: AtomicPtr::new(ptr::null_mut()),
        }
    }

    pub(crate) fn get(&self) -> Option<NonNull<c_void>> {
        NonNull::new(self.address.load(Relaxed)).or_else(|| {
            let name = self.name.as_ptr();
            let of_version = |version: &CStr| {
                // SAFETY: both are C strings.
                looked_up(|| unsafe { libc::dlvsym(libc::RTLD_NEXT, name, version.as_ptr()) })
            };
            // Before glibc 2.36, `dlsym` gives the `realpath` that can't allocate its result.
            let newer = (self.name == c"realpath")
                .then(|| of_version(c"GLIBC_2.3"))
                .flatten();
            // SAFETY: as above.
            let default = || looked_up(|| unsafe { libc::dlsym(libc::RTLD_NEXT, name) });
            // Since glibc 2.33, `__xstat` and its kin have no default version.
            let found = newer
                .or_else(default)
                .or_else(|| of_version(FIRST_VERSION))?;
            self.address.store(found.as_ptr(), Relaxed);
            Some(found)
        })
    }
}

/// Runs a lookup, and leaves no trace of its failure.
fn looked_up(look_up: impl FnOnce() -> *mut c_void) -> Option<NonNull<c_void>> {
    let found = NonNull::new(keeping_errno(look_up));
    if found.is_none() {
        // SAFETY: it has no precondition.
        keeping_errno(|| unsafe { libc::dlerror() });
    }
    found
}

static HOOKS: AtomicPtr<Hooks> = AtomicPtr::new(ptr::null_mut());

#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = {
    extern "C" fn look_up() {
        hooks_in(libc::RTLD_DEFAULT);
    }
    look_up
};

fn hooks_in(library: *mut c_void) -> Option<&'static Hooks> {
    // SAFETY: the name is a C string, and `library` is a handle.
    let getter = looked_up(|| unsafe { libc::dlsym(library, c"uverbs_emulator_hooks".as_ptr()) })?;
    // SAFETY: that is the function's signature, and its library is never unloaded.
    let getter = unsafe {
        std::mem::transmute::<*mut c_void, extern "C" fn() -> &'static Hooks>(getter.as_ptr())
    };
    HOOKS.store(ptr::from_ref(getter()).cast_mut(), Relaxed);
    Some(getter())
}

/// The drop-in's side, which is loaded now if the program hasn't it yet.
pub(crate) fn hooks() -> Option<&'static Hooks> {
    // SAFETY: it is null, or came from a `'static` reference to a constant.
    unsafe { HOOKS.load(Relaxed).as_ref() }.or_else(|| {
        // SAFETY: the name is a C string, and the library is made to be loaded at any time.
        let library =
            looked_up(|| unsafe { libc::dlopen(c"libibverbs.so.1".as_ptr(), libc::RTLD_NOW) })?;
        hooks_in(library.as_ptr())
    })
}

pub(crate) fn errno() -> c_int {
    // SAFETY: the address is that of this thread's `errno`.
    unsafe { *libc::__errno_location() }
}

pub(crate) fn set_errno(value: c_int) {
    // SAFETY: as above.
    unsafe { *libc::__errno_location() = value };
}

pub(crate) fn keeping_errno<R>(action: impl FnOnce() -> R) -> R {
    let before = errno();
    let result = action();
    set_errno(before);
    result
}

/// What a function of libc returns.
pub(crate) trait Outcome: Copy + PartialEq {
    const FAILED: Self;

    fn failure(errno: c_int) -> Self {
        set_errno(errno);
        Self::FAILED
    }
}

impl Outcome for c_int {
    const FAILED: Self = -1;
}

impl Outcome for isize {
    const FAILED: Self = -1;
}

impl<T> Outcome for *mut T {
    const FAILED: Self = ptr::null_mut();
}

/// What the kernel says of a descriptor.
pub(crate) fn status(fd: c_int) -> Option<libc::stat> {
    let mut status = std::mem::MaybeUninit::<libc::stat>::uninit();
    // SAFETY: on x86-64 and aarch64, the kernel's struct is libc's. It is filled on success.
    keeping_errno(|| unsafe {
        (libc::syscall(libc::SYS_fstat, fd, status.as_mut_ptr()) == 0).then(|| status.assume_init())
    })
}
