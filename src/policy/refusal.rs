//! Every reason to refuse a request. Each is one sentence with the rule, the value and the remedy.

use super::format::Spot;
use super::role::Role;
use super::text::quoted;

const SET_LABEL: &str = "set the label sparkyard.io/queue to";
const ENDED: &str = "this application was ended";

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, strum::IntoStaticStr)]
pub enum Refusal {
    #[error(
        "no valid policy is loaded, so no new job can be admitted; ask an administrator to apply the policy ConfigMap"
    )]
    NoPolicy,
    #[error("{}", self.with_queue_action(SET_LABEL))]
    UnknownQueue { name: String, remedy: String },
    #[error("{}", self.with_queue_action(SET_LABEL))]
    AmbiguousQueue { name: String, candidates: String },
    #[error("{}", self.with_queue_action(SET_LABEL))]
    NotALeaf { path: String, remedy: String },
    #[error("{}", self.with_queue_action(SET_LABEL))]
    NotPlaced { user: String, remedy: String },
    #[error(
        "placement rule {rule} refuses this job of user {}; ask an administrator which queue is yours",
        quoted(user)
    )]
    RefusedByRule { rule: usize, user: String },
    #[error(
        "queue {parent} has its maxCreatedQueues of {max} already; submit again when one of them is idle, or use another queue"
    )]
    TooManyQueues { parent: String, max: u32 },
    #[error(
        "queue {queue} has state stopped and takes no new jobs; use another queue, or ask an administrator to start it"
    )]
    QueueStopped { queue: String },
    #[error(
        "user {} is not in acl.submit of queue {queue}; use another queue, or ask an administrator for access",
        quoted(user)
    )]
    NotPermitted { user: String, queue: String },
    #[error(
        "proxyUsers does not let {} act for user {}; ask an administrator to list that user{hint}",
        quoted(gateway),
        quoted(user)
    )]
    ProxyNotPermitted { gateway: String, user: String, hint: String },
    #[error(
        "the pod names more than one proxy user; give --proxy-user once, and set no SPARK_USER or arguments in the job's settings or pod template"
    )]
    ProxyAmbiguous,
    #[error(
        "a Spark pod cannot act for user {}, even with a gateway's account; submit from the gateway",
        quoted(user)
    )]
    ProxyFromJob { user: String },
    #[error(
        "queue {queue} has its maxApps of {max} applications already; submit again when one has ended, or use another queue"
    )]
    TooManyApps { queue: String, max: u32 },
    #[error(
        "user {} has the maxAppsPerUser of {max} applications in queue {queue} already; submit again when one has ended",
        quoted(user)
    )]
    TooManyAppsOfUser { user: String, queue: String, max: u32 },
    #[error(
        "{quota} has no room for this beside the first executors of the jobs that are accepted already; submit again when one has ended, or ask for a larger quota"
    )]
    QuotaTaken { quota: String },
    #[error(
        "partition {} is not open to queue {queue}; set the annotation sparkyard.io/partition to one of {open}",
        quoted(partition)
    )]
    PartitionClosed { partition: String, queue: String, open: String },
    #[error(
        "the nodeSelector {} contradicts the job's partition, which needs {}; drop it, or choose another partition",
        quoted(own),
        quoted(needed)
    )]
    SelectorConflict { own: String, needed: String },
    #[error(
        "the image is \"auto\", but the queue has no images.default; set spark.kubernetes.container.image to a real image"
    )]
    NoDefaultImage,
    #[error(
        "image {} of container {} is outside images.allow; use an image that matches one of {allowed}",
        quoted(image),
        quoted(container)
    )]
    ImageNotAllowed { container: String, image: String, allowed: String },
    #[error(
        "the {role} requests {resource} {asked}, above the {max} of resources.{role}.max; ask for a smaller {role}"
    )]
    OverPodMax { role: Role, resource: String, asked: String, max: String },
    #[error(
        "{who_asks} {resource} {asked}, above the maxCapacity of {max} of queue {queue}; ask for less, or use a larger queue"
    )]
    OverQueueMax { who_asks: String, resource: String, asked: String, queue: String, max: String },
    #[error(
        "spec.nodeName is set to {}, which would skip the queue; remove it, and use a nodeSelector instead",
        quoted(node)
    )]
    NodeNamePreset { node: String },
    #[error("the annotation {} is Sparkyard's to write; remove it{hint}", quoted(key))]
    ReservedAnnotation { key: String, hint: String },
    #[error(
        "the {role} selects spot nodes with {label}, but its job has spot: {setting}; remove that selector"
    )]
    SpotSelected { role: Role, label: String, setting: Spot },
    #[error("the annotation {key} is wrong: {problem}")]
    BadAnnotation { key: &'static str, problem: String },
    #[error("{what} changed after Sparkyard had set it; make the other mutating webhooks leave it alone")]
    Altered { what: String },
    #[error("growing by {growth} does not fit, as {cause}; resize when there is room, or start a larger pod")]
    NoRoomToGrow { growth: String, cause: String },
    #[error("memory cannot shrink from {from} to {to} under a running JVM; start a smaller pod instead")]
    MemoryShrunk { from: String, to: String },
    #[error("{ENDED} because {cause}; submit it again, with another spark.app.id if it sets one")]
    Ended { cause: String },
    #[error("this job's executors would all be refused, as {cause}")]
    ExecutorsRefused { cause: Box<Refusal> },
    #[error(
        "the job's driver cannot be looked up just now, so its image {} cannot be resolved; submit it again",
        quoted(image)
    )]
    ImageUnresolved { image: String },
    #[error("the application has ended or is not known yet, so it takes no order; check its state")]
    NotLive,
    #[error("an earlier order to this application is still under way; try again in a few seconds")]
    OrderUnderWay,
    #[error("the pod that would carry the order is being evicted; try again in a few seconds")]
    PodIsLeaving,
    #[error(
        "user {} neither owns this application nor is in acl.admin of queue {queue}; ask its owner or an administrator",
        quoted(user)
    )]
    NotOwner { user: String, queue: String },
    #[error("this pod is an executor, and orders go to its driver; use the sparkyard command")]
    NotTheDriver,
    #[error("priority {wanted} is above the maxPriority of {max} of queue {queue}; ask for {max} or less")]
    OverMaxPriority { wanted: i32, max: i32, queue: String },
    #[error("the application cannot move: {cause}; choose another queue, or try again later")]
    NoMove { cause: String },
    #[error("{}", cause.with_queue_action("move it to"))]
    NoSuchTarget { cause: Box<Refusal> },
    #[error("Sparkyard has no leader just now; try again in a few seconds")]
    NoLeader,
    #[error(
        "Sparkyard has been released from the cluster, and changes no job; use kubectl, or install it again"
    )]
    Released,
    #[error(
        "namespace {namespace} is not enforced, so Sparkyard changes none of its jobs; use kubectl, or label it sparkyard.io/mode=enforce"
    )]
    NotEnforced { namespace: String },
    #[error("its driver is in no queue; the driver will replace it")]
    DriverInNoQueue,
    #[error("it was created while Sparkyard was down, and {what}; its driver will replace it")]
    MissedWebhook { what: String },
    #[error(
        "{resource} names both another scheduler and a Sparkyard queue, and was applied while Sparkyard was down; apply it again with a change"
    )]
    Unstamped { resource: String },
    #[error("{}: {cause}", super::text::one_line(field))]
    InField { field: String, cause: Box<Refusal> },
    #[error("{} has a value that Spark would not take; correct it", quoted(key))]
    BadSetting { key: String },
    #[error("the label {key} is the operator's to write; remove it")]
    ReservedLabel { key: &'static str },
    #[error(
        "spark-submit would take the application's file for an option; name a file, and put options into sparkConf"
    )]
    OptionForFile,
    #[error(
        "this is attempt {attempt}, above the maxAttempts of {max} of queue {queue}; mend the job, then delete its resource and apply it again"
    )]
    TooManyAttempts { attempt: u32, max: u32, queue: String },
    #[error("the driver {} of this application already exists; nothing more is needed", quoted(name))]
    DriverExists { name: String },
    #[error(
        "the driver claims to be for both {one} and {other}; remove the owner reference or label that the job adds"
    )]
    TwoSources { one: String, other: String },
    #[error(
        "the driver has the label of {resource} but no owner reference to it; enable the operator's webhook"
    )]
    NotOwned { resource: String },
    #[error("{resource}, for which this was made, is gone from the namespace; apply it again")]
    SourceGone { resource: String },
    #[error(
        "{resource} cannot be read ({cause}), so its user is unknown; try again, or ask an administrator to check Sparkyard's ClusterRole"
    )]
    SourceUnreadable { resource: String, cause: String },
    #[error("the policy is invalid: {problems}")]
    BadPolicy { problems: String },
    #[error("the request cannot be read ({cause}); send a valid object")]
    Unreadable { cause: String },
}

