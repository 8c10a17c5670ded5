use serde_json::json;

use super::figures::QueueFigures;
use super::simulation::Simulation;
use super::workload::Fate;
use super::*;
use crate::allocator::tests::world as cluster;
use crate::policy::Policy;
use crate::report;
use crate::testing::{policy, resources};

const TWO_QUEUES: &str = "queues: [{name: a}, {name: b}]";

/// Pods start at once and lose no work, which keeps the sums simple.
pub(super) fn read(text: &str) -> anyhow::Result<Workload> {
    Workload::read(text, &resources("cpu=4 memory=16Gi"), Timing { pod_start: 0, task: 0, ..Timing::USUAL })
}

/// These jobs on one node with 8 cores.
pub(super) fn workload(jobs: &str) -> Workload {
    read(&format!("version: 1\nnodes: [{{count: 1, size: {{cpu: 8, memory: 64Gi}}}}]\njobs:\n{jobs}"))
        .unwrap()
}

pub(super) fn run(text: &str, workload: &Workload) -> Figures {
    play(&NamedPolicy::new("p", policy(text)), workload, &workload.nodes, &|_| {}).unwrap()
}

fn row<'a>(figures: &'a Figures, queue: &str) -> &'a QueueFigures {
    figures.queue("default", queue).unwrap()
}

#[test]
fn the_figures_are_those_worked_out_by_hand() {
    let workload = workload(
        "- {name: hog, queue: a, clientMode: true, executors: 8, runs: 100s}\n\
         - {name: late, queue: b, at: 20s, executors: 3, runs: 30s}",
    );
    let patient = run(&format!("preemption: {{mode: disabled}}\n{TWO_QUEUES}"), &workload);
    let late = row(&patient, "root.b");
    assert_eq!((patient.seconds, late.wait_seconds.unwrap().median, late.preemptions), (130, Some(80), 0));
    assert_eq!((late.below_guarantee_seconds, late.resource.as_str()), (Some(80), "cpu"));
    // 800 and 120 of 1,040 core-seconds.
    assert_eq!(
        ["root", "root.a", "root.b"].map(|queue| row(&patient, queue).utilisation),
        [0.8846, 0.7692, 0.1154]
    );

    // From second 35 to 65 the hog has half its executors, which costs it 15 seconds.
    let firm = run(TWO_QUEUES, &workload);
    let (hog, late) = (row(&firm, "root.a"), row(&firm, "root.b"));
    assert_eq!((late.wait_seconds.unwrap().p95, late.below_guarantee_seconds), (Some(15), Some(15)));
    assert_eq!((hog.preemptions, hog.delay_seconds.unwrap().max, firm.seconds), (4, Some(15), 115));

    let text = Comparison::new("w", &workload, vec![patient, firm]).text();
    let line = text.lines().find(|line| line.starts_with("root.b")).unwrap();
    let cells: Vec<_> = line.split("   ").map(str::trim).filter(|cell| !cell.is_empty()).collect();
    let wait = "1m20s -> 15s";
    assert_eq!(cells, ["root.b", "1", wait, wait, wait, "11.5% -> 13.0%", wait, "0", "0"]);
}

#[test]
fn pods_take_time_to_start_and_a_preempted_executor_loses_its_task() {
    let mut workload = workload(
        "- {name: hog, queue: a, clientMode: true, executors: 8, runs: 200s}\n\
         - {name: late, queue: b, at: 20s, executors: 3, runs: 30s}",
    );
    let times = |workload: &Workload| -> Vec<_> {
        let jobs = run(TWO_QUEUES, workload).jobs;
        jobs.iter().map(|job| [job.started, job.ended, job.delay_seconds].map(Option::unwrap)).collect()
    };
    // Four executors go at second 35, and their replacements work from 95 on: 4 * 60 s, shared by 8.
    workload.timing = Timing { pod_start: 10, task: 0, ..Timing::USUAL };
    assert_eq!(times(&workload), [[0, 240, 30], [35, 85, 15]]);
    // They had worked for 25 s, of which one task of 15 s was done: 4 * 10 s more.
    workload.timing.task = 15;
    assert_eq!(times(&workload), [[0, 245, 35], [35, 85, 15]]);
}

