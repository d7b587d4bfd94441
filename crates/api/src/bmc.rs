//! What the kinds for a server behind a BMC share.

/// How the agent gets to a server.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    VirtualMedia,
    Network,
    UefiHttp,
}
