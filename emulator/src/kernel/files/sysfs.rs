//! A device's files, with the names and formats that Linux gives them.

use std::net::Ipv6Addr;

use uverbs_abi::verbs::{GidEntry, GidType, LinkSpeed, PhysState, PortState, QueryPortResp};

use super::host::{self, MANAGER_NUMBER};
use super::{CLASS, DEVICES, Entry, MANAGER, MANAGER_CLASS, PCI_DOMAIN, Place, Tree, VERBS_CLASS};
use crate::kernel::interface;
use crate::kernel::ports::{DEFAULT_PKEY, GID_SLOTS};
use crate::{Attachment, Config, Device, link};

/// The version of the uverbs commands.
const VERBS_ABI_VERSION: u32 = 6;
/// The major number of `uverbsN`, and the minor number of the first.
const VERBS_NUMBER: (u32, u32) = (231, 192);

/// Counts of what an emulated link never suffers.
const ERROR_COUNTERS: &str = "symbol_error link_error_recovery link_downed port_rcv_errors \
    port_rcv_remote_physical_errors port_rcv_switch_relay_errors port_xmit_discards port_xmit_wait \
    port_xmit_constraint_errors port_rcv_constraint_errors local_link_integrity_errors \
    excessive_buffer_overrun_errors VL15_dropped";

type Count = fn(link::Counters) -> u64;

const COUNTERS: &[(&str, Count)] = &[
    ("counters/port_xmit_packets", |link| link.sent),
    ("counters/port_rcv_packets", |link| link.received),
    ("counters/port_xmit_data", |link| link.bytes_sent / 4),
    ("counters/port_rcv_data", |link| link.bytes_received / 4),
    ("hw_counters/roce_adp_retrans", |link| link.retransmitted),
];

/// A folder that is being filled for the device at `position`.
struct Folder<'t> {
    tree: &'t mut Tree,
    path: String,
    position: usize,
}

impl Folder<'_> {
    fn add(&mut self, name: &str, entry: Entry) {
        self.tree
            .entries
            .insert(format!("{}/{name}", self.path), entry);
    }

    fn text(&mut self, name: &str, text: impl ToString) {
        self.add(name, Entry::Text(text.to_string()));
    }

    fn live(
        &mut self,
        name: &str,
        read: impl Fn(&Device) -> Option<String> + Send + Sync + 'static,
    ) {
        let line = move |device: &Device| read(device).map(|text| text + "\n");
        self.add(name, Entry::Live(self.position, Box::new(line)));
    }

    fn link(&mut self, name: &str, target: &str) {
        self.tree.link(format!("{}/{name}", self.path), target);
    }

    fn child(&mut self, name: &str) -> Folder<'_> {
        Folder {
            path: format!("{}/{name}", self.path),
            tree: self.tree,
            position: self.position,
        }
    }
}

