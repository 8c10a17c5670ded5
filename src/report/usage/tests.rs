use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::*;
use crate::allocator::{LeftQueue, Time};
use crate::policy::{Policy, Prices};
use crate::report::stored::{pack, unpack};
use crate::report::{History, Status};
use crate::testing::{recorded, resources};

/// The start of February 2027.
const MIDNIGHT: i64 = 1_801_440_000;
const DAY: i64 = 86_400;

fn at(seconds: i64) -> Time {
    Time::from_millis((MIDNIGHT + seconds) * 1000)
}

fn prices(text: &str) -> Prices {
    Policy::parse(&format!("{{version: 1, queues: [{{name: a}}], prices: {text}}}")).unwrap().prices
}

fn line(run: &str, queue: &str, cores: u32) -> Line {
    let key =
        Key { queue: queue.into(), user: "alice".into(), partition: "default".into(), ..Key::default() };
    Line {
        run: run.into(),
        key,
        size: resources(&format!("cpu={cores} memory={cores}Gi")),
        ..Line::default()
    }
}

fn pod(line: Line, from: i64, end: End) -> Stretch {
    let (line, from) = (Arc::new(line), at(from));
    Stretch { line, bound: from, from, end, has_started: true, fingerprint: 0, number: 1 }
}

/// The ConfigMaps, in which everything is packed and unpacked as it is for real.
struct Store {
    journal: Journal,
    pages: BTreeMap<usize, Page>,
    history: History,
    prices: Prices,
}

impl Store {
    fn new(seconds: i64) -> Self {
        let (pages, history, prices) = Default::default();
        Self { journal: Journal::first(&Status::default(), &history, at(seconds)), pages, history, prices }
    }

    /// A reading by a replica that has just taken over. Every queue is guaranteed 2 cores.
    fn bill(&mut self, seconds: i64, stretches: Vec<Stretch>) {
        let guarantee =
            Amounts { core_seconds: 2.0, memory_mib_seconds: f64::INFINITY, ..Amounts::default() };
        let guarantees = [(("a".into(), "default".into(), false), guarantee)].into();
        let (prices, earlier) = (self.prices.clone(), Vec::new());
        assert!(self.journal.add(&Reading {
            at: at(seconds),
            stretches: stretches.into_iter().map(Arc::new).collect(),
            earlier,
            perhaps_billed: 1,
            prices,
            guarantees
        }));
        self.journal = unpack(&pack(&self.journal, Journal::shortened).unwrap()).unwrap();
        for (batch, slot) in self
            .journal
            .sealed()
            .iter()
            .flat_map(|batch| batch.slots().into_iter().map(move |slot| (batch, slot)))
        {
            let page = self.pages.entry(slot.number()).or_default();
            page.add(batch, &slot);
            assert!(!page.add(batch, &slot));
            *page = unpack(&pack(page, Page::shortened).unwrap()).unwrap();
        }
        self.journal.drop_sealed();
    }

    fn table(&self, by: &[Column]) -> UsageTable {
        let query = UsageQuery { by: by.to_vec(), ..UsageQuery::default() }.checked().unwrap();
        UsageTable::of(query, &self.journal, &self.pages, &self.history)
    }

    /// Each row as its names, its runs and one figure.
    fn rows(&self, by: &[Column], figure: fn(&UsageRow) -> f64) -> Vec<String> {
        let text = |row: &UsageRow| {
            let names: Vec<_> = by.iter().map(|column| row.name(*column)).collect();
            format!("{} {} {} {}", row.month, names.join(" "), row.runs, figure(row))
        };
        self.table(by).items.iter().map(text).collect()
    }
}

const USED: fn(&UsageRow) -> f64 = |row| row.used.core_seconds;

