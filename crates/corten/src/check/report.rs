//! Findings, each with its file and line.

use std::{collections::BTreeMap, sync::Arc};

use console::style;
use rayon::prelude::*;
use serde::Serialize;

use super::world::Entry;
use crate::terminal::plain;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Error,
    Warning,
}

#[derive(Serialize)]
pub struct Finding<'a> {
    file: &'a str,
    line: usize,
    level: Level,
    message: &'a str,
}

/// An error replaces a warning in the same words.
#[derive(Default)]
pub struct Report(BTreeMap<(Arc<str>, usize, String), Level>);

impl Report {
    pub fn at(&mut self, level: Level, file: &Arc<str>, line: usize, message: impl Into<String>) {
        let gravest = self.0.entry((file.clone(), line, message.into())).or_insert(level);
        *gravest = level.min(*gravest);
    }

    /// `finding` starts with the path of a field, as those of admission do. An object of the cluster's gets none.
    pub fn about(&mut self, level: Level, entry: &Entry, finding: &str) {
        if let Some(place) = &entry.place {
            let line = place.line(finding.split_once(": ").map_or("", |(path, _)| path));
            self.at(level, &place.source.file, line, format!("{entry}: {finding}"));
        }
    }

    pub fn error(&mut self, entry: &Entry, path: &str, why: impl std::fmt::Display) {
        self.about(Level::Error, entry, &format!("{path}: {why}"));
    }

    pub fn warn(&mut self, entry: &Entry, path: &str, why: impl std::fmt::Display) {
        self.about(Level::Warning, entry, &format!("{path}: {why}"));
    }

    pub fn in_parallel<T, U: Send>(
        &mut self,
        items: impl ParallelIterator<Item = T>,
        work: impl Fn(T, &mut Self) -> U + Send + Sync,
    ) -> Vec<U> {
        let each = |item| {
            let mut report = Self::default();
            (work(item, &mut report), report)
        };
        let (results, reports): (_, Vec<Self>) = items.map(each).unzip();
        for ((file, line, message), level) in reports.into_iter().flat_map(|report| report.0) {
            self.at(level, &file, line, message);
        }
        results
    }

    /// Of errors and of warnings.
    pub fn counts(&self) -> (usize, usize) {
        let errors = self.0.values().filter(|level| **level == Level::Error).count();
        (errors, self.0.len() - errors)
    }

    pub fn sorted(&self) -> Vec<Finding<'_>> {
        self.0
            .iter()
            .map(|((file, line, message), level)| Finding { file, line: *line, level: *level, message })
            .collect()
    }

    pub fn text(&self) -> String {
        let row = |Finding { file, line, level, message }: &Finding| {
            let level = if *level == Level::Error { style("error").red() } else { style("warning").yellow() };
            format!("{}:{line}: {}: {}\n", plain(file), level.bold(), plain(message))
        };
        self.sorted().iter().map(row).collect()
    }
}
