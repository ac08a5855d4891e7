//! One boot: the commands go in as a script, and their output and status come out.

use std::ffi::OsStr;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, io, thread};

use anyhow::{Context, Result, ensure};

use super::image::Image;
use super::{Device, Kernel, PACKAGES, initramfs};
use crate::apt;
use crate::process::Bounded;

const KERNEL_ARGUMENTS: &str = "console=ttyS0 quiet panic=-1 oops=panic mitigations=off \
    no_timer_check cryptomgr.notests init_on_alloc=0 norandmaps";

pub(super) const MEMORY: &str = "3G";

/// How often a kernel that crashes is booted. Commands that fail or hang get no second try.
const BOOTS: u32 = 3;

/// The commands of one boot. All of them run; the status is that of the last to fail.
#[derive(Default)]
pub(crate) struct Script {
    commands: Vec<u8>,
    /// Shows the output only at the end, so that it isn't mixed with another guest's.
    pub(crate) holds_output: bool,
}

impl Script {
    /// Adds a command that runs in `folder`. No word of it is interpreted.
    pub(crate) fn command(&mut self, folder: &Path, words: &[impl AsRef<OsStr>]) {
        self.commands.extend(b"(cd");
        self.commands.extend(quoted(folder.as_os_str()));
        self.commands.extend(b" && exec --");
        self.commands
            .extend(words.iter().flat_map(|word| quoted(word.as_ref())));
        self.commands.extend(b") || status=$?\n");
    }

    /// Boots `kernel` with `device` and the folder `writable` shared, and returns the commands' status.
    pub(crate) fn run(
        &self,
        kernel: &Kernel,
        device: Device,
        writable: &Path,
        limit: Duration,
    ) -> Result<u8> {
        apt::install(PACKAGES)?;
        // Under software emulation a kernel now and then crashes on its own, even while booting.
        for _ in 1..BOOTS {
            match self.boot(kernel, device, writable, limit)? {
                Some(status) => return Ok(status),
                None => eprintln!("Kernel {kernel} crashed; booting it again"),
            }
        }
        self.boot(kernel, device, writable, limit)?
            .with_context(|| format!("the kernel crashed {BOOTS} times"))
    }

    /// The commands' status, or `None` if the guest went down without one.
    fn boot(
        &self,
        kernel: &Kernel,
        device: Device,
        writable: &Path,
        limit: Duration,
    ) -> Result<Option<u8>> {
        let scratch = tempfile::tempdir()?;
        let job = scratch.path();
        let image = kernel.prepare(device, job)?;
        fs::write(job.join("writable"), writable.as_os_str().as_bytes())?;
        fs::write(job.join("boot.sh"), include_str!("boot.sh"))?;
        fs::write(job.join("device.sh"), device.setup())?;
        fs::write(job.join("job.sh"), self.text())?;

        let accelerator = if kvm_works(&image) {
            "kvm"
        } else {
            "tcg,thread=multi"
        };
        let (qemu, _server) = device.qemu(job)?;
        let mut qemu = booting(qemu, &image, accelerator);
        qemu.arg("-initrd").arg(initramfs::pack(&image, job)?);
        qemu.args(["-serial", "chardev:console", "-chardev"]);
        qemu.arg(format!(
            "file,id=console,path={}",
            option(&job.join("console"))
        ));
        qemu.args(["-chardev", "file,id=out,path=/dev/stdout,append=on"]);
        qemu.args([
            "-device",
            "virtio-serial",
            "-device",
            "virtserialport,chardev=out",
        ]);
        qemu.args(["-virtfs", &(share("host", Path::new("/")) + ",readonly=on")]);
        qemu.args([
            "-virtfs",
            &share("job", job),
            "-virtfs",
            &share("writable", writable),
        ]);

        let status = relay_output(
            qemu,
            limit,
            self.holds_output
                .then(|| format!("kernel {kernel} with {device}")),
        )
        .map(|()| {
            let status = fs::read_to_string(job.join("status")).ok();
            status.and_then(|text| text.trim().parse().ok())
        });
        if !matches!(status, Ok(Some(_))) {
            show_console(&job.join("console"));
        }
        status
    }

