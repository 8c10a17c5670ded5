//! Assembles images from this machine's files, as archives in the format of `docker save`.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::programs::Programs;
use crate::output;

pub const PAUSE: &str = "localhost/pause:e2e";
pub const SPARKYARD: (&str, &str) = ("localhost/sparkyard", "e2e");
/// The policy's default image.
pub const SPARK: &str = "localhost/spark:e2e";
/// Many short-lived JVMs share few cores.
pub const JVM_OPTIONS: &str = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData";
/// Where the job is in that image.
pub const JOB_JAR: &str = "/opt/job.jar";
/// Native code inside Spark's jars asks for these, which ldd cannot see.
const LIBC_PARTS: [&str; 3] = ["libdl.so.2", "libpthread.so.0", "librt.so.1"];

/// Writes one archive for each image into `dir`.
pub fn assemble(dir: &Path, programs: &Programs, sparkyard: &Path) -> Result<()> {
    let single = |name: &str, program: &Path, at: &str, config: Value| {
        let image = Image::new(dir)?;
        image.add_program(program, at)?;
        image.save(name, &config)
    };
    single(PAUSE, &which::which("catatonit")?, "/pause", json!({"Entrypoint": ["/pause", "-P"]}))?;
    // As in the Dockerfile.
    let config = json!({"Entrypoint": ["/usr/local/bin/sparkyard"], "User": "65532:65532"});
    single(&format!("{}:{}", SPARKYARD.0, SPARKYARD.1), sparkyard, "/usr/local/bin/sparkyard", config)?;
    // Under the name that the chart chooses by itself, so that its choice is tested too.
    single(
        &format!("registry.k8s.io/kube-scheduler:{}", programs.kubernetes_version),
        &programs.kubernetes.join("kube-scheduler"),
        "/usr/local/bin/kube-scheduler",
        json!({"Env": ["PATH=/usr/local/bin"]}),
    )?;
    spark(dir, programs).context("cannot assemble the Spark image")
}

fn spark(dir: &Path, programs: &Programs) -> Result<()> {
    let Programs { java_home, spark_home, .. } = programs;
    let image = Image::new(dir)?;
    let busybox = which::which("busybox")?;
    image.add_program(&which::which("bash")?, "/bin/bash")?;
    image.add_program(&which::which("catatonit")?, "/usr/bin/catatonit")?;
    image.add_program(&busybox, "/usr/bin/busybox")?;
    for applet in output(Command::new(&busybox).arg("--list"))?.lines().filter(|name| *name != "busybox") {
        symlink("busybox", image.place(Path::new("/usr/bin").join(applet))?)?;
    }
    // Java stays at its own path, where its libraries find each other.
    for part in ["bin/java", "conf", "lib"].map(|part| java_home.join(part)) {
        image.add(&part, &part)?;
    }
    for part in ["bin/java", "lib/server/libjvm.so", "lib/libzip.so", "lib/libnio.so"] {
        image.add_libraries(&java_home.join(part))?;
    }
    for part in ["bin", "jars"] {
        image.add(&spark_home.join(part), Path::new("/opt/spark").join(part))?;
    }
    compile_job(programs, &image.place(JOB_JAR)?)?;
    fs::write(image.place("/opt/entrypoint.sh")?, include_str!("entrypoint.sh"))?;
    fs::write(image.place("/etc/passwd")?, "spark:x:185:185::/tmp:/bin/bash\n")?;
    fs::create_dir(image.place("/tmp")?)?;
    fs::set_permissions(image.place("/tmp")?, fs::Permissions::from_mode(0o1777))?;
    let env = [
        "PATH=/usr/bin:/bin",
        "SPARK_HOME=/opt/spark",
        &format!("JAVA_HOME={}", java_home.display()),
        &format!("JAVA_TOOL_OPTIONS={JVM_OPTIONS}"),
    ];
    let entrypoint = ["catatonit", "--", "bash", "/opt/entrypoint.sh"];
    image.save(SPARK, &json!({"Entrypoint": entrypoint, "Env": env, "User": "185:185", "WorkingDir": "/tmp"}))
}