impl Tree {
    fn folder(&mut self, path: &str, position: usize) -> Folder<'_> {
        Folder {
            tree: self,
            path: path.to_owned(),
            position,
        }
    }

    /// Links two paths in `sys`, by way of that folder.
    fn link(&mut self, path: String, target: &str) {
        let way_up = "../".repeat(path.matches('/').count() - 1);
        let target = way_up + target.trim_start_matches("sys/");
        self.entries.insert(path, Entry::Link(target));
    }

    fn own_link(&mut self, path: String, target: &str) {
        self.owned.push((path.clone(), Place::Tree));
        self.link(path, target);
    }

    fn own_node(&mut self, path: String, place: Place) {
        self.entries
            .insert(path.clone(), Entry::Text(String::new()));
        self.owned.push((path, place));
    }

    /// Says whether the machine lacks `path`, which then becomes ours.
    fn own_if_absent(&mut self, path: &str) -> bool {
        let is_absent = !host::exists(path);
        self.owned
            .extend(is_absent.then(|| (path.to_owned(), Place::Tree)));
        is_absent
    }

    pub(super) fn add_common_files(&mut self) {
        self.own_node(MANAGER.into(), Place::Manager);
        if self.own_if_absent(MANAGER_CLASS) {
            let mut class = self.folder(MANAGER_CLASS, 0);
            class.text("abi_version", uverbs_abi::cm::ABI_VERSION);
            class.text("dev", format!("{}:{}", MANAGER_NUMBER.0, MANAGER_NUMBER.1));
        }
        if self.own_if_absent(&format!("{VERBS_CLASS}/abi_version")) {
            self.folder(VERBS_CLASS, 0)
                .text("abi_version", VERBS_ABI_VERSION);
        }
    }

    pub(super) fn add_device(&mut self, position: usize, config: &Config, unit: u32) {
        let name = config.name.as_deref().unwrap_or_default();
        let address = (config.pci_address.clone())
            .unwrap_or_else(|| format!("{PCI_DOMAIN}:{position:02x}:00.0"));
        let bus = address.rsplit_once(':').unwrap_or_default().0;
        let bridge = format!("sys/devices/pci{bus}");
        let function = format!("{bridge}/{address}");
        let adapter = format!("{function}/infiniband/{name}");
        let node = format!("{function}/infiniband_verbs/uverbs{unit}");
        let (interface, _) = interface::of(config.attachment);

        self.own_if_absent(&bridge);
        self.owned.push((function.clone(), Place::Tree));
        self.own_link(format!("sys/bus/pci/devices/{address}"), &function);
        self.own_link(format!("{CLASS}/{name}"), &adapter);
        self.own_link(format!("{VERBS_CLASS}/uverbs{unit}"), &node);
        self.own_node(format!("{DEVICES}/uverbs{unit}"), Place::Node);

        let mut folder = self.folder(&function, position);
        add_pci_function(&mut folder, config, &address);
        let real = Entry::Link(format!("/sys/class/net/{interface}"));
        folder.add(&format!("net/{interface}"), real);

        let mut folder = self.folder(&node, position);
        folder.text("ibdev", name);
        folder.text("abi_version", config.model.profile().abi_version);
        folder.text(
            "dev",
            format!("{}:{}", VERBS_NUMBER.0, VERBS_NUMBER.1 + unit),
        );
        folder.link("device", &function);

        let mut folder = self.folder(&adapter, position);
        add_adapter(&mut folder, config, name);
        folder.link("device", &function);
        folder.link("subsystem", CLASS);
        for port in 1..=config.ports() {
            add_port(
                &mut folder.child(&format!("ports/{port}")),
                config,
                port,
                &interface,
            );
        }
    }
}

fn add_pci_function(folder: &mut Folder<'_>, config: &Config, address: &str) {
    let profile = config.model.profile();
    let (vendor, device) = (profile.pci_vendor, profile.pci_device);
    // A network controller, for InfiniBand or Ethernet.
    let subclass = if config.attachment == Attachment::InfiniBand {
        7
    } else {
        0
    };
    for prefix in ["", "subsystem_"] {
        folder.text(&format!("{prefix}vendor"), format!("{vendor:#06x}"));
        folder.text(&format!("{prefix}device"), format!("{device:#06x}"));
    }
    folder.text("class", format!("0x02{subclass:02x}00"));
    folder.text("revision", "0x00");
    let alias = format!(
        "pci:v{vendor:08X}d{device:08X}sv{vendor:08X}sd{device:08X}bc02sc{subclass:02X}i00"
    );
    let driver = match profile.driver {
        "mlx5" => "mlx5_core",
        "mthca" => "ib_mthca",
        other => other,
    };
    let identity = format!("PCI_ID={vendor:04X}:{device:04X}\nPCI_SLOT_NAME={address}");
    folder.text(
        "uevent",
        format!("DRIVER={driver}\n{identity}\nMODALIAS={alias}"),
    );
    folder.text("modalias", alias);
    for prefix in ["current", "max"] {
        folder.text(&format!("{prefix}_link_speed"), "8.0 GT/s PCIe");
        folder.text(&format!("{prefix}_link_width"), 16);
    }
    let driver = format!("sys/bus/pci/drivers/{driver}");
    folder.link("driver", &driver);
    folder.link("subsystem", "sys/bus/pci");
    folder.tree.entries.insert(driver, Entry::Folder);

    folder.text("numa_node", config.numa_node.map_or(-1, i64::from));
    let of_node = |node| host::read(&format!("sys/devices/system/node/node{node}/cpulist"));
    let cpus = (config.numa_node.and_then(of_node))
        .or_else(|| host::read("sys/devices/system/cpu/online"))
        .unwrap_or_else(|| "0".into());
    folder.text("local_cpus", cpu_mask(&cpus));
    folder.text("local_cpulist", cpus);
}

/// A list such as `0-3,32`, as the mask `00000001,0000000f`.
fn cpu_mask(list: &str) -> String {
    let ranges = list.split(',').filter_map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse::<u16>().ok()?..=last.parse().ok()?)
    });
    let mut words = vec![0_u32];
    for cpu in ranges.flatten().map(usize::from) {
        words.resize(words.len().max(cpu / 32 + 1), 0);
        words[cpu / 32] |= 1 << (cpu % 32);
    }
    let words: Vec<_> = words
        .iter()
        .rev()
        .map(|word| format!("{word:08x}"))
        .collect();
    words.join(",")
}

