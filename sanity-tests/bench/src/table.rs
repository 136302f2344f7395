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

    /// Returns a percentile by the nearest-rank method, so the p99 of fewer than 100 trials is the worst trial.
    fn percentile(&self, percent: usize) -> f64 {
        self.sorted[(self.sorted.len() * percent).div_ceil(100) - 1]
    }

    /// The median with its unit.
    pub fn short(&self) -> String {
        format!("{} {}", self.number(50), self.scale().1).trim_end().to_owned()
    }

    /// The divisor and the unit that suit the median.
    fn scale(&self) -> (f64, &'static str) {
        match self.unit {
            "ms" if self.median() >= 10_000.0 => (1000.0, "s"),
            "KiB" if self.median() >= 4096.0 => (1024.0, "MiB"),
            unit => (1.0, unit),
        }
    }

    fn number(&self, percent: usize) -> String {
        let value = self.percentile(percent) / self.scale().0;
        if self.unit.is_empty() { format!("{value:.0}") } else { rounded(value) }
    }
}

/// The median, then the quartiles, the 99th percentile and the number of trials.
impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [low, high, worst] = [25, 75, 99].map(|percent| self.number(percent));
        match self.sorted.len() {
            1 => f.write_str(&self.short()),
            trials => write!(f, "{} ({low}–{high}, p99 {worst}, n={trials})", self.short()),
        }
    }
}

/// Rounds to three significant digits, or to a whole number.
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
        eprintln!("      beside {second}");
        self.second = Some(second.clone());
        self
    }

    pub fn floor(&mut self, floor: &Figure) -> &mut Self {
        self.floor = Some(floor.clone());
        self
    }
}

/// A table of results. Each row has two figures, the ratio of the second median to the first, a lower bound, and the
/// ratio of the first figure to that bound. The table shows only the columns that its header names.
pub struct Table {
    head: Vec<&'static str>,
    pub rows: Vec<Row>,
}

impl Table {
    fn new(head: &[&'static str]) -> Self {
        Self { head: head.to_vec(), rows: Vec::new() }
    }

    pub fn row(&mut self, work: impl Into<String>, first: Figure) -> &mut Row {
        let work = work.into();
        eprintln!("    {work}: {first}");
        self.rows.push_mut(Row { work, first, second: None, floor: None, charted: false })
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| {} |\n|{}", self.head.join(" | "), "---|".repeat(self.head.len()))?;
        for Row { work, first, second, floor, .. } in &self.rows {
            let text = |figure: &Option<Figure>| figure.as_ref().map(Figure::to_string).unwrap_or_default();
            let ratio = |ratio: Option<f64>| ratio.filter(|ratio| ratio.is_normal()).map(rounded).unwrap_or_default();
            let cells = [
                work.clone(),
                first.to_string(),
                text(second),
                ratio(second.as_ref().map(|second| second.median() / first.median())),
                text(floor),
                ratio(floor.as_ref().map(|floor| first.median() / floor.median())),
            ];
            writeln!(f, "| {} |", cells[..self.head.len()].join(" | "))?;
        }
        Ok(())
    }
}

pub struct Tables {
    pub adopted: Table,
    pub tokens: Table,
    pub admission: Table,
    pub driver: Table,
    pub rollouts: Table,
    pub manifests: Table,
    pub large: Table,
    pub keys: Table,
    pub scale: Table,
    pub neighbour: Table,
    pub saturated: Table,
    pub systemd: Table,
}

impl Tables {
    pub fn new() -> Self {
        Self {
            adopted: Table::new(&["work", "adopted", "not adopted", "not ÷ adopted", "floor", "adopted ÷ floor"]),
            tokens: Table::new(&[
                "work",
                "with the token",
                "kubelet's volume",
                "kubelet ÷ token",
                "floor",
                "token ÷ floor",
            ]),
            admission: Table::new(&["admission of", "added by the policies", "without them"]),
            driver: Table::new(&["the driver", "figure"]),
            rollouts: Table::new(&["rollouts", "floor", "with the controller", "÷ floor"]),
            manifests: Table::new(&["work", "100 applications", "1,000 applications", "growth"]),
            large: Table::new(&["work", "2,000 pods on 20 nodes", "20,000 pods on 200 nodes", "growth"]),
            keys: Table::new(&["2,000 keys", "1 pod", "100 pods", "growth"]),
            scale: Table::new(&["work", "250 volumes", "2,500 volumes", "growth"]),
            neighbour: Table::new(&["work", "quiet neighbour", "busy neighbour", "busy ÷ quiet"]),
            saturated: Table::new(&["on a saturated node", "figure", "a bare watch"]),
            systemd: Table::new(&["systemd's CPU for a rotation of", "figure", "as many ordinary mounts"]),
        }
    }
}

impl fmt::Display for Tables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            adopted,
            tokens,
            admission,
            driver,
            rollouts,
            manifests,
            large,
            keys,
            scale,
            neighbour,
            saturated,
            systemd,
        } = self;
        let all = [
            adopted, tokens, admission, driver, rollouts, manifests, large, keys, scale, neighbour, saturated, systemd,
        ];
        all.iter().filter(|table| !table.rows.is_empty()).try_for_each(|table| writeln!(f, "{table}"))
    }
}