fn compile_job(programs: &Programs, jar: &Path) -> Result<()> {
    let build = tempfile::tempdir()?;
    fs::write(build.path().join("SumOfSquares.java"), include_str!("SumOfSquares.java"))?;
    let tool = |name: &str| {
        let mut command = Command::new(programs.java_home.join("bin").join(name));
        command.current_dir(&build);
        command
    };
    let spark = programs.spark_home.join("jars/*");
    output(tool("javac").args(["-proc:none", "-d", "classes", "SumOfSquares.java", "-cp"]).arg(spark))?;
    output(tool("jar").arg("cf").arg(jar).args(["-C", "classes", "."])).map(drop)
}

/// An image of one layer, whose files gather in `root/` of a temporary folder.
struct Image(TempDir);

impl Image {
    fn new(dir: &Path) -> Result<Self> {
        let image = Self(tempfile::Builder::new().prefix("image-").tempdir_in(dir)?);
        // A Go program can need the loader although ldd calls it static.
        image.add_libraries(&which::which("bash")?)?;
        Ok(image)
    }

    /// Where a path of the image is meanwhile. Its folder exists.
    fn place(&self, at: impl AsRef<Path>) -> Result<PathBuf> {
        let path = self.0.path().join("root").join(at.as_ref().strip_prefix("/")?);
        path.parent().map(fs::create_dir_all).transpose()?;
        Ok(path)
    }

    /// Copies a file or a folder. Links are followed, and passed over if they lead nowhere.
    fn add(&self, source: &Path, at: impl AsRef<Path>) -> Result<()> {
        if !source.is_dir() {
            let copied = fs::copy(source, self.place(at)?);
            return copied.map(drop).with_context(|| format!("cannot copy {}", source.display()));
        }
        let mut entries = fs::read_dir(source)?.flatten().filter(|entry| entry.path().exists());
        entries.try_for_each(|entry| self.add(&entry.path(), at.as_ref().join(entry.file_name())))
    }

    fn add_program(&self, program: &Path, at: &str) -> Result<()> {
        self.add(program, at)?;
        self.add_libraries(program)
    }

    fn add_libraries(&self, program: &Path) -> Result<()> {
        // ldd fails on a static program, which needs none.
        let listing = Command::new("ldd").arg(program).env_remove("LD_LIBRARY_PATH").output();
        let listing = String::from_utf8(listing.context("cannot run ldd; install libc-bin")?.stdout)?;
        let libraries = listing.split_whitespace().filter(|word| word.starts_with('/')).map(PathBuf::from);
        let libc = libraries.clone().filter(|library| library.ends_with("libc.so.6"));
        let parts = libc.flat_map(|libc| LIBC_PARTS.map(|part| libc.with_file_name(part)));
        libraries.chain(parts.filter(|part| part.exists())).try_for_each(|path| self.add(&path, &path))
    }

    /// Leaves the archive beside the temporary folder.
    fn save(self, name: &str, config: &Value) -> Result<()> {
        let folder = self.0.path();
        let tool = |name: &str| {
            let mut command = Command::new(name);
            command.current_dir(folder);
            command
        };
        output(tool("tar").args(["-cf", "layer.tar", "--mode=a+rX", "-C", "root", "."]))?;
        let sum = output(tool("sha256sum").arg("layer.tar"))?;
        let digest = format!("sha256:{}", sum.split_whitespace().next().unwrap_or_default());
        let architecture = std::env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64");
        let rootfs = json!({"type": "layers", "diff_ids": [digest]});
        let config = json!({"architecture": architecture, "os": "linux", "config": config, "rootfs": rootfs});
        let manifest = json!([{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]);
        fs::write(folder.join("config.json"), config.to_string())?;
        fs::write(folder.join("manifest.json"), manifest.to_string())?;
        let archive = folder.with_file_name(name.replace(['/', ':'], "_") + ".tar");
        output(tool("tar").arg("-cf").arg(archive).args(["manifest.json", "config.json", "layer.tar"]))
            .map(drop)
    }
}
