// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Binds the installed libibverbs and librdmacm, their inline functions included.

use std::{env, fs, path::PathBuf, process::Command};

fn main() {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let header = out.join("rdma.h");
    fs::write(&header, "#include <rdma/rdma_cma.h>\n").expect("OUT_DIR is writable");

    let status = Command::new("bindgen")
        .arg(&header)
        .args(["--allowlist-item", "(ibv|rdma|IBV)_.*"])
        .args(["--allowlist-type", "ib_uverbs_advise_mr_advice"])
        .args(["--blocklist-function", "rdma_get_(local|peer)_addr"])
        .args(["--rust-target", "1.82", "--formatter", "none"])
        .args(["--no-prepend-enum-name", "--no-doc-comments"])
        .args(["--with-derive-default", "--wrap-unsafe-ops"])
        .args(["--wrap-static-fns", "--wrap-static-fns-path"])
        .arg(out.join("inline"))
        .arg("--output")
        .arg(out.join("rdma.rs"))
        .status()
        .expect("the bindgen program is installed");
    assert!(status.success(), "bindgen needs librdmacm-dev's headers");

    cc::Build::new()
        .file(out.join("inline.c"))
        .warnings(false)
        .compile("inline");
    println!("cargo::rustc-link-lib=rdmacm");
    println!("cargo::rustc-link-lib=ibverbs");
    println!("cargo::rerun-if-changed=build.rs");
}
