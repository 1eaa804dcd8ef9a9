// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the lab needs of its host. Each refusal comes before any download, and names its cure.

use std::{
    env, fs,
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{bail, ensure, Context, Result};
use nix::{
    sys::statvfs::statvfs,
    unistd::{geteuid, User},
};

use crate::process::require;

const CONTAINER: &str = "a container needs more rights, as with `docker run --privileged`";

/// Kernel settings that keep users from namespaces: the name, that value, and a better one.
const SETTINGS: [(&str, &str, &str); 3] = [
    ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
    ("kernel.unprivileged_userns_clone", "0", "1"),
    ("user.max_user_namespaces", "0", "10000"),
];

/// Fails unless `unshare` works with these options.
pub fn check_namespaces(options: &[&str]) -> Result<()> {
    ensure!(
        env::consts::ARCH == "x86_64",
        "the lab needs an x86-64 host"
    );
    require("unshare", "util-linux")?;
    if !geteuid().is_root() {
        check_id_ranges()?;
    }
    let mut trial = Command::new("unshare");
    let trial = trial
        .args(options)
        .arg("true")
        .stdin(Stdio::null())
        .output()?;
    if trial.status.success() {
        return Ok(());
    }
    let error = String::from_utf8_lossy(&trial.stderr);
    let forbids = |(name, value, _): &&(&str, &str, &str)| {
        let now = fs::read_to_string(format!("/proc/sys/{}", name.replace('.', "/")));
        !geteuid().is_root() && now.is_ok_and(|now| now.trim() == *value)
    };
    let cure = match SETTINGS.iter().find(forbids) {
        _ if error.contains("--map-auto") => {
            "util-linux is older than 2.38, so run the lab as root".into()
        }
        Some((name, _, better)) => format!("allow them with `sudo sysctl -w {name}={better}`"),
        None => CONTAINER.into(),
    };
    bail!(
        "the lab needs root or user namespaces ({}); {cure}",
        error.trim()
    )
}

/// Debian's packages give files to other users than root, so one mapped id is not enough.
fn check_id_ranges() -> Result<()> {
    require("newuidmap", "uidmap")?;
    let id = geteuid().to_string();
    let name = User::from_uid(geteuid())
        .ok()
        .flatten()
        .map_or(id.clone(), |user| user.name);
    for file in ["/etc/subuid", "/etc/subgid"] {
        let ranges = fs::read_to_string(file).unwrap_or_default();
        let mut owners = ranges.lines().filter_map(|line| line.split(':').next());
        ensure!(
            owners.any(|owner| owner == name || owner == id),
            "{file} has no range for {name}; add one with \
             `sudo usermod --add-subuids 100000-165535 --add-subgids 100000-165535 {name}`"
        );
    }
    Ok(())
}

/// Fails unless the lab, in its namespaces, may make a bridge and taps.
pub fn check_network() -> Result<()> {
    const NET_ADMIN: u64 = 1 << 12;
    let tun = fs::File::options()
        .read(true)
        .write(true)
        .open("/dev/net/tun");
    tun.with_context(|| {
        format!("the guests' network needs /dev/net/tun; try `sudo modprobe tun`, but {CONTAINER}")
    })?;
    let status = fs::read_to_string("/proc/self/status")?;
    let rights = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    let rights = u64::from_str_radix(rights.unwrap_or_default().trim(), 16)?;
    ensure!(
        rights & NET_ADMIN != 0,
        "the guests' network needs CAP_NET_ADMIN; {CONTAINER}"
    );
    Ok(())
}

/// Fails unless Debian can be installed in `folder`.
pub fn check_installation(folder: &Path) -> Result<()> {
    const NEEDED: u64 = 8_000_000_000;
    require("apt-get", "apt")?;
    require("perl", "perl")?;
    let disk = statvfs(folder)?;
    let free = disk.blocks_available().saturating_mul(disk.fragment_size());
    ensure!(
        free >= NEEDED,
        "the cache needs 8 GB, and {} has {:.1}; RNIC_LAB_CACHE can name another folder",
        folder.parent().unwrap_or(folder).display(),
        free as f64 / 1e9
    );
    Ok(())
}

/// The variable that gives the root's apt the proxy of the host's.
pub fn apt_proxy() -> Option<(&'static str, String)> {
    let mut config = Command::new("apt-config");
    let config = config
        .args(["dump", "--format", "%v%n", "Acquire::http::Proxy"])
        .output()
        .ok()?;
    let proxy = String::from_utf8(config.stdout)
        .ok()?
        .lines()
        .next()?
        .to_owned();
    proxy.contains("://").then_some(("http_proxy", proxy))
}

/// The Debian mirror that the user or the host's apt names, if any.
pub fn mirror() -> Result<Option<String>> {
    if let Ok(mirror) = env::var("RNIC_LAB_MIRROR") {
        return Ok(Some(mirror));
    }
    let format = "$(REPO_URI) $(RELEASE)";
    let sources = Command::new("apt-get")
        .args(["indextargets", "--no-release-info", "--format", format])
        .output()?;
    Ok(debian_mirror(&String::from_utf8_lossy(&sources.stdout)).map(str::to_owned))
}

/// Picks Debian's own archive from lines of a URL and a suite. Only HTTP reaches into the root.
fn debian_mirror(sources: &str) -> Option<&str> {
    let suites = [
        "bullseye", "bookworm", "trixie", "forky", "sid", "stable", "testing", "unstable",
    ];
    let sources = sources.lines().filter_map(|line| line.split_once(' '));
    let sources: Vec<_> = sources.filter(|(url, _)| url.starts_with("http")).collect();
    // Other vendors name their suites after Debian's too, but seldom have its updates.
    let has_updates = |url, suite| sources.contains(&(url, &format!("{suite}-updates")));
    sources
        .iter()
        .filter(|(_, suite)| suites.contains(suite))
        .min_by_key(|&&(url, suite)| (!has_updates(url, suite), !url.ends_with("/debian/")))
        .filter(|&&(url, suite)| has_updates(url, suite) || is_plain_debian(url))
        .map(|&(url, _)| url)
}

/// Whether it is `SCHEME://HOST/debian/`. Vendors, such as Docker, have a longer path.
fn is_plain_debian(url: &str) -> bool {
    url.split('/').skip(3).eq(["debian", ""])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mirror_is_debians_and_not_a_vendors() {
        let vendor = "https://vendor.example/linux/debian/ bookworm\n";
        let debian = "http://mirror.example/d/ bookworm\nhttp://mirror.example/d/ bookworm-updates";
        let both = format!("{vendor}{debian}");
        assert_eq!(debian_mirror(&both), Some("http://mirror.example/d/"));
        let plain = "http://mirror.example/debian/";
        assert_eq!(debian_mirror(&format!("{plain} sid")), Some(plain));
        let cloud = "mirror+file:/etc/apt/mirrors/debian.list/ trixie";
        for sources in [
            "http://mirror.example/ubuntu/ noble",
            "http://vendor.example/apt/ stable",
            &format!("{vendor}{cloud}\n{cloud}-updates"),
        ] {
            assert_eq!(debian_mirror(sources), None, "{sources}");
        }
    }
}
