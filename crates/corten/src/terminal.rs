//! What the commands write, and the questions that they ask.

use std::{
    borrow::Cow,
    io::{ErrorKind, Write},
    time::Duration,
};

use anyhow::{Result, bail};

/// For results. A reader that has had enough, such as `head`, is no error.
pub fn print(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print(&(serde_json::to_string_pretty(value)? + "\n"))
}

/// Text from an object, a file or a BMC, made unable to move the cursor, start a line or turn the rest around.
pub fn plain(text: &str) -> Cow<'_, str> {
    let is_unsafe =
        |letter: char| letter.is_control() || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let shown = |letter: char| match letter {
        '\n' | '\t' => " ".into(),
        _ if is_unsafe(letter) => letter.escape_default().to_string(),
        _ => letter.to_string(),
    };
    text.chars().map(shown).collect()
}

/// Columns, as kubectl prints them.
pub fn table<const N: usize>(rows: &[[String; N]]) -> String {
    let rows = Vec::from_iter(rows.iter().map(|row| row.each_ref().map(|cell| plain(cell))));
    let widths: [_; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| console::measure_text_width(&row[column])).max().unwrap_or(0)
    });
    let pad = |(cell, width): (&Cow<str>, usize)| {
        console::pad_str(cell, width + 3, console::Alignment::Left, None).into_owned()
    };
    rows.iter().map(|row| row.iter().zip(widths).map(pad).collect::<String>().trim_end().to_owned() + "\n").collect()
}

pub fn age(age: Duration) -> String {
    match age.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

pub fn count(number: usize, thing: &str) -> String {
    format!(
        "{number} {thing}{}",
        match number {
            1 => "",
            _ if thing.ends_with('s') => "es",
            _ => "s",
        }
    )
}

#[derive(clap::Args)]
pub struct Consent {
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
}

impl Consent {
    /// Shows the plan, and succeeds if the user agrees to it.
    pub fn ask(&self, plan: &[String]) -> Result<()> {
        plan.iter().for_each(|line| eprintln!("{}", plain(line)));
        if self.yes {
            return Ok(());
        }
        eprint!("Go on? [y/N] ");
        let mut answer = String::new();
        match (std::io::stdin().read_line(&mut answer)?, answer.trim().to_lowercase().as_str()) {
            (_, "y" | "yes") => Ok(()),
            (0, _) => bail!("nothing was changed, since there was no answer; in a script, pass --yes"),
            _ => bail!("nothing was changed"),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn text_cannot_steer_the_terminal() {
        assert_eq!(super::plain("a\u{1b}[2J\r\nb\u{9b}\u{202e}é"), r"a\u{1b}[2J\r b\u{9b}\u{202e}é");
    }
}
