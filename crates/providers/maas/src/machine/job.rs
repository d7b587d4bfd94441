//! What the steps of one pass over a MaasMachine share: its record, its MAAS, and the proof of ownership.

use std::sync::Arc;

use corten_api::{Key, maas::MaasMachineSpec};
use corten_controller::{Pass, Wait};
use corten_maas_client::{Machine, Power, SystemId};
use tokio::time::Instant;

use crate::{
    allocation::{ANNOTATION, Allocation, Mark, Ownership},
    dns::{Dns, Record},
    region::{Region, Sighting, Watch},
};

/// None of this is needed for safety. It only saves MAAS from being asked the same thing twice.
#[derive(Default)]
pub struct Memory {
    pub region: Option<Arc<Region>>,
    pub watch: Option<Watch>,
    /// Whether this process has searched MAAS for a server that the record does not name.
    pub searched: bool,
    /// A sighting that a fresh read has shown to be of someone else's server.
    pub disowned: Option<Sighting>,
    pub powered_on: Option<Instant>,
    /// Deployments of the present server that MAAS could not start, and since when.
    pub false_starts: Option<(u32, Instant)>,
    pub spares_due: Option<Instant>,
}

pub struct Job<'a> {
    pub pass: &'a mut Pass<MaasMachineSpec>,
    pub memory: &'a mut Memory,
    pub region: Arc<Region>,
    pub user: String,
    pub secret: Option<Key>,
    pub allocation: Option<Allocation>,
    pub dns: &'a Dns,
    /// The DNS record that this machine's address belongs in.
    pub record: Option<Record>,
}

/// What MAAS has just said of a server.
pub enum Proof {
    Marked(Arc<Machine>),
    /// Allocated under our agent name, and not yet marked.
    Allocated(Arc<Machine>),
    NotOurs(Sighting),
}

impl Proof {
    pub fn ours(&self) -> Option<&Machine> {
        match self {
            Self::Marked(server) | Self::Allocated(server) => Some(server),
            Self::NotOurs(_) => None,
        }
    }
}

impl Job<'_> {
    pub fn turn(&mut self) -> Result<(), Wait> {
        self.region.turn(self.pass)
    }

    pub fn mark(&self) -> Option<Mark> {
        self.allocation.as_ref().map(|allocation| allocation.mark(&self.pass.object.metadata))
    }

    pub fn ownership(&self, server: Option<&Machine>) -> Ownership {
        Ownership::of(server, &self.pass.object.metadata, self.allocation.as_ref(), &self.user)
    }

    /// Changes the record and stores it, making one if there is none.
    pub async fn record(&mut self, change: impl FnOnce(&mut Allocation)) -> Result<Mark, Wait> {
        let mut allocation = self
            .allocation
            .clone()
            .unwrap_or_else(|| Allocation { token: corten_pki::random_token(), ..Allocation::default() });
        change(&mut allocation);
        if self.allocation.as_ref() != Some(&allocation) {
            let text = serde_json::to_string(&allocation).map_err(corten_controller::Error::from)?;
            self.pass.annotate(ANNOTATION, Some(&text)).await?;
        }
        Ok(self.allocation.insert(allocation).mark(&self.pass.object.metadata))
    }

    /// Finding our server shows that this is the same MAAS, whatever it is now called.
    pub async fn follow_endpoint(&mut self) -> Result<(), Wait> {
        let (endpoint, secret) =
            (self.region.client.endpoint().to_string(), self.secret.as_ref().map(|key| key.name().to_owned()));
        self.record(|allocation| (allocation.endpoint, allocation.secret) = (endpoint, secret)).await.map(drop)
    }

    /// Fails if MAAS's word that a server is not ours cannot be believed.
    pub fn believe(&self, server_visible: bool) -> Result<(), Wait> {
        let believes =
            |allocation: &Allocation| allocation.believes(self.region.client.endpoint(), &self.user, server_visible);
        self.allocation.as_ref().map_or(Ok(()), believes)
    }

    /// Reads a server afresh. Every write to a server follows this, or the answer to an earlier write.
    pub async fn prove(&mut self, id: &SystemId) -> Result<Proof, Wait> {
        self.turn()?;
        let sighting = self.region.read(id).await?;
        let proof = match (self.ownership(sighting.as_deref()), sighting) {
            (Ownership::Ours, Some(server)) => Proof::Marked(server),
            (Ownership::Unproven, sighting) => {
                match self.search().await?.into_iter().find(|server| server.system_id == *id) {
                    Some(server) => Proof::Allocated(Arc::new(server)),
                    None => Proof::NotOurs(sighting),
                }
            }
            (_, sighting) => Proof::NotOurs(sighting),
        };
        match &proof {
            Proof::NotOurs(sighting) => self.believe(sighting.is_some())?,
            Proof::Marked(_) | Proof::Allocated(_) => self.follow_endpoint().await?,
        }
        Ok(proof)
    }

    /// The servers that were allocated for this machine, whether or not the record names them.
    pub async fn search(&mut self) -> Result<Vec<Machine>, Wait> {
        let Some(mark) = self.mark() else { return Ok(Vec::new()) };
        self.turn()?;
        self.region
            .client
            .machines_of_agent(&mark.value)
            .await
            .map_err(self.region.failed("search for this machine's server"))
    }

    pub fn show(&mut self, server: Option<&Machine>) {
        let status = &mut self.pass.status;
        status.machine_state = server.map(|server| server.status_name.clone());
        status.machine_powered = server.is_some_and(|server| server.power_state == Power::On);
        status.hostname = server.map(|server| server.hostname.clone());
    }
}
