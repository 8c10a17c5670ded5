//! The policy file, key by key, as it is written. The doc comments become the JSON Schema's help.

use std::borrow::Cow;
use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize};

use super::problem::Position;
use super::values::{
    Amounts, Capacity, Factor, FactorOrUnlimited, MinExecutors, Money, Percent, Span, SpanOrNever,
    SpanOrUnlimited, Text,
};
use crate::resources::{CPU, MEMORY, is_extended};

/// A value and where it stands in the file.
#[derive(Debug, Clone)]
pub struct At<T> {
    pub value: T,
    pub at: Position,
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for At<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let spanned = serde_saphyr::Spanned::<T>::deserialize(deserializer)?;
        Ok(Self { value: spanned.value, at: spanned.referenced.into() })
    }
}

impl<T: JsonSchema> JsonSchema for At<T> {
    fn inline_schema() -> bool {
        true
    }
    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }
    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<T>()
    }
}

/// Declares the keys that root and queues have in common once, for both. Serde's `flatten` would
/// lose the positions and the refusal of unknown keys.
macro_rules! levels {
    (common $common:tt $($(#[$doc:meta])* struct $name:ident $own:tt)+) => {
        levels!(@common $common);
        $(levels!(@level $(#[$doc])* $name $own $common);)+
    };
    (@common { $($(#[$doc:meta])* $field:ident: $type:ty,)* }) => {
        /// The keys that root and every queue may set.
        pub struct Common<'a> { $(pub $field: Option<&'a $type>,)* }
    };
    (@level $(#[$doc:meta])* $name:ident { $($own:tt)* } { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* }) => {
        #[derive(Debug, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields, rename_all = "camelCase")]
        $(#[$doc])*
        pub struct $name { $($own)* $($(#[$field_doc])* $field: Option<$type>,)* }

        impl $name {
            pub fn common(&self) -> Common<'_> {
                Common { $($field: self.$field.as_ref(),)* }
            }
        }
    };
}

levels! {
    common {
        /// What the image `auto` stands for, and which images may run.
        images: At<Images>,
        /// Requests and limits to add to pods, and the largest pod allowed.
        resources: RoleResources,
        /// Spark settings that `sparkyard submit` gives a job which lacks them. Whoever may submit can read them.
        spark_conf: At<BTreeMap<Text, At<Text>>>,
        /// The order of applications inside a leaf queue.
        ordering: Ordering,
        /// The order of the queues below a parent: by the part of its guarantee that each has, or by its memory (`fair`) or its largest share of a resource (`drf`) for each unit of weight.
        queue_ordering: QueueOrdering,
        /// Whether pods fill up busy nodes or go to empty ones.
        scoring: Scoring,
        /// For how many executors room is held before a driver starts.
        min_executors: MinExecutors,
        /// The part of a queue that drivers may take.
        max_driver_share: Percent,
        /// The part of a queue that a user may have however many others compete.
        min_user_share: Percent,
        /// The most that one user may have, as a multiple of the queue's guarantee.
        user_limit_factor: FactorOrUnlimited,
        /// Multiplies the limits of single users.
        user_weights: BTreeMap<Text, Factor>,
        /// The priority of an application that states none.
        default_priority: i32,
        /// A higher priority counts as this one.
        max_priority: i32,
        /// Whether pods may be evicted to give another queue its guarantee.
        preemptible: bool,
        /// When a queue takes room back, and how its own pods give it up.
        preemption: At<Preemption>,
        /// The partition of an application that names none.
        default_partition: At<Text>,
        /// Which pods run on spot nodes.
        spot: Spot,
        /// Whether the pods of a job stay in one zone.
        zones: Zones,
        /// How long a pod on a node may fail to start.
        start_timeout: Span,
        /// How long a granted pod may stay unschedulable or untried before its room is taken back.
        schedule_timeout: Span,
        /// How long room is held for executors once their driver runs.
        hold_timeout: Span,
        /// How long after its submission an application is ended.
        max_lifetime: SpanOrUnlimited,
        /// How many times an operator may run one application; later drivers are refused.
        max_attempts: std::num::NonZeroU32,
        /// Further applications in and below this queue wait.
        max_running_apps: u32,
        /// Further applications of one user in and below this queue wait.
        max_running_apps_per_user: u32,
        /// Further applications in and below this queue are refused; waiting ones count.
        max_apps: u32,
        /// Further applications of one user in and below this queue are refused; waiting ones count.
        max_apps_per_user: u32,
        /// Who may submit and who administers; rights add up from root down.
        acl: Acl,
        /// A stopped queue, and all below it, refuses new applications.
        state: State,
        /// The settings of queues that placement rules create below this one.
        child_template: At<Box<Queue>>,
        /// How many created queues may exist below this one at a time.
        max_created_queues: u32,
    }

    /// A Sparkyard policy. Its settings are those of the root queue.
    #[schemars(title = "Sparkyard policy")]
    struct File {
        /// The format's version: 1.
        #[schemars(range(min = 1, max = 1))]
        pub version: At<u32>,
        /// The queues below root.
        pub queues: At<Vec<At<Queue>>>,
        /// Which resources count against queues.
        pub resource_calculator: Option<Calculator>,
        /// The step to which user and driver limits round up, as in YARN.
        pub minimum_allocation: Option<Amounts>,
        /// How much free room a queue keeps from later ones while its next pod does not fit.
        pub kept_room: Option<KeptRoom>,
        /// Rules that choose a job's queue; the first match wins.
        pub placement: Option<At<Vec<At<Rule>>>>,
        /// Which nodes take Spark pods.
        pub nodes: Option<Nodes>,
        /// Node pools, each with capacities of its own.
        pub partitions: Option<BTreeMap<Text, At<Partition>>>,
        /// Extra groups and limits of single users.
        pub users: Option<BTreeMap<Text, User>>,
        /// The user names of Spark operators, whose pods count as those of whoever applied the resource.
        pub trusted_submitters: Option<Vec<At<Text>>>,
        /// The user names of gateways, each with the people for whom it may submit with `--proxy-user`.
        pub proxy_users: Option<BTreeMap<Text, At<Audience>>>,
        /// Addresses to show with each job. They may have `{appId}`, `{namespace}`, `{name}`, `{user}`, `{queue}`, `{driverPod}`, `{submitted}` and `{ended}`.
        pub links: Option<Links>,
        /// What an hour of each resource costs, for the bill.
        pub prices: Option<Prices>,
    }

    /// A queue, or the template of created queues.
    struct Queue {
        /// Letters, digits, `-` and `_`. A template has no name.
        pub name: Option<At<Text>>,
        /// The guarantee: a percentage, a weight, or one of those or an amount for each resource.
        pub capacity: Option<At<Capacity>>,
        /// With a weight as its capacity: amounts that it is guaranteed at least.
        pub min_capacity: Option<At<Amounts>>,
        /// The most it may use: a percentage of its parent's maximum, or amounts.
        pub max_capacity: Option<At<Capacity>>,
        /// Among siblings on the same side of their guarantees, the higher priority goes first.
        pub priority: Option<i32>,
        /// Its capacities in other partitions.
        pub partitions: Option<BTreeMap<Text, At<PartitionShare>>>,
        /// The queues below this one.
        pub queues: Option<Vec<At<Queue>>>,
    }
}

/// Declares a struct of optional keys that refuses any other key.
macro_rules! section {
    ($(struct $name:ident { $($(#[$doc:meta])* $field:ident: $type:ty,)* })+) => {$(
        #[derive(Debug, Default, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields, rename_all = "camelCase")]
        pub struct $name { $($(#[$doc])* pub $field: Option<$type>,)* }
    )+};
}

section! {
    struct Images {
        /// The image of both roles.
        default: At<Text>,
        /// The image of drivers.
        driver: At<Text>,
        /// The image of executors.
        executor: At<Text>,
        /// Images by the start of the pod's `spark-version` label; they beat the three above.
        by_version: BTreeMap<Text, At<Text>>,
        /// Whole image names that stand for another.
        aliases: BTreeMap<Text, At<Text>>,
        /// Registry or repository prefixes to replace.
        rewrite: BTreeMap<Text, At<Text>>,
        /// Patterns of which every container's image must match one.
        allow: Vec<At<Text>>,
        /// Secrets to add to the pod's `imagePullSecrets`.
        pull_secrets: Vec<At<Text>>,
    }
    struct Links {
        /// The Spark UI of a job that runs.
        ui: At<Text>,
        /// A job's page in the History Server.
        history: At<Text>,
        /// A job's logs in a log store.
        logs: At<Text>,
    }
    struct Prices {
        core_hour: Money,
        gib_hour: Money,
        gpu_hour: Money,
        /// The prices that differ on spot nodes.
        spot: SpotPrices,
        /// The prices that differ in a partition.
        partitions: BTreeMap<Text, At<PartitionPrices>>,
    }
    struct PartitionPrices {
        core_hour: Money,
        gib_hour: Money,
        gpu_hour: Money,
        /// The prices that differ on this partition's spot nodes.
        spot: SpotPrices,
    }
    struct SpotPrices {
        core_hour: Money,
        gib_hour: Money,
        gpu_hour: Money,
    }
    struct RoleResources {
        driver: At<PodResources>,
        executor: At<PodResources>,
    }
    struct PodResources {
        /// The CPU limit as a multiple of the request, where the pod sets none.
        cpu_limit_factor: At<Factor>,
        /// Added to Spark's container where it sets none.
        requests: Amounts,
        /// Added to Spark's container where it sets none.
        limits: Amounts,
        /// A pod that requests more is refused.
        max: Amounts,
    }
    struct Acl {
        #[serde(default, deserialize_with = "nobody_if_empty")]
        submit: Audience,
        admin: Audience,
    }
    struct Principals {
        /// Names as Kubernetes authenticates them; `*` is everyone.
        users: Vec<Text>,
        groups: Vec<Text>,
    }
    struct PartitionShare {
        capacity: At<Capacity>,
        min_capacity: At<Amounts>,
        max_capacity: At<Capacity>,
    }
    struct Preemption {
        /// Only at the top level.
        mode: PreemptionMode,
        /// Only at the top level.
        drivers: DriverPreemption,
        /// Only at the top level: the most pods evicted in a second, unless one application's hold needs more.
        max_per_round: std::num::NonZeroU32,
        /// How long a queue waits below its guarantee before anything is evicted.
        after: SpanOrNever,
        /// How long it waits below its `minCapacity`.
        min_capacity_after: SpanOrNever,
        /// How long it waits below its fair share, which counts only the queues that have work.
        fair_share_after: SpanOrNever,
        /// The part of a fair share that is won back, by a queue or inside it.
        fair_share_threshold: Percent,
        /// For whom executors are evicted inside a queue: a higher priority, or a user or job below its share.
        within_queue: WithinQueue,
        /// A pod of the queue is not preempted until it has run this long.
        min_run_time: Span,
        /// The least grace period of a preempted executor whose job has decommissioning on.
        decommission_time: Span,
    }
    struct Rule {
        /// Patterns for the submitting user.
        users: Vec<Text>,
        /// Patterns for one of the user's groups.
        groups: Vec<Text>,
        /// Patterns for the pod's namespace.
        namespaces: Vec<Text>,
        /// Patterns for the `spark-app-name` label.
        apps: Vec<Text>,
        /// `$requested`, or a queue that may use $user, $namespace, $group, $primaryGroup, $secondaryGroup, $app.
        queue: At<Text>,
        /// Create the queue from its parent's `childTemplate` if need be.
        create: bool,
        /// What happens when the queue does not exist.
        if_missing: IfMissing,
        /// With `$requested`: a request for one of these queues counts as no request.
        ignore: Vec<Text>,
        /// Refuse the jobs that match, instead of naming a queue.
        refuse: bool,
    }
    struct Nodes {
        /// Names or patterns; other nodes take no Spark pods.
        include: Vec<Text>,
        /// Names or patterns of nodes that take no Spark pods.
        exclude: Vec<Text>,
        /// How long a node may be NotReady before the room of its Spark pods goes back to their queues.
        lost_after: Span,
        /// How long to wait for an autoscaler's nodes; 0s says that there is no autoscaler.
        wait_for: Span,
        /// Labels that each mark a spot node, beside those of EKS, GKE, AKS and Karpenter.
        spot_labels: BTreeMap<Text, At<Text>>,
        /// The keys of further taints on spot nodes.
        spot_taints: Vec<At<Text>>,
    }
    struct Partition {
        /// The labels of the partition's nodes.
        node_selector: BTreeMap<Text, Text>,
        /// Added to the partition's pods.
        tolerations: Vec<At<Toleration>>,
        /// The most that an autoscaler may grow the partition to. Percentages are then of this size.
        scales_to: Amounts,
    }
    struct Toleration {
        key: Text,
        operator: TolerationOperator,
        value: Text,
        effect: TaintEffect,
    }
    struct User {
        /// Groups on top of those that Kubernetes knows.
        groups: Vec<Text>,
        /// Replaces root's `maxRunningAppsPerUser` for this user.
        max_running_apps: u32,
    }
}

/// `"*"` for everyone, or lists of users and groups.
#[derive(Debug, JsonSchema)]
#[schemars(untagged)]
pub enum Audience {
    Everyone(#[schemars(regex(pattern = r"^\*$"), with = "String")] ()),
    Listed(Principals),
}

impl<'de> Deserialize<'de> for Audience {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        use serde::de::{Error, MapAccess, Visitor, value::MapAccessDeserializer};
        struct Any;
        impl<'de> Visitor<'de> for Any {
            type Value = Audience;
            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("\"*\" or {users: [...], groups: [...]}")
            }
            fn visit_str<E: Error>(self, text: &str) -> Result<Audience, E> {
                match text.trim() {
                    "*" => Ok(Audience::Everyone(())),
                    _ => Err(E::custom("this names nobody; write \"*\" or {users: [...], groups: [...]}")),
                }
            }
            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Audience, A::Error> {
                Principals::deserialize(MapAccessDeserializer::new(map)).map(Audience::Listed)
            }
        }
        deserializer.deserialize_any(Any)
    }
}

/// Reads an empty value as nobody. An empty value is no error in the last good policy, and it must not
/// open the queue to everyone.
fn nobody_if_empty<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Audience>, D::Error> {
    Ok(Option::deserialize(deserializer)?.or(Some(Audience::Listed(Principals::default()))))
}

/// Declares an enum that is read from one of a few words, padded or not.
macro_rules! choice {
    ($($name:ident { $($variant:ident = $word:literal),+ })+) => {$(
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, JsonSchema, strum::Display)]
        pub enum $name { $(#[serde(rename = $word)] #[strum(to_string = $word)] $variant),+ }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                super::values::word(deserializer, &[$(($word, Self::$variant)),+])
            }
        }
    )+};
}

choice! {
    Ordering { Fifo = "fifo", Fair = "fair" }
    QueueOrdering { Guarantee = "guarantee", Fair = "fair", Drf = "drf" }
    Scoring { Pack = "pack", Spread = "spread" }
    // In these two, each choice allows fewer nodes than the one before it.
    Spot { Any = "any", Executors = "executors", Borrowed = "borrowed", Never = "never" }
    Zones { Any = "any", One = "one" }
    State { Running = "running", Stopped = "stopped" }
    Calculator { Dominant = "dominant", Memory = "memory" }
    KeptRoom { Request = "request", Headroom = "headroom" }
    PreemptionMode { Enforce = "enforce", Observe = "observe", Disabled = "disabled" }
    DriverPreemption { Never = "never", LastResort = "lastResort" }
    WithinQueue { Never = "never", Priority = "priority", Users = "users", Jobs = "jobs" }
    IfMissing { Skip = "skip", Refuse = "refuse", Default = "default" }
    TolerationOperator { Equal = "Equal", Exists = "Exists" }
    TaintEffect { NoSchedule = "NoSchedule", PreferNoSchedule = "PreferNoSchedule", NoExecute = "NoExecute" }
}

/// The strings of an optional list.
pub fn strings(list: &Option<Vec<Text>>) -> Vec<String> {
    list.iter().flatten().map(|text| text.0.clone()).collect()
}

impl Calculator {
    /// Whether a resource counts against queues.
    #[inline]
    pub fn counts(self, resource: &str) -> bool {
        resource == MEMORY || self == Self::Dominant && (resource == CPU || is_extended(resource))
    }
}
