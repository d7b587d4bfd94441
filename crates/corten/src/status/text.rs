//! The tree as text.

use std::collections::HashMap;

use console::{Term, measure_text_width, style};
use jiff::Timestamp;

use super::line::{Line, Waiting};
use crate::terminal::{age, plain};

/// Of lines that say the same, this many are all shown. Of more, only the first few are.
const MOST_ALIKE: usize = 10;
const FIRST_FEW: usize = 3;

#[derive(Clone, Copy)]
pub struct Style {
    pub folds: bool,
    pub names_namespaces: bool,
    /// Leaves out what is below a line, if all of that is ready.
    pub is_brief: bool,
}

enum Row {
    /// The name, with its place in the tree, and the state beside it.
    Object(String, String),
    /// The tree's lines, and the text after them.
    Message(String, String),
}

pub fn draw(lines: &[Line], look: Style) -> Vec<String> {
    let mut rows = Vec::new();
    add(lines, None, look, &mut rows);
    let names = rows
        .iter()
        .filter_map(|row| if let Row::Object(name, _) = row { Some(measure_text_width(name)) } else { None });
    let (column, width) =
        (names.max().unwrap_or(0).min(72) + 2, Term::stdout().size_checked().map(|(_, width)| usize::from(width)));
    let mut drawn = Vec::new();
    for row in rows {
        match row {
            Row::Object(name, state) => {
                let gap = " ".repeat(column.saturating_sub(measure_text_width(&name)).max(2));
                drawn.push(format!("{name}{gap}{state}").trim_end().into());
            }
            Row::Message(margin, message) => {
                let room = width.map_or(usize::MAX, |width| width.saturating_sub(measure_text_width(&margin)).max(30));
                let whole_words = textwrap::Options::new(room).word_splitter(textwrap::WordSplitter::NoHyphenation);
                drawn.extend(
                    textwrap::wrap(&message, whole_words).iter().map(|part| format!("{}{part}", style(&margin).dim())),
                );
            }
        }
    }
    drawn
}

/// What a line and all below it say, for telling which are alike.
fn gist(line: &Line) -> Vec<&str> {
    let mut gist = vec![line.kind.as_str()];
    line.walk(&mut |it| gist.extend(it.waiting.iter().chain(&it.notes).map(|waiting| waiting.reason.as_str())));
    gist
}

/// `margin` is `None` at the top.
fn add(lines: &[Line], margin: Option<&str>, look: Style, rows: &mut Vec<Row>) {
    let mut alike = HashMap::<_, (usize, usize)>::new();
    lines.iter().for_each(|line| alike.entry(gist(line)).or_default().0 += 1);
    // Each with the number of lines that it stands for, if it is not shown itself.
    let mut shown = Vec::new();
    for line in lines {
        let (all, so_far) = alike.entry(gist(line)).or_default();
        *so_far += 1;
        match look.folds && *all > MOST_ALIKE && line.kind != "Cluster" {
            true if *so_far == *all => shown.push((line, Some(*all - FIRST_FEW))),
            true if *so_far > FIRST_FEW => {}
            _ => shown.push((line, None)),
        }
    }
    let mut said = "";
    for (index, (line, others)) in shown.iter().enumerate() {
        let (branch, below) = match (margin, index + 1 == shown.len()) {
            (None, _) => (String::new(), String::new()),
            (Some(margin), true) => (format!("{margin}└─ "), format!("{margin}   ")),
            (Some(margin), false) => (format!("{margin}├─ "), format!("{margin}│  ")),
        };
        let branch = style(branch).dim();
        if let Some(others) = others {
            rows.push(Row::Object(
                format!("{branch}and {others} more like these"),
                style("--all lists them").dim().to_string(),
            ));
            continue;
        }
        let namespace = if look.names_namespaces && margin.is_none() && !line.namespace.is_empty() {
            format!("{}/", line.namespace)
        } else {
            String::new()
        };
        rows.push(Row::Object(
            format!("{branch}{} {}", style(plain(&line.kind)).dim(), plain(&(namespace + &line.name))),
            state(line),
        ));
        let inner = format!("{below}{}  ", if line.children.is_empty() { " " } else { "│" });
        if let Some(waiting) = line.waiting.as_ref().filter(|it| !it.message.is_empty()) {
            let is_repeated = std::mem::replace(&mut said, &waiting.message) == waiting.message;
            let mut below = line.children.iter().filter_map(|child| child.waiting.as_ref());
            let is_passed_on = below.any(|it| !it.message.is_empty() && waiting.message.contains(&it.message));
            rows.extend(
                (!is_repeated && !is_passed_on).then(|| Row::Message(inner.clone(), plain(&waiting.message).into())),
            );
        } else {
            said = "";
        }
        rows.extend(
            line.notes
                .iter()
                .map(|note| Row::Message(inner.clone(), plain(&format!("{}: {}", note.reason, note.message)).into())),
        );
        if !(look.is_brief && line.is_all_ready()) {
            add(&line.children, Some(&below), look, rows);
        }
    }
}

pub fn state(line: &Line) -> String {
    let state = match &line.waiting {
        Some(Waiting { reason, since, .. }) => {
            let waited = since.map(|since| age(Timestamp::now().duration_since(since).try_into().unwrap_or_default()));
            format!(
                "{}{}",
                style(plain(reason)).yellow().bold(),
                waited.map(|age| format!(" for {age}")).unwrap_or_default()
            )
        }
        // It has no state of its own.
        None if line.kind == "Server" => return plain(&line.detail).into(),
        None if line.is_all_ready() || !line.is_group() => style("Ready").green().to_string(),
        None => style("Waiting").yellow().to_string(),
    };
    format!("{state}  {}", plain(&line.detail)).trim_end().into()
}
