// SPDX-License-Identifier: GPL-2.0 OR MIT

//! QEMU's command line. Every path in it is one of the lab's own, in the root.

use std::{
    arch::x86_64::_rdtsc,
    fs::{self, File},
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;

use crate::{
    cache::Cache,
    kernel::{Flavour, BOOT, DISK, LAYER},
    node::{Adapter, Kind, Node},
    options::{Accel, RunOptions},
    process::{wait_until, Daemon},
    root::{Root, CONTROL, KERNEL, RUN, SHARE, SOURCE},
    say,
    stage::STAGE,
};

/// How long QEMU waits for a reply from the model before it gives the device up for good. Its
/// default of 5 s is too short for a debugger.
pub const REPLY_TIMEOUT: Duration = Duration::from_secs(600);

const QEMU: &str = "qemu-system-x86_64";
/// Most of these save time, or keep a busy host from upsetting the guest's clock.
const KERNEL_OPTIONS: &str = "console=ttyS0 printk.devkmsg=on mitigations=off \
    no_timer_check tsc=reliable cryptomgr.notests rcupdate.rcu_expedited=1";

/// On some nested hosts `/dev/kvm` opens but guests hang, so only a boot proves it.
pub fn detect_accel(cache: &Cache, root: &Root) -> Result<Accel> {
    if File::options()
        .read(true)
        .write(true)
        .open("/dev/kvm")
        .is_err()
    {
        return Ok(Accel::Tcg);
    }
    let host = fs::read_to_string("/proc/version")?;
    let entry = cache.entry("kvm", &[&host], |folder| {
        say!("trying KVM");
        // Without a disk the kernel boots, panics, and so ends QEMU.
        let mut trial = machine(root.command(QEMU), Accel::Kvm, 2, 256, "panic=-1");
        trial.arg("-no-reboot");
        trial.stdin(Stdio::null()).stderr(Stdio::null());
        let mut qemu = Daemon::start(&mut trial)?;
        wait_until(Duration::from_secs(5), || Ok(qemu.ended()?.is_some()))?;
        if qemu.ended()?.is_some_and(|status| status.success()) {
            fs::write(folder.join("works"), "")?;
        }
        Ok(())
    })?;
    let works = entry.path.join("works").exists();
    Ok(if works { Accel::Kvm } else { Accel::Tcg })
}

fn cpu_model(accel: Accel) -> &'static str {
    match accel {
        Accel::Kvm => "host",
        // Emulating newer vector instructions costs more than they save.
        Accel::Tcg => "Nehalem",
    }
}

/// The rate of the host's time stamp counter, which is the guest's too. A guest that measures it
/// on a busy host can be wrong many times over.
fn tsc_khz() -> u128 {
    // SAFETY: Every x86-64 processor has the instruction, and it touches no memory.
    let reading = |_| (Instant::now(), unsafe { _rdtsc() }, Instant::now());
    // The quickest of several readings is the least likely to have been interrupted.
    let best = || {
        let mut readings = [(); 8].map(reading);
        readings.sort_by_key(|&(before, _, after)| after - before);
        readings[0]
    };
    let (start, first, _) = best();
    thread::sleep(Duration::from_millis(20));
    let (end, last, _) = best();
    u128::from(last.wrapping_sub(first)) * 1_000_000 / (end - start).as_nanos()
}

/// Gives `qemu` a machine with a kernel and no devices.
fn machine(mut qemu: Command, accel: Accel, cpus: u8, memory: u32, append: &str) -> Command {
    let board = "q35,memory-backend=ram,smm=off,sata=off,smbus=off,i8042=off,vmport=off";
    qemu.args(["-nodefaults", "-no-user-config", "-display", "none"])
        .args([
            "-machine",
            board,
            "-accel",
            accel.name(),
            "-cpu",
            cpu_model(accel),
        ])
        .args(["-smp", &cpus.to_string()])
        .args([
            "-object",
            &format!("memory-backend-memfd,id=ram,share=on,size={memory}M"),
        ])
        .args(["-kernel", &format!("{KERNEL}/vmlinux")])
        .args([
            "-append",
            &format!("{KERNEL_OPTIONS} tsc_early_khz={} {append}", tsc_khz()),
        ]);
    qemu
}

