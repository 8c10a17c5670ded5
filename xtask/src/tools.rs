//! Finds or installs the programs that the cluster and the tests need, in the user's cache folder.

use std::env::var_os;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::{output, run};

const KUBERNETES: &str = "1.34";
/// One release of each line that Sparkyard supports.
pub const SPARK_VERSIONS: [&str; 2] = ["3.5.10", "4.3.0"];
const KUBERNETES_PROGRAMS: [&str; 5] =
    ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"];
const RATTLER: &str = "
import asyncio, sys, rattler
async def main():
    records = await rattler.solve(['conda-forge'], sys.argv[2:], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, sys.argv[1], show_progress=sys.stderr.isatty())
asyncio.run(main())
";

fn cache() -> Result<PathBuf> {
    let standard =
        var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let folder =
        var_os("SPARKYARD_CACHE").map(PathBuf::from).or(standard.map(|cache| cache.join("sparkyard")));
    Ok(std::path::absolute(folder.context("there is no home folder; set SPARKYARD_CACHE")?)?)
}

/// The folder `name` in the cache, filled by `install` unless an earlier run finished doing so.
fn cached(name: &str, install: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let cache = cache()?;
    fs::create_dir_all(&cache)
        .with_context(|| format!("cannot create {}; set SPARKYARD_CACHE", cache.display()))?;
    let lock = fs::File::create(cache.join(format!("{name}.lock")))?;
    lock.lock()?;
    let folder = cache.join(name);
    let done = folder.join(".installed");
    if !done.exists() {
        eprintln!("Installing {name} into {} (once)", cache.display());
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        install(&folder).with_context(|| format!("cannot install {name}"))?;
        fs::write(done, "")?;
    }
    Ok(folder)
}

/// A folder's name for what only works with the Python that installed it. The `python3` on PATH changes
/// with a virtual environment, and with the ruff that `.ci/run` installs.
fn for_python(name: &str) -> Result<String> {
    let tag =
        output(Command::new("python3").args(["-c", "import sys; print(sys.implementation.cache_tag)"]))?;
    Ok(format!("{name}-{}", tag.trim()))
}

fn pip_install(arguments: &[&str], folder: &Path) -> Result<()> {
    let mut python = PathBuf::from("python3");
    if output(Command::new(&python).args(["-m", "pip", "--version"])).is_err() {
        let venv = cached(&for_python("pip")?, |folder| {
            run(Command::new("python3").args(["-m", "venv"]).arg(folder))
        });
        python = venv.context("Python has neither pip nor venv; install python3-pip")?.join("bin/python");
    }
    run(Command::new(python)
        .args(["-m", "pip", "install", "--disable-pip-version-check", "--no-compile"])
        .args(arguments)
        .arg("--target")
        .arg(folder))
}

/// The `bin` folder of these conda-forge packages, by a conda client on PATH or else by py-rattler.
pub fn conda(name: &str, packages: &[&str]) -> Result<PathBuf> {
    let prefix = cached(name, |prefix| {
        match ["micromamba", "mamba", "conda"].into_iter().find_map(|client| which::which(client).ok()) {
            Some(client) => run(Command::new(client)
                .args(["create", "--yes", "--override-channels", "-c", "conda-forge", "-p"])
                .arg(prefix)
                .args(packages)),
            None => {
                let rattler = cached(&for_python("py-rattler")?, |folder| {
                    pip_install(&["--no-deps", "py-rattler==0.30.0"], folder)
                })?;
                run(Command::new("python3")
                    .env("PYTHONPATH", rattler)
                    .args(["-c", RATTLER])
                    .arg(prefix)
                    .args(packages))
            }
        }
    })?;
    Ok(prefix.join("bin"))
}

/// The folder with etcd, kubectl and the Kubernetes servers.
pub fn kubernetes() -> Result<PathBuf> {
    if let Some(folder) = var_os("SPARKYARD_KUBE_BIN") {
        let folder = std::path::absolute(folder)?;
        let missing: Vec<_> =
            KUBERNETES_PROGRAMS.into_iter().filter(|name| !folder.join(name).is_file()).collect();
        ensure!(
            missing.is_empty(),
            "SPARKYARD_KUBE_BIN ({}) lacks {}; add them, or unset it",
            folder.display(),
            missing.join(", ")
        );
        return Ok(folder);
    }
    let version = std::env::var("SPARKYARD_KUBE_VERSION").unwrap_or_else(|_| KUBERNETES.to_owned());
    let (server, client) = (format!("kubernetes-server={version}"), format!("kubernetes-client={version}"));
    conda(&format!("kubernetes-{version}"), &[&server, &client, "etcd>=3.4"])
}