#[test]
fn a_streaming_job_is_billed_to_each_day_and_a_closed_month_stays_as_it_is() {
    let (mut store, stream) = (Store::new(-2 * DAY), || pod(line("stream", "a", 1), -DAY - 100, End::NotYet));
    store.bill(-50, vec![stream()]);
    assert!(!store.table(&[]).items[0].closed);
    store.bill(20, vec![stream()]);
    let days = ["2027-01 2027-01-30 1 100", "2027-01 2027-01-31 0 86400", "2027-02 2027-02-01 0 20"];
    assert_eq!(store.rows(&[Column::Day], USED), days);
    let january = store.table(&[]).items.remove(0);
    assert!(january.closed);

    // An executor from January is adopted in February.
    store.bill(30, vec![stream(), Stretch { number: 2, ..pod(line("stream", "a", 1), -40, End::NotYet) }]);
    assert_eq!(store.table(&[]).items[0], january);
    assert_eq!(store.rows(&[Column::Queue], USED), ["2027-01 a 1 86500", "2027-02 a 0 100"]);
}

#[test]
fn a_move_passes_on_only_the_time_after_it_even_if_the_leader_changes() {
    let mut store = Store::new(0);
    store.bill(100, vec![pod(line("job", "a", 1), 10, End::NotYet)]);
    store.bill(110, vec![pod(moved(&[("a", 104)], "b"), 10, End::At(at(105)))]);
    assert_eq!(store.rows(&[Column::Queue], USED), ["2027-02 a 1 94", "2027-02 b 0 1"]);
}

fn moved(left: &[(&str, i64)], queue: &str) -> Line {
    let left = left.iter().map(|(queue, seconds)| LeftQueue { queue: (*queue).into(), at: at(*seconds) });
    Line { left: left.collect(), ..line("job", queue, 1) }
}

#[test]
fn each_queue_pays_for_its_own_time_though_no_reading_saw_the_job_in_it() {
    let mut store = Store::new(0);
    store.bill(100, vec![pod(moved(&[("a", 30), ("b", 60)], "c"), 10, End::NotYet)]);
    assert_eq!(store.rows(&[Column::Queue], USED), ["2027-02 a 1 20", "2027-02 b 0 30", "2027-02 c 0 40"]);
}

#[test]
fn a_pod_that_the_last_leader_had_not_seen_is_billed_from_its_start() {
    let of_job = |from| pod(line("job", "a", 1), from, End::NotYet);
    let bill_after = |pods: &[i64]| {
        let mut store = Store::new(0);
        store.bill(100, vec![of_job(10), of_job(50)]);
        store.bill(110, pods.iter().copied().map(of_job).collect());
        let row = store.table(&[]).items.remove(0);
        (row.used.core_seconds, row.estimated.core_seconds)
    };
    assert_eq!(bill_after(&[10, 50]), (160.0, 0.0));
    assert_eq!(bill_after(&[10, 50, 90]), (180.0, 0.0));
    // Of two pods from the same second, it is not known which one was missed.
    assert_eq!(bill_after(&[10, 50, 50]), (220.0, 50.0));
    // The missed pod does not stand in for the one that is gone.
    assert_eq!(bill_after(&[10, 90]), (175.0, 5.0));
}

#[test]
fn a_missed_pod_is_not_taken_for_one_of_the_same_second_that_is_gone() {
    let of_job = |fingerprint, end| Stretch { fingerprint, ..pod(line("job", "a", 1), 50, end) };
    let bill_after = |pods| {
        let mut store = Store::new(0);
        store.bill(100, vec![of_job(1, End::NotYet), of_job(2, End::NotYet)]);
        store.bill(110, pods);
        let row = store.table(&[]).items.remove(0);
        (row.used.core_seconds, row.estimated.core_seconds)
    };
    assert_eq!(bill_after(vec![of_job(2, End::NotYet), of_job(1, End::NotYet)]), (120.0, 0.0));
    assert_eq!(bill_after(vec![of_job(1, End::NotYet), of_job(3, End::NotYet)]), (175.0, 55.0));
    assert_eq!(bill_after(vec![of_job(1, End::At(at(104))), of_job(3, End::NotYet)]), (169.0, 55.0));
    // Nor for one whose end is known.
    let all = vec![of_job(1, End::At(at(104))), of_job(2, End::NotYet), of_job(3, End::NotYet)];
    assert_eq!(bill_after(all), (174.0, 50.0));
}

