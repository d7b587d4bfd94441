//! A backup file is JSON, a line each: a header, every key, and last a checksum of all the lines before.

use std::io::{BufRead, Write};

use anyhow::{Result, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use corten_api::{core::Secret, steward::TenantControlPlane};
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Header {
    format: u32,
    pub tenant: TenantControlPlane,
    pub secrets: Vec<Secret>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Line {
    CortenTenant(Box<Header>),
    /// The key is below the tenant's prefix. Both are in base64.
    Entry(String, String),
    End(String),
}

pub struct Writer<W> {
    out: W,
    checksum: String,
}

impl<W: Write> Writer<W> {
    pub fn new(out: W, tenant: TenantControlPlane, secrets: Vec<Secret>) -> Result<Self> {
        let mut writer = Self { out, checksum: String::new() };
        writer.line(&Line::CortenTenant(Box::new(Header { format: FORMAT, tenant, secrets })))?;
        Ok(writer)
    }

    pub fn entry(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.line(&Line::Entry(BASE64_STANDARD.encode(key), BASE64_STANDARD.encode(value)))
    }

    pub fn end(mut self) -> Result<()> {
        self.line(&Line::End(self.checksum.clone()))
    }

    fn line(&mut self, line: &Line) -> Result<()> {
        let text = serde_json::to_string(line)?;
        self.checksum = corten_pki::digest(&[&self.checksum, &text]);
        Ok(writeln!(self.out, "{text}")?)
    }
}

/// Passes each key and value to `take`, and returns the header and their number. Errors never quote the file, since it
/// holds private keys.
pub async fn read(file: impl BufRead, take: impl AsyncFn(Vec<u8>, Vec<u8>) -> Result<()>) -> Result<(Header, u64)> {
    let (mut header, mut checksum, mut count) = (None, String::new(), 0);
    for (number, text) in (1..).zip(file.lines()) {
        let text = text.unwrap_or_else(|_| "?".into());
        let text = text.trim_start_matches('\u{feff}').trim();
        match (serde_json::from_str(text), header.is_some()) {
            _ if text.is_empty() => continue,
            (Ok(Line::CortenTenant(first)), false) => {
                ensure!(first.format == FORMAT, "this backup is of format {}; use a newer corten", first.format);
                header = Some(first);
            }
            (_, false) => break,
            (Ok(Line::Entry(key, value)), _)
                if let (Ok(key), Ok(value)) = (BASE64_STANDARD.decode(&key), BASE64_STANDARD.decode(&value)) =>
            {
                take(key, value).await?;
                count += 1;
            }
            (Ok(Line::End(recorded)), _) if let Some(header) = header.take() => {
                ensure!(recorded == checksum, "the backup was edited or is damaged: its checksum does not match");
                return Ok((*header, count));
            }
            _ => bail!("the backup is damaged at line {number}"),
        }
        checksum = corten_pki::digest(&[&checksum, text]);
    }
    bail!(if header.is_some() {
        "the backup was cut short"
    } else {
        "this is not a file from `corten tenants backup`, in UTF-8"
    })
}
