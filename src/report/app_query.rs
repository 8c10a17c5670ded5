//! Searching, sorting and paging of applications, by the parameters of `/api/v1/apps`.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strum::{VariantArray, VariantNames};

use super::app_view::{AppState, AppView};
use super::filter::Filter;
use crate::policy::text::quoted;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct AppParameters {
    search: String,
    state: String,
    queue: String,
    user: String,
    waiting: bool,
    sort: String,
    offset: usize,
    limit: Option<usize>,
}

#[derive(Clone, Copy, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "camelCase")]
enum SortKey {
    Name,
    User,
    Queue,
    State,
    Priority,
    Submitted,
    WaitSeconds,
    RunSeconds,
    Cpu,
    Memory,
    CoreSeconds,
}

impl SortKey {
    fn compare(self, a: &AppView, b: &AppView) -> Ordering {
        match self {
            Self::Name => {
                a.display_name.as_ref().unwrap_or(&a.name).cmp(b.display_name.as_ref().unwrap_or(&b.name))
            }
            Self::User => a.user.cmp(&b.user),
            Self::Queue => a.queue.cmp(&b.queue),
            Self::State => a.state.cmp(&b.state),
            Self::Priority => a.priority.cmp(&b.priority),
            Self::Submitted => a.submitted.cmp(&b.submitted),
            Self::WaitSeconds => a.wait_seconds.cmp(&b.wait_seconds),
            Self::RunSeconds => a.run_seconds.cmp(&b.run_seconds),
            Self::Cpu => a.used.cpu().cmp(&b.used.cpu()),
            Self::Memory => a.used.memory().cmp(&b.used.memory()),
            Self::CoreSeconds => a.spent.core_seconds.cmp(&b.spent.core_seconds),
        }
    }
}

pub struct AppQuery {
    filter: Filter,
    states: Vec<AppState>,
    only_waiting: bool,
    /// The key, and whether the order is descending.
    sort: Option<(SortKey, bool)>,
    offset: usize,
    limit: usize,
}

#[derive(Serialize)]
pub struct AppPage {
    items: Vec<Arc<AppView>>,
    /// The number of matches, before `offset` and `limit` apply.
    total: usize,
    /// The number of matches in each state, and of those that wait, before the filters `state` and
    /// `waiting` apply.
    counts: BTreeMap<&'static str, usize>,
}

impl AppQuery {
    /// The error says which word is wrong.
    pub fn new(asked: AppParameters) -> Result<Self, String> {
        let unknown = |what: &str, value: &str, known: &[&str]| {
            format!("{what} {} is not known; use one of {}", quoted(value), known.join(", "))
        };
        let known_states: Vec<&str> = AppState::VARIANTS.iter().map(Into::into).collect();
        let state = |name| AppState::from_str(name).map_err(|_| unknown("state", name, &known_states));
        let key = asked.sort.strip_prefix('-').unwrap_or(&asked.sort);
        let sort = (!asked.sort.is_empty()).then(|| SortKey::from_str(key));
        let sort = sort.transpose().map_err(|_| unknown("sort", key, SortKey::VARIANTS))?;
        let states = asked.state.split(',').map(str::trim).filter(|name| !name.is_empty());
        let at_most_one =
            |text: String| Some(text.trim().to_owned()).filter(|text| !text.is_empty()).into_iter().collect();
        Ok(Self {
            states: states.map(state).collect::<Result<_, _>>()?,
            only_waiting: asked.waiting,
            sort: sort.map(|key| (key, asked.sort.starts_with('-'))),
            offset: asked.offset,
            limit: asked.limit.unwrap_or(usize::MAX),
            filter: Filter {
                queues: at_most_one(asked.queue),
                typed_user: asked.user,
                search: asked.search,
                ..Filter::default()
            },
        })
    }

    pub fn page<'a>(&self, apps: impl Iterator<Item = &'a Arc<AppView>>) -> AppPage {
        let (mut picked, mut counts) = (Vec::new(), BTreeMap::new());
        for app in apps.filter(|app| self.filter.admits(app)) {
            *counts.entry(app.state.into()).or_default() += 1;
            *counts.entry("waiting").or_default() += usize::from(app.wait.is_some());
            if (self.states.is_empty() || self.states.contains(&app.state))
                && (!self.only_waiting || app.wait.is_some())
            {
                picked.push(app);
            }
        }
        if let Some((key, is_descending)) = self.sort {
            picked.sort_by(|a, b| if is_descending { key.compare(b, a) } else { key.compare(a, b) });
        }
        let total = picked.len();
        AppPage {
            items: picked.into_iter().skip(self.offset).take(self.limit).cloned().collect(),
            total,
            counts,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page(query: &str) -> Result<AppPage, String> {
        let app = |(name, state, run_seconds): (&str, _, _)| {
            Arc::new(AppView { name: name.into(), state, run_seconds, ..AppView::default() })
        };
        let apps =
            [("b-etl", AppState::Running, 9), ("c", AppState::Failed, 10), ("a-ETL", AppState::Failed, 2)];
        let asked = serde_urlencoded::from_str(query).unwrap();
        Ok(AppQuery::new(asked)?.page(apps.map(app).iter()))
    }

    #[test]
    fn filters_come_before_sorting_and_sorting_before_paging() {
        let names =
            |query| page(query).unwrap().items.iter().map(|app| &*app.name).collect::<Vec<_>>().join(" ");
        assert_eq!(names(""), "b-etl c a-ETL");
        assert_eq!(names("sort=-runSeconds&offset=1&limit=1"), "b-etl");
        assert_eq!(names("search=etl&sort=name"), "a-ETL b-etl");
        assert_eq!(names("offset=18446744073709551615"), "");
        let failed = page("state=failed,KILLED&limit=0").unwrap();
        assert_eq!((failed.total, failed.counts["FAILED"], failed.counts["RUNNING"]), (2, 2, 1));
    }

    #[test]
    fn a_job_is_found_by_the_names_that_people_know() {
        let finds = |user: &str, typed: &str, search: &str| {
            let display_name = Some("Daily_Sales Report".into());
            let app =
                AppView { user: user.into(), queue: "root.a".into(), display_name, ..AppView::default() };
            let (user, search, queue) = (typed.to_owned(), search.to_owned(), "a ".to_owned());
            let query = AppQuery::new(AppParameters { user, search, queue, ..AppParameters::default() });
            query.unwrap().page([Arc::new(app)].iter()).total == 1
        };
        let account = "system:serviceaccount:etl:alice";
        for typed in [account, "alice", " Alice ", "etl:alice", "…:etl:alice", " "] {
            assert!(finds(account, typed, "sales rep "), "{typed}");
        }
        assert!(finds("oidc:alice@example.com", "alice", "") && finds("https://id.io#alice", "alice", ""));
        assert!(!finds("malice", "alice", "") && !finds(account, "etl", "") && !finds(account, "", "weekly"));
    }

    #[test]
    fn a_wrong_word_is_answered_with_the_right_ones() {
        assert!(page("state=done").err().unwrap().contains("use one of SUBMITTED, ACCEPTED"));
        assert!(page("sort=-size").err().unwrap().contains("\"size\" is not known; use one of name, user"));
    }
}
