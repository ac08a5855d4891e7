//! The registers of BAR 0 (the driver's `efa_regs_defs.h`), which are 32 bits wide.
//!
//! The driver never loads from them. It stores a request to [`Register::Read`], and the adapter
//! writes a [`ReadResponse`] to memory.

/// The BAR of these registers.
pub const REGISTER_BAR: u8 = 0;
/// The BAR of the memory that holds send rings.
pub const MEMORY_BAR: u8 = 2;

c_enum! {
    /// A register, by its offset.
    enum Register: u16 {
        Version = 0x00,
        ControllerVersion = 0x04,
        Capabilities = 0x08,
        CommandsLow = 0x10,
        CommandsHigh = 0x14,
        CommandsShape = 0x18,
        AnswersLow = 0x20,
        AnswersHigh = 0x24,
        AnswersShape = 0x28,
        CommandDoorbell = 0x2c,
        EventsShape = 0x34,
        EventsLow = 0x38,
        EventsHigh = 0x3c,
        EventsDoorbell = 0x40,
        InterruptMask = 0x4c,
        Control = 0x54,
        Status = 0x58,
        Read = 0x5c,
        ReadResponseLow = 0x60,
        ReadResponseHigh = 0x64,
        EqDoorbell = 0x68,
    }
}

/// Some bits of a register or a command, by their mask.
#[derive(Clone, Copy, Debug)]
pub struct Bits(pub u32);

impl Bits {
    /// Their value in `word`.
    pub const fn get(self, word: u32) -> u32 {
        (word & self.0) >> self.0.trailing_zeros()
    }

    /// A word in which they have `value`.
    pub const fn with(self, value: u32) -> u32 {
        value << self.0.trailing_zeros() & self.0
    }
}

/// Of [`Register::Capabilities`]: how long a reset may take, in tenths of a second.
pub const RESET_TIMEOUT: Bits = Bits(0x3e);
/// Of the same: the bits in a DMA address.
pub const DMA_WIDTH: Bits = Bits(0xff00);
/// Of a shape: the ring's entries.
pub const DEPTH: Bits = Bits(0xffff);
/// Of a shape: the bytes in an entry.
pub const ENTRY_SIZE: Bits = Bits(0x00ff_0000);
/// Of [`Register::AnswersShape`]: the MSI-X vector.
pub const VECTOR: Bits = Bits(0xff00_0000);
/// Of [`Register::InterruptMask`]: answers raise no interrupt.
pub const MASKED: Bits = Bits(0x1);
/// Of [`Register::Control`]: held while the adapter is to reset.
pub const RESET: Bits = Bits(0x1);
/// Of [`Register::Status`].
pub const READY: Bits = Bits(0x1);
/// Of the same.
pub const RESETTING: Bits = Bits(0x8);
/// Of [`Register::Read`]: a number for the response to repeat.
pub const READ_ID: Bits = Bits(0xffff);
/// Of the same: the register to read.
pub const READ_OFFSET: Bits = Bits(0xffff_0000);
/// Of [`Register::EqDoorbell`]: the event queue.
pub const EQ_NUMBER: Bits = Bits(0xffff);
/// Of the same: asks for one interrupt.
pub const EQ_ARM: Bits = Bits(0x8000_0000);

c_struct! {
    /// The value of a register. The driver waits for `req_id`.
    struct ReadResponse = "efa_admin_mmio_req_read_less_resp" {
        req_id: u16,
        reg_off: u16,
        reg_val: u32,
    }
}
