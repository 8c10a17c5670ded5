//! Which part of the bill a reader asks for, and how it is grouped.

use serde::{Deserialize, Serialize};

use super::rows::Key;
use crate::allocator::Name;
use crate::policy::text::{quoted, some_of};
use crate::report::filter::Filter;

/// What a row shows in place of a name that it is not grouped by.
const ALL: &str = "*";

#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantNames,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Column {
    Day,
    Queue,
    User,
    Namespace,
    Partition,
    Spot,
    Tags,
}

impl Column {
    pub fn parse(text: &str) -> Result<Self, String> {
        let all = some_of(<Self as strum::VariantNames>::VARIANTS);
        text.trim()
            .parse()
            .map_err(|_| format!("{} is no column of the usage; choose from {all}", quoted(text)))
    }
}

/// Checks that the text is a month.
pub fn month(text: &str) -> Result<String, &'static str> {
    let is_valid = humantime::parse_rfc3339(&format!("{text}-01T00:00:00Z")).is_ok();
    is_valid.then(|| text.to_owned()).ok_or("write it as 2026-03")
}

/// An empty field lets everything through.
#[derive(Debug, Clone, Default)]
pub struct UsageQuery {
    /// A month, or `latest` for the last one that has figures.
    pub month: Option<String>,
    pub by: Vec<Column>,
    /// For queues, users and the namespace.
    pub filter: Filter,
    pub partition: Option<String>,
    pub tag: Option<String>,
}

impl UsageQuery {
    /// Gives `by` its default, and refuses what the bill does not keep.
    pub fn checked(mut self) -> Result<Self, String> {
        if self.by.is_empty() {
            self.by = vec![Column::Queue, Column::User];
        }
        self.by.sort();
        self.by.dedup();
        let has_other_names = self.by.iter().any(|column| *column > Column::Queue)
            || !self.filter.users.is_empty()
            || [&self.filter.namespace, &self.partition, &self.tag].iter().any(|name| name.is_some());
        if self.is_by(Column::Day) && has_other_names {
            return Err("days are kept only by queue; group and filter them by nothing else".to_owned());
        }
        Ok(self)
    }

    pub fn is_by(&self, column: Column) -> bool {
        self.by.contains(&column)
    }

    /// The row that a stored one is added to, if it is wanted.
    pub(super) fn group_of(&self, key: &Key) -> Option<Key> {
        let is = |wanted: &Option<String>, name: &str| wanted.as_ref().is_none_or(|wanted| wanted == name);
        let is_wanted = self.filter.admits_queue(&key.queue)
            && self.filter.admits_user(&key.user)
            && is(&self.filter.namespace, &key.namespace)
            && is(&self.partition, &key.partition)
            && self.tag.as_ref().is_none_or(|tag| key.each_tag().any(|own| own.eq_ignore_ascii_case(tag)));
        let kept = |column, name: &Name| if self.is_by(column) { name.clone() } else { ALL.into() };
        is_wanted.then(|| Key {
            period: key.period.clone(),
            queue: kept(Column::Queue, &key.queue),
            user: kept(Column::User, &key.user),
            namespace: kept(Column::Namespace, &key.namespace),
            partition: kept(Column::Partition, &key.partition),
            spot: key.spot && self.is_by(Column::Spot),
            tags: kept(Column::Tags, &key.tags),
        })
    }
}

/// The parameters of `/api/v1/usage`.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct UsageParameters {
    month: String,
    by: String,
    queue: String,
    user: String,
    namespace: String,
    partition: String,
    tag: String,
    format: String,
}

impl UsageParameters {
    pub fn wants_csv(&self) -> bool {
        self.format == "csv"
    }

    pub fn query(&self) -> Result<UsageQuery, String> {
        let given = |text: &String| Some(text.trim().to_owned()).filter(|text| !text.is_empty());
        if let Some(text) = given(&self.month).filter(|text| text != "latest") {
            month(&text).map_err(|remedy| format!("{} is no month; {remedy}", quoted(&text)))?;
        }
        if !["", "json", "csv"].contains(&&*self.format) {
            return Err(format!("{} is no format; choose json or csv", quoted(&self.format)));
        }
        let (queues, users) = (Vec::from_iter(given(&self.queue)), Vec::from_iter(given(&self.user)));
        let query = UsageQuery {
            month: given(&self.month),
            by: self.by.split_terminator(',').map(Column::parse).collect::<Result<_, _>>()?,
            filter: Filter { queues, users, namespace: given(&self.namespace), ..Filter::default() },
            partition: given(&self.partition),
            tag: given(&self.tag),
        };
        query.checked()
    }
}
