//! The images that the node needs beside Sparkyard's.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::programs::Programs;
use crate::image::Image;
use crate::output;

pub const PAUSE: &str = "localhost/pause:e2e";
/// The policy's default image.
pub const SPARK: &str = "localhost/spark:e2e";
/// Many short-lived JVMs share few cores.
pub const JVM_OPTIONS: &str = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData";
/// Where the job is in that image.
pub const JOB_JAR: &str = "/opt/job.jar";

/// Writes one archive for each image into `dir`.
pub fn assemble(dir: &Path, programs: &Programs) -> Result<()> {
    let single = |name: &str, program: &Path, at: &str, config: Value| {
        let image = Image::new(dir)?;
        image.add_program(program, at)?;
        // A Go program can need the loader although ldd calls it static.
        image.add_libraries(&which::which("bash")?)?;
        image.save(name, &config, false, &dir.join(name.replace(['/', ':'], "_") + ".tar"))
    };
    single(PAUSE, &which::which("catatonit")?, "/pause", json!({"Entrypoint": ["/pause", "-P"]}))?;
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
    fs::write(image.place("/opt/decom.sh")?, include_str!("decom.sh"))?;
    fs::set_permissions(image.place("/opt/decom.sh")?, fs::Permissions::from_mode(0o755))?;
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
    let config = json!({"Entrypoint": entrypoint, "Env": env, "User": "185:185", "WorkingDir": "/tmp"});
    image.save(SPARK, &config, false, &dir.join("spark.tar"))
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