#[test]
fn autoscaled_nodes_take_time_to_come_stop_at_the_ceiling_and_go_when_idle() {
    let mut workload = workload(
        "- {name: cold, clientMode: true, executors: 16, runs: 100s}\n\
         - {name: warm, at: 5m, clientMode: true, executors: 16, runs: 100s}\n\
         - {name: again, at: 2h, clientMode: true, executors: 48, runs: 100s}",
    );
    workload.nodes[0].count = 0;
    let figures = run(
        "partitions: {default: {scalesTo: {cpu: 24, memory: 1Ti}}}\nqueues: [{name: default}]",
        &workload,
    );
    let delays: Vec<_> = figures.jobs.iter().map(|job| job.delay_seconds).collect();
    // The last job gets half its executors.
    assert_eq!(delays, [90, 0, 190].map(Some));
    // Two nodes until ten minutes after they were last seen in use, and three for 290 s.
    assert!((0.75..0.82).contains(&figures.node_hours), "{}", figures.node_hours);
}

#[test]
fn jobs_that_find_no_queue_count_as_unfinished_and_as_the_longest_waits() {
    let workload = workload(
        "- {name: x, queue: a, count: 5, runs: 1m, executors: 3}\n- {name: y, queue: b, count: 3, runs: 1m}",
    );
    let runs = vec![run(TWO_QUEUES, &workload), run("queues: [{name: a}, {name: renamed}]", &workload)];
    let all = row(&runs[1], "root");
    assert_eq!((all.jobs, all.unfinished), (8, 3));
    assert_eq!((all.wait_seconds.unwrap().p95, all.delay_seconds.unwrap().p95), (None, None));
    let text = Comparison::new("w", &workload, runs).text();
    let line = |start: &str| text.lines().find(|line| line.starts_with(start)).unwrap();
    assert!(line("all ").contains("-> never") && line("all ").ends_with("0 -> 3"), "{text}");
    assert!(line("(no queue)").ends_with("- -> 3"), "{text}");
}

#[test]
fn nodes_for_one_partition_keep_those_of_the_others() {
    let mut workload = workload("- {name: j, runs: 1m}");
    for text in ["gpu:count=4,cpu=8,memory=8Gi", "count=2,cpu=8,memory=8Gi"] {
        workload.replace_nodes(&[NodeGroup::parse(text).unwrap()]);
    }
    let groups: Vec<_> = workload.nodes.iter().map(|group| (group.partition.as_str(), group.count)).collect();
    assert_eq!(groups, [("gpu", 4), ("default", 2)]);
}

fn search(text: &str, mut workload: Workload, max_delay: i64) -> Comparison {
    workload.replace_nodes(&[NodeGroup::parse("count=auto,cpu=8,memory=64Gi").unwrap()]);
    let figures = fewest_nodes(&NamedPolicy::new("p", policy(text)), &workload, 0, max_delay, &|_| {});
    Comparison::new("w", &workload, vec![figures.unwrap()])
}

#[test]
fn the_search_finds_the_count_that_trying_each_one_finds() {
    let jobs = "- {name: x, queue: a, count: 20, every: 2m, runs: 6m, executors: 6, vary: 70%}";
    let capped = "queues: [{name: a, capacity: 25%, maxCapacity: 25%}, {name: b}]";
    for (text, limit) in [(TWO_QUEUES, 0), (TWO_QUEUES, 300), (TWO_QUEUES, 36_000), (capped, 120)] {
        let suffices = |count: &u32| {
            let mut workload = workload(jobs);
            workload.nodes[0].count = *count;
            let figures = run(text, &workload);
            let all = row(&figures, "root");
            all.unfinished == 0 && all.delay_seconds.unwrap().p95.is_some_and(|delay| delay <= limit)
        };
        let (found, fewest) = (search(text, workload(jobs), limit), (1..).find(suffices).unwrap());
        assert_eq!(found.nodes_needed, Some(fewest), "{text} {limit}");
        assert!(found.text().contains(&format!("Nodes needed under p: {fewest},")));
        let page = found.html().unwrap();
        assert!(page.contains("delay against nodes") && !page.contains("NaN") && !page.contains("inf,"));
    }
}

#[test]
fn the_search_leaves_no_job_stuck_and_says_when_nodes_cannot_help() {
    // The wide job is one in a hundred, so no percentile would miss it.
    let jobs = "- {name: x, queue: a, count: 99, every: 1m, runs: 10s}\n\
                - {name: wide, queue: a, runs: 10s, executors: 30, minExecutors: all}";
    assert_eq!(search(TWO_QUEUES, workload(jobs), 600).nodes_needed, Some(4));
    let hopeless = search("queues: [{name: b}]", workload(jobs), 600);
    assert_eq!(hopeless.nodes_needed, None);
    assert!(hopeless.text().contains("no count of nodes") && hopeless.text().contains("does not exist"));
}

