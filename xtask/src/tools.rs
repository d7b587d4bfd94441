//! The pinned programs that the lab runs, kept in the user's cache folder.

use std::{
    fs::{self, File},
    hash::{DefaultHasher, Hash, Hasher},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use crate::{conda, run};

pub const KUBERNETES: &str = "1.34.3";
const CONDA: &[&str] =
    &["kubernetes-server==1.34.3", "kubernetes-client==1.34.3", "kubernetes-helm=4", "python=3.15", "pip"];
/// One minor version earlier, to upgrade from.
const PREVIOUS: &str = "kubernetes-server==1.33.4";
const PYPI: &[&str] = &[
    "python-libmaas==0.6.8",
    "pyftpdlib==2.2.0",
    "sushy==5.14.0",
    "sushy-tools==2.2.0",
    "setuptools",
    "configobj",
    "jinja2",
    "jsonpatch",
    "jsonschema",
    "pyserial",
    "requests",
];
/// Versions are pinned in `tools/go.mod`. Two packages end in `kubeadm`, so each output is named.
const GO: &[(&str, &str)] = &[
    ("etcd", "go.etcd.io/etcd/server/v3"),
    ("capi-core", "sigs.k8s.io/cluster-api/core"),
    ("capi-bootstrap", "sigs.k8s.io/cluster-api/bootstrap/kubeadm"),
    ("capi-control-plane", "sigs.k8s.io/cluster-api/controlplane/kubeadm"),
    ("clusterctl", "sigs.k8s.io/cluster-api/cmd/clusterctl"),
];

/// What runs in a cluster's pods, beside Kubernetes. Pinned in `tools/node/go.mod`.
const NODE_GO: &[(&str, &str)] =
    &[("coredns", "github.com/coredns/coredns"), ("flanneld", "github.com/flannel-io/flannel")];

/// The oldest that conda-forge has of what corten supports.
const OLDEST: &str = "kubernetes-server==1.29.4";
/// Pinned in `tools/oldest/go.mod`.
const OLDEST_GO: &[(&str, &str)] = &[
    ("capi-core", "sigs.k8s.io/cluster-api"),
    ("capi-bootstrap", "sigs.k8s.io/cluster-api/bootstrap/kubeadm"),
    ("capi-control-plane", "sigs.k8s.io/cluster-api/controlplane/kubeadm"),
];

/// Installs whatever is missing, and returns the folder whose `bin` holds the programs.
pub fn install() -> Result<PathBuf> {
    let cache = cache_folder()?;
    let prefix = cache.join("tools");
    fs::create_dir_all(&prefix).with_context(|| format!("cannot create {}; set CORTEN_CACHE", prefix.display()))?;
    // Two checkouts may share the cache.
    let lock = File::create(cache.join("lock"))?;
    lock.lock()?;

    step(&prefix, "conda-forge", &CONDA.join(", "), "", || conda::install(CONDA, &prefix, &cache.join("downloads")))?;
    step(&prefix, "PyPI", &PYPI.join(", "), "", || {
        run(Command::new(prefix.join("bin/python"))
            .args(["-m", "pip", "install", "--quiet", "--root-user-action=ignore"])
            .args(PYPI))
    })?;
    let programs: Vec<_> = GO.iter().map(|(name, _)| *name).collect();
    step(&prefix, "Go modules", &programs.join(", "), include_str!("../tools/go.mod"), || {
        build_cluster_api("tools", GO, &prefix)
    })?;
    Ok(prefix)
}

pub fn install_previous() -> Result<()> {
    let (prefix, downloads) = (install()?.join("previous"), cache_folder()?.join("downloads"));
    step(&prefix, "conda-forge", PREVIOUS, "", || conda::install(&[PREVIOUS], &prefix, &downloads))
}

/// Returns the folder that holds a node's programs of this version.
pub fn install_node(version: &str) -> Result<PathBuf> {
    let cache = cache_folder()?;
    let (prefix, packages) =
        (cache.join("nodes").join(version), ["node", "client"].map(|it| format!("kubernetes-{it}=={version}")));
    let install = || conda::install(&packages.each_ref().map(String::as_str), &prefix, &cache.join("downloads"));
    step(&prefix, "conda-forge", &packages.join(", "), "", install)
        .context("for a version that conda-forge lacks, use --programs")?;
    Ok(prefix.join("bin"))
}

pub fn install_pod_programs(tools: &Path) -> Result<()> {
    let pins = include_str!("../tools/node/go.mod");
    step(tools, "more Go modules", "CoreDNS, flannel", pins, || build_go("tools/node", NODE_GO, tools))
}

/// A second set of tools, with the oldest Kubernetes and Cluster API.
pub fn install_oldest() -> Result<PathBuf> {
    let (tools, downloads) = (install()?, cache_folder()?.join("downloads"));
    let prefix = tools.join("oldest");
    step(&prefix, "conda-forge", OLDEST, "", || conda::install(&[OLDEST], &prefix, &downloads))?;
    step(&prefix, "Go modules", "Cluster API", include_str!("../tools/oldest/go.mod"), || {
        for same in ["bin/etcd", "bin/clusterctl"].into_iter().filter(|same| !prefix.join(same).exists()) {
            std::os::unix::fs::symlink(tools.join(same), prefix.join(same))?;
        }
        build_cluster_api("tools/oldest", OLDEST_GO, &prefix)
    })?;
    Ok(prefix)
}

/// Unpacks a package that no other registry has, without installing it on this machine.
pub fn unpack_debian(prefix: &Path, package: &str) -> Result<()> {
    step(prefix, &format!("Debian's {package}"), package, "", || {
        let script = "rm -rf $0 && apt-get -q download $0 && dpkg-deb -x $0_*.deb $0 && rm $0_*.deb";
        run(Command::new("sh").args(["-c", script, package]).current_dir(prefix))
    })
}

pub fn is_on_path(program: &str) -> bool {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).any(|folder| folder.join(program).is_file())
}

