//! `cargo xtask dist`: the files of a release, for this machine's architecture.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::image::{Image, architecture, tar};
use crate::{IMAGE_ENV, manifests, output, repository, tools};

/// No registry has it, so a node that was not given the image cannot pull a stranger's.
pub const LOCAL_IMAGE: &str = "localhost/sparkyard";
const CHECKSUMS: &str = "SHA256SUMS";
/// The licences of the libraries in the image, where Debian and Ubuntu keep them.
const NOTICES: [&str; 2] = ["/usr/share/doc/libc6/copyright", "/usr/share/doc/libgcc-s1/copyright"];

/// The command's options.
#[derive(clap::Args)]
pub struct Args {
    /// Where the image will be pushed, without a tag; the chart and the plain install name it
    #[arg(long, value_name = "REGISTRY/NAME", default_value = LOCAL_IMAGE, value_parser = image_name)]
    pub image: String,
    /// The sparkyard binary [default: a release build]
    #[arg(long, value_name = "PATH")]
    pub binary: Option<PathBuf>,
}

fn image_name(text: &str) -> Result<String, &'static str> {
    let is_plain = |part: &str, more: &str| {
        !part.is_empty()
            && part.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || more.contains(c))
    };
    let is_valid = text.split_once('/').is_some_and(|(registry, path)| {
        (registry == "localhost" || registry.contains(['.', ':']))
            && is_plain(registry, ".-:")
            && is_plain(path, "._-/")
    });
    is_valid
        .then(|| text.to_owned())
        .ok_or("write it in lower case and with no tag, as images.example.org/team/sparkyard")
}

/// The files of one release.
pub struct Release {
    dir: PathBuf,
    version: String,
}

impl Release {
    /// The release of this checkout's version in a folder.
    pub fn at(dir: &Path) -> Result<Self> {
        let chart: Value =
            serde_saphyr::from_str(&fs::read_to_string(repository().join("manifests/chart/Chart.yaml"))?)?;
        ensure!(chart["version"] == chart["appVersion"], "give Chart.yaml the same version and appVersion");
        let version = chart["version"].as_str().context("Chart.yaml has no version")?.to_owned();
        Ok(Self { dir: std::path::absolute(dir)?, version })
    }

    fn file(&self, ending: &str) -> PathBuf {
        self.dir.join(format!("sparkyard-{}{ending}", self.version))
    }

    /// The OCI archive.
    pub fn image(&self) -> PathBuf {
        self.file(&format!("-linux-{}.oci.tar", architecture()))
    }

    /// The archive of the command line.
    pub fn command_line(&self) -> PathBuf {
        self.file(&format!("-linux-{}.tar.gz", architecture()))
    }

    /// The packaged chart.
    pub fn chart(&self) -> PathBuf {
        self.file(".tgz")
    }

    fn plain_install(&self) -> PathBuf {
        self.file("-install.yaml")
    }

    /// Fails unless the files in the folder are those of its checksums.
    pub fn verify(&self) -> Result<()> {
        let checked = output(
            Command::new("sha256sum").args(["--check", "--ignore-missing", CHECKSUMS]).current_dir(&self.dir),
        );
        checked
            .map(drop)
            .with_context(|| format!("{} holds no whole release; run `cargo xtask dist`", self.dir.display()))
    }
}

