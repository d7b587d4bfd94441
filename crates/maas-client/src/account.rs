//! Where MAAS is and how to sign in, read the way people type them.

use std::{
    fmt,
    str::FromStr,
    time::{SystemTime, UNIX_EPOCH},
};

use secrecy::{ExposeSecret, SecretString};
use url::{Url, form_urlencoded::byte_serialize};

/// A MAAS region, in one canonical spelling: `scheme://host[:port]/MAAS`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint(String);

impl FromStr for Endpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let url = Url::parse(unquoted(text)).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or("is not a URL such as https://maas.example:5443/MAAS")?;
        if url.password().is_some() || !url.username().is_empty() {
            return Err("must not hold a user name or password");
        }
        // Whatever follows /MAAS is the API's or the web interface's own path; what precedes it is a proxy's.
        let segments: Vec<_> = url.path().split('/').filter(|segment| !segment.is_empty()).collect();
        let end = segments.iter().rposition(|segment| segment.eq_ignore_ascii_case("maas"));
        let prefix =
            end.map_or_else(|| segments.strip_suffix(&["api", "2.0"]).unwrap_or(&segments), |end| &segments[..end]);
        let prefix: String = prefix.iter().flat_map(|segment| ["/", segment]).collect();
        Ok(Self(format!("{}{prefix}/MAAS", url.origin().ascii_serialization())))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

#[derive(Clone, Debug)]
pub struct ApiKey {
    consumer: SecretString,
    token: SecretString,
    secret: SecretString,
}

impl FromStr for ApiKey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts: Vec<_> = unquoted(text).split(':').collect();
        let plain = |part: &&str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_graphic());
        match parts[..] {
            [consumer, token, secret] if parts.iter().all(plain) => {
                Ok(Self { consumer: consumer.into(), token: token.into(), secret: secret.into() })
            }
            _ => Err("is not one key of the form consumer:token:secret, as `maas apikey` prints it"),
        }
    }
}

impl ApiKey {
    /// An OAuth 1.0 PLAINTEXT header. MAAS takes each nonce once.
    pub(crate) fn authorization(&self) -> String {
        let [consumer, token, secret] = [&self.consumer, &self.token, &self.secret]
            .map(|part| byte_serialize(part.expose_secret().as_bytes()).collect::<String>());
        let nonce: u128 = rand::random();
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        format!(
            "OAuth oauth_version=\"1.0\", oauth_signature_method=\"PLAINTEXT\", oauth_consumer_key=\"{consumer}\", \
             oauth_token=\"{token}\", oauth_signature=\"%26{secret}\", oauth_nonce=\"{nonce:032x}\", oauth_timestamp=\"{now}\""
        )
    }
}

/// Files end in a newline and may start with a byte-order mark, and `.env` files keep their quotes.
fn unquoted(text: &str) -> &str {
    text.trim_matches(|letter: char| letter.is_whitespace() || matches!(letter, '\u{feff}' | '"' | '\''))
}

/// Which certificates MAAS may present.
#[derive(Clone, Debug, PartialEq)]
pub enum Trust {
    SystemRoots,
    /// Only those signed by these CAs, in PEM.
    Authorities(String),
    Anything,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_an_endpoint_is_the_same_region() {
        for path in [
            "",
            "/",
            "/MAAS",
            "/MAAS/",
            "/maas",
            "/MAAS/api/2.0",
            "/MAAS/api/2.0/",
            "/api/2.0/",
            "/MAAS/r/machines",
            "//MAAS//\r\n",
        ] {
            let endpoint: Endpoint = format!(" HTTP://Region.example:5240{path}").parse().unwrap();
            assert_eq!(endpoint.to_string(), "http://region.example:5240/MAAS", "{path}");
        }
        assert_eq!("https://a.example:443/dc1/MAAS/".parse::<Endpoint>().unwrap().0, "https://a.example/dc1/MAAS");
        for bad in ["", "region.example:5240", "http://:5240/MAAS", "http://me:pw@region.example"] {
            assert!(bad.parse::<Endpoint>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_key_is_read_as_files_hold_it() {
        for text in ["a:b:c", "a:b:c\n", "\u{feff}a:b:c\r\n", "\"a:b:c\""] {
            assert!(text.parse::<ApiKey>().unwrap().authorization().contains("oauth_signature=\"%26c\""), "{text}");
        }
        for bad in ["", "a:b", "a::c", "a:b:c\nd:e:f", "a:b:c d"] {
            assert!(bad.parse::<ApiKey>().is_err(), "{bad}");
        }
    }
}
