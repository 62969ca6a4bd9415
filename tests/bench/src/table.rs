// SPDX-License-Identifier: GPL-2.0
//! Markdown tables of figures, with a verdict for each target.

use std::fmt::{self, Display};

/// What a figure of the `rust` kernel must reach.
#[derive(Clone, Copy)]
pub enum Target {
    None,
    AtMost(f64),
    /// At most this many times the figure that it is compared with.
    Times(f64),
    /// At most the figure that it is compared with, divided by this.
    Faster(f64),
    /// At most this much more than the figure that it is compared with.
    MoreBy(f64),
}

pub struct Table {
    title: String,
    rows: Vec<Vec<String>>,
    missed: bool,
}

impl Table {
    pub fn new(title: &str, headings: &[&str]) -> Self {
        Self {
            title: title.into(),
            rows: vec![headings.iter().map(|&heading| heading.into()).collect()],
            missed: false,
        }
    }

    /// A table for [`Table::compare`].
    pub fn comparing(title: &str, ours: &str, theirs: &str) -> Self {
        Self::new(title, &["", ours, theirs, "ratio", "target"])
    }

    pub fn row(&mut self, cells: impl Into<Vec<String>>) {
        self.rows.push(cells.into());
    }

    /// The text of a target's cell.
    pub fn verdict(&mut self, target: impl Display, met: bool) -> String {
        self.missed |= !met;
        format!("{target}: {}", if met { "met" } else { "MISSED" })
    }

    pub fn compare(&mut self, label: impl Display, ours: f64, theirs: Option<f64>, target: Target) {
        let ratio = theirs
            .filter(|theirs| *theirs > 0.0)
            .map(|theirs| ours / theirs);
        let verdict = match target {
            Target::None => String::new(),
            Target::AtMost(limit) => {
                self.verdict(format_args!("at most {}", number(limit)), ours <= limit)
            }
            Target::Times(limit) => self.verdict(
                format_args!("at most {limit}x"),
                ratio.is_some_and(|ratio| ratio <= limit),
            ),
            Target::Faster(times) => self.verdict(
                format_args!("at least {times}x as fast"),
                ratio.is_some_and(|ratio| ratio * times <= 1.0),
            ),
            Target::MoreBy(limit) => self.verdict(
                format_args!("at most {limit} more"),
                theirs.is_some_and(|theirs| ours - theirs <= limit),
            ),
        };
        self.row([
            label.to_string(),
            number(ours),
            theirs.map(number).unwrap_or_default(),
            ratio.map(|ratio| format!("{ratio:.3}")).unwrap_or_default(),
            verdict,
        ]);
    }

    pub fn is_met(&self) -> bool {
        !self.missed
    }
}

impl Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |column: usize| self.rows.iter().map(|row| row[column].len()).max();
        let widths: Vec<usize> = (0..self.rows[0].len()).filter_map(width).collect();
        let rule = widths.iter().map(|width| "-".repeat(*width)).collect();
        writeln!(out, "{}\n", self.title)?;
        for row in [&self.rows[0], &rule].into_iter().chain(&self.rows[1..]) {
            for (cell, width) in row.iter().zip(&widths) {
                write!(out, "| {cell:width$} ")?;
            }
            writeln!(out, "|")?;
        }
        Ok(())
    }
}

/// With commas, and with one decimal where that says something.
pub fn number(value: f64) -> String {
    if value.abs() < 100.0 {
        return format!("{value:.1}").trim_end_matches(".0").into();
    }
    let mut text = format!("{value:.0}");
    let sign = usize::from(value < 0.0);
    for at in (sign + 1..text.len()).rev().skip(2).step_by(3) {
        text.insert(at, ',');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_grouped() {
        let texts = [0.0, 45.26, 233.4, -233.0, 3117.0, -1234567.0].map(number);
        assert_eq!(texts, ["0", "45.3", "233", "-233", "3,117", "-1,234,567"]);
    }

    #[test]
    fn a_target_is_missed_when_passed_or_without_a_figure() {
        let is_met = |ours, theirs, target| {
            let mut table = Table::comparing("", "", "");
            table.compare("", ours, theirs, target);
            table.is_met()
        };
        assert!(is_met(45.0, Some(90.0), Target::Times(0.5)));
        assert!(!is_met(45.1, Some(90.0), Target::Times(0.5)));
        assert!(!is_met(1.0, Some(0.0), Target::Times(0.5)));
        assert!(is_met(1.0, Some(4.0), Target::Faster(4.0)));
        assert!(!is_met(1.1, Some(4.0), Target::Faster(4.0)));
        assert!(is_met(9.0, Some(4.0), Target::MoreBy(5.0)));
        assert!(!is_met(9.1, Some(4.0), Target::MoreBy(5.0)));
        assert!(!is_met(4001.0, None, Target::AtMost(4000.0)));
        assert!(!is_met(f64::NAN, None, Target::AtMost(4000.0)));
    }
}
