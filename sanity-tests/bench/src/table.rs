//! Figures, and the Markdown tables that show them.

use std::fmt;
use std::time::Duration;

/// One or more trials, in one unit.
#[derive(Clone)]
pub struct Figure {
    sorted: Vec<f64>,
    unit: &'static str,
}

impl Figure {
    pub fn new(trials: impl IntoIterator<Item = f64>, unit: &'static str) -> Self {
        let mut sorted: Vec<_> = trials.into_iter().collect();
        assert!(!sorted.is_empty(), "a figure needs a trial");
        sorted.sort_by(f64::total_cmp);
        Self { sorted, unit }
    }

    pub fn times(trials: impl IntoIterator<Item = Duration>) -> Self {
        Self::new(trials.into_iter().map(|time| time.as_secs_f64() * 1000.0), "ms")
    }

    pub fn kib(bytes: u64) -> Self {
        Self::new([bytes as f64 / 1024.0], "KiB")
    }

    pub fn count(count: usize) -> Self {
        Self::new([count as f64], "")
    }

    pub fn divided_by(self, divisor: usize) -> Self {
        Self::new(self.sorted.iter().map(|trial| trial / divisor as f64), self.unit)
    }

    pub fn median(&self) -> f64 {
        self.percentile(50)
    }

    /// By nearest rank, so the p99 of fewer than 100 trials is the worst.
    fn percentile(&self, percent: usize) -> f64 {
        self.sorted[(self.sorted.len() * percent).div_ceil(100) - 1]
    }

    /// The median with its unit.
    pub fn short(&self) -> String {
        self.show(self.median())
    }

    fn show(&self, value: f64) -> String {
        match self.unit {
            "" => format!("{value:.0}"),
            "ms" if value >= 10_000.0 => format!("{} s", rounded(value / 1000.0)),
            "KiB" if value >= 4096.0 => format!("{} MiB", rounded(value / 1024.0)),
            unit => format!("{} {unit}", rounded(value)),
        }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.sorted.len() {
            1 => f.write_str(&self.short()),
            trials => write!(f, "{} (p99 {}, n={trials})", self.short(), self.show(self.percentile(99))),
        }
    }
}

/// To three figures, or to a whole number.
fn rounded(value: f64) -> String {
    let decimals = [100.0, 10.0, 1.0].iter().take_while(|bound| value < **bound).count();
    format!("{value:.decimals$}")
}

pub struct Row {
    pub work: String,
    pub first: Figure,
    pub second: Option<Figure>,
    floor: Option<Figure>,
    pub charted: bool,
}

impl Row {
    pub fn beside(&mut self, second: &Figure) -> &mut Self {
        self.second = Some(second.clone());
        self
    }

    pub fn floor(&mut self, floor: &Figure) -> &mut Self {
        self.floor = Some(floor.clone());
        self
    }

    pub fn chart(&mut self) {
        self.charted = true;
    }
}

/// Each row has two figures, and the ratio of the second's median to the first's.
pub struct Table {
    head: &'static [&'static str],
    pub rows: Vec<Row>,
}

impl Table {
    pub fn beside_kubelet() -> Self {
        Self { head: &["work", "this driver", "kubelet's volume", "kubelet ÷ driver", "floor"], rows: Vec::new() }
    }

    pub fn by_scale() -> Self {
        Self { head: &["work", "250 volumes", "2,500 volumes", "growth"], rows: Vec::new() }
    }

    pub fn by_load() -> Self {
        Self { head: &["work", "quiet neighbour", "busy neighbour", "busy ÷ quiet"], rows: Vec::new() }
    }

    pub fn row(&mut self, work: impl Into<String>, first: Figure) -> &mut Row {
        let work = work.into();
        eprintln!("    {work}: {first}");
        self.rows.push_mut(Row { work, first, second: None, floor: None, charted: false })
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.rows.is_empty() {
            writeln!(f, "| {} |\n|{}", self.head.join(" | "), "---|".repeat(self.head.len()))?;
        }
        for Row { work, first, second, floor, .. } in &self.rows {
            let text = |figure: &Option<Figure>| figure.as_ref().map(Figure::to_string).unwrap_or_default();
            let ratio = second.as_ref().map(|second| second.median() / first.median());
            let ratio = ratio.filter(|ratio| ratio.is_normal()).map(rounded).unwrap_or_default();
            let cells = [work.clone(), first.to_string(), text(second), ratio, text(floor)];
            writeln!(f, "| {} |", cells[..self.head.len()].join(" | "))?;
        }
        Ok(())
    }
}
