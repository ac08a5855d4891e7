//! The registers that commands read and write: the port's speed, MTU and state, mostly.

use uverbs_abi::mlx5::firmware::event::{EventType, PortChange, PortEvent};
use uverbs_abi::mlx5::firmware::{
    AccessRegister, LanesRegister, Layout, MtuRegister, Register, SpeedRegister, StatusRegister,
};
use zerocopy::transmute;

use super::events::Firmware;
use super::port::{LinkLayer, NUMBER, RDMA_MTU};
use super::request::{Reply, Request, Result};

/// The modifier that writes a register.
const WRITE: u16 = 0;
/// The largest Ethernet frame.
const JUMBO_FRAME: u16 = 10_000;
/// An `admin_status` or an `oper_status`.
const UP: u8 = 1;
const DOWN: u8 = 2;

/// 100 Gb/s on either link: 100GBASE-CR4, or four lanes of EDR.
const SPEED: SpeedRegister = SpeedRegister {
    eth_proto_capability: 1 << 20,
    eth_proto_admin: 1 << 20,
    eth_proto_oper: 1 << 20,
    ib_link_width_oper: 1 << 2,
    ib_proto_oper: 1 << 5,
};
/// Virtual lanes 0 to 7.
const LANES: LanesRegister = LanesRegister { vl_hw_cap: 4 };

impl Firmware {
    /// The reply is the register as it was given, with the fields that the firmware knows.
    pub(super) fn access_register(&mut self, request: Request<'_>) -> Result<Reply> {
        let (AccessRegister { register_id }, given) = request.split()?;
        let register = Register::from_raw(register_id);
        let register = register
            .ok_or_else(|| refusal!(BadParameter, "there is no register {register_id:#x}"))?;
        if request.modifier == WRITE {
            self.write_register(register, given)?;
        }
        let mut reply = [&[0; AccessRegister::SIZE][..], given].concat();
        let (data, port) = (&mut reply[AccessRegister::SIZE..], &self.port);
        match register {
            Register::Mtu => MtuRegister {
                max_mtu: self.max_mtu(),
                admin_mtu: port.mtu,
                oper_mtu: port.mtu,
            }
            .encode(data),
            Register::Status => {
                let status = if port.is_up { UP } else { DOWN };
                StatusRegister {
                    admin_status: status,
                    oper_status: status,
                    ase: false,
                }
                .encode(data);
            }
            Register::Speed => SPEED.encode(data),
            Register::VirtualLanes => LANES.encode(data),
            Register::NodeDescription => {
                data.iter_mut()
                    .zip(port.node_description)
                    .for_each(|(to, from)| *to = from);
            }
            Register::FlowControl | Register::Counters | Register::HostEndianness => {}
        }
        Ok(reply)
    }

    fn max_mtu(&self) -> u16 {
        match self.port.link_layer {
            LinkLayer::InfiniBand => RDMA_MTU,
            LinkLayer::Ethernet => JUMBO_FRAME,
        }
    }

    fn write_register(&mut self, register: Register, data: &[u8]) -> Result<()> {
        match register {
            Register::Mtu => {
                let mtu = MtuRegister::decode(data).admin_mtu;
                require!(
                    mtu <= self.max_mtu(),
                    BadParameter,
                    "the MTU can't be {mtu}"
                );
                self.port.mtu = mtu;
            }
            Register::Status => {
                let status = StatusRegister::decode(data);
                if status.ase {
                    self.set_port_up(status.admin_status == UP);
                }
            }
            Register::NodeDescription => {
                self.port
                    .node_description
                    .iter_mut()
                    .zip(data)
                    .for_each(|(to, from)| *to = *from);
            }
            _ => {}
        }
        Ok(())
    }

    fn set_port_up(&mut self, is_up: bool) {
        if std::mem::replace(&mut self.port.is_up, is_up) == is_up {
            return;
        }
        let change = if is_up {
            PortChange::Active
        } else {
            PortChange::Down
        };
        let event = PortEvent {
            port: NUMBER << 4,
            ..PortEvent::default()
        };
        self.events
            .broadcast(EventType::PortChange, change.raw(), transmute!(event));
    }
}