/// Each package comes with one of its programs.
pub fn need_debian(packages: &[(&str, &str)]) -> Result<()> {
    let missing = Vec::from_iter(packages.iter().filter(|(_, program)| !is_on_path(program)).map(|(name, _)| *name));
    ensure!(missing.is_empty(), "this is built on Debian, with `apt-get install {}`", missing.join(" "));
    Ok(())
}

/// Changes with any of these files, or any file in these folders.
pub fn fingerprint(paths: &[PathBuf]) -> Result<String> {
    let mut hasher = DefaultHasher::new();
    for path in paths {
        if path.is_dir() {
            let mut inner = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
            inner.sort();
            fingerprint(&inner)?.hash(&mut hasher);
        } else {
            fs::read(path)?.hash(&mut hasher);
        }
    }
    Ok(hasher.finish().to_string())
}

fn cache_folder() -> Result<PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let user_cache = || variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let folder = variable("CORTEN_CACHE").or_else(|| Some(user_cache()?.join("corten")));
    Ok(std::path::absolute(folder.context("there is no home folder to keep the tools in; set CORTEN_CACHE")?)?)
}

/// Runs `install` unless it has already succeeded for the same packages and pins.
pub fn step(
    prefix: &Path,
    source: &str,
    packages: &str,
    pins: &str,
    install: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let stamp = prefix.join(format!(".installed from {source}"));
    let wanted = format!("{packages}\n{pins}");
    if fs::read_to_string(&stamp).is_ok_and(|installed| installed == wanted) {
        return Ok(());
    }
    eprintln!("Installing {packages} from {source} into {}", prefix.display());
    install().with_context(|| format!("cannot install {packages} from {source}"))?;
    Ok(fs::write(stamp, wanted)?)
}

fn go(module: &str) -> Result<Command> {
    ensure!(is_on_path("go"), "Go 1.27 is needed, and there is no `go` on the PATH; see https://go.dev/doc/install");
    let (mut go, cache) = (Command::new("go"), cache_folder()?);
    go.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(module))
        .env("GOFLAGS", "-modcacherw -buildvcs=false")
        .env("GOMODCACHE", cache.join("go/modules"))
        .env("GOCACHE", cache.join("go/build"));
    Ok(go)
}

fn build_go(module: &str, programs: &[(&str, &str)], prefix: &Path) -> Result<()> {
    for (index, (name, package)) in programs.iter().enumerate() {
        eprintln!("Building {name} ({} of {})", index + 1, programs.len());
        let mut go = go(module)?;
        // Only flannel has a part in C.
        go.envs([("CGO_ENABLED", if *name == "flanneld" { "1" } else { "0" }), ("CC", "cc")]);
        run(go.args(["build", "-ldflags=-s -w", "-o"]).arg(prefix.join("bin").join(name)).arg(package))?;
    }
    Ok(())
}

fn build_cluster_api(module: &str, programs: &[(&str, &str)], prefix: &Path) -> Result<()> {
    build_go(module, programs, prefix)?;
    // The lab installs Cluster API's CRDs and webhooks from the module that it built.
    let listed = go(module)?.args(["list", "-m", "-f", "{{.Dir}}", "sigs.k8s.io/cluster-api"]).output()?;
    ensure!(listed.status.success(), "{}", String::from_utf8_lossy(&listed.stderr));
    let link = prefix.join("cluster-api");
    if link.is_symlink() {
        fs::remove_file(&link)?;
    }
    Ok(std::os::unix::fs::symlink(String::from_utf8(listed.stdout)?.trim(), link)?)
}
