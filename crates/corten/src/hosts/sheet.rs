//! Finds the table in a spreadsheet that was saved as text.

use anyhow::{Result, bail};

pub const COLUMNS: [&str; 9] = ["name", "bmc", "username", "password", "secret", "mac", "root disk", "zone", "labels"];

/// Follows the file, to show whether a quote was left open.
const END: &str = "\u{1}";
const LONGEST_TITLE: usize = 50;
const MOST_ROWS: usize = 100_000;

pub struct Sheet {
    /// As they are written.
    pub headers: Vec<String>,
    /// Where each of `COLUMNS` is.
    places: [Option<usize>; COLUMNS.len()],
    /// Each with its number in the spreadsheet.
    pub rows: Vec<(usize, Vec<String>)>,
}

fn known(header: &str) -> Option<usize> {
    let bare: String = header.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect();
    COLUMNS.iter().position(|column| column.replace(' ', "") == bare)
}

fn records(text: &str, delimiter: u8) -> impl Iterator<Item = (usize, Vec<String>)> {
    let reader =
        csv::ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(text.as_bytes());
    // The reader skips empty lines, and a cell may hold line breaks, so rows are counted here.
    reader.into_records().map_while(Result::ok).scan(0, |number, record| {
        let rest = &text[record.position().map_or(0, |it| it.byte() as usize)..];
        *number += 1 + rest.bytes().take_while(|byte| *byte == b'\n').count();
        Some((
            *number,
            record
                .iter()
                .map(|cell| cell.trim_matches(|it: char| it.is_whitespace() || it == '\u{200b}').into())
                .collect(),
        ))
    })
}

/// The reader would drop such a quote, or take rows for part of a cell. Returns the row and the column.
fn stray_quote(text: &str, delimiter: u8) -> Option<(usize, usize)> {
    let (mut rest, mut row, mut place, ends) = (text, 1, 0, [char::from(delimiter), '\n']);
    loop {
        if let Some(mut inside) = rest.strip_prefix('"') {
            while let Some(more) = inside.split_once('"')?.1.strip_prefix('"') {
                inside = more;
            }
            rest = inside.split_once('"')?.1.trim_start_matches(' ');
            if !rest.starts_with(ends) {
                return Some((row, place));
            }
        } else if rest.trim_start_matches(' ').starts_with('"') {
            return Some((row, place));
        }
        let end = rest.find(ends)?;
        (row, place) = if rest[end..].starts_with('\n') { (row + 1, 0) } else { (row, place + 1) };
        rest = &rest[end + 1..];
    }
}

impl Sheet {
    pub fn parse(text: &str) -> Result<Self> {
        if text.starts_with("PK") && text.contains('\0') || text.starts_with('\u{fffd}') {
            bail!("this is a workbook or another binary file; save the sheet as CSV");
        }
        let text = format!("{}\n{END}\n", text.replace("\r\n", "\n").replace('\r', "\n"));
        let candidates = b",;\t|".iter().copied().flat_map(|delimiter| {
            let rows = records(&text, delimiter).take(LONGEST_TITLE);
            rows.map(move |(number, cells)| {
                (cells.iter().filter_map(|cell| known(cell)).count(), std::cmp::Reverse(number), delimiter, cells)
            })
        });
        let Some((2.., std::cmp::Reverse(start), delimiter, headers)) = candidates.max() else {
            bail!("no row is a header; it needs the columns name, bmc, username and password");
        };
        let mut places = [None; COLUMNS.len()];
        for (place, column) in headers.iter().enumerate().filter_map(|(place, header)| Some((place, known(header)?))) {
            if let Some(other) = places[column].replace(place) {
                bail!(
                    "row {start}: columns {} and {} are both {}; rename one",
                    letter(other),
                    letter(place),
                    COLUMNS[column]
                );
            }
        }
        let mut rows =
            Vec::from_iter(records(&text, delimiter).filter(|(number, _)| *number > start).take(MOST_ROWS + 1));
        match rows.pop() {
            _ if rows.len() == MOST_ROWS => bail!("there are more than {MOST_ROWS} rows; split the file"),
            Some((_, cells)) if cells == [END] => {}
            last => bail!("row {}: a quote is opened and never closed", last.map_or(start, |(number, _)| number)),
        }
        if let Some((number, place)) = stray_quote(&text, delimiter).filter(|(number, _)| *number > start) {
            bail!(
                "row {number}, column {}: the quotes do not enclose the whole cell; enclose it, and double any within",
                letter(place)
            );
        }
        // Sheets that were joined have a header each.
        let columns = |cells: &[String]| {
            Vec::from_iter(cells.iter().enumerate().filter_map(|(place, cell)| Some((place, known(cell)?))))
        };
        rows.retain(|(_, cells)| columns(cells) != columns(&headers) && cells.iter().any(|cell| !cell.is_empty()));
        if let Some((number, _)) = rows
            .iter()
            .find(|(_, cells)| [0, 1].iter().all(|wanted| columns(cells).iter().any(|(_, column)| column == wanted)))
        {
            bail!("row {number}: this is a second header, with other columns; split the file");
        }
        let sheet = Self { headers, places, rows };
        let needed: &[_] = if sheet.has("secret") { &COLUMNS[..2] } else { &COLUMNS[..4] };
        if let Some(column) = needed.iter().find(|column| !sheet.has(column)) {
            bail!("row {start}: there is no column {column}; the columns are name, bmc, username and password");
        }
        Ok(sheet)
    }

    fn place(&self, column: &str) -> Option<usize> {
        self.places[COLUMNS.iter().position(|known| *known == column)?]
    }

    fn has(&self, column: &str) -> bool {
        self.place(column).is_some()
    }

    pub fn cell<'a>(&self, cells: &'a [String], column: &str) -> &'a str {
        self.place(column).and_then(|place| cells.get(place)).map_or("", String::as_str)
    }

    /// Such as `column C (mac)`.
    pub fn describe(&self, column: &str) -> String {
        self.place(column).map_or(format!("column {column}"), |place| format!("column {} ({column})", letter(place)))
    }

    pub fn ignored(&self) -> Vec<&str> {
        self.headers.iter().map(String::as_str).filter(|header| !header.is_empty() && known(header).is_none()).collect()
    }
}

pub fn letter(place: usize) -> String {
    let last = char::from(b'A' + (place % 26) as u8);
    if place < 26 { last.into() } else { format!("{}{last}", letter(place / 26 - 1)) }
}