impl Refusal {
    /// A refusal's sentence for someone who chooses the queue with `--queue`.
    pub fn with_queue_flag(sentence: &str) -> String {
        sentence.replace(SET_LABEL, "set --queue to")
    }

    /// The sentence, with `action` as the way to choose another queue, as in "move it to".
    pub(super) fn with_queue_action(&self, action: &str) -> String {
        match self {
            Self::UnknownQueue { name, remedy } => {
                format!("queue {} does not exist; {action} {remedy}", quoted(name))
            }
            Self::AmbiguousQueue { name, candidates } => {
                format!("queue {} is ambiguous; {action} one of {candidates}", quoted(name))
            }
            Self::NotALeaf { path, remedy } => format!(
                "queue {} is a parent, and jobs run only in leaf queues; {action} {remedy}",
                quoted(path)
            ),
            Self::NotPlaced { user, remedy } => {
                format!("no placement rule gives user {} a queue; {action} {remedy}", quoted(user))
            }
            other => other.to_string(),
        }
    }

    /// Whether a sentence is that of [`Self::Ended`], for a reader of spark-submit's output, which has only the text.
    pub fn is_ended_sentence(sentence: &str) -> bool {
        sentence.starts_with(ENDED)
    }

    /// The sentence without its remedy, for where that remedy does not apply.
    pub fn fault(&self) -> String {
        let sentence = self.to_string();
        sentence.rsplit_once("; ").map_or(&*sentence, |(fault, _)| fault).to_owned()
    }

    /// The same refusal, as that of a field in an operator's resource.
    pub fn in_field(self, field: String) -> Self {
        Self::InField { field, cause: Box::new(self) }
    }

    /// The refusal without its field.
    pub fn cause(&self) -> &Self {
        if let Self::InField { cause, .. } = self { cause } else { self }
    }
}
