//! An image's digest, in the forms that people give it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Algorithm {
    Md5,
    Sha256,
    Sha512,
}

impl Algorithm {
    pub fn name(self) -> &'static str {
        match self {
            Self::Md5 => "md5",
            Self::Sha256 => "sha256",
            Self::Sha512 => "sha512",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Digest {
    pub algorithm: Algorithm,
    pub hex: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Checksum {
    Given(Digest),
    /// In the file at this URL.
    Listed(String, Option<Algorithm>),
}

impl Checksum {
    pub fn parse(text: &str, algorithm: Option<Algorithm>) -> Result<Self, String> {
        let text = text.trim();
        if text.starts_with("http://") || text.starts_with("https://") {
            return Ok(Self::Listed(text.into(), algorithm));
        }
        match (Digest::parse(text), algorithm) {
            (None, _) => Err("must be an md5, sha256 or sha512 digest in hex, or the URL of a file with one".into()),
            (Some(digest), Some(named)) if digest.algorithm != named => {
                Err(format!("has the length of {}, but the checksum type is {}", digest.algorithm.name(), named.name()))
            }
            (Some(digest), _) => Ok(Self::Given(digest)),
        }
    }
}

impl Digest {
    /// The length says which algorithm it is. That may also be written first, as in `sha256:…`.
    fn parse(text: &str) -> Option<Self> {
        let text = text.to_lowercase();
        let (named, hex) = text.split_once(':').unwrap_or(("", &text));
        let algorithm = match hex.len() {
            32 => Algorithm::Md5,
            64 => Algorithm::Sha256,
            128 => Algorithm::Sha512,
            _ => return None,
        };
        let valid = hex.bytes().all(|byte| byte.is_ascii_hexdigit()) && ["", algorithm.name()].contains(&named);
        valid.then(|| Self { algorithm, hex: hex.into() })
    }

    /// The digest of `file` in a list in the style of GNU or BSD, or the list's one bare digest. Of several, the
    /// strongest is taken.
    pub fn listed(list: &str, file: &str, algorithm: Option<Algorithm>) -> Result<Self, String> {
        let entries: Vec<_> = list.trim_start_matches('\u{feff}').split(['\n', '\r']).filter_map(entry).collect();
        let is_for_file = |name: &str| name.rsplit('/').next() == Some(file) || (name.is_empty() && entries.len() == 1);
        let found: Vec<_> = entries.iter().filter(|(_, name)| is_for_file(name)).map(|(digest, _)| digest).collect();
        let fitting = found.iter().filter(|digest| algorithm.is_none_or(|named| named == digest.algorithm));
        match (fitting.max_by_key(|digest| digest.hex.len()), algorithm) {
            (Some(digest), _) => Ok((*digest).clone()),
            (None, Some(named)) if !found.is_empty() => Err(format!("has no {} digest for {file}", named.name())),
            _ if entries.is_empty() => Err("holds no digest as plain text".into()),
            _ => Err(format!("has no line for {file}")),
        }
    }
}

fn entry(line: &str) -> Option<(Digest, &str)> {
    let line = line.trim();
    if let Some((start, hex)) = line.rsplit_once(")=").or_else(|| line.rsplit_once(") ="))
        && !line.starts_with('#')
    {
        return Some((Digest::parse(hex.trim())?, start.split_once('(')?.1));
    }
    let (hex, name) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    // `sha256sum` calls its standard input `-`.
    let name = name.trim_start().trim_start_matches('*');
    Some((Digest::parse(hex)?, if name == "-" { "" } else { name }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_read_as_distributions_and_editors_write_them() {
        let (right, wrong, weak) = ("ab".repeat(32), "cd".repeat(32), "ef".repeat(16));
        for list in [
            right.clone(),
            format!("\u{feff}{}\r\n", right.to_uppercase()),
            format!("{right}  -\n"),
            format!("# {wrong}  my node.raw\n{wrong}  other.raw\n{right} *./out/my node.raw\n{weak}\tmy node.raw\n"),
            format!(
                "-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n# my node.raw: 5 bytes\nSHA256 (my node.raw) = {right}\n"
            ),
            format!("SHA2-256(my node.raw)= {right}\nSHA2-256(not my node.raw)= {wrong}"),
        ] {
            assert_eq!(Digest::listed(&list, "my node.raw", None).unwrap().hex, right, "{list}");
        }
        let refusal = |list: &str, algorithm| Digest::listed(list, "node.raw", algorithm).unwrap_err();
        assert_eq!(refusal(&format!("{right}  other.raw"), None), "has no line for node.raw");
        assert_eq!(refusal(&format!("{right}\n{wrong}"), None), "has no line for node.raw");
        assert_eq!(refusal(&right, Some(Algorithm::Md5)), "has no md5 digest for node.raw");
        assert_eq!(refusal("<html>", None), "holds no digest as plain text");
    }

    #[test]
    fn a_digest_is_known_by_its_length() {
        let given = |text: &str, algorithm| match Checksum::parse(text, algorithm) {
            Ok(Checksum::Given(digest)) => Some(digest.algorithm),
            _ => None,
        };
        assert_eq!(given(&"0".repeat(32), None), Some(Algorithm::Md5));
        assert_eq!(given(&format!(" SHA512:{}\n", "A".repeat(128)), None), Some(Algorithm::Sha512));
        assert_eq!(given(&"0".repeat(32), Some(Algorithm::Sha256)), None);
        assert_eq!(given(&format!("md5:{}", "0".repeat(64)), None), None);
        assert_eq!(given(&"g".repeat(64), None), None);
    }
}