#[test]
fn nodes_cost_what_the_policys_prices_say() {
    let jobs = "- {name: j, queue: a, runs: 2h, executors: 20}";
    let found = search(&format!("prices: {{coreHour: 0.5, gibHour: 0.25}}\n{TWO_QUEUES}"), workload(jobs), 0);
    // Three nodes of 8 cores and 64 GiB, for two hours.
    assert_eq!((found.runs[0].node_hours, found.runs[0].cost), (6.0, Some(120.0)));
    assert!(found.text().contains("120.00") && found.html().unwrap().contains("Cost against nodes"));
    assert!(search(TWO_QUEUES, workload(jobs), 0).html().unwrap().contains("Cost in node-hours"));
}

#[test]
fn a_trace_from_yarn_gives_the_limit_for_the_search() {
    // Six jobs of 8 cores came at once and ran for 100 s. YARN had room for two at a time.
    let app = |number: i64| {
        let (started, waited) = (1_700_000_000_000, number / 2 * 100_000);
        json!({"user": "ann", "name": "j", "queue": "a", "state": "FINISHED", "startedTime": started,
            "launchTime": started + waited, "elapsedTime": waited + 100_000, "unmanagedApplication": true,
            "vcoreSeconds": 800, "memorySeconds": 800 * 1024})
    };
    let trace = read(&json!({"apps": {"app": Vec::from_iter((0..6).map(app))}}).to_string()).unwrap();
    assert_eq!(yarns_delay(&trace, "default"), Some(200));
    assert_eq!(search(TWO_QUEUES, trace, 200).nodes_needed, Some(2));
    assert_eq!(yarns_delay(&workload("- {name: j, runs: 1m}"), "default"), None);
}

#[test]
fn percentiles_are_by_nearest_rank() {
    let figures =
        run("maxRunningApps: 1\nqueues: [{name: default}]", &workload("- {name: j, count: 40, runs: 10s}"));
    let wait = row(&figures, "root").wait_seconds.unwrap();
    assert_eq!([wait.median, wait.p95, wait.max], [190, 370, 390].map(Some));
}

#[test]
fn skipping_idle_seconds_changes_nothing() {
    let mut workload = workload(
        "- {name: x, queue: a, users: [u, v], count: 25, every: 40s, runs: 70s, executors: 5, vary: 90%}\n\
         - {name: y, queue: b, count: 15, every: 70s, runs: 50s, executors: 2, executor: {cpu: 2}, vary: 90%}\n\
         - {name: z, count: 6, every: 3m, runs: 1m, executors: 3, users: [u, v, w], clientMode: true}",
    );
    workload.timing = Timing::USUAL;
    for keys in [
        "",
        "maxLifetime: 3m\nstartTimeout: 20s\npreemption: {drivers: lastResort}",
        "userLimitFactor: 1\npreemption: {mode: observe}",
    ] {
        let text = format!(
            "{keys}\nplacement: [{{queue: $requested}}, {{queue: c.$user, create: true}}]\n\
             queues: [{{name: a}}, {{name: b}}, {{name: c, childTemplate: {{}}}}]"
        );
        let skipping = run(&text, &workload);
        let mut world = Simulation::new(&NamedPolicy::new("p", policy(&text)), &workload, &workload.nodes);
        (0..=skipping.seconds).for_each(|second| world.step(second).unwrap());
        assert_eq!(world.into_figures("p"), skipping, "{keys}");
        assert!(skipping.jobs.iter().all(|job| matches!(job.fate, Fate::Finished | Fate::Killed)));
    }
}

#[test]
fn the_example_is_the_same_each_time_and_shows_what_lending_gains() {
    let play_all = || {
        let workload = Workload { timing: Timing::USUAL, ..read(EXAMPLE_WORKLOAD).unwrap() };
        EXAMPLE_POLICIES.map(|(name, text)| {
            play(&NamedPolicy::new(name, Policy::parse(text).unwrap()), &workload, &workload.nodes, &|_| {})
                .unwrap()
        })
    };
    let [fixed, elastic] = play_all();
    let (before, after) = (row(&fixed, "root"), row(&elastic, "root"));
    assert_eq!((before.unfinished, after.unfinished, before.preemptions), (0, 0, 0));
    let wait = |all: &QueueFigures| all.wait_seconds.unwrap().p95.unwrap();
    assert!(after.preemptions > 0 && wait(after) * 2 < wait(before));
    assert!(play_all() == [fixed, elastic]);
}

