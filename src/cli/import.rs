//! `sparkyard policy import`: prints the policy that shares a cluster as YARN did.

use std::path::PathBuf;

use anyhow::{anyhow, ensure};

use super::files;
use crate::policy::CONFIG_MAP_KEY;
use crate::yarn::{self, Note, SourceFile, SourceLine};

#[derive(clap::Args)]
pub struct Args {
    /// capacity-scheduler.xml, the key=value lines that Ambari shows, or fair-scheduler.xml; - reads standard input
    file: PathBuf,
    /// yarn-site.xml, which says whether ACLs, preemption and node labels were on
    #[arg(long, value_name = "FILE")]
    yarn_site: Option<PathBuf>,
    /// Print a ConfigMap manifest that holds the policy
    #[arg(long)]
    config_map: bool,
}

impl Args {
    fn locate(&self, SourceLine { file, line }: SourceLine) -> String {
        let path = self.yarn_site.as_ref().filter(|_| file == SourceFile::YarnSite).unwrap_or(&self.file);
        format!("{}, line {line}", path.display())
    }
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    ensure!(
        args.file != *"-" || args.yarn_site.as_ref().is_none_or(|site| *site != args.file),
        "only one of the two files can come from standard input; name the other"
    );
    let site = args.yarn_site.as_deref().map(files::read).transpose()?;
    let imported = yarn::import(&files::read(&args.file)?, site.as_deref()).map_err(|error| {
        anyhow!(
            "{}: {error}",
            error.place.map_or(args.file.display().to_string(), |place| args.locate(place))
        )
    })?;
    for Note { kind, place, subject, reason } in &imported.notes {
        let place = place.map(|place| format!(" ({})", args.locate(place))).unwrap_or_default();
        eprintln!("{kind}: {subject}{place}: {reason}");
    }
    super::screen::print(&if args.config_map { config_map(&imported.policy) } else { imported.policy })
}

fn config_map(policy: &str) -> String {
    let indented =
        policy.lines().map(|line| if line.is_empty() { "\n".to_owned() } else { format!("    {line}\n") });
    format!(
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: sparkyard-policy, namespace: sparkyard-system}}\ndata:\n  {CONFIG_MAP_KEY}: |\n{}",
        indented.collect::<String>()
    )
}
