//! How long a run may take, as a smooth distribution around the lengths of earlier ones.

/// How much the logarithms of a job's run times are taken to scatter before its runs show it.
const USUAL_SCATTER: f64 = 0.2;
/// The share of runs that are nothing like the earlier ones, and how widely they scatter.
const SURPRISES: f64 = 0.04;
const WIDE: f64 = 0.6;
/// The logarithm of the most seconds that a run is taken to have left, which is about nine months.
const LONGEST: f64 = 17.0;

/// A mix of log-logistic distributions: a narrow one around each earlier length, and one wide one.
pub(super) struct Lengths {
    logarithms: Vec<f64>,
    width: f64,
    middle: f64,
}

/// The lower of the two middle values; 0 if there are none.
pub(super) fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len().saturating_sub(1) / 2).copied().unwrap_or_default()
}

impl Lengths {
    pub fn like(seconds: impl Iterator<Item = f64>) -> Self {
        let logarithms: Vec<_> = seconds.map(|seconds| seconds.max(1.0).ln()).collect();
        let (middle, count) = (median(logarithms.iter().copied()), logarithms.len().max(1) as f64);
        // The median deviation, scaled to a standard one, is not thrown by one odd run.
        let seen = 1.48 * median(logarithms.iter().map(|one| (one - middle).abs()));
        let scatter = ((seen * seen * (count - 1.0) + USUAL_SCATTER * USUAL_SCATTER) / count).sqrt();
        Self { logarithms, width: 0.45 * scatter * count.powf(-0.2), middle }
    }

    /// For a run of which nothing is known but a rough scale.
    pub fn roughly(seconds: f64) -> Self {
        Self { logarithms: Vec::new(), width: WIDE, middle: seconds.max(1.0).ln() }
    }

    /// Proportional to the share of runs that take longer than this.
    fn longer_than(&self, seconds: f64) -> f64 {
        let own = seconds.max(0.001).ln();
        let beyond = |centre: f64, width: f64| 1.0 / (1.0 + ((own - centre) / width).exp());
        let usual: f64 = self.logarithms.iter().map(|centre| beyond(*centre, self.width)).sum();
        usual / self.logarithms.len().max(1) as f64 + SURPRISES * beyond(self.middle, WIDE)
    }

    /// The seconds within which this `share` of the runs end that have `done` so many already.
    pub fn left(&self, done: f64, share: f64) -> f64 {
        let (target, mut low, mut high) = (self.longer_than(done) * (1.0 - share), 0.0, LONGEST);
        for _ in 0..14 {
            let between = f64::midpoint(low, high);
            *(if self.longer_than(done + between.exp()) > target { &mut low } else { &mut high }) = between;
        }
        f64::midpoint(low, high).exp()
    }
}
