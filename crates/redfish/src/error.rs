//! What can go wrong, in words for the person who must mend it.

use serde_json::Value;

use crate::http::{list, text};

/// What BMCs say when the same request will work in a moment.
const BUSY: [&str; 5] = [
    "SYS518",
    "RAC0679",
    "InvalidOperationForSystemState",
    "UnableToModifyDuringSystemPOST",
    "ActionParameterValueConflict",
];
const LONGEST_MESSAGE: usize = 400;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("no answer from the BMC: {0}")]
    Unreachable(String),
    #[error("{0}")]
    Untrusted(String),
    #[error("the BMC refused the user name or password")]
    Unauthorized,
    #[error("the BMC answered {status} to {request}: {message}")]
    Refused {
        request: String,
        status: u16,
        message: String,
        /// The message with its IDs and arguments, to look for words in.
        details: String,
    },
    /// It answers, but lacks something, or has not done what it agreed to.
    #[error("{0}")]
    Unfit(String),
}

impl Error {
    pub(crate) fn refusal(request: String, status: u16, body: &Value) -> Self {
        let error = body.get("error").unwrap_or(body);
        let notes = error.get("@Message.ExtendedInfo").unwrap_or(&error["Messages"]);
        let notes = if notes.is_object() { std::slice::from_ref(notes) } else { list(notes) };
        let said = notes
            .iter()
            .flat_map(|note| [note.get("Message").unwrap_or(&note["MessageId"]), &note["Resolution"]].map(text));
        let said = said.filter(|it| !it.is_empty()).collect::<Vec<_>>().join(" ");
        let message = [said.as_str(), text(&error["message"])].into_iter().find(|it| !it.is_empty());
        let message =
            message.unwrap_or("no reason given").trim_end_matches('.').chars().take(LONGEST_MESSAGE).collect();
        Self::Refused { request, status, message, details: body.to_string() }
    }

    pub(crate) fn status(&self) -> Option<u16> {
        if let Self::Refused { status, .. } = self { Some(*status) } else { None }
    }

    pub(crate) fn mentions(&self, word: &str) -> bool {
        matches!(self, Self::Refused { details, .. } if details.contains(word))
    }

    pub(crate) fn is_busy(&self) -> bool {
        matches!(self.status(), Some(409 | 500 | 503)) || BUSY.iter().any(|id| self.mentions(id))
    }

    /// OpenBMC fetches a medium only over HTTPS.
    pub fn refuses_scheme(&self) -> bool {
        self.mentions("ResourceAtUriInUnknownFormat")
    }

    /// Dell's could not fetch the medium, which is no fault of the drive.
    pub(crate) fn misses_image(&self) -> bool {
        ["RAC0720", "RAC0904"].iter().any(|id| self.mentions(id))
    }

    /// With what to do about it.
    pub fn advising(self, advice: &str) -> Self {
        Self::Unfit(format!("{self}; {advice}"))
    }

    /// Whether another way of asking may work.
    pub fn is_objection(&self) -> bool {
        matches!(self, Self::Unfit(_)) || (matches!(self.status(), Some(400 | 404..=422 | 501)) && !self.is_busy())
    }
}

impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        if error.is_timeout() {
            return Self::Unreachable("it took too long".into());
        }
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        let cause = causes.last().map(ToString::to_string).unwrap_or_default();
        match cause.split_once(crate::tls::DISTRUST) {
            Some((_, why)) => Self::Untrusted(format!("{}{why}", crate::tls::DISTRUST)),
            None if ["HandshakeFailure", "ProtocolVersion", "peer is incompatible"]
                .iter()
                .any(|it| cause.contains(it)) =>
            {
                Self::Unfit(format!(
                    "the BMC offers neither TLS 1.3 nor 1.2 with ECDHE and GCM ({cause}); update its firmware"
                ))
            }
            None => Self::Unreachable(cause),
        }
    }
}
