//! The graph of related objects. A solid arrow is from the tree, and a dotted one is a reference.

use std::{
    collections::{BTreeSet, HashMap},
    fmt::Write,
};

use super::line::{Line, Use};

#[derive(Default)]
struct Graph<'a> {
    numbers: HashMap<[&'a str; 3], usize>,
    nodes: String,
    edges: BTreeSet<(usize, usize, &'static str)>,
    waiting: Vec<String>,
}

pub fn draw(lines: &[Line]) -> String {
    let mut graph = Graph::default();
    lines.iter().for_each(|line| _ = graph.line(line));
    let edges: String = graph.edges.iter().map(|(from, to, arrow)| format!("  n{from} {arrow} n{to}\n")).collect();
    let marks = match graph.waiting.join(",") {
        none if none.is_empty() => none,
        all => format!("  classDef waiting stroke:#d80,stroke-width:3px\n  class {all} waiting\n"),
    };
    format!("flowchart LR\n{}{edges}{marks}", graph.nodes)
}

impl<'a> Graph<'a> {
    fn node(&mut self, kind: &'a str, namespace: &'a str, name: &'a str) -> usize {
        let (next, namespace) = (self.numbers.len(), if kind == "DataStore" { "" } else { namespace });
        *self.numbers.entry([kind, namespace, name]).or_insert_with(|| {
            let _ = writeln!(self.nodes, "  n{next}[\"{}<br>{}\"]", escape(kind), escape(name));
            next
        })
    }

    fn line(&mut self, line: &'a Line) -> usize {
        let node = self.node(&line.kind, &line.namespace, &line.name);
        self.waiting.extend(line.waiting.as_ref().map(|_| format!("n{node}")));
        let used = Vec::from_iter(line.uses.iter().map(|used| self.used(node, &line.namespace, used)));
        // A Machine's server and addresses are its InfraMachine's.
        let parent = used.first().copied().filter(|_| line.kind == "Machine").unwrap_or(node);
        for child in &line.children {
            let child = self.line(child);
            self.edges.insert((parent, child, "-->"));
        }
        node
    }

    fn used(&mut self, from: usize, namespace: &'a str, used: &'a Use) -> usize {
        let node = self.node(&used.kind, namespace, &used.name);
        self.edges.insert((from, node, "-.->"));
        used.uses.iter().for_each(|further| _ = self.used(node, namespace, further));
        node
    }
}

fn escape(text: &str) -> String {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-._".contains(letter);
    text.chars()
        .map(|letter| if is_plain(letter) { letter.into() } else { format!("#{};", u32::from(letter)) })
        .collect()
}
