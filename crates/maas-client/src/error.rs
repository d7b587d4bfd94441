//! How a call can fail, sorted by what the caller may conclude.

use std::collections::BTreeMap;

/// What MAAS says before 3.3, and so do some proxies.
pub(crate) const BARE_404: &str = "it answers Not Found";
const LONGEST_MESSAGE: usize = 400;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// The request was not sent.
    #[error("{0}")]
    CannotConnect(String),
    /// The request was not sent.
    #[error("{0}")]
    Untrusted(String),
    /// The request was not sent, because the observer forbade it.
    #[error("this manager may no longer write")]
    Withheld,
    /// MAAS may have carried the request out, or may yet.
    #[error("{0}")]
    NoAnswer(String),
    #[error("{}", if *.clock_skew { "the manager's clock is more than 5 minutes behind MAAS's" } else { "the API key was refused" })]
    Unauthorized { clock_skew: bool },
    /// Whatever answered is not a MAAS API at this address.
    #[error("{0}")]
    NotTheApi(String),
    /// MAAS rolled the request back because of a database conflict.
    #[error("MAAS is busy")]
    Busy,
    #[error("{message}")]
    Refused { status: u16, message: String },
}

impl Error {
    pub fn status(&self) -> Option<u16> {
        if let Self::Refused { status, .. } = self { Some(*status) } else { None }
    }

    /// Whether the request may still take effect, or has done so unseen.
    pub fn is_unanswered(&self) -> bool {
        matches!(self, Self::NoAnswer(_) | Self::NotTheApi(_))
    }

    pub(crate) fn transport(error: reqwest::Error) -> Self {
        let cause = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source()).last();
        let cause = cause.map(ToString::to_string).unwrap_or_default();
        match (error.is_connect(), cause.contains("certificate")) {
            (true, true) => Self::Untrusted(cause),
            (true, false) => Self::CannotConnect(cause),
            (false, _) => Self::NoAnswer(cause),
        }
    }

    pub(crate) fn answer(status: u16, headers: &reqwest::header::HeaderMap, body: &str) -> Self {
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
        match status {
            300..=399 => {
                let target =
                    header("location").and_then(|url| url.split("/api/2.0").next()).unwrap_or("another address");
                Self::NotTheApi(format!("it redirects to {target}"))
            }
            // The body can quote the key.
            401 => Self::Unauthorized { clock_skew: body.contains("Expired timestamp") },
            // Only MAAS's own words may mean that a thing does not exist; a proxy's 404 must not.
            404 if body == "Not Found" => Self::NotTheApi(BARE_404.into()),
            404 if !body.contains("matches the given query") => Self::NotTheApi("it answers 404 Not Found".into()),
            403 if body.trim_start().starts_with('<') => Self::NotTheApi("a proxy answers 403 Forbidden".into()),
            409 if header("retry-after").is_some() => Self::Busy,
            502 | 504 => Self::NoAnswer(format!("a gateway answers {status}")),
            _ => Self::Refused { status, message: readable(status, body) },
        }
    }
}

/// MAAS explains itself in plain text, in JSON of the form `{field: [messages]}`, or not at all.
fn readable(status: u16, body: &str) -> String {
    let text = match serde_json::from_str::<BTreeMap<String, Vec<String>>>(body) {
        Ok(fields) => fields.into_values().flatten().collect::<Vec<_>>().join(" "),
        Err(_) if body.trim().is_empty() || body.trim_start().starts_with('<') => format!("HTTP status {status}"),
        Err(_) => body.into(),
    };
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    line.trim_end_matches('.').chars().take(LONGEST_MESSAGE).collect()
}
