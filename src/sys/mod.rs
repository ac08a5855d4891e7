//! Where the library meets the operating system: device files, netlink, sysfs and the environment.

mod channel;
mod chardev;
pub(crate) mod env;
mod log;
pub(crate) mod netlink;
pub(crate) mod sysfs;

pub(crate) use channel::Channel;
pub(crate) use chardev::KernelDevice;

/// Text from outside, with its control characters escaped so that it is safe to print.
pub(crate) fn printable(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for character in String::from_utf8_lossy(bytes).chars() {
        if character.is_control() {
            text.extend(character.escape_default());
        } else {
            text.push(character);
        }
    }
    text
}