/// The guest of `node`. With `terminal`, the lab's standard streams are its `/dev/hvc0`.
pub fn guest(
    root: &Root,
    options: &RunOptions,
    accel: Accel,
    node: Node,
    terminal: bool,
) -> Command {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let folder = node.folder();
    let level = if options.verbose { 7 } else { 5 };
    let mut append = format!("loglevel={level} LAB_FOLDER={folder}");
    if matches!(options.common.kernel, Flavour::Debug) {
        // Red zones turn off the slab's per-CPU arrays, whose stale pointers hide leaks.
        append += " slab_debug=Z";
    }
    if options.iommu {
        append += " intel_iommu=on";
    }
    let append = [&[append][..], &options.append].concat().join(" ");
    let mut qemu = root.command("nice");
    qemu.args(["-n", &options.nice(cores).to_string(), QEMU]);
    let mut qemu = machine(qemu, accel, options.cpus(), options.memory, &append);
    qemu.args(["-initrd", &format!("{BOOT}/initramfs")])
        .args([
            "-chardev",
            &format!("file,id=log,path={folder}/kernel,append=on"),
        ])
        .args(["-serial", "chardev:log"]);

    if options.iommu {
        // QEMU tells the model of each mapping only in this mode.
        qemu.args(["-device", "intel-iommu,caching-mode=on"]);
    }
    for image in [
        format!("{DISK}/root.erofs"),
        format!("{BOOT}/modules.erofs"),
    ] {
        qemu.args([
            "-drive",
            &format!("file={image},format=raw,if=virtio,readonly=on"),
        ]);
    }

    let mut export = |tag: &str, path: &str| {
        let rules = "security_model=none,multidevs=remap";
        qemu.args([
            "-virtfs",
            &format!("local,mount_tag={tag},path={path},{rules}"),
        ]);
    };
    export("lab", RUN);
    export("stage", STAGE);
    export("source", SOURCE);
    if options.common.share.is_some() {
        export("share", SHARE);
    }

    for adapter in options.adapters_of(node) {
        add_netdev(&mut qemu, adapter);
    }
    if node.kind.has_model() || terminal {
        let ports = options.adapters + 1;
        qemu.args(["-device", &format!("virtio-serial-pci,max_ports={ports}")]);
    }
    for adapter in options.adapters_of(node).filter(|_| node.kind.has_model()) {
        add_function(&mut qemu, adapter);
    }
    if root.extended.is_some() {
        // In the last slot, so that the user's own drives keep their names.
        let drive = format!("file={LAYER}/root.erofs,format=raw,if=none,id=layer,readonly=on");
        qemu.args(["-drive", &drive]).args([
            "-device",
            "virtio-blk-pci,drive=layer,serial=rnic-layer,addr=0x1e",
        ]);
    }
    if terminal {
        qemu.args(["-chardev", "stdio,id=terminal,signal=off"])
            .args(["-device", "virtconsole,chardev=terminal"]);
    } else {
        qemu.stdin(Stdio::null()).stdout(Stdio::null());
    }
    qemu.args(&options.qemu_arg);
    qemu
}

fn add_netdev(qemu: &mut Command, adapter: Adapter) {
    let (id, folder) = (adapter.numbered("net"), adapter.node.folder());
    let netdev = if adapter.node.kind == Kind::RnicRoce {
        let path = adapter.numbered("netdev");
        format!("stream,id={id},server=off,addr.type=unix,addr.path={folder}/{path}")
    } else {
        format!(
            "tap,id={id},ifname={},script=no,downscript=no",
            adapter.tap()
        )
    };
    let device = format!("virtio-net-pci,netdev={id},mac={},romfile=", adapter.mac());
    qemu.args(["-netdev", &netdev, "-device", &device]);
}

/// Adds the model's PCI function, and the serial port to its control socket.
fn add_function(qemu: &mut Command, adapter: Adapter) {
    let (id, node) = (adapter.numbered("control"), adapter.node);
    let control = format!(
        "socket,id={id},path={CONTROL}/{}",
        adapter.numbered(&node.name())
    );
    let port = format!(
        "virtserialport,chardev={id},nr={},name=rnic.{id}",
        adapter.index + 1
    );
    let path = format!("{}/{}", node.folder(), adapter.numbered("socket"));
    let (socket, timeout) = (
        format!(r#"{{"type":"unix","path":"{path}"}}"#),
        REPLY_TIMEOUT.as_millis(),
    );
    let function =
        format!(r#"{{"driver":"vfio-user-pci","socket":{socket},"x-msg-timeout":{timeout}}}"#);
    qemu.args(["-chardev", &control, "-device", &port, "-device", &function]);
}