/// Groups of four hexadecimal digits, as GUIDs and GIDs are shown.
fn in_groups(bytes: &[u8]) -> String {
    let groups = bytes
        .chunks(2)
        .map(|pair| format!("{:02x}{:02x}", pair[0], pair[1]));
    groups.collect::<Vec<_>>().join(":")
}

fn add_adapter(folder: &mut Folder<'_>, config: &Config, name: &str) {
    let profile = config.model.profile();
    let has_own_fabric = config.dialect().has_own_fabric;
    folder.text(
        "node_type",
        if has_own_fabric {
            "7: unspecified"
        } else {
            "1: CA"
        },
    );
    folder.text("node_desc", format!("emulated {name}"));
    folder.text(
        "fw_ver",
        profile.firmware.map(|part| part.to_string()).join("."),
    );
    folder.text("hca_type", format!("MT{}", profile.pci_device));
    folder.text("hw_rev", "0x0");
    folder.text("board_id", "EMULATED");
    for file in ["node_guid", "sys_image_guid"] {
        folder.live(file, |device| {
            Some(in_groups(&device.identity().node_guid.to_be_bytes()))
        });
    }
}

fn add_port(folder: &mut Folder<'_>, config: &Config, port: u8, interface: &str) {
    type Format = fn(QueryPortResp) -> Option<String>;
    let attributes: [(&str, Format); 8] = [
        ("state", |it| {
            let state = PortState::from_raw(it.state)?;
            Some(format!("{}: {state:?}", it.state).to_uppercase())
        }),
        ("phys_state", |it| {
            Some(format!(
                "{}: {:?}",
                it.phys_state,
                PhysState::from_raw(it.phys_state)?
            ))
        }),
        ("rate", |it| {
            let speed = LinkSpeed::from_raw(it.active_speed.into())?;
            let rate = 4 * speed.megabits_per_second() / 1000;
            Some(format!(
                "{rate} Gb/sec (4X {})",
                format!("{speed:?}").to_uppercase()
            ))
        }),
        ("lid", |it| Some(format!("{:#x}", it.lid))),
        ("lid_mask_count", |it| Some(it.lmc.to_string())),
        ("sm_lid", |it| Some(format!("{:#x}", it.sm_lid))),
        ("sm_sl", |it| Some(it.sm_sl.to_string())),
        ("cap_mask", |it| {
            Some(format!("{:#010x}", it.port_cap_flags))
        }),
    ];
    for (name, format) in attributes {
        folder.live(name, move |device| format(device.port(port)?));
    }
    let (link_layer, gid_slots) = match config.attachment {
        _ if config.dialect().has_own_fabric => ("Unknown", 1),
        Attachment::InfiniBand => ("InfiniBand", GID_SLOTS),
        _ => ("Ethernet", GID_SLOTS),
    };
    folder.text("link_layer", link_layer);
    folder.text("pkeys/0", format!("{DEFAULT_PKEY:#06x}"));

    for index in 0..gid_slots {
        let entry = move |device: &Device| device.gid(port, index);
        folder.live(&format!("gids/{index}"), move |device| {
            let empty = Ipv6Addr::UNSPECIFIED.octets();
            Some(in_groups(&entry(device).map_or(empty, |entry| entry.gid)))
        });
        folder.live(&format!("gid_attrs/types/{index}"), move |device| {
            let GidEntry { gid_type, .. } = entry(device)?;
            let is_v2 = gid_type == GidType::RoceV2.raw();
            Some(if is_v2 { "RoCE v2" } else { "IB/RoCE v1" }.to_owned())
        });
        let interface = interface.to_owned();
        folder.live(&format!("gid_attrs/ndevs/{index}"), move |device| {
            (entry(device)?.netdev_ifindex != 0).then(|| interface.clone())
        });
    }

    let is_cabled = port == config.ports();
    for &(name, count) in COUNTERS {
        folder.live(name, move |device| {
            Some((u64::from(is_cabled) * count(device.counters().packets)).to_string())
        });
    }
    for name in ERROR_COUNTERS.split_whitespace() {
        folder.text(&format!("counters/{name}"), 0);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_list_of_processors_becomes_a_mask() {
        assert_eq!(super::cpu_mask("0-3,32"), "00000001,0000000f");
        assert_eq!(super::cpu_mask(""), "00000000");
    }
}