    fn text(&self) -> Vec<u8> {
        let mut text = b"status=0\n".to_vec();
        for (mut assignment, value) in env::vars_os() {
            if assignment == "PATH" || assignment.as_bytes().starts_with(b"UVERBS_") {
                assignment.extend([OsStr::new("="), &value]);
                text.extend([b"export".as_slice(), &quoted(&assignment), b"\n"].concat());
            }
        }
        [&text, &self.commands, b"exit $status\n".as_slice()].concat()
    }
}

/// A space, then `word` as the shell reads it literally.
fn quoted(word: &OsStr) -> Vec<u8> {
    let pieces: Vec<_> = word.as_bytes().split(|&byte| byte == b'\'').collect();
    [b" '".as_slice(), &pieces.join(br"'\''".as_slice()), b"'"].concat()
}

fn booting(mut qemu: Command, image: &Image, accelerator: &str) -> Command {
    qemu.args([
        "-accel",
        accelerator,
        "-cpu",
        // With five levels of paging, an implicit on-demand region has a gibibyte of translations.
        "max,la57=off",
        "-smp",
        "2",
        "-m",
        MEMORY,
    ]);
    qemu.args([
        "-nodefaults",
        "-nic",
        "none",
        "-display",
        "none",
        "-no-reboot",
    ]);
    qemu.args(["-append", KERNEL_ARGUMENTS, "-kernel"])
        .arg(image.kernel());
    qemu
}

/// Some cloud machines have a /dev/kvm on which an ordinary kernel never gets to boot. So ask for
/// the processor's support, then see a kernel with no root file system reach its panic.
fn kvm_works(image: &Image) -> bool {
    let processor = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    processor
        .split_whitespace()
        .any(|flag| flag == "vmx" || flag == "svm")
        && booting(Command::new("qemu-system-x86_64"), image, "kvm")
            .stderr(Stdio::null())
            .status_within(Duration::from_secs(5))
            .is_ok_and(|status| status.success())
}

fn share(tag: &str, folder: &Path) -> String {
    format!(
        "local,path={},mount_tag={tag},security_model=none,multidevs=remap",
        option(folder)
    )
}

/// `path` as the value of a QEMU option.
fn option(path: &Path) -> String {
    path.to_string_lossy().replace(',', ",,")
}

/// Runs QEMU with its output on a pipe, since it reopens it, which a socket wouldn't allow.
/// With a `title`, the output is shown at the end, under that.
fn relay_output(mut qemu: Command, limit: Duration, title: Option<String>) -> Result<()> {
    let (mut reader, writer) = io::pipe()?;
    let relay = thread::spawn(move || match title {
        None => io::copy(&mut reader, &mut io::stdout().lock()).map(drop),
        Some(title) => {
            let mut output = format!("\nThe output of {title}:\n").into_bytes();
            reader.read_to_end(&mut output)?;
            output.push(b'\n');
            io::stdout().write_all(&output)
        }
    });
    let status = qemu.stdout(writer).status_within(limit);
    drop(qemu);
    // A reader that has gone away, such as `head`, doesn't change the result.
    let _ = relay.join();
    ensure!(status?.success(), "QEMU failed");
    Ok(())
}

fn show_console(path: &Path) {
    let console = fs::read(path).unwrap_or_default();
    let console = String::from_utf8_lossy(&console);
    let lines: Vec<_> = console.lines().collect();
    eprintln!("The guest's console ends:");
    for line in &lines[lines.len().saturating_sub(60)..] {
        eprintln!("  {}", line.replace(char::is_control, " "));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &Script) -> Command {
        let mut shell = Command::new("bash");
        shell.arg("-c").arg(OsStr::from_bytes(&script.text()));
        shell
    }

    #[test]
    fn no_word_is_interpreted() {
        let words = [
            "printf",
            "[%s]",
            "it's",
            "$(false) `false`",
            "a\nb",
            "",
            "*",
        ];
        let mut script = Script::default();
        script.command(Path::new("/"), &words);
        assert_eq!(
            shell(&script).read().unwrap(),
            "[it's][$(false) `false`][a\nb][][*]"
        );
    }

    #[test]
    fn a_later_success_does_not_hide_a_failure() {
        let mut script = Script::default();
        script.command(Path::new("/"), &["sh", "-c", "exit 7"]);
        script.command(Path::new("/"), &["true"]);
        assert_eq!(shell(&script).status().unwrap().code(), Some(7));
    }
}
