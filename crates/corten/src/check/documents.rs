//! Reads manifests as kubectl does, and finds the line of a field again.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use anyhow::{Result, ensure};
use rayon::prelude::*;
use serde_json::Value;
use serde_saphyr::{
    DuplicateKeyPolicy, Error,
    granit_parser::{Event, Parser},
};

use super::report::{Level, Report};
use crate::input;

const DEEPEST: usize = 64;

/// The text between two `---`.
pub struct Source {
    pub file: Arc<str>,
    /// The number of lines before it.
    offset: usize,
    text: String,
    lines: OnceLock<HashMap<String, usize>>,
}

/// Where an object is.
#[derive(Clone)]
pub struct Place {
    pub source: Arc<Source>,
    /// Its path within the document, which is empty unless that is a List.
    item: String,
}

pub struct Document {
    pub place: Place,
    pub value: Value,
}

pub fn read(paths: &[PathBuf], report: &mut Report) -> Result<Vec<Document>> {
    let mut sources = Vec::new();
    for path in paths {
        let files = if path.is_dir() { manifests_in(path)? } else { vec![path.clone()] };
        for file in files {
            let name: Arc<str> = if file == *"-" { "stdin".into() } else { file.to_string_lossy().into() };
            let text = input::read(&file)?;
            match text.lines().position(|line| line.contains(['\u{fffd}', '\0'])) {
                Some(line) => report.at(Level::Error, &name, line + 1, "this is not UTF-8 text; save the file as that"),
                None if text.contains("\r---") => report.at(
                    Level::Error,
                    &name,
                    1,
                    "kubectl would read only the first document, as lines end in CR; save it with LF",
                ),
                None => sources.extend(split(&name, &text)),
            }
        }
    }
    let documents = report.in_parallel(sources.into_par_iter(), |source, report| {
        let (place, mut documents) = (Place { source: Arc::new(source), item: String::new() }, Vec::new());
        unpack(parse(&place.source, report), place, &mut documents);
        documents
    });
    let documents = Vec::from_iter(documents.into_iter().flatten());
    ensure!(!documents.is_empty() || report.counts().0 > 0, "the files hold no objects");
    Ok(documents)
}

fn manifests_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_hidden =
        |entry: &walkdir::DirEntry| entry.depth() > 0 && entry.file_name().as_encoded_bytes().starts_with(b".");
    let entries = walkdir::WalkDir::new(folder)
        .follow_links(true)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(|it| !is_hidden(it));
    let mut files = entries.map(|entry| Ok(entry?.into_path())).collect::<Result<Vec<_>>>()?;
    files.retain(|file| {
        let is_manifest = file
            .extension()
            .is_some_and(|it| ["yaml", "yml", "json"].iter().any(|ending| it.eq_ignore_ascii_case(ending)));
        is_manifest && file.is_file() && file.file_stem().is_none_or(|stem| stem != "kustomization")
    });
    Ok(files)
}

/// By lines, so that a mistake in one document hides nothing in the next.
fn split(file: &Arc<str>, text: &str) -> Vec<Source> {
    let new = |offset| Source { file: file.clone(), offset, text: String::new(), lines: OnceLock::new() };
    let (mut sources, mut source) = (Vec::new(), new(0));
    for (number, line) in text.split_inclusive('\n').enumerate() {
        // Files that were joined may each bring a byte-order mark.
        let line = line.trim_start_matches('\u{feff}');
        match line.strip_prefix("---").map(str::trim) {
            Some(rest) if rest.is_empty() || rest.starts_with('#') => {
                sources.push(std::mem::replace(&mut source, new(number + 1)))
            }
            _ => source.text += line,
        }
    }
    sources.into_iter().chain([source]).collect()
}

fn parse(source: &Source, report: &mut Report) -> Value {
    // Nodes are bounded by the size of the file, and aliases have limits of their own.
    let read = |duplicate_keys| {
        let budget = serde_saphyr::budget! { max_depth: DEEPEST, max_nodes: usize::MAX, max_events: usize::MAX, enforce_alias_anchor_ratio: false };
        let options = serde_saphyr::options! { budget: budget, duplicate_keys: duplicate_keys, legacy_octal_numbers: true, with_snippet: false };
        serde_saphyr::from_str_with_options::<Value>(&source.text, options)
    };
    let mut tell = |level, error: &Error, message: &str| {
        let line = error.location().map_or(1, |location| location.line().max(1) as usize);
        report.at(level, &source.file, source.offset + line, message);
    };
    let outcome = read(DuplicateKeyPolicy::Error).or_else(|error| {
        let value = read(DuplicateKeyPolicy::LastWins)?;
        tell(Level::Warning, &error, "this key is given twice, and only the last counts. Is a `---` missing?");
        Ok(value)
    });
    outcome.unwrap_or_else(|error: Error| {
        let said = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
        let message = match said.rsplit_once(" at line ").map_or(said.as_str(), |(said, _)| said) {
            _ if matches!(error, Error::Budget { .. }) => {
                format!("this nests more than {DEEPEST} deep, or has too many aliases")
            }
            said => format!("this is not YAML: {said}"),
        };
        tell(Level::Error, &error, &message);
        Value::Null
    })
}

fn unpack(mut value: Value, place: Place, documents: &mut Vec<Document>) {
    let is_list = value["kind"].as_str().is_some_and(|kind| kind.ends_with("List")) && value.get("items").is_some();
    match value.get_mut("items").filter(|_| is_list).map(Value::take) {
        Some(Value::Array(items)) => {
            for (index, item) in items.into_iter().enumerate() {
                unpack(item, Place { item: format!("{}.items[{index}]", place.item), ..place.clone() }, documents);
            }
        }
        Some(_) => {}
        None => documents.extend((!value.is_null()).then_some(Document { place, value })),
    }
}

impl Place {
    /// The line of a field, or else of the nearest thing around it that is there.
    pub fn line(&self, path: &str) -> usize {
        let (lines, path) =
            (self.source.lines.get_or_init(|| lines_of(&self.source.text)), format!("{}.{path}", self.item));
        let mut around = [path.len()].into_iter().chain(path.rmatch_indices(['.', '[']).map(|(end, _)| end));
        self.source.offset + around.find_map(|end| lines.get(&path[..end])).unwrap_or(&1)
    }
}

/// By path, such as `.spec.pools[0].start`.
fn lines_of(text: &str) -> HashMap<String, usize> {
    enum Inside {
        List(usize),
        /// With the key whose value comes next.
        Map(Option<String>),
    }
    let (mut lines, mut open) = (HashMap::new(), Vec::<(String, Inside)>::new());
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        if matches!(event, Event::MappingEnd { .. } | Event::SequenceEnd { .. }) {
            open.pop();
        }
        let path = match open.last_mut() {
            _ if !event.is_node() => continue,
            None => String::new(),
            Some((path, Inside::List(next))) => format!("{path}[{}]", std::mem::replace(next, *next + 1)),
            Some((path, Inside::Map(key))) => key.take().unwrap_or_else(|| {
                key.insert(format!("{path}.{}", event.scalar().map_or("", |(name, _)| name))).clone()
            }),
        };
        lines.entry(path.clone()).or_insert(span.start.line());
        match event {
            Event::MappingStart { .. } => open.push((path, Inside::Map(None))),
            Event::SequenceStart { .. } => open.push((path, Inside::List(0))),
            _ => {}
        }
    }
    lines
}
