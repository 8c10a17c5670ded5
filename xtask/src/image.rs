//! Assembles a container image of one layer from this machine's files, without Docker.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::output;

/// Native code inside Spark's jars asks for these, which ldd cannot see.
const LIBC_PARTS: [&str; 3] = ["libdl.so.2", "libpthread.so.0", "librt.so.1"];
const MEDIA: &str = "application/vnd.oci.image";

/// This machine's, as images name it.
pub fn architecture() -> String {
    std::env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64")
}

/// Archives all of a folder. The same files give the same bytes, whoever made them and when.
pub fn tar(folder: &Path, archive: &Path) -> Result<()> {
    let mut names = fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect::<Result<Vec<_>>>()?;
    names.sort();
    let flags =
        "--create --auto-compress --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner --mode=a+rX";
    output(
        Command::new("tar")
            .args(flags.split(' '))
            .arg("--file")
            .arg(archive)
            .arg("-C")
            .arg(folder)
            .args(names),
    )
    .map(drop)
}

fn sha256(file: &Path) -> Result<String> {
    let sum = output(Command::new("sha256sum").stdin(fs::File::open(file)?))?;
    Ok(sum.split_whitespace().next().unwrap_or_default().to_owned())
}

/// Its files gather in `root/` of a temporary folder.
pub struct Image(TempDir);

impl Image {
    /// The temporary folder is made in `dir`.
    pub fn new(dir: &Path) -> Result<Self> {
        Ok(Self(tempfile::Builder::new().prefix("image-").tempdir_in(dir)?))
    }

    /// Where a path of the image is meanwhile. Its folder exists.
    pub fn place(&self, at: impl AsRef<Path>) -> Result<PathBuf> {
        let path = self.0.path().join("root").join(at.as_ref().strip_prefix("/")?);
        path.parent().map(fs::create_dir_all).transpose()?;
        Ok(path)
    }

    /// Copies a file or a folder. Links are followed, and passed over if they lead nowhere.
    pub fn add(&self, source: &Path, at: impl AsRef<Path>) -> Result<()> {
        if !source.is_dir() {
            let copied = fs::copy(source, self.place(at)?);
            return copied.map(drop).with_context(|| format!("cannot copy {}", source.display()));
        }
        let mut entries = fs::read_dir(source)?.flatten().filter(|entry| entry.path().exists());
        entries.try_for_each(|entry| self.add(&entry.path(), at.as_ref().join(entry.file_name())))
    }

    /// Copies a program and its libraries.
    pub fn add_program(&self, program: &Path, at: &str) -> Result<()> {
        self.add(program, at)?;
        self.add_libraries(program)
    }

    /// Copies the libraries that a program is linked to, and the loader.
    pub fn add_libraries(&self, program: &Path) -> Result<()> {
        // ldd fails on a static program, which needs none.
        let listing = Command::new("ldd").arg(program).env_remove("LD_LIBRARY_PATH").output();
        let listing = String::from_utf8(listing.context("cannot run ldd; install libc-bin")?.stdout)?;
        let libraries = listing.split_whitespace().filter(|word| word.starts_with('/')).map(PathBuf::from);
        let libc = libraries.clone().filter(|library| library.ends_with("libc.so.6"));
        let parts = libc.flat_map(|libc| LIBC_PARTS.map(|part| libc.with_file_name(part)));
        libraries.chain(parts.filter(|part| part.exists())).try_for_each(|path| self.add(&path, &path))
    }

    /// Writes an OCI archive that `docker load` reads too. Compressing pays only for an image that is pushed.
    pub fn save(self, name: &str, config: &Value, is_compressed: bool, archive: &Path) -> Result<()> {
        let (folder, layout) = (self.0.path(), self.0.path().join("layout"));
        fs::create_dir_all(layout.join("blobs/sha256"))?;
        let add_blob = |file: &Path, kind: &str| -> Result<(Value, String)> {
            let (sum, size) = (sha256(file)?, fs::metadata(file)?.len());
            let path = format!("blobs/sha256/{sum}");
            fs::rename(file, layout.join(&path))?;
            Ok((
                json!({"mediaType": format!("{MEDIA}.{kind}"), "digest": format!("sha256:{sum}"), "size": size}),
                path,
            ))
        };
        let add_json = |value: Value, kind: &str| {
            fs::write(folder.join("blob"), value.to_string())?;
            add_blob(&folder.join("blob"), kind)
        };

        let plain = folder.join("layer.tar");
        tar(&folder.join("root"), &plain)?;
        let rootfs = json!({"type": "layers", "diff_ids": [format!("sha256:{}", sha256(&plain)?)]});
        let (layer, layer_path) = if is_compressed {
            output(Command::new("gzip").arg("--no-name").arg(&plain))?;
            add_blob(&folder.join("layer.tar.gz"), "layer.v1.tar+gzip")?
        } else {
            add_blob(&plain, "layer.v1.tar")?
        };
        let config =
            json!({"architecture": architecture(), "os": "linux", "config": config, "rootfs": rootfs});
        let (config, config_path) = add_json(config, "config.v1+json")?;
        let kind = "manifest.v1+json";
        let manifest = json!({"schemaVersion": 2, "mediaType": format!("{MEDIA}.{kind}"), "config": config, "layers": [layer]});
        let (mut manifest, _) = add_json(manifest, kind)?;
        let tag = name.rsplit(':').next();
        manifest["annotations"] =
            json!({"io.containerd.image.name": name, "org.opencontainers.image.ref.name": tag});
        for (file, value) in [
            ("oci-layout", json!({"imageLayoutVersion": "1.0.0"})),
            ("index.json", json!({"schemaVersion": 2, "manifests": [manifest]})),
            ("manifest.json", json!([{"Config": config_path, "RepoTags": [name], "Layers": [layer_path]}])),
        ] {
            fs::write(layout.join(file), value.to_string())?;
        }
        tar(&layout, archive)
    }
}
