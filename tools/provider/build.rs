// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Generates the bindings to libibverbs' provider interface.
//!
//! That interface is private: its headers are not installed, and its layouts change between
//! releases. `RDMA_CORE_SRC` must name the source of the release that will load the provider.

use std::{
    env,
    error::Error,
    fmt::Write as _,
    fs,
    ops::RangeInclusive,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::{Command, ExitCode},
};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

/// The releases that it is known to build against. A newer one is tried.
const RELEASES: RangeInclusive<u32> = 50..=65;

/// Parameters that commands have gained: the name for `cfg`, the command, and the parameter.
const PARAMETERS: [[&str; 3]; 4] = [
    ["context_has_fds", "ibv_cmd_get_context", "fd_arr"],
    ["cq_has_buffer", "ibv_cmd_create_cq_ex", "prov_attr"],
    ["qp_has_driver", "ibv_cmd_create_qp_ex2", "*driver"],
    ["dmabuf_has_driver", "ibv_cmd_reg_dmabuf_mr", "*driver"],
];

fn read(path: PathBuf) -> Result<String> {
    println!("cargo::rerun-if-changed={}", path.display());
    Ok(fs::read_to_string(&path).map_err(|error| format!("{}: {error}", path.display()))?)
}

/// Lays out the headers that rdma-core's own build would generate or link, and returns the path.
fn stage_headers(source: &Path, stage: &Path, abi: u32) -> Result<[PathBuf; 4]> {
    if stage.exists() {
        fs::remove_dir_all(stage)?;
    }
    fs::create_dir_all(stage.join("kernel-abi"))?;
    fs::create_dir(stage.join("uapi"))?;
    symlink(source.join("libibverbs"), stage.join("infiniband"))?;
    let uapi = source.join("kernel-headers");
    symlink(uapi.join("rdma"), stage.join("uapi/infiniband"))?;
    let config = format!("#define IBVERBS_PABI_VERSION {abi}\n");
    fs::write(stage.join("config.h"), config)?;

    // A command embeds the kernel's structure as an anonymous member, through these macros.
    let mut macros = String::new();
    for line in read(uapi.join("rdma/ib_user_verbs.h"))?.lines() {
        if let Some((name, _)) = line.strip_prefix("struct ").and_then(|s| s.split_once(' ')) {
            writeln!(macros, "#define _STRUCT_{name} struct {name}")?;
        }
    }
    fs::write(stage.join("kernel-abi/ib_user_verbs.h"), macros)?;
    Ok([stage.into(), stage.join("uapi"), uapi, source.into()])
}

/// The number that a variable of CMake's starts with.
fn setting(cmake: &str, name: &str) -> Option<u32> {
    let (_, rest) = cmake.split_once(&format!("set({name} \""))?;
    rest.split(['.', '"']).next()?.parse().ok()
}

fn find_parameters(header: &str) {
    for [name, command, parameter] in PARAMETERS {
        println!("cargo::rustc-check-cfg=cfg({name})");
        let rest = header.split_once(&format!(" {command}("));
        let list = rest.and_then(|(_, rest)| rest.split_once(')'));
        if list.is_some_and(|(list, _)| list.contains(parameter)) {
            println!("cargo::rustc-cfg={name}");
        }
    }
}

fn generate() -> Result {
    println!("cargo::rerun-if-env-changed=RDMA_CORE_SRC");
    println!("cargo::rustc-link-lib=ibverbs");
    let source = env::var_os("RDMA_CORE_SRC")
        .ok_or("set RDMA_CORE_SRC to the source of the installed rdma-core")?;
    let source = std::path::absolute(source)?;
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);

    let cmake = read(source.join("CMakeLists.txt"))?;
    let versions = setting(&cmake, "PACKAGE_VERSION").zip(setting(&cmake, "IBVERBS_PABI_VERSION"));
    let Some((release, abi)) = versions.filter(|(release, _)| release >= RELEASES.start()) else {
        let (source, oldest) = (source.display(), RELEASES.start());
        return Err(format!("{source} is not rdma-core {oldest} or later").into());
    };
    if !RELEASES.contains(&release) {
        println!("cargo::warning=rdma-core {release} is newer than any that rnic knows");
    }
    find_parameters(&read(source.join("libibverbs/driver.h"))?);

    let includes = stage_headers(&source, &out.join("include"), abi)?;
    let status = Command::new("bindgen")
        .arg(source.join("libibverbs/driver.h"))
        .arg("--output")
        .arg(out.join("bindings.rs"))
        .args(["--rust-target", "1.82", "--formatter", "none"])
        .args(["--no-doc-comments", "--no-derive-debug"])
        .args(["--with-derive-default", "--no-prepend-enum-name"])
        .args(["--allowlist-function", "ibv_cmd_.*|_?verbs_.*"])
        .args(["--allowlist-type", "ibv_.*|verbs_.*|rdma_driver_id"])
        .args(["--allowlist-var", "IBV_.*|VERBS_.*"])
        // libibverbs fills the commands in. The provider needs only their sizes.
        .arg("--opaque-type")
        .arg("ibv_(alloc|create|get|modify|open|query|reg|rereg|resize)_(context|[a-z]{2,4})(_ex)?")
        .arg("--raw-line")
        .arg(format!("pub const RELEASE: u32 = {release}; pub use verbs_register_driver_{abi} as verbs_register_driver;"))
        .args(["--", "-fms-extensions", "-w"])
        .args(includes.iter().flat_map(|path| [Path::new("-I"), path]))
        .status()
        .map_err(|error| format!("cannot run bindgen: {error}"))?;
    if !status.success() {
        return Err(format!("bindgen failed: {status}").into());
    }
    Ok(())
}

fn main() -> ExitCode {
    if let Err(error) = generate() {
        eprintln!("{error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
