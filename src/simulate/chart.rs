//! The geometry of the report's charts. The template draws them.

const LEFT: f64 = 44.0;
const RIGHT: f64 = 504.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = 170.0;
const MOST_TICKS: i64 = 8;

pub(super) struct Tick {
    pub at: String,
    pub label: String,
}

pub(super) struct Polyline {
    pub class: String,
    pub label: String,
    pub points: String,
}

pub(super) struct Chart {
    pub title: String,
    pub across: Vec<Tick>,
    pub up: Vec<Tick>,
    pub figures: Vec<Polyline>,
    /// The value at the right end of the axis.
    end: i64,
    top: f64,
}

/// Values for equal steps of time, of which the last ends early, at `until`.
pub(super) struct Series {
    pub values: Vec<f64>,
    pub step: i64,
    pub until: i64,
}

/// The smallest of 1, 2, 5, 10 and so on of which five steps reach `most`.
fn round_step(most: f64) -> f64 {
    let mut steps = (0..12).flat_map(|power| [1.0, 2.0, 5.0].map(|step| step * 10_f64.powi(power)));
    steps.find(|step| step * 5.0 >= most - 1e-6).unwrap_or(most)
}

impl Chart {
    /// A chart with room for values up to `most`, and no ticks across yet.
    fn empty(title: String, end: i64, most: f64, unit: &str) -> Self {
        let step = round_step(most);
        let count = (most / step - 1e-6).ceil().max(1.0);
        let mut chart =
            Self { title, across: Vec::new(), up: Vec::new(), figures: Vec::new(), end, top: step * count };
        let up = (0..=count as u32).map(|index| f64::from(index) * step);
        chart.up = up
            .map(|value| Tick { at: format!("{:.1}", chart.y(value)), label: format!("{value}{unit}") })
            .collect();
        chart
    }

    /// A chart from no nodes to so many.
    pub fn over_nodes(title: String, nodes: u32, most: f64, unit: &str) -> Self {
        let mut chart = Self::empty(title, nodes.max(1).into(), most, unit);
        let across = (0..=chart.end).step_by(round_step(nodes.into()) as usize);
        chart.across = across
            .map(|count| Tick { at: format!("{:.1}", chart.x(count)), label: count.to_string() })
            .collect();
        chart
    }

    /// A chart of so many seconds.
    pub fn new(title: String, seconds: i64, most: f64, unit: &str) -> Self {
        let mut chart = Self::empty(title, seconds, most, unit);
        let units =
            [(1, "s", &[1, 5, 15][..]), (60, "m", &[1, 2, 5, 15, 30]), (3600, "h", &[1, 2, 4, 6, 12])];
        let usual = units
            .into_iter()
            .flat_map(|(unit, name, counts)| counts.iter().map(move |count| (unit, name, *count)));
        let days = (86_400, "d", seconds / 86_400 / MOST_TICKS + 1);
        let (unit, name, count) =
            usual.into_iter().find(|(unit, _, count)| seconds <= unit * count * MOST_TICKS).unwrap_or(days);
        let across = (0..=seconds / (unit * count)).map(|index| index * count);
        chart.across = across
            .map(|value| Tick {
                at: format!("{:.1}", chart.x(value * unit)),
                label: format!("{value}{name}"),
            })
            .collect();
        chart
    }

    fn x(&self, value: i64) -> f64 {
        LEFT + (RIGHT - LEFT) * value as f64 / self.end as f64
    }

    fn y(&self, value: f64) -> f64 {
        BOTTOM - (BOTTOM - TOP) * value / self.top
    }

    /// Adds the series as a staircase that starts and ends on the axis, so that it can be filled.
    pub fn draw(&mut self, class: String, label: String, series: &Series) {
        let mut corners = vec![(0, 0.0)];
        for (value, index) in series.values.iter().zip(0..) {
            let end = series.until.min((index + 1) * series.step);
            match corners.as_mut_slice() {
                [.., (_, before), (last, level)] if before == value && level == value => *last = end,
                _ => corners.extend([(index * series.step, *value), (end, *value)]),
            }
        }
        corners.push((series.until, 0.0));
        self.join(class, label, corners);
    }

    /// Adds a line through these points. What is too high for the chart runs along its top.
    pub fn join(&mut self, class: String, label: String, corners: impl IntoIterator<Item = (i64, f64)>) {
        let point = |(across, value): (i64, f64)| {
            format!("{:.1},{:.1} ", self.x(across), self.y(value.min(self.top)))
        };
        let points = corners.into_iter().map(point);
        self.figures.push(Polyline { class, label, points: points.collect() });
    }
}
