//! A command that succeeded, with its inputs as they were before it ran.

use uverbs_abi::ioctl::method::{
    self, create_qp, destroy_cq, destroy_mr, destroy_qp, destroy_srq, invoke_write,
};
use uverbs_abi::ioctl::{
    Attr, AttrId, AttrKind, Input, Message, MethodId, Object, UHW_IN, UHW_OUT,
};
use uverbs_abi::verbs::{QpCreateFlags, ResizeCq, WriteOpcode, read_extensible};
use zerocopy::{FromBytes, IntoBytes};

use super::memory;

/// A kernel object: its type and its handle.
pub(super) type ObjectId = (u16, u64);

/// Every method that makes or destroys an object has its handle here.
const HANDLE: AttrId = AttrId(0);

#[derive(Debug)]
pub(crate) struct Command {
    pub(super) method: MethodId,
    inputs: Vec<(AttrId, Vec<u8>)>,
    attrs: Vec<Attr>,
}

impl Command {
    /// `None` for a driver's own method.
    pub(crate) fn before(request: &[u8]) -> Option<Self> {
        let message = Message::parse(request).ok()?;
        let specs = method::find(message.method())?.attrs.iter();
        let inputs = specs
            .filter(|spec| matches!(spec.kind, AttrKind::Input { .. } | AttrKind::Struct(_)))
            .filter_map(|spec| match message.attr(spec.id)?.input() {
                Input::Inline(bytes) => Some((spec.id, bytes.to_vec())),
                Input::Pointer { address, len } => {
                    Some((spec.id, memory::read(address, len).ok()?))
                }
            });
        Some(Self {
            method: message.method(),
            inputs: inputs.collect(),
            attrs: Vec::new(),
        })
    }

    pub(crate) fn after(self, request: &[u8]) -> Option<Self> {
        Some(Self {
            attrs: Message::parse(request).ok()?.attrs().collect(),
            ..self
        })
    }

    fn attr(&self, id: AttrId) -> Attr {
        self.attrs
            .iter()
            .copied()
            .find(|attr| attr.id() == id)
            .unwrap_or_default()
    }

    /// The handle of an object that it names.
    pub(super) fn handle(&self, id: AttrId) -> u64 {
        self.attr(id).data
    }

    /// An input, with zeros for what is missing.
    pub(super) fn input<T: FromBytes + IntoBytes>(&self, id: AttrId) -> T {
        let input = self.inputs.iter().find(|input| input.0 == id);
        read_extensible(input.map_or(&[], |input| &input.1))
    }

    /// An output, likewise.
    pub(super) fn output<T: FromBytes + IntoBytes>(&self, id: AttrId) -> T {
        let attr = self.attr(id);
        read_extensible(&memory::read(attr.data, attr.len.into()).unwrap_or_default())
    }

    /// How many bytes the driver gets, and how many it may answer with.
    pub(super) fn private_sizes(&self) -> String {
        format!(
            "{} in, {} out",
            self.attr(UHW_IN).len,
            self.attr(UHW_OUT).len
        )
    }

    pub(super) fn write_opcode(&self) -> Option<WriteOpcode> {
        let opcode = || WriteOpcode::from_raw(self.input::<u64>(invoke_write::WRITE_CMD) as u32);
        (self.method == invoke_write::ID).then(opcode)?
    }

    /// Whether the QP that it makes completes every send.
    pub(super) fn signals_all(&self) -> bool {
        QpCreateFlags::from_bits_retain(self.input(create_qp::FLAGS))
            .contains(QpCreateFlags::SQ_SIG_ALL)
    }

    pub(super) fn destroys(&self) -> bool {
        [
            destroy_cq::ID,
            destroy_qp::ID,
            destroy_srq::ID,
            destroy_mr::ID,
        ]
        .contains(&self.method)
    }

    /// What it makes, resizes or destroys.
    pub(super) fn object(&self) -> ObjectId {
        match self.write_opcode() {
            Some(WriteOpcode::ResizeCq) => {
                let resize: ResizeCq = self.input(invoke_write::CORE_IN);
                (Object::Cq.raw(), resize.cq_handle.into())
            }
            _ => (self.method.object, self.handle(HANDLE)),
        }
    }
}
