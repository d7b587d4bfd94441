//! `--watch`: the tree, redrawn in place; or, off a terminal, a line for each change.

use std::{collections::HashMap, time::Duration};

use anyhow::Result;
use console::{Term, truncate_str};

use super::{
    line::{Line, PENDING},
    text,
};
use crate::terminal::{self, plain};

const BAR: usize = 20;
const MOMENT: Duration = Duration::from_secs(3);

pub struct View {
    terminal: Term,
    /// The number of rows on the screen.
    drawn: usize,
    /// What was last said of each object.
    said: HashMap<String, String>,
    /// Since when.
    pending: HashMap<String, Duration>,
}

impl View {
    pub fn new() -> Self {
        Self { terminal: Term::buffered_stdout(), drawn: 0, said: HashMap::new(), pending: HashMap::new() }
    }

    pub fn show(&mut self, lines: &[Line], look: text::Style, elapsed: Duration) -> Result<()> {
        let Some((height, width)) = self.terminal.size_checked() else { return self.log(lines, elapsed) };
        let (mut rows, room) = (text::draw(lines, look), usize::from(height).saturating_sub(3).max(1));
        if rows.len() > room {
            rows = text::draw(lines, text::Style { is_brief: true, ..look });
        }
        if rows.len() > room {
            let hidden = rows.split_off(room - 1).len();
            rows.push(format!("… and {hidden} more lines; name one Cluster, or leave --watch out"));
        }
        rows.insert(0, progress(lines, elapsed));
        self.terminal.clear_last_lines(std::mem::replace(&mut self.drawn, rows.len()))?;
        rows.iter().try_for_each(|row| self.terminal.write_line(&truncate_str(row, width.into(), "…")))?;
        Ok(self.terminal.flush()?)
    }

    pub fn clear(&mut self) -> Result<()> {
        if self.drawn > 0 {
            self.terminal.clear_last_lines(std::mem::take(&mut self.drawn))?;
        }
        Ok(self.terminal.flush()?)
    }

    fn log(&mut self, lines: &[Line], elapsed: Duration) -> Result<()> {
        let (mut before, mut news, mut pending) = (std::mem::take(&mut self.said), Vec::new(), HashMap::new());
        let mut visit = |line: &Line| {
            let state = match &line.waiting {
                Some(waiting) => format!("{}: {}", waiting.reason, waiting.message),
                None => text::state(line),
            };
            let name = format!("{} {}/{}", line.kind, line.namespace, line.name).replace(" /", " ");
            // Every change makes an object pending for a moment.
            if line.waiting.as_ref().is_some_and(|it| it.reason == PENDING) {
                let since = self.pending.get(&name).copied().unwrap_or(elapsed);
                pending.insert(name.clone(), since);
                if elapsed - since < MOMENT {
                    self.said.extend(before.remove_entry(&name));
                    return;
                }
            }
            if before.remove(&name).as_ref() != Some(&state) {
                news.push((name.clone(), state.clone()));
            }
            self.said.insert(name, state);
        };
        lines.iter().for_each(|line| line.walk(&mut visit));
        self.pending = pending;
        news.extend(before.into_keys().map(|name| (name, "Gone".into())));
        let row = |(name, state): (String, String)| {
            format!("{:>4}s  {}  {}\n", elapsed.as_secs(), plain(&name), plain(&state))
        };
        // Unlike a result, this must end when its reader has gone.
        Ok(std::io::Write::write_all(&mut std::io::stdout(), news.into_iter().map(row).collect::<String>().as_bytes())?)
    }
}

fn progress(lines: &[Line], elapsed: Duration) -> String {
    let (mut ready, mut all) = (0, 0);
    let mut visit = |line: &Line| {
        all += line.replicas.map_or(0, |wanted| wanted.saturating_sub(line.children.len()));
        if line.kind == "Machine" {
            (ready, all) = (ready + usize::from(line.waiting.is_none()), all + 1);
        }
    };
    lines.iter().for_each(|line| line.walk(&mut visit));
    let done = BAR * ready / all.max(1);
    let bar = format!("{}{}", console::style("━".repeat(done)).green(), console::style("─".repeat(BAR - done)).dim());
    format!("{bar}  {ready} of {} ready  {}", terminal::count(all, "machine"), terminal::age(elapsed))
}
