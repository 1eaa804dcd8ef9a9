// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `--ssh`: a key for one run, and the files with which `guest/init` starts OpenSSH.

use std::fs;

use anyhow::Result;

use crate::{
    node::{Node, Nodes},
    process::step,
    root::{Root, RUN},
};

pub const PACKAGE: &str = "openssh-server";

/// Fills the folder `ssh` in [`RUN`]. One key is root's and every host's.
pub fn prepare(root: &Root, nodes: &Nodes) -> Result<()> {
    let inner = format!("{RUN}/ssh");
    let folder = root.path(&inner);
    fs::create_dir(&folder)?;
    let mut keygen = root.command_in(&inner, "ssh-keygen");
    keygen.args(["-q", "-t", "ed25519", "-N", "", "-C", "lab", "-f", "key"]);
    step("making a key for ssh", &mut keygen)?;

    let public = fs::read_to_string(folder.join("key.pub"))?;
    fs::write(folder.join("known_hosts"), format!("* {public}"))?;
    fs::write(folder.join("sshd_config"), server_config(&inner))?;
    fs::write(folder.join("config"), client_config(&inner, nodes))?;
    Ok(())
}

/// Without PAM, a session keeps the limits of the server, which are the command's.
fn server_config(folder: &str) -> String {
    format!(
        "HostKey {folder}/key\n\
         AuthorizedKeysFile {folder}/key.pub\n\
         AuthenticationMethods publickey\n\
         StrictModes no\n\
         UsePAM no\n\
         PermitUserEnvironment yes\n\
         MaxStartups 100\n\
         Subsystem sftp internal-sftp\n"
    )
}

fn client_config(folder: &str, nodes: &Nodes) -> String {
    // A link-local address reaches a node's kernel, whatever the kinds of the two.
    let host = |node: &Node| {
        let (name, address) = (node.name(), node.link_local());
        format!("Host {name}\n\tHostName {address}%%eth0\n")
    };
    format!("IdentityFile {folder}/key\nUserKnownHostsFile {folder}/known_hosts\nBatchMode yes\n")
        + &String::from_iter(nodes.0.iter().map(host))
}
