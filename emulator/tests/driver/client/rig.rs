//! A bare client of an emulated mlx5: raw commands, with every buffer in one arena to which the
//! device is confined.

#![allow(unsafe_code)]

use memmap2::MmapRaw;
use rustix::param::page_size;
use uverbs_abi::ioctl::method::{get_context, invoke_write};
use uverbs_abi::ioctl::{Attr, AttrFlags, AttrId, Header, MethodId, UHW_IN, UHW_OUT};
use uverbs_abi::mlx5::command::{AllocContext, AllocContextResponse};
use uverbs_abi::verbs::WriteCommand;
use uverbs_emulator::{Attachment, Config, Device, Errno, File, Model};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub(crate) const ARENA: usize = 4 << 20;
const STATIC_REGISTERS: u32 = 4;

pub(crate) struct Rig {
    pub device: Device,
    /// Declared before the arena, so that it is closed first.
    pub file: File,
    arena: MmapRaw,
    used: usize,
    /// Every request submitted.
    pub history: Vec<Vec<u8>>,
}

impl Rig {
    /// An open InfiniBand device, without a context yet.
    pub(crate) fn bare(configure: impl FnOnce(&mut Config)) -> Self {
        let arena = MmapRaw::from(memmap2::MmapMut::map_anon(ARENA).expect("an arena"));
        let base = arena.as_mut_ptr().expose_provenance() as u64;
        let mut config = Config::new(Model::Mlx5);
        config.attachment = Attachment::InfiniBand;
        config.confinement = Some(base..base + ARENA as u64);
        configure(&mut config);
        let device = Device::new(config).expect("a device");
        Self {
            file: device.open().expect("a file"),
            device,
            arena,
            used: 0,
            history: Vec::new(),
        }
    }

    /// With a context that has static UARs and CQEs of version 0.
    pub(crate) fn new(configure: impl FnOnce(&mut Config)) -> Self {
        let mut rig = Self::bare(configure);
        rig.context(|_| ()).expect("a context");
        rig
    }

    pub(crate) fn context(
        &mut self,
        change: impl FnOnce(&mut AllocContext),
    ) -> Result<AllocContextResponse, Errno> {
        let mut request = AllocContext {
            total_num_bfregs: STATIC_REGISTERS,
            num_low_latency_bfregs: 1,
            ..AllocContext::default()
        };
        change(&mut request);
        let call = self.call(get_context::ID).input(UHW_IN, &request);
        Ok(call
            .output::<AllocContextResponse>(UHW_OUT)
            .run()?
            .get(UHW_OUT))
    }

    pub(crate) fn base(&self) -> u64 {
        self.arena.as_ptr().addr() as u64
    }

    fn alloc(&mut self, length: usize, alignment: usize) -> u64 {
        let start = self.used.next_multiple_of(alignment);
        self.used = start + length;
        assert!(self.used <= ARENA);
        self.base() + start as u64
    }

    /// Fresh pages that hold at least `length` bytes.
    pub(crate) fn pages(&mut self, length: usize) -> u64 {
        self.alloc(length.next_multiple_of(page_size()), page_size())
    }

    fn place(&self, address: u64, length: usize) -> *mut u8 {
        let offset = (address - self.base()) as usize;
        assert!(offset + length <= ARENA);
        self.arena.as_mut_ptr().wrapping_add(offset)
    }

    pub(crate) fn store<T: IntoBytes + Immutable + ?Sized>(&self, address: u64, value: &T) {
        let bytes = value.as_bytes();
        // SAFETY: the place lies in the arena, to which no reference exists.
        unsafe {
            self.place(address, bytes.len())
                .copy_from(bytes.as_ptr(), bytes.len())
        };
    }

    pub(crate) fn load<T: FromBytes>(&self, address: u64) -> T {
        // SAFETY: the place lies in the arena, and any bytes make a `T`.
        unsafe {
            self.place(address, size_of::<T>())
                .cast::<T>()
                .read_unaligned()
        }
    }

