//! Finds the user's spark-submit, and the Spark behind it as its own scripts do.

use std::collections::HashMap;
use std::env::{split_paths, var_os};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};

const ENV_LOADED: &str = "SPARK_ENV_LOADED";

#[derive(Default)]
pub struct SparkInstallation {
    pub program: Option<PathBuf>,
    /// spark-defaults.conf, if there is one.
    pub defaults: Option<PathBuf>,
    pub version: Option<String>,
    /// The variables that spark-submit will have, after spark-env.sh.
    environment: HashMap<OsString, OsString>,
}

fn variable(name: &str) -> Option<OsString> {
    var_os(name).filter(|value| !value.is_empty())
}

fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

impl SparkInstallation {
    /// `given` is a path, or a name on `PATH`.
    pub fn find(given: Option<&Path>) -> anyhow::Result<Self> {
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
        let script = conf.as_ref().map(|conf| conf.join("spark-env.sh"));
        let environment = match script.filter(|script| script.is_file() && variable(ENV_LOADED).is_none()) {
            Some(script) => environment_after(&script, home.as_deref())?,
            None => std::env::vars_os().collect(),
        };
        let mut spark = Self { program, environment, ..Self::default() };
        let conf = spark.variable("SPARK_CONF_DIR").map(PathBuf::from).or(conf);
        spark.defaults = conf.map(|conf| conf.join("spark-defaults.conf")).filter(|path| path.is_file());
        spark.version =
            spark.variable("SPARK_HOME").map(PathBuf::from).or(home).and_then(|home| version_in(&home));
        Ok(spark)
    }

    pub fn variable(&self, name: &str) -> Option<String> {
        let value = self.environment.get(OsStr::new(name)).filter(|value| !value.is_empty())?;
        Some(value.to_string_lossy().into_owned())
    }

    /// The value that spark-env.sh gives this variable, if it changes it.
    pub fn changed(&self, name: &str) -> Option<&OsString> {
        self.environment.get(OsStr::new(name)).filter(|value| var_os(name).as_ref() != Some(value))
    }

    /// Gives spark-submit these variables. If spark-env.sh would overwrite one, it is not run again.
    pub fn pass(&self, command: &mut Command, variables: &[(&str, OsString)]) {
        if variables.iter().any(|(name, value)| self.changed(name).is_some_and(|other| other != value)) {
            command.env_clear().envs(&self.environment);
        }
        command.envs(variables.iter().cloned());
    }
}

/// Runs spark-env.sh as Spark's scripts do, which export every variable that it sets.
fn environment_after(script: &Path, home: Option<&Path>) -> anyhow::Result<HashMap<OsString, OsString>> {
    let mut bash = Command::new("bash");
    bash.args(["-c", r#"set -a; . "$0" >/dev/null; exec /usr/bin/env -0"#]).arg(script).env(ENV_LOADED, "1");
    bash.envs(home.map(|home| ("SPARK_HOME", home)))
        .envs(script.parent().map(|conf| ("SPARK_CONF_DIR", conf)));
    let ran = bash
        .stdin(Stdio::null())
        .output()
        .with_context(|| format!("cannot run {} with bash", script.display()))?;
    ensure!(
        ran.status.success() && !ran.stdout.is_empty(),
        "{} exits instead of running to its end; run it with bash to see why",
        script.display()
    );
    let pairs = ran.stdout.split(|byte| *byte == 0).filter_map(|pair| {
        let (name, value) = pair.split_at(pair.iter().position(|byte| *byte == b'=')?);
        Some((OsStr::from_bytes(name).to_owned(), OsStr::from_bytes(&value[1..]).to_owned()))
    });
    Ok(pairs.collect())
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
