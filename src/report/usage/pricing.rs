//! Turns charges into rows: cuts them into days, tells borrowed from guaranteed, and prices them.

use std::collections::BTreeMap;

use super::calendar::days;
use super::figures::{Amounts, Figures};
use super::reading::Guarantees;
use super::rows::Key;
use super::unbilled::Charge;
use crate::allocator::Time;
use crate::policy::Prices;

/// A charge, and the part of its time that falls on one day.
type Piece<'a> = (&'a Charge, Time, Time);

/// What was used before `first_day` goes to that day, since the months before it are closed.
/// `add` may be given a key more than once.
pub fn price(
    charges: &[Charge],
    first_day: Time,
    prices: &Prices,
    guarantees: &Guarantees,
    mut add: impl FnMut(Key, Figures),
) {
    // Observed jobs take nothing from their queue, so they are compared with its guarantee by themselves.
    let mut queues = BTreeMap::<_, Vec<Piece>>::new();
    for charge in charges {
        let queue = (charge.key.queue.clone(), charge.key.partition.clone(), charge.is_observed);
        for (day, from, to) in days(charge.from, charge.to, first_day) {
            queues.entry((day, queue.clone())).or_default().push((charge, from, to));
        }
    }
    for ((day, queue), pieces) in queues {
        let share = borrowed_share(&pieces, guarantees.get(&queue).copied().unwrap_or_default());
        for (Charge { key, rate, is_estimate, .. }, from, to) in pieces {
            let price = prices.of(&key.partition, key.spot);
            let used = rate.times(to.since(from).as_secs_f64()).priced(price);
            let borrowed = used.zip(share, |used, share| used * share).priced(price);
            let estimated = if *is_estimate { used } else { Amounts::default() };
            add(Key { period: day.clone(), ..key.clone() }, Figures { runs: 0, used, borrowed, estimated });
        }
    }
}

/// For each resource, which part of a queue's use was above its guarantee at the time.
fn borrowed_share(pieces: &[Piece], guarantee: Amounts) -> Amounts {
    let mut changes = BTreeMap::<Time, Amounts>::new();
    for (Charge { rate, .. }, from, to) in pieces {
        *changes.entry(*from).or_default() += *rate;
        *changes.entry(*to).or_default() += rate.times(-1.0);
    }
    let [mut rate, mut used, mut borrowed] = [Amounts::default(); 3];
    for ((from, change), to) in changes.iter().zip(changes.keys().skip(1)) {
        let seconds = to.since(*from).as_secs_f64();
        rate += *change;
        used += rate.times(seconds);
        borrowed += rate.minus(guarantee).times(seconds);
    }
    borrowed.zip(used, |borrowed, used| if used > 0.0 { (borrowed / used).min(1.0) } else { 0.0 })
}