#[test]
fn every_job_that_does_not_finish_has_its_reason() {
    let workload = workload(
        "- {name: lost, queue: nowhere, runs: 1m}\n\
         - {name: barred, queue: b, runs: 1m}\n\
         - {name: heavy, queue: a, runs: 1m, executor: {memory: 50Gi}}\n\
         - {name: wide, queue: a, runs: 1m, executor: {cpu: 9}}\n\
         - {name: alone, queue: a, runs: 1m, executor: {cpu: 9}, clientMode: true}\n\
         - {name: slow, queue: b, groups: [ops], runs: 1h}",
    );
    let figures = run(
        "resources: {executor: {max: {memory: 32Gi}}}\n\
         queues: [{name: a}, {name: b, maxLifetime: 10m, acl: {submit: {groups: [ops]}}}]",
        &workload,
    );
    let expected = [
        (Fate::Refused, "does not exist"),
        (Fate::Refused, "acl.submit"),
        (Fate::Refused, "resources.executor.max"),
        (Fate::Stuck, "no usable node"),
        (Fate::Stuck, "no usable node"),
        (Fate::Killed, "maxLifetime"),
    ];
    for (job, (fate, words)) in figures.jobs.iter().zip(expected) {
        assert!(job.fate == fate && job.cause.as_ref().unwrap().contains(words), "{job:?}");
    }
    assert_eq!((figures.seconds, figures.notes.len(), row(&figures, "root").unfinished), (600, 6, 6));
}

#[test]
fn partitions_have_their_own_rows_and_an_autoscaled_one_needs_no_nodes() {
    let mut workload = workload(
        "- {name: train, partition: gpu, count: 2, runs: 10s, executors: 2, executor: {nvidia.com/gpu: 1}}\n\
         - {name: burst, partition: spot, runs: 20s, executors: 3}",
    );
    workload.nodes.push(NodeGroup::parse("gpu:count=1,cpu=8,memory=32Gi,nvidia.com/gpu=2").unwrap());
    let figures = run(
        "nodes: {include: [real-*]}\nqueues: [{name: default}]\npartitions:\n  gpu: {nodeSelector: {pool: gpu}}\n  \
         spot: {nodeSelector: {pool: spot}, scalesTo: {cpu: 8, memory: 64Gi}}",
        &workload,
    );
    let [gpu, spot] = ["gpu", "spot"].map(|partition| figures.queue(partition, "root").unwrap());
    assert_eq!((gpu.resource.as_str(), gpu.wait_seconds.unwrap().max), ("nvidia.com/gpu", Some(10)));
    assert_eq!((spot.wait_seconds.unwrap().max, spot.unfinished), (Some(90), 0));
}

#[test]
fn sparkyards_own_history_plays_as_it_happened() {
    let text =
        "preemption: {mode: disabled}\nqueues: [{name: a, acl: {submit: {groups: [ops]}}}, {name: default}]";
    let mut live = cluster::World::new(text, &[8]);
    live.submit(cluster::job("first", "a", 3).each("cpu=2 memory=4Gi").with(|spec| spec.work = 90));
    live.run(10);
    live.submit(
        cluster::job("second", "default", 2).each("cpu=3 memory=1Gi").client().with(|spec| spec.work = 40),
    );
    live.run(90);
    let mut workload =
        read(&json!({"items": report::app_views(&live.allocator, live.now)}).to_string()).unwrap();
    workload.nodes.push(NodeGroup::parse("count=1,cpu=8,memory=32Gi").unwrap());
    let times = |figures: &Figures| -> Vec<_> {
        figures.jobs.iter().map(|job| (job.submitted, job.started, job.ended)).collect()
    };
    assert_eq!((live.app("second").wait_seconds, live.app("second").run_seconds), (20, 20));
    assert_eq!(times(&run(text, &workload)), [(0, Some(0), Some(30)), (10, Some(30), Some(50))]);

    let merged = run("queues: [{name: default}]", &workload);
    assert_eq!(row(&merged, "root.default").jobs, 2);
    assert_eq!(merged.notes, ["Jobs whose queue it lacks, left to its placement rules: 1."]);
}

