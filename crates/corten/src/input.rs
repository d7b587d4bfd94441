//! The files that users name.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, Result, ensure};

const LARGEST: u64 = 64 << 20;

/// `-` is standard input. What is not UTF-8, or UTF-16 with its mark, comes as U+FFFD.
pub fn read(path: &Path) -> Result<String> {
    let (mut bytes, failed) = (Vec::new(), || format!("cannot read {}", path.display()));
    let source: Box<dyn Read> =
        if path == "-" { Box::new(std::io::stdin()) } else { Box::new(File::open(path).with_context(failed)?) };
    source.take(LARGEST + 1).read_to_end(&mut bytes).with_context(failed)?;
    ensure!(bytes.len() as u64 <= LARGEST, "{} is larger than 64 MiB; split it", path.display());
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}
