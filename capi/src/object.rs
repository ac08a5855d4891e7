//! Who owns what. A context's registry owns its objects, and an object shares its parents.
//!
//! So an object is in use, as C means it, while anything but the registry holds it, and closing a
//! context frees all that the program left behind, as the kernel does for libibverbs.

use std::any::Any;
use std::ffi::c_int;
use std::ptr::{self, NonNull};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;

use crate::boundary::{Failure, Result, or_errno, required};
use crate::event::Sources;

/// Something that the program holds a pointer to.
pub(crate) trait Object: Any + Send + Sync {
    fn registry(&self) -> &Registry;

    /// Does the part of destruction that can fail or wait. The object is whole if it fails.
    fn retire(&self) -> Result<()> {
        Ok(())
    }

    /// Leaves the kernel's object alive, if it is of a kind that other contexts can import.
    fn abandon(&self) {}
}

/// The objects of one context.
#[derive(Clone, Default)]
pub(crate) struct Registry(Arc<Tables>);

#[derive(Default)]
struct Tables {
    by_address: Mutex<FxHashMap<usize, Arc<dyn Object>>>,
    sources: Sources,
}

/// Locks a mutex. A panic that poisoned it was reported as a failed verb, and life goes on.
pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Registry {
    /// Takes over a new object, and gives the program's pointer to it.
    pub(crate) fn adopt<T: Object>(&self, object: impl Into<Arc<T>>) -> *const T {
        let object = object.into();
        let pointer = Arc::as_ptr(&object);
        locked(&self.0.by_address).insert(pointer.addr(), object);
        pointer
    }

    /// A hold on `object`, which keeps the program from destroying it.
    pub(crate) fn share<T: Object>(&self, object: &T) -> Result<Arc<T>> {
        let entry = locked(&self.0.by_address)
            .get(&ptr::from_ref(object).addr())
            .cloned();
        entry
            .and_then(|entry| (entry as Arc<dyn Any + Send + Sync>).downcast().ok())
            .ok_or(Failure::invalid("an object belongs to another context"))
    }

    fn forget<T>(&self, object: &Arc<T>) {
        locked(&self.0.by_address).remove(&Arc::as_ptr(object).addr());
    }

    /// The objects that events can name.
    pub(crate) fn sources(&self) -> &Sources {
        &self.0.sources
    }

    /// Lets go of every object. Those that may have been imported last as long as the open file.
    pub(crate) fn clear(&self) {
        let objects = std::mem::take(&mut *locked(&self.0.by_address));
        objects.values().for_each(|object| object.abandon());
    }
}

/// The argument of a verb that destroys an object. Only C can make one.
#[repr(transparent)]
pub(crate) struct Doomed<T>(Option<NonNull<T>>);

impl<T: Object> Doomed<T> {
    /// Ends this context's hold, and leaves the object to others.
    pub(crate) fn unimport(self) {
        or_errno(|| {
            // SAFETY: the program passes a live object, and `share` is the reference's last use.
            let object = unsafe { required(self.0)?.as_ref() };
            let object = object.registry().share(object)?;
            object.abandon();
            object.registry().forget(&object);
            Ok(())
        });
    }

    /// Returns zero or an errno, as all such verbs do.
    pub(crate) fn destroy(self) -> c_int {
        const REGISTRY_AND_THIS_CALL: usize = 2;
        or_errno(|| {
            // SAFETY: the program passes a live object, and `share` is the reference's last use.
            let object = unsafe { required(self.0)?.as_ref() };
            let object = object.registry().share(object)?;
            if Arc::strong_count(&object) > REGISTRY_AND_THIS_CALL {
                return Err(Failure::Errno(
                    libc::EBUSY,
                    "the object is in use; destroy those that were made on it first",
                ));
            }
            object.retire()?;
            object.registry().forget(&object);
            Ok(())
        })
    }
}
