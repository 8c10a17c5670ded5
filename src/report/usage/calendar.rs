//! Days and months in UTC, written as `2026-12-25` and `2026-12`.

use crate::allocator::{Name, Time};

const DAY: i64 = 86_400_000;

pub fn day_of(time: Time) -> Name {
    time.to_string().chars().take(10).collect::<String>().into()
}

/// The month of a day, or a month itself.
pub fn month_in(period: &str) -> &str {
    period.get(..7).unwrap_or(period)
}

pub fn month_of(time: Time) -> Name {
    month_in(&day_of(time)).into()
}

fn number(period: &str, digits: std::ops::Range<usize>) -> usize {
    period.get(digits).and_then(|text| text.parse().ok()).unwrap_or(0)
}

/// From 1 to 31.
pub fn day_in_month(day: &str) -> usize {
    number(day, 8..10)
}

/// A number that rises by one from each month to the next.
pub fn month_number(period: &str) -> usize {
    number(period, 0..4) * 12 + number(period, 5..7)
}

pub fn start_of_month(time: Time) -> Time {
    Time::from_millis((time.millis().div_euclid(DAY) + 1 - day_in_month(&day_of(time)) as i64) * DAY)
}

/// Cuts a span at each midnight. All of it before `first_day`, a midnight, goes to that day.
pub fn days(mut from: Time, to: Time, first_day: Time) -> impl Iterator<Item = (Name, Time, Time)> {
    std::iter::from_fn(move || {
        let (start, day) = (from, from.max(first_day));
        from = to.min(Time::from_millis((day.millis().div_euclid(DAY) + 1).saturating_mul(DAY)));
        (start < from).then(|| (day_of(day), start, from))
    })
}