#[test]
fn an_outage_is_covered_by_the_pods_own_times_and_the_rest_is_marked() {
    let driver = |run, end| pod(Line { is_driver: true, ..line(run, run, 1) }, 1, end);
    let with_executor = |run| [driver(run, End::NotYet), pod(line(run, run, 2), 1, End::NotYet)];
    let mut store = Store::new(0);
    store.bill(11, ["finished", "gone", "lives"].into_iter().flat_map(with_executor).collect());
    store.bill(51, [driver("finished", End::At(at(41)))].into_iter().chain(with_executor("lives")).collect());
    assert_eq!(
        store.rows(&[Column::Queue], USED),
        ["2027-02 finished 1 120", "2027-02 gone 1 90", "2027-02 lives 1 150"]
    );
    let estimated: Vec<_> = store.table(&[]).items.iter().map(|row| row.estimated.core_seconds).collect();
    assert_eq!(estimated, [60.0, 60.0, 0.0]);
    assert!(store.table(&[]).notes[0].starts_with("2027-02: Sparkyard was down for 40s"));

    store.bill(10 * DAY, Vec::new());
    assert_eq!(store.table(&[]).items[2].estimated.core_seconds, 3.0 * 3600.0, "a guess is at most an hour");
}

#[test]
fn executors_that_outlive_their_driver_keep_its_tags_under_a_new_leader() {
    let (mut store, mut driver) = (Store::new(0), Line { is_driver: true, ..line("job", "a", 1) });
    driver.key.tags = "nightly".into();
    let executor = || pod(line("job", "a", 2), 1, End::NotYet);
    store.bill(11, vec![pod(driver, 1, End::At(at(6))), executor()]);
    store.bill(21, vec![executor()]);
    assert_eq!(store.rows(&[Column::Tags], USED), ["2027-02 nightly 1 45"]);

    store.bill(1000, vec![pod(Line { is_driver: true, ..line("job", "a", 1) }, 1, End::At(at(6)))]);
    assert_eq!(store.rows(&[Column::Tags], |row| row.estimated.core_seconds), ["2027-02 nightly 1 60"]);
}

#[test]
fn an_old_job_whose_namespace_becomes_observed_is_billed_from_then_on() {
    let mut store = Store::new(1000);
    store.bill(1010, vec![pod(Line { is_observed: true, ..line("job", "a", 1) }, -DAY, End::NotYet)]);
    assert_eq!(store.rows(&[Column::Queue], USED), ["2027-02 a 1 10"]);
}

#[test]
fn a_job_that_never_started_is_no_run() {
    let mut store = Store::new(0);
    store.bill(10, vec![Stretch { has_started: false, ..pod(line("job", "a", 1), 5, End::NotYet) }]);
    assert_eq!(store.rows(&[Column::Queue], USED), ["2027-02 a 0 5"]);
    [20, 30].into_iter().for_each(|now| store.bill(now, vec![pod(line("job", "a", 1), 5, End::NotYet)]));
    assert_eq!(store.rows(&[Column::Queue], USED), ["2027-02 a 1 25"]);
}

#[test]
fn only_use_above_the_guarantee_is_borrowed_and_a_new_price_leaves_the_past_alone() {
    let mut store = Store::new(0);
    store.prices = prices("{coreHour: 4, gibHour: 1, spot: {coreHour: 1}}");
    let steady = || pod(line("job", "a", 1), 1, End::NotYet);
    let mut on_spot = line("burst", "a", 3);
    on_spot.key.spot = true;
    store.bill(3601, vec![steady(), pod(on_spot, 1, End::At(at(1201)))]);
    // The queue had 4 cores for a third of the hour, so a third of its 2 core-hours are borrowed.
    assert_eq!(store.rows(&[Column::Spot], |row| row.used.cost), ["2027-02 no 1 5", "2027-02 yes 1 2"]);
    let all = &store.table(&[]).items[0];
    assert_eq!((all.borrowed.core_seconds, all.borrowed.memory_mib_seconds), (2400.0, 0.0));
    assert_eq!(((all.borrowed.cost * 3000.0).round(), all.within_guarantee.core_seconds), (5000.0, 4800.0));

    store.prices = prices("{coreHour: 100}");
    store.bill(7201, vec![steady()]);
    assert_eq!(
        store.table(&[]).items[0].used.cost,
        12.0,
        "the old price holds until the reading that has the new one"
    );
    store.bill(10_801, vec![steady()]);
    assert_eq!(store.table(&[]).items[0].used.cost, 112.0);
}

