//! The life cycle of a server behind a BMC, and the boot server. It knows no kind: a provider says what is [`Wanted`]
//! of a host and how to reach it, and shows the [`Outcome`] in its own words.
//!
//! What must last is in two annotations of the host. The leader writes the [`Record`] before it acts. Any replica
//! notes what it has heard from the agent.

mod access;
mod boot;
mod decide;
mod fleet;
mod life;
mod power;
mod probe;
mod record;
mod registry;
mod settings;
mod wanted;

pub use access::Access;
pub use boot::Setup;
use corten_agent_protocol::{Drive, Hardware, Image};
use corten_api::{Object, Resource, Spec, bmc::Method, condition::Conditioned, core::Secret, rbac::Permission};
use corten_controller::{Pass, Wait, Waker};
pub use fleet::Fleet;
pub use life::{Life, Memory, Outcome};
pub use probe::Probe;
pub use record::{Phase, Record};
pub use settings::{Settings, bundle, host};
pub use wanted::{Annotations, Cleaning, Form, Inspection, Payload, Wanted};
use wanted::{CONSENT, NEW_BOARD, Request, Stop};

/// A kind whose objects each stand for one server.
pub trait HostKind: Send + Sync + 'static {
    type Spec: Spec<Status: Conditioned>;

    /// On the Secret with a BMC's credentials.
    const SECRET_FINALIZER: &'static str;

    const ANNOTATIONS: Annotations;

    fn access(host: &Object<Self::Spec>) -> Result<Access, Wait>;

    /// As far as is known. `mac` is in lower case.
    fn has_nic(host: &Object<Self::Spec>, mac: &str) -> bool;

    /// What is to be installed. Any replica may ask.
    fn contents(&self, host: &Object<Self::Spec>, waker: &Waker)
    -> impl Future<Output = Result<Contents, Wait>> + Send;

    /// The agent's own network, if that is not to come from DHCP.
    fn network(
        &self,
        host: &Object<Self::Spec>,
        waker: &Waker,
    ) -> impl Future<Output = Result<Option<serde_json::Value>, Wait>> + Send;

    /// Stores an inventory for good.
    fn keep(&self, pass: &mut Pass<Self::Spec>, hardware: Hardware) -> impl Future<Output = Result<(), Wait>> + Send;
}

pub enum Contents {
    Written { image: Image, drive: Drive },
    Installer { url: String, setup: Box<Setup> },
}

pub fn permissions() -> [Permission; 1] {
    [Permission::new(Secret::KIND, &["patch"])]
}
