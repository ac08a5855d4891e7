//! Builds a request on the stack, borrowing every buffer that it points to.

use core::marker::PhantomData;

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::method::invoke_write;
use super::{Attr, AttrFlags, AttrId, Header, INLINE_LEN, MethodId, UHW_IN, UHW_OUT};
use crate::DriverId;
use crate::verbs::WriteCommand;

/// No method takes more attributes than this.
const MAX_ATTRS: usize = 20;

/// A buffer was longer than an attribute can describe, or there were too many attributes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the command's arguments do not fit in one ioctl")]
pub struct TooLarge;

#[derive(Debug, FromBytes, IntoBytes)]
#[repr(C)]
struct Frame {
    header: Header,
    attrs: [Attr; MAX_ATTRS],
}

/// One call of a method. Its pointers stay valid for `'a`.
///
/// Attributes are mandatory unless [`optional`](Self::optional) follows them.
#[derive(Debug)]
pub struct Request<'a> {
    frame: Frame,
    count: usize,
    too_large: bool,
    buffers: PhantomData<&'a mut [u8]>,
}

impl<'a> Request<'a> {
    /// A call of `method`, with no attributes yet.
    #[inline(always)]
    pub fn new(method: MethodId) -> Self {
        let mut request = Self {
            frame: Frame::new_zeroed(),
            count: 0,
            too_large: false,
            buffers: PhantomData,
        };
        request.frame.header.object_id = method.object;
        request.frame.header.method_id = method.method;
        request
    }

    /// A command of the older `write` interface, carried by `INVOKE_WRITE`.
    #[inline(always)]
    pub fn write<C: WriteCommand>(command: &'a C, response: &'a mut C::Response) -> Self {
        let mut request = Self::new(invoke_write::ID);
        request.constant(invoke_write::WRITE_CMD, C::OPCODE.raw());
        request.input(invoke_write::CORE_IN, command);
        if size_of::<C::Response>() != 0 {
            request.output(invoke_write::CORE_OUT, response);
        }
        request
    }

    /// Passes an existing object.
    pub fn handle(&mut self, id: AttrId, handle: u32) -> &mut Self {
        self.push(id, 0, handle.into())
    }

    /// Passes an open descriptor.
    pub fn fd(&mut self, id: AttrId, fd: i32) -> &mut Self {
        self.push(id, 0, i64::from(fd).cast_unsigned())
    }

    /// Leaves a place for a new handle or descriptor, which [`created`](Self::created) reads.
    pub fn create(&mut self, id: AttrId) -> &mut Self {
        self.push(id, 0, 0)
    }

    /// Passes an enum's value, widened to eight bytes.
    pub fn constant(&mut self, id: AttrId, value: impl Into<u64>) -> &mut Self {
        self.value(id, value.into())
    }

    /// Passes a number or flags, in the type's own width.
    pub fn value<T: IntoBytes + Immutable>(&mut self, id: AttrId, value: T) -> &mut Self {
        const { assert!(size_of::<T>() <= INLINE_LEN) };
        self.inline(id, value.as_bytes())
    }

    /// Passes bytes for the kernel to read.
    pub fn input<T>(&mut self, id: AttrId, input: &'a T) -> &mut Self
    where
        T: IntoBytes + Immutable + ?Sized,
    {
        let bytes = input.as_bytes();
        if bytes.len() <= INLINE_LEN {
            return self.inline(id, bytes);
        }
        self.push(id, bytes.len(), bytes.as_ptr().expose_provenance() as u64)
    }

    /// Passes room for the kernel to write.
    pub fn output<T>(&mut self, id: AttrId, output: &'a mut T) -> &mut Self
    where
        T: FromBytes + IntoBytes + ?Sized,
    {
        let bytes = output.as_mut_bytes();
        let address = bytes.as_mut_ptr().expose_provenance();
        self.push(id, bytes.len(), address as u64)
    }

    /// Passes the driver's private command and response, each unless it is empty.
    pub fn driver_data(&mut self, input: &'a [u8], output: &'a mut [u8]) -> &mut Self {
        if !input.is_empty() {
            self.input(UHW_IN, input);
        }
        if !output.is_empty() {
            self.output(UHW_OUT, output);
        }
        self
    }

    /// Lets a kernel that doesn't know the attribute just added ignore it.
    pub fn optional(&mut self) -> &mut Self {
        if let Some(attr) = self.frame.attrs[..self.count].last_mut() {
            attr.flags &= !AttrFlags::MANDATORY.bits();
        }
        self
    }

    /// The bytes to hand to `driver`, which writes some of its results back into them.
    pub fn encode(&mut self, driver: DriverId) -> Result<&mut [u8], TooLarge> {
        if self.too_large {
            return Err(TooLarge);
        }
        let length = size_of::<Header>() + self.count * size_of::<Attr>();
        self.frame.header.length = length as u16;
        self.frame.header.num_attrs = self.count as u16;
        self.frame.header.driver_id = driver.0;
        Ok(&mut self.frame.as_mut_bytes()[..length])
    }

    /// The handle or descriptor that the kernel put in the place left for it.
    pub fn created(&self, id: AttrId) -> Option<u32> {
        let attrs = &self.frame.attrs[..self.count];
        let attr = attrs.iter().find(|attr| attr.id() == id)?;
        attr.data.try_into().ok()
    }

    fn inline(&mut self, id: AttrId, bytes: &[u8]) -> &mut Self {
        let mut data = [0; INLINE_LEN];
        data[..bytes.len()].copy_from_slice(bytes);
        self.push(id, bytes.len(), u64::from_ne_bytes(data))
    }

    fn push(&mut self, id: AttrId, len: usize, data: u64) -> &mut Self {
        match (self.frame.attrs.get_mut(self.count), u16::try_from(len)) {
            (Some(attr), Ok(len)) => {
                *attr = Attr {
                    attr_id: id.0,
                    len,
                    flags: AttrFlags::MANDATORY.bits(),
                    reserved: 0,
                    data,
                };
                self.count += 1;
            }
            _ => self.too_large = true,
        }
        self
    }
}
