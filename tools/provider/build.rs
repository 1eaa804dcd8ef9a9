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
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::{Command, ExitCode},
};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

/// The version of the private interface, as in `librnic-rdmav34.so`.
const PRIVATE_ABI: u32 = 34;

fn read(path: PathBuf) -> Result<String> {
    println!("cargo::rerun-if-changed={}", path.display());
    Ok(fs::read_to_string(&path).map_err(|error| format!("{}: {error}", path.display()))?)
}

/// Lays out the headers that rdma-core's own build would generate or link, and returns the path.
fn stage_headers(source: &Path, stage: &Path) -> Result<[PathBuf; 4]> {
    if stage.exists() {
        fs::remove_dir_all(stage)?;
    }
    fs::create_dir_all(stage.join("kernel-abi"))?;
    fs::create_dir(stage.join("uapi"))?;
    symlink(source.join("libibverbs"), stage.join("infiniband"))?;
    let uapi = source.join("kernel-headers");
    symlink(uapi.join("rdma"), stage.join("uapi/infiniband"))?;
    let config = format!("#define IBVERBS_PABI_VERSION {PRIVATE_ABI}\n");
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

fn generate() -> Result {
    println!("cargo::rerun-if-env-changed=RDMA_CORE_SRC");
    println!("cargo::rustc-link-lib=ibverbs");
    let source = env::var_os("RDMA_CORE_SRC")
        .ok_or("set RDMA_CORE_SRC to the source of the installed rdma-core")?;
    let source = std::path::absolute(source)?;
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);

    let version = format!("set(IBVERBS_PABI_VERSION \"{PRIVATE_ABI}\")");
    if !read(source.join("CMakeLists.txt"))?.contains(&version) {
        let needed = format!("an rdma-core with private ABI {PRIVATE_ABI}, such as 56.1");
        return Err(format!("{} is not {needed}", source.display()).into());
    }

    let includes = stage_headers(&source, &out.join("include"))?;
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