#[test]
fn a_month_that_leaves_the_ring_or_loses_its_page_keeps_its_total_and_says_so() {
    let (mut store, pods) = (Store::new(0), || vec![pod(line("job", "a", 1), 1, End::NotYet)]);
    (1..=14).for_each(|month| store.bill(month * 31 * DAY, pods()));
    let table = store.table(&[]);
    let queues: Vec<_> = table.items.iter().map(|row| &*row.queue).collect();
    assert_eq!(queues, [&["(others)"][..], &["a"; 14]].concat());
    assert!(
        table.notes[0].starts_with("2027-02: 672.00 core-hours are only in the row (others)"),
        "{:?}",
        table.notes
    );
    store.pages.clear();
    for by in [Column::Day, Column::User] {
        assert_eq!(
            store.table(&[by]).items.iter().map(USED).sum::<f64>().round(),
            (14 * 31 * DAY - 1) as f64
        );
    }
}

#[test]
fn a_lost_journal_is_made_again_from_the_pages_and_bills_nothing_twice() {
    let (mut store, pods) = (Store::new(0), || vec![pod(line("job", "a", 1), 1, End::NotYet)]);
    [1001, 1011].into_iter().for_each(|now| store.bill(now, pods()));
    store.journal = Journal::from_totals(&[store.pages.values().next().unwrap().clone()]).unwrap();
    store.bill(1021, pods());
    assert_eq!(store.rows(&[Column::Queue], USED), ["2027-02 a 1 1020"]);
}

#[test]
fn what_version_1_stored_is_in_the_bill() {
    let status: Status = serde_json::from_value(recorded("stored/status-1")).unwrap();
    let history = History::new(vec![serde_json::from_value(recorded("stored/history-1")).unwrap()]);
    let mut store = Store { journal: Journal::first(&status, &history, at(0)), history, ..Store::new(0) };
    let rows = ["1970-01 root.a bob 1 40", "2026-12 root.a alice 4 42"];
    assert_eq!(store.rows(&[Column::Queue, Column::User], USED), rows);
    let old = serde_json::json!(store.table(&[]).items[1]);
    let stored = recorded("stored/history-1");
    stored["usage"][0].as_object().unwrap().iter().for_each(|(field, value)| assert_eq!(old[field], *value));

    // The job that ran at the upgrade goes on from where the status left it.
    let big = status.apps.iter().find(|app| app.granted.is_some()).unwrap();
    let mut line = line(&big.run_name(), "root.a", 4);
    line.key.user = big.user.clone();
    let later = (status.at + Duration::from_secs(5)).millis() / 1000 - MIDNIGHT;
    store.bill(later, vec![pod(line, later - 15, End::NotYet)]);
    assert_eq!(store.rows(&[Column::User], USED)[0], "1970-01 bob 1 60");
}

/// A batch with a month's use by each of these keys, in figures that compress as badly as real ones.
fn busy_batch(keys: impl Iterator<Item = Key>) -> Batch {
    let (mut random, mut batch) = (fastrand::Rng::with_seed(1), Batch { until: at(1), ..Batch::default() });
    for key in keys {
        let mut amounts = || {
            let cores = random.f64() * 1e7;
            Amounts {
                core_seconds: cores,
                memory_mib_seconds: cores * 4099.1,
                gpu_seconds: 0.0,
                cost: cores * 1.3e-5,
            }
        };
        let (used, borrowed) = (amounts(), amounts());
        batch
            .rows
            .add(key, figures::Figures { runs: random.u64(..500), used, borrowed, ..Default::default() });
    }
    batch
}