#[test]
fn yarns_totals_become_a_driver_and_executors() {
    let app = |name: &str, state: &str, started: i64, seconds: [i64; 2]| {
        json!({"id": "application_1_1", "user": "ann", "name": name, "queue": "etl", "state": state, "priority": 0,
            "startedTime": started, "launchTime": started + 20_000, "finishedTime": 0, "elapsedTime": 120_000,
            "vcoreSeconds": seconds[0], "memorySeconds": seconds[1], "unmanagedApplication": false,
            "appNodeLabelExpression": "<Not set>", "allocatedMB": -1})
    };
    let apps = [
        app("waits", "ACCEPTED", 1_700_000_900_000, [0, 0]),
        app("master only", "RUNNING", 1_700_000_060_000, [100, 102_400]),
        // As under Hadoop's default calculator, each container has one core: 2 GiB, and 3 of 16 GiB.
        app("large", "FINISHED", 1_700_000_000_000, [400, 100 * 50 * 1024]),
    ];
    let Workload { jobs, notes, .. } = read(&json!({"apps": {"app": apps}}).to_string()).unwrap();
    let seen: Vec<_> =
        jobs.iter().map(|job| (&*job.name, job.at, job.executors, job.work, job.partition.clone())).collect();
    assert_eq!(seen, [("large", 0, 3, 300, None), ("master only", 60, 0, 100, None)]);
    assert_eq!(jobs[0].driver, Some(resources("cpu=1 memory=2Gi pods=1")));
    assert_eq!(jobs[0].executor, resources("cpu=1 memory=16Gi pods=1"));
    assert!(notes[1].contains("never ran: 1 of 3") && notes[2].contains("so far: 1 of 3"), "{notes:?}");
}

#[test]
fn a_bad_file_is_refused_with_the_place_and_the_remedy() {
    let job = |keys: &str| format!("version: 1\njobs:\n- {{name: j, runs: 1m}}\n- {{name: k, {keys}}}");
    for (text, words) in [
        (String::new(), "it is empty"),
        ("version: 2\njobs: []".to_owned(), "line 1, column 10: this version is not known"),
        (job("runs: 1m, excutors: 2"), "did you mean \"executors\"?"),
        (job("runs: 600"), "line 4, column 19: \"600\" is not a duration"),
        (job("runs: 1m, executor: {memory: 4G}"), "write 4Gi"),
        (job("runs: 1m, every: 1m"), "line 4, column 3: `every` needs a `count`"),
        (job("runs: 1m, count: 4000000000"), "more than 1000000 jobs"),
        (job("runs: 1m, count: 2000, executors: 100000"), "more than 100000000 pods"),
        (job("runs: 1m, count: 5000, every: 1d"), "more than 10 years"),
        ("<?xml version=\"1.0\"?><apps/>".to_owned(), "Accept: application/json"),
        (r#"{"apps": null}"#.to_owned(), "none of its 0 applications has run"),
        (r#"{"apps": {}}"#.to_owned(), "none of its 0 applications has run"),
        (r#"{"apps": {"app": [{"user": "a""#.to_owned(), "cut off"),
        (r#"{"items": [{"kind": "Pod"}]}"#.to_owned(), "sparkyard apps --state all -o json"),
        (r#"{"RemoteException": {}}"#.to_owned(), "this JSON has no `items`"),
    ] {
        let error = read(&text).unwrap_err().to_string();
        assert!(error.contains(words), "{text}: {error}");
    }
}

#[test]
fn names_stay_text_in_the_report_and_on_the_terminal() {
    let workload = workload(
        "- {name: \"<script>\\e[2J\", queue: \"</li><img>\", runs: 1m}\n- {name: j, queue: a, runs: 1m}",
    );
    let mut figures = run(TWO_QUEUES, &workload);
    figures.policy = "\"><b>".to_owned();
    let comparison = Comparison::new("<i>.yaml", &workload, vec![figures]);
    let page = comparison.html().unwrap();
    assert!(
        ["<script", "<img", "<b>", "<i>", "http:", "https:", "NaN"].iter().all(|bad| !page.contains(bad))
    );
    assert!(page.contains("&#60;script&#62;") && page.contains("<polyline"));
    assert!(!comparison.text().contains('\u{1b}'));
}
