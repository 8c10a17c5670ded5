//! Figures with their spread, as a Markdown table.

use std::fmt;

pub struct Figure {
    name: String,
    /// One for each round.
    samples: Vec<f64>,
    note: String,
}

impl Figure {
    pub fn new(name: impl Into<String>, samples: impl IntoIterator<Item = f64>) -> Self {
        Self { name: name.into(), samples: samples.into_iter().collect(), note: String::new() }
    }

    /// Each round's measure divided by the same round's baseline.
    pub fn ratio(name: impl Into<String>, own: &[f64], baseline: &[f64], unit: &str) -> Self {
        let note = format!("{} against {} {unit}", number(median(own)), number(median(baseline)));
        Self::new(name, own.iter().zip(baseline).map(|(own, baseline)| own / baseline)).noting(note)
    }

    pub fn noting(self, note: String) -> Self {
        Self { note, ..self }
    }
}

/// The smallest value that this share of the values does not exceed.
pub fn percentile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = (share * sorted.len() as f64).ceil() as usize;
    sorted.get(rank.saturating_sub(1)).copied().unwrap_or(f64::NAN)
}

pub fn median(values: &[f64]) -> f64 {
    let from_the_top: Vec<_> = values.iter().map(|value| -value).collect();
    f64::midpoint(percentile(values, 0.5), -percentile(&from_the_top, 0.5))
}

/// About three digits, without trailing zeros.
pub fn number(value: f64) -> String {
    let decimals = [100.0, 10.0, 0.1].into_iter().filter(|bound| value.abs() < *bound).count();
    let text = format!("{value:.decimals$}");
    if decimals == 0 { text } else { text.trim_end_matches('0').trim_end_matches('.').to_owned() }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [least, most] = [0.0, 1.0].map(|share| number(percentile(&self.samples, share)));
        let range = if self.samples.len() > 1 { format!("{least} to {most}") } else { String::new() };
        write!(f, "| {} | {} | {range} | {} |", self.name, number(median(&self.samples)), self.note)
    }
}

pub fn markdown(figures: &[Figure]) -> String {
    let head = "| Measure | Median | Range | Measured values |\n|---|---|---|---|";
    figures.iter().fold(head.to_owned(), |table, figure| format!("{table}\n{figure}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ratio_pairs_its_rounds_and_shows_their_median_and_range() {
        let ratio = Figure::ratio("Rate", &[90.0, 100.0], &[100.0, 200.0], "pods/s");
        assert_eq!(ratio.to_string(), "| Rate | 0.7 | 0.5 to 0.9 | 95 against 150 pods/s |");
        assert_eq!(Figure::new("Once", [2.0]).to_string(), "| Once | 2 |  |  |");
        assert_eq!(Figure::new("Nothing", []).to_string(), "| Nothing | NaN |  |  |");
    }

    #[test]
    fn the_99th_percentile_of_a_hundred_leaves_out_one() {
        let values: Vec<_> = (1..=100).rev().map(f64::from).collect();
        assert_eq!([0.0, 0.99, 1.0].map(|share| percentile(&values, share)), [1.0, 99.0, 100.0]);
    }
}
