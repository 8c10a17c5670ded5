//! Divides an amount by weights, within a floor and a ceiling for each taker.

#[derive(Debug, Clone, Copy)]
pub struct Taker {
    pub weight: f64,
    pub floor: f64,
    /// The floor counts where it is higher.
    pub ceiling: f64,
}

/// Each taker gets its weight times a rate, raised to its floor and cut to its ceiling. The rate is the
/// highest at which `whole` suffices. Floors that add up to more than `whole` shrink in proportion.
pub fn divide_fairly(whole: f64, takers: &[Taker]) -> Vec<f64> {
    let floors: f64 = takers.iter().map(|taker| taker.floor).sum();
    if floors > whole {
        return takers.iter().map(|taker| whole.max(0.0) * taker.floor / floors).collect();
    }
    // At each of these rates a taker starts or stops to grow.
    let growing = takers.iter().filter(|taker| taker.weight > 0.0 && taker.ceiling > taker.floor);
    let mut turns: Vec<_> = growing
        .flat_map(|Taker { weight, floor, ceiling }| [(floor / weight, *weight), (ceiling / weight, -weight)])
        .collect();
    turns.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (mut rate, mut left, mut weights) = (0.0, whole - floors, 0.0);
    for (next, change) in turns {
        if weights > 0.0 && (next - rate) * weights >= left {
            rate += left / weights;
            break;
        }
        (rate, left, weights) = (next, left - (next - rate) * weights, weights + change);
    }
    takers.iter().map(|taker| (taker.weight * rate).min(taker.ceiling).max(taker.floor)).collect()
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(512))]

        #[test]
        fn all_is_given_out_and_nobody_grows_past_one_with_a_better_claim(
            whole in 0..200_u32,
            takers in vec((0..5_u32, 0..30_u32, 0..100_u32), 1..6),
        ) {
            let taker = |&(weight, floor, more): &(u32, u32, u32)| {
                Taker { weight: f64::from(weight) / 10.0, floor: floor.into(), ceiling: (floor + more).into() }
            };
            let (whole, takers) = (f64::from(whole), takers.iter().map(taker).collect::<Vec<_>>());
            let shares = divide_fairly(whole, &takers);
            let wanted: f64 = takers.iter().map(|it| if it.weight > 0.0 { it.ceiling } else { it.floor }).sum();
            prop_assert!((shares.iter().sum::<f64>() - whole.min(wanted)).abs() < 1e-6, "{shares:?}");
            for (grown, share) in takers.iter().zip(&shares).filter(|(it, share)| **share > it.floor + 1e-6) {
                for (other, less) in takers.iter().zip(&shares).filter(|(it, share)| **share < it.ceiling - 1e-6) {
                    prop_assert!(share * other.weight <= less * grown.weight + 1e-6, "{shares:?}");
                }
            }
        }
    }
}
