//! All that `spark::observe`, `spark::exit` and `spark::what_if` read of a pod, with the numbers from Kubernetes' `generated.proto`.
//! A field that is not listed here never reaches the ledger.

use super::wire::Kind::{Inline, Items, List, Map, Number, Object, Quantity, Text, Time};
use super::wire::{Field, Kind};

const NAME: Field = Field(1, "name", Text);
const RESOURCES: Kind = Object(&[Field(2, "requests", Map(&Quantity))]);

const METADATA: Kind = Object(&[
    NAME,
    Field(3, "namespace", Text),
    Field(5, "uid", Text),
    Field(6, "resourceVersion", Text),
    Field(8, "creationTimestamp", Time),
    Field(9, "deletionTimestamp", Time),
    Field(11, "labels", Map(&Text)),
    Field(12, "annotations", Map(&Text)),
]);

const CONTAINER: Kind = Object(&[
    NAME,
    Field(2, "image", Text),
    Field(4, "args", List(&Text)),
    Field(6, "ports", List(&Object(&[Field(2, "hostPort", Number)]))),
    Field(7, "env", List(&Object(&[NAME]))),
    Field(8, "resources", RESOURCES),
    Field(12, "lifecycle", Object(&[Field(2, "preStop", Object(&[Field(1, "exec", Object(&[]))]))])),
    Field(24, "restartPolicy", Text),
]);

const CONFIG_MAP: Field = Field(19, "configMap", Object(&[Field(1, "", Inline(&[NAME]))]));

const REQUIREMENT: Kind =
    Object(&[Field(1, "key", Text), Field(2, "operator", Text), Field(3, "values", List(&Text))]);
const TERM: Kind =
    Object(&[Field(1, "matchExpressions", List(&REQUIREMENT)), Field(2, "matchFields", List(&REQUIREMENT))]);
const REQUIRED: Field = Field(
    1,
    "requiredDuringSchedulingIgnoredDuringExecution",
    Object(&[Field(1, "nodeSelectorTerms", Items(&TERM))]),
);

const REPELLED: Field = Field(
    1,
    "requiredDuringSchedulingIgnoredDuringExecution",
    List(&Object(&[Field(3, "topologyKey", Text)])),
);

const TOLERATION: Kind = Object(&[
    Field(1, "key", Text),
    Field(2, "operator", Text),
    Field(3, "value", Text),
    Field(4, "effect", Text),
    Field(5, "tolerationSeconds", Number),
]);

const SPEC: Kind = Object(&[
    Field(1, "volumes", List(&Object(&[NAME, Field(2, "", Inline(&[CONFIG_MAP]))]))),
    Field(2, "containers", Items(&CONTAINER)),
    Field(3, "restartPolicy", Text),
    Field(4, "terminationGracePeriodSeconds", Number),
    Field(5, "activeDeadlineSeconds", Number),
    Field(7, "nodeSelector", Map(&Text)),
    Field(8, "serviceAccountName", Text),
    Field(10, "nodeName", Text),
    Field(
        18,
        "affinity",
        Object(&[
            Field(1, "nodeAffinity", Object(&[REQUIRED])),
            Field(3, "podAntiAffinity", Object(&[REPELLED])),
        ]),
    ),
    Field(19, "schedulerName", Text),
    Field(20, "initContainers", List(&CONTAINER)),
    Field(22, "tolerations", List(&TOLERATION)),
    Field(32, "overhead", Map(&Quantity)),
    Field(38, "schedulingGates", List(&Object(&[NAME]))),
    Field(40, "resources", RESOURCES),
]);

const CONDITION: Kind = Object(&[
    Field(1, "type", Text),
    Field(2, "status", Text),
    Field(4, "lastTransitionTime", Time),
    Field(5, "reason", Text),
    Field(6, "message", Text),
]);

const STATE: Kind = Object(&[
    Field(1, "waiting", Object(&[Field(1, "reason", Text), Field(2, "message", Text)])),
    Field(2, "running", Object(&[Field(1, "startedAt", Time)])),
    Field(
        3,
        "terminated",
        Object(&[Field(1, "exitCode", Number), Field(3, "reason", Text), Field(6, "finishedAt", Time)]),
    ),
]);

const CONTAINER_STATUS: Kind = Object(&[
    NAME,
    Field(2, "state", STATE),
    Field(10, "allocatedResources", Map(&Quantity)),
    Field(11, "resources", RESOURCES),
]);

const STATUS: Kind = Object(&[
    Field(1, "phase", Text),
    Field(2, "conditions", List(&CONDITION)),
    Field(3, "message", Text),
    Field(4, "reason", Text),
    Field(7, "startTime", Time),
    Field(8, "containerStatuses", List(&CONTAINER_STATUS)),
    Field(10, "initContainerStatuses", List(&CONTAINER_STATUS)),
]);

const POD: &[Field] = &[Field(1, "metadata", METADATA), Field(2, "spec", SPEC), Field(3, "status", STATUS)];

const PAGE: &[Field] = &[
    Field(1, "metadata", Object(&[Field(2, "resourceVersion", Text), Field(3, "continue", Text)])),
    Field(2, "items", Items(&Object(POD))),
];

const FAILURE: &[Field] = &[
    Field(2, "status", Text),
    Field(3, "message", Text),
    Field(4, "reason", Text),
    Field(6, "code", Number),
];

// Each object comes in an envelope that names its type.
const TYPE: Field = Field(1, "", Inline(&[Field(1, "apiVersion", Text), Field(2, "kind", Text)]));
pub const ONE_POD: Kind = Object(&[TYPE, Field(2, "", Inline(POD))]);
pub const ONE_PAGE: Kind = Object(&[TYPE, Field(2, "", Inline(PAGE))]);
pub const ONE_FAILURE: Kind = Object(&[TYPE, Field(2, "", Inline(FAILURE))]);