/// Makes the release in `target/dist`, in place of the last one.
pub fn run(args: Args) -> Result<Release> {
    let binary = args.binary.map_or_else(tools::release_build, |path| Ok(std::path::absolute(path)?))?;
    let release = Release::at(&repository().join("target/dist"))?;
    let (own, version) = (output(Command::new(&binary).arg("--version"))?, &release.version);
    let own = own.trim();
    ensure!(
        own == format!("sparkyard {version}"),
        "the binary is {own} and the chart is {version}; give Cargo.toml and Chart.yaml one version"
    );
    if release.dir.exists() {
        fs::remove_dir_all(&release.dir)?;
    }
    fs::create_dir_all(&release.dir)?;

    let image = format!("{}:{version}", args.image);
    save_image(&binary, &image, &release.image())?;
    package_chart(&args.image, &release.dir)?;
    let plain = replaced(&manifests::plain()?, &format!("\"sparkyard:{version}\""), &format!("\"{image}\""))?;
    let objects = plain.lines().skip_while(|line| line.starts_with('#')).map(|line| format!("{line}\n"));
    let header = "# Before you apply this, give the image of kube-scheduler your cluster's version.\n";
    fs::write(release.plain_install(), header.to_owned() + &objects.collect::<String>())?;
    archive_command_line(&binary, &release.command_line())?;

    let files = [release.image(), release.command_line(), release.chart(), release.plain_install()];
    let names = files.iter().filter_map(|file| file.file_name());
    fs::write(
        release.dir.join(CHECKSUMS),
        output(Command::new("sha256sum").args(names).current_dir(&release.dir))?,
    )?;
    files.iter().chain([&release.dir.join(CHECKSUMS)]).for_each(|file| println!("{}", file.display()));
    Ok(release)
}

fn replaced(text: &str, old: &str, new: &str) -> Result<String> {
    ensure!(
        text.contains(old),
        "the manifests no longer have {old:?}; tell xtask/src/dist.rs where they name the image"
    );
    Ok(text.replace(old, new))
}

/// The binary and this machine's glibc, with no shell. It runs as the Dockerfile's does.
pub(crate) fn save_image(binary: &Path, name: &str, archive: &Path) -> Result<()> {
    const PROGRAM: &str = "/usr/local/bin/sparkyard";
    let image = Image::new(archive.parent().context("the archive has no folder")?)?;
    image.add_program(binary, PROGRAM)?;
    image.add(&repository().join("LICENSE"), "/usr/share/doc/sparkyard/LICENSE")?;
    NOTICES.iter().map(Path::new).filter(|path| path.exists()).try_for_each(|path| image.add(path, path))?;
    let env: Vec<_> = IMAGE_ENV
        .iter()
        .chain(&[("PATH", "/usr/local/bin")])
        .map(|(key, value)| format!("{key}={value}"))
        .collect();
    let labels = json!({"org.opencontainers.image.title": "sparkyard", "org.opencontainers.image.licenses": "Apache-2.0"});
    image.save(
        name,
        &json!({"Entrypoint": [PROGRAM], "User": "65532:65532", "Env": env, "Labels": labels}),
        true,
        archive,
    )
}

fn package_chart(image: &str, dir: &Path) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let (chart, values) = (scratch.path().join("chart"), scratch.path().join("chart/values.yaml"));
    output(Command::new("cp").arg("-r").arg(repository().join("manifests/chart")).arg(&chart))?;
    fs::write(
        &values,
        replaced(
            &fs::read_to_string(&values)?,
            " repository: sparkyard\n",
            &format!(" repository: {image}\n"),
        )?,
    )?;
    output(manifests::helm()?.arg("package").arg(chart).arg("--destination").arg(dir)).map(drop)
}

fn archive_command_line(binary: &Path, archive: &Path) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    fs::copy(binary, scratch.path().join("sparkyard"))?;
    symlink("sparkyard", scratch.path().join("kubectl-sparkyard"))?;
    fs::copy(repository().join("LICENSE"), scratch.path().join("LICENSE"))?;
    tar(scratch.path(), archive)
}

#[cfg(test)]
mod tests {
    use super::image_name;

    #[test]
    fn an_image_is_named_with_its_registry_and_without_a_tag() {
        for good in ["localhost/sparkyard", "localhost:5000/a/b", "images.example.org/data-team/sparkyard"] {
            assert_eq!(image_name(good).as_deref(), Ok(good));
        }
        for bad in ["sparkyard", "team/sparkyard", "r.io/Team/s", "r.io/s:1", "r.io/", "r.io/s\nx: y"] {
            assert!(image_name(bad).is_err_and(|error| error.contains("no tag")), "{bad}");
        }
    }
}
