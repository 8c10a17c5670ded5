//! `sparkyard policy check`: finds a policy's errors, and shows what each queue comes to.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, bail};
use serde::Serialize;

use super::kubeconfig::{Connection, block_on};
use super::screen::{Output, warn};
use super::session::{Session, SparkyardNamespace};
use super::stored_policy::StoredPolicy;
use super::{diff, files};
use crate::kubernetes::partition_sizes;
use crate::policy::text::{quoted, some_of};
use crate::policy::{Bounds, DEFAULT_PARTITION, Percent, Policy, Queue, Share, names};
use crate::report::diff::PolicyVersion;
use crate::resources::{MEMORY, Resources};

#[derive(clap::Args)]
pub struct Args {
    /// The policy or manifest; - reads standard input
    file: PathBuf,
    /// Work out amounts for this size, as in cpu=400,memory=1600Gi; repeat as gpu:cpu=64,... for a partition
    #[arg(long, value_name = "[PARTITION:]AMOUNTS", value_parser = parse_size)]
    size: Vec<(String, Resources)>,
    /// Work out amounts for the cluster in the kubeconfig, and warn of what the policy would do to its jobs
    #[arg(long, conflicts_with = "size")]
    live: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    home: SparkyardNamespace,
}

fn parse_size(text: &str) -> Result<(String, Resources), String> {
    let (partition, amounts) = text.split_once(':').unwrap_or((DEFAULT_PARTITION, text));
    let read = |pair: &str| {
        let (name, amount) = pair.split_once('=').ok_or("write it as cpu=400,memory=1600Gi")?;
        crate::policy::named_amount(name.trim(), amount)
    };
    Ok((partition.to_owned(), amounts.split(',').map(read).collect::<Result<_, String>>()?))
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    path: String,
    partition: String,
    capacity: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    min_capacity: Option<Resources>,
    max_capacity: String,
    /// Present where the partition's size is known.
    guarantee: Option<Resources>,
    maximum: Option<Resources>,
    #[serde(skip)]
    effective: [String; 2],
}

pub fn run(args: &Args, connection: &Connection) -> anyhow::Result<()> {
    let (PolicyVersion { text, policy }, warnings) = files::read_policy_version(&args.file)?;
    warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    let policy = Arc::new(policy);
    let mut rows = Vec::new();
    for (partition, size) in policy.partitions.iter().zip(sizes(args, &policy, connection)?) {
        let nominal: Resources = [(MEMORY, NOMINAL)].into_iter().collect();
        let tree = RowBuilder { partition: &partition.name, is_sized: size.is_some() };
        tree.add(&policy.root, Some(Bounds::whole(&size.unwrap_or(nominal))), &mut rows);
    }
    args.output.print_items(&rows, || table(&rows))?;
    if args.live {
        let gist = block_on(gist(text, &args.home, connection));
        gist.unwrap_or_else(|error| vec![format!("it was not compared with the policy in force: {error}")])
            .into_iter()
            .for_each(warn);
    }
    Ok(())
}

/// What the policy would do to the live jobs. A cluster without Sparkyard has no policy to compare with.
async fn gist(
    text: String,
    home: &SparkyardNamespace,
    connection: &Connection,
) -> anyhow::Result<Vec<String>> {
    let session = Session::open(connection, home).await?;
    let Some(old) = StoredPolicy::read(&session).await?.in_force else { return Ok(Vec::new()) };
    Ok(diff::compare(&session, old, PolicyVersion { policy: Policy::parse(&text)?, text }).await?.gist())
}

/// The size of each partition, where it is given, read from the cluster or stated by `scalesTo`.
fn sizes(
    args: &Args,
    policy: &Arc<Policy>,
    connection: &Connection,
) -> anyhow::Result<Vec<Option<Resources>>> {
    if args.live {
        let sizes = block_on(async {
            partition_sizes(connection.client().await?, policy.clone())
                .await
                .context("cannot list nodes and pods")
        })?;
        return Ok(sizes.into_iter().map(Some).collect());
    }
    let names = || policy.partitions.iter().map(|partition| &partition.name);
    if let Some((name, _)) = args.size.iter().find(|(name, _)| names().all(|known| known != name)) {
        bail!(
            "--size names the partition {}, which the policy lacks; use one of {}",
            quoted(name),
            some_of(names())
        );
    }
    let given = |name: &String| {
        args.size.iter().rfind(|(partition, _)| partition == name).map(|(_, size)| size.clone())
    };
    Ok(policy
        .partitions
        .iter()
        .map(|partition| given(&partition.name).or(partition.scales_to.clone()))
        .collect())
}

/// A made-up size for a partition whose size is unknown. Only percentages of it are shown.
const NOMINAL: crate::resources::Amount = 1_000_000_000_000;

struct RowBuilder<'a> {
    partition: &'a str,
    is_sized: bool,
}

impl RowBuilder<'_> {
    /// `bounds` is `None` where they depend on a size that is not known.
    fn add(&self, queue: &Queue, bounds: Option<Bounds>, rows: &mut Vec<Row>) {
        let Some(share) = queue.shares.get(self.partition) else { return };
        let show = |amounts: &Resources| {
            if self.is_sized {
                amounts.to_string()
            } else {
                Percent((amounts.memory() as f64 / NOMINAL as f64 * 1e4).round() / 1e4).to_string()
            }
        };
        let sized = bounds.clone().filter(|_| self.is_sized);
        rows.push(Row {
            path: queue.path.clone(),
            partition: self.partition.to_owned(),
            capacity: if queue.path == names::ROOT { &Share::WHOLE } else { &share.capacity }.to_string(),
            min_capacity: share.min.clone(),
            max_capacity: share.max.to_string(),
            guarantee: sized.as_ref().map(|bounds| bounds.guarantee.clone()),
            maximum: sized.map(|bounds| bounds.maximum),
            effective: bounds
                .as_ref()
                .map_or(["needs --size", "needs --size"].map(str::to_owned), |bounds| {
                    [show(&bounds.guarantee), show(&bounds.maximum)]
                }),
        });
        // A template is shown as the first queue created from it would be. The configured queues are
        // shown as they are while none has been created.
        let configured: Vec<&Queue> = queue.children.values().map(Arc::as_ref).collect();
        let with_template: Vec<&Queue> =
            configured.iter().copied().chain(queue.template.as_deref()).collect();
        for (siblings, first) in [(&configured, 0), (&with_template, configured.len())] {
            let shares: Vec<_> = siblings.iter().map(|child| child.shares.get(self.partition)).collect();
            let is_known = self.is_sized || shares.iter().flatten().all(|share| share.is_relative());
            let divided =
                bounds.as_ref().filter(|_| is_known).map(|bounds| bounds.divide(&shares)).unwrap_or_default();
            for (index, child) in siblings.iter().enumerate().skip(first) {
                self.add(child, divided.get(index).cloned(), rows);
            }
        }
    }
}

fn table(rows: &[Row]) -> String {
    let cells = |row: &Row| {
        let name = format!("{}{}", "  ".repeat(row.path.matches('.').count()), names::last_name(&row.path));
        let [guarantee, maximum] = row.effective.clone();
        let least = row.min_capacity.as_ref().map(|min| format!(", at least {min}")).unwrap_or_default();
        [
            name,
            row.partition.clone(),
            format!("{}{least}", row.capacity),
            row.max_capacity.clone(),
            guarantee,
            maximum,
        ]
    };
    let header = ["QUEUE", "PARTITION", "CAPACITY", "MAX CAPACITY", "GUARANTEE", "MAXIMUM"];
    super::screen::table(&header, rows.iter().map(cells))
}
