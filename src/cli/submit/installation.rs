//! Finds the user's spark-submit, and the Spark behind it as its own scripts do.

use std::env::{split_paths, var_os};
use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

#[derive(Default)]
pub struct SparkInstallation {
    pub program: Option<PathBuf>,
    /// spark-defaults.conf, if there is one.
    pub defaults: Option<PathBuf>,
    pub version: Option<String>,
}

fn variable(name: &str) -> Option<OsString> {
    var_os(name).filter(|value| !value.is_empty())
}

fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

impl SparkInstallation {
    /// `given` is a path, or a name on `PATH`.
    pub fn find(given: Option<&Path>) -> Self {
        let (name, paths) =
            (given.unwrap_or(Path::new("spark-submit")), variable("PATH").unwrap_or_default());
        let home = variable("SPARK_HOME").map(PathBuf::from);
        let program = if name.components().count() > 1 {
            Some(name.to_owned()).filter(|path| is_program(path))
        } else {
            let folders = split_paths(&paths).chain(home.iter().map(|home| home.join("bin")));
            folders.map(|folder| folder.join(name)).find(|path| is_program(path))
        };
        let home = home.or_else(|| home_of(program.as_ref()?));
        let conf =
            variable("SPARK_CONF_DIR").map(PathBuf::from).or(home.as_ref().map(|home| home.join("conf")));
        Self {
            program,
            defaults: conf.map(|conf| conf.join("spark-defaults.conf")).filter(|path| path.is_file()),
            version: home.and_then(|home| version_in(&home)),
        }
    }
}

/// Spark's home is the folder above the program's. If pip installed Spark, a script beside the program
/// prints it.
fn home_of(program: &Path) -> Option<PathBuf> {
    let program = program.canonicalize().ok()?;
    let script = program.with_file_name("find_spark_home.py");
    if !script.is_file() {
        return Some(program.parent()?.parent()?.to_owned());
    }
    let python = variable("PYSPARK_DRIVER_PYTHON").or(variable("PYSPARK_PYTHON")).unwrap_or("python3".into());
    let found = Command::new(python).arg(script).stdin(Stdio::null()).output().ok()?;
    found.status.success().then(|| String::from_utf8_lossy(&found.stdout).trim().into())
}

/// Reads Spark's version from the name of a jar, such as `spark-core_2.13-4.0.1.jar`.
fn version_in(home: &Path) -> Option<String> {
    home.join("jars").read_dir().ok()?.flatten().find_map(|jar| {
        let name = jar.file_name().into_string().ok()?;
        Some(name.strip_prefix("spark-core_")?.strip_suffix(".jar")?.split_once('-')?.1.to_owned())
    })
}
