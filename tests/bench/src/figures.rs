// SPDX-License-Identifier: GPL-2.0
//! Named numbers, on their way from a guest to the report: a `VALUE NAME` line each.

use std::fmt::Display;

use ustack_ktap::{Context, Outcome};

pub fn emit(name: impl Display, value: f64) {
    println!("{value} {name}");
}

/// What one kernel emitted, in order.
pub struct Figures(Vec<(String, f64)>);

impl Figures {
    pub fn read(path: &str) -> Outcome<Self> {
        let figure = |line: &str| {
            let (value, name) = line.split_once(' ').context(line)?;
            Ok((name.to_owned(), value.parse().context(line)?))
        };
        let text = std::fs::read_to_string(path).context(path)?;
        text.lines().map(figure).collect::<Outcome<_>>().map(Self)
    }

    /// An unknown name is an error, not zero.
    pub fn get(&self, name: impl Display) -> Outcome<f64> {
        let name = name.to_string();
        let figure = self.0.iter().find(|(known, _)| *known == name);
        Ok(figure.context(format_args!("figure {name:?}"))?.1)
    }

    /// The figures whose names start with `prefix`, by the rest of their names.
    pub fn under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, f64)> {
        let figures = self.0.iter();
        figures.filter_map(move |(name, value)| Some((name.strip_prefix(prefix)?, *value)))
    }
}