fn stored_page(batch: &Batch, slot: &Slot) -> Page {
    let mut page = Page::default();
    page.add(batch, slot);
    unpack(&pack(&page, Page::shortened).unwrap()).unwrap()
}

#[test]
fn a_month_holds_5000_users_in_three_of_1000_queues_each_and_every_day_of_those_queues() {
    let key = |period: String, queue: usize, user: usize| Key {
        period: period.into(),
        queue: format!("root.division{}.team{queue}", queue % 20).into(),
        user: format!("oidc:firstname.lastname{user}@example.com").into(),
        namespace: format!("spark-team{queue}").into(),
        partition: "default".into(),
        ..Key::default()
    };
    let users = busy_batch((0..15_000).map(|row| key("2027-02-01".into(), row * 7 / 3 % 1000, row / 3)));
    assert_eq!(stored_page(&users, &Slot::of("2027-02", false)[0]).rows.len(), 15_000);
    let days = busy_batch((0..16_000).map(|row| key(format!("2027-03-{}", 16 + row / 1000), row % 1000, 0)));
    assert_eq!(stored_page(&days, &Slot::of("2027-03", true)[1]).rows.len(), 16_000);
}

#[test]
fn rare_tags_are_lumped_first_and_the_total_stays() {
    let key = |run: usize| Key {
        tags: Key::joined([format!("run={run}"), "team=red".to_owned()]),
        ..Key { user: format!("user{}", run % 3).into(), ..Key::all("2027-02-01", "x") }
    };
    let rows = busy_batch((0..100).map(key)).rows;
    let lumped = rows.lumped().unwrap().lumped().unwrap();
    let total =
        |rows: &rows::Rows| rows.iter().map(|(_, figures)| figures.used.core_seconds).sum::<f64>().round();
    assert_eq!((lumped.len(), total(&lumped)), (24 + 3, total(&rows)));
    assert!(lumped.iter().all(|(key, _)| key.tags.ends_with(",team=red") && key.user.starts_with("user")));
}

#[test]
fn names_stay_text_in_a_spreadsheet() {
    let mut store = Store::new(0);
    let of = |user: &str| {
        let mut line = line(user, "a", 1);
        line.key.user = user.into();
        pod(line, 1, End::NotYet)
    };
    store.bill(
        1801,
        ["=SUM(\"A1\"),2", " @x", "108234567890123456789", "1e5", "3-4", "r2d2", "two\nlines"].map(of).into(),
    );
    let csv = store.table(&[Column::User]).csv();
    assert!(csv.starts_with(
        "month,user,closed,runs,coreHours,memoryGibHours,gpuHours,cost,withinGuarantee.coreHours,"
    ));
    let names: Vec<_> =
        csv.lines().skip(1).map(|line| line[8..].split(",false,1,0.5,0.5,0,0,").next().unwrap()).collect();
    let wanted = [
        r#""' @x""#,
        r#""'108234567890123456789""#,
        r#""'1e5""#,
        r#""'3-4""#,
        r#""'=SUM(""A1""),2""#,
        r#""r2d2""#,
        r#""two\u000alines""#,
    ];
    assert_eq!(names, wanted);
}

#[test]
fn a_query_that_cannot_be_answered_says_why() {
    let refusal = |json| serde_json::from_value::<UsageParameters>(json).unwrap().query().unwrap_err();
    assert!(refusal(serde_json::json!({"by": "day,user"})).starts_with("days are kept only by queue"));
    assert!(refusal(serde_json::json!({"by": "day", "tag": "x"})).starts_with("days are kept only by queue"));
    assert!(refusal(serde_json::json!({"by": "team"})).contains("choose from day, queue, user"));
    assert!(refusal(serde_json::json!({"month": "2027-13"})).ends_with("write it as 2026-03"));
}