/// `SPARK_HOME` of an unmodified Spark.
pub fn spark(version: &str) -> Result<PathBuf> {
    Ok(cached(&format!("pyspark-{version}"), |folder| {
        pip_install(&["--no-deps", &format!("pyspark=={version}")], folder)
    })?
    .join("pyspark"))
}

/// `JAVA_HOME` of a Java 17, the one release that Spark 3.5 and 4.x both support.
pub fn java() -> Result<PathBuf> {
    let is_17 = |java: &PathBuf| {
        output(Command::new(java).arg("--version"))
            .is_ok_and(|text| text.split_whitespace().nth(1).is_some_and(|version| version.starts_with("17")))
    };
    let java = match which::which("java").ok().filter(is_17) {
        Some(java) => java,
        None => conda("openjdk-17", &["openjdk=17"])?.join("java"),
    };
    java.canonicalize()?.ancestors().nth(2).map(Path::to_owned).context("java is not inside a Java home")
}

/// Python, able to import this release of a package from PyPI.
pub fn python_with(package: &str, version: &str) -> Result<Command> {
    let install = |folder: &Path| pip_install(&[&format!("{package}=={version}")], folder);
    let mut python = Command::new("python3");
    let folder = cached(&for_python(&format!("{package}-{version}"))?, install)?;
    python.env("PYTHONPATH", folder).env("NO_PROXY", "127.0.0.1");
    Ok(python)
}

/// A Chromium or Chrome. Neither conda-forge nor PyPI has one, so it must be installed already.
pub fn chromium() -> Result<PathBuf> {
    let on_path = || {
        ["chromium", "chromium-browser", "google-chrome"].into_iter().find_map(|name| which::which(name).ok())
    };
    var_os("SPARKYARD_CHROMIUM")
        .map(PathBuf::from)
        .or_else(on_path)
        .context("the dashboard's tests need Chromium; install it, or set SPARKYARD_CHROMIUM to its path")
}

/// Prometheus's checker. conda-forge has none, so Debian's package is unpacked, which needs no root
/// and starts no server. Older Debians have it in the package `prometheus`.
pub fn promtool() -> Result<Command> {
    let unpack = |folder: &Path| {
        let scratch = tempfile::tempdir()?;
        let download =
            |package| run(Command::new("apt-get").args(["download", package]).current_dir(&scratch));
        download("promtool").or_else(|_| download("prometheus")).context("put promtool on PATH")?;
        let package = fs::read_dir(&scratch)?.next().context("apt-get downloaded nothing")??;
        run(Command::new("dpkg-deb").arg("--extract").arg(package.path()).arg(folder))
    };
    let unpacked = |_| cached("promtool", unpack).map(|folder| folder.join("usr/bin/promtool"));
    Ok(Command::new(which::which("promtool").or_else(unpacked)?))
}

/// Cargo, in the checkout.
pub fn cargo() -> Command {
    let mut command = Command::new(var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(crate::repository());
    // Build scripts watch some of what `cargo run` sets for us, and would rebuild whenever it changed.
    for (name, _) in std::env::vars_os().filter(|(name, _)| {
        name.to_str()
            .is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
    }) {
        command.env_remove(name);
    }
    command
}

/// Builds the release binary and returns its path.
pub fn release_build() -> Result<PathBuf> {
    release_build_with(&[])
}

/// The same with more flags for `cargo build`.
pub fn release_build_with(flags: &[&str]) -> Result<PathBuf> {
    build(cargo().args(["build", "--release"]).args(flags))
}

/// Builds a binary that is not optimised, which is several times faster to build.
pub fn quick_build() -> Result<PathBuf> {
    build(cargo().arg("build"))
}

/// Completes and runs a `cargo build`, and returns the binary's path.
pub fn build(cargo_build: &mut Command) -> Result<PathBuf> {
    eprintln!("Building sparkyard (a few minutes the first time)");
    let line = "--locked --bin sparkyard --message-format json-render-diagnostics";
    let messages = output(cargo_build.args(line.split(' ')).stderr(std::process::Stdio::inherit()))?;
    let executable = |line: &str| {
        Some(serde_json::from_str::<serde_json::Value>(line).ok()?["executable"].as_str()?.into())
    };
    messages.lines().rev().find_map(executable).context("cargo built no sparkyard binary")
}