    pub(crate) fn submit(&self, request: &mut [u8]) -> Result<(), Errno> {
        // SAFETY: the device reaches nothing but the arena, which outlives the file.
        unsafe { self.file.ioctl(request) }
    }

    pub(crate) fn call(&mut self, method: MethodId) -> Call<'_> {
        Call {
            rig: self,
            method,
            attrs: Vec::new(),
        }
    }

    /// Begins a command of the `write` interface, with room for the driver's reply.
    pub(crate) fn begin<C: WriteCommand>(&mut self, command: &C) -> Call<'_> {
        self.call(invoke_write::ID)
            .input(invoke_write::WRITE_CMD, &u64::from(C::OPCODE.raw()))
            .input(invoke_write::CORE_IN, command)
            .output::<C::Response>(invoke_write::CORE_OUT)
            .output::<[u8; 16]>(UHW_OUT)
    }

    pub(crate) fn write<C: WriteCommand>(&mut self, command: C) -> Result<C::Response, Errno> {
        Ok(self.begin(&command).run()?.get(invoke_write::CORE_OUT))
    }
}

/// A request being built, and after [`run`](Self::run) its results.
pub(crate) struct Call<'a> {
    rig: &'a mut Rig,
    method: MethodId,
    attrs: Vec<Attr>,
}

impl Call<'_> {
    pub(crate) fn attr(mut self, id: AttrId, len: usize, data: u64) -> Self {
        self.attrs.push(Attr {
            attr_id: id.0,
            len: len as u16,
            flags: AttrFlags::MANDATORY.bits(),
            reserved: 0,
            data,
        });
        self
    }

    /// A handle, a descriptor, or the place for a new one.
    pub(crate) fn handle(self, id: AttrId, handle: u32) -> Self {
        self.attr(id, 0, handle.into())
    }

    pub(crate) fn optional(self, id: AttrId, handle: Option<u32>) -> Self {
        handle
            .into_iter()
            .fold(self, |call, handle| call.handle(id, handle))
    }

    pub(crate) fn input<T: IntoBytes + Immutable + ?Sized>(self, id: AttrId, value: &T) -> Self {
        let bytes = value.as_bytes();
        if bytes.len() <= size_of::<u64>() {
            return self.attr(id, bytes.len(), uverbs_abi::verbs::read_extensible(bytes));
        }
        let address = self.rig.alloc(bytes.len(), 8);
        self.rig.store(address, bytes);
        self.attr(id, bytes.len(), address)
    }

    pub(crate) fn output<T>(self, id: AttrId) -> Self {
        let address = self.rig.alloc(size_of::<T>(), 8);
        self.attr(id, size_of::<T>(), address)
    }

    pub(crate) fn run(mut self) -> Result<Self, Errno> {
        let header = Header {
            length: (size_of::<Header>() + self.attrs.as_bytes().len()) as u16,
            object_id: self.method.object,
            method_id: self.method.method,
            num_attrs: self.attrs.len() as u16,
            driver_id: self.rig.device.identity().driver_id,
            ..Header::default()
        };
        let mut request = [header.as_bytes(), self.attrs.as_bytes()].concat();
        self.rig.history.push(request.clone());
        self.rig.submit(&mut request)?;
        self.attrs
            .as_mut_bytes()
            .copy_from_slice(&request[size_of::<Header>()..]);
        Ok(self)
    }

    fn data(&self, id: AttrId) -> u64 {
        let attr = self.attrs.iter().find(|attr| attr.id() == id);
        attr.expect("the attribute was given").data
    }

    pub(crate) fn created(&self, id: AttrId) -> u32 {
        self.data(id) as u32
    }

    pub(crate) fn get<T: FromBytes>(&self, id: AttrId) -> T {
        self.rig.load(self.data(id))
    }
}
