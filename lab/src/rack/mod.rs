//! Servers behind simulated BMCs. One that is booted from corten's medium runs the real agent on files that stand for
//! its disks, and one that is booted from its disk acts only on the config drive that it finds there.

mod bmc;
pub mod disks;
mod images;
mod machine;

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::Result;
pub use bmc::{Bmc, Booted, PASSWORD, Profile, State};
pub use images::{Images, serve_ftp};
pub use machine::read_medium;
pub use machine::{Drive, Machine, Running, Source, StandIn};
pub(crate) use machine::{random_identity, random_mac};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Api, Lab,
    manager::Launch,
    operator::HOST,
    pki::Pair,
    process::{free_port, scratch, write},
    systems::Systems,
};

pub struct Rack {
    pub images: Images,
    pub systems: Arc<Systems>,
    /// Of the BMCs' certificate.
    pub authority: Pair,
    pub certificate: Pair,
    /// The boot server's, for media and for agents.
    pub ports: [u16; 2],
    api: Api,
    agent: PathBuf,
    servers: Mutex<Vec<Arc<Server>>>,
    _guard: AbortOnDropHandle<()>,
}

pub struct Server {
    pub name: String,
    pub bmc: Bmc,
    pub machine: Arc<StandIn>,
}

impl Rack {
    pub async fn start(lab: &Arc<Lab>, api: &Api) -> Result<Self> {
        let (authority, systems) = (Pair::authority()?, Systems::new(lab.clone(), api.clone()));
        Ok(Self {
            images: Images::start().await?,
            certificate: authority.sign(&[])?,
            authority,
            ports: [free_port(), free_port()],
            api: api.clone(),
            agent: std::env::var_os("CORTEN_AGENT")
                .map_or_else(|| lab.corten.with_file_name("corten-agent"), Into::into),
            servers: Mutex::default(),
            _guard: AbortOnDropHandle::new(tokio::spawn(systems.clone().guard_addresses())),
            systems,
        })
    }

    /// Gives the manager a boot server, whose image has room for a ticket and boots nothing.
    pub fn serve_boots(&self, launch: Launch) -> Result<Launch> {
        let (image, [http, https]) = (write(&scratch("boot")?, "boot.iso", disks::placeholder_iso())?, self.ports);
        let flags =
            [format!("--boot-image={image}"), format!("--boot-http-port={http}"), format!("--boot-https-port={https}")];
        Ok(launch.args(["--boot-address=127.0.0.1", "--boot-listen=127.0.0.1"]).args(flags))
    }

    pub fn boot_url(&self) -> String {
        format!("http://127.0.0.1:{}", self.ports[0])
    }

    /// A powered-off server with two NICs, a system disk and a larger one for data.
    pub async fn add_server(&self, name: &str, profile: Profile) -> Result<Arc<Server>> {
        let machine = Arc::new(StandIn::new(name, self.agent.clone(), self.boot_url(), self.systems.clone())?);
        let bmc = Bmc::start(profile, machine.clone(), &self.certificate).await?;
        Ok(self.servers.lock().push_mut(Arc::new(Server { name: name.into(), bmc, machine })).clone())
    }

    /// Also applies its BareMetalHost, as changed by `shape`, and a Secret for it.
    pub async fn add_host(&self, name: &str, profile: Profile, shape: impl FnOnce(&mut Value)) -> Arc<Server> {
        let server = self.add_server(name, profile).await.expect("a simulated server");
        *server.machine.registers.lock() = Some(Duration::ZERO);
        let mut host = self.enrol(name, &server.bmc, &server.machine.macs()[0]).await;
        shape(&mut host);
        self.api.apply(host).await;
        server
    }

    /// Likewise with a PhysicalHost.
    pub async fn add_physical_host(&self, name: &str, profile: Profile, shape: impl FnOnce(&mut Value)) -> Arc<Server> {
        let server = self.add_server(name, profile).await.expect("a simulated server");
        *server.machine.registers.lock() = Some(Duration::ZERO);
        let mut host = self.enrol_physical(name, &server.bmc).await;
        shape(&mut host);
        self.api.apply(host).await;
        server
    }

    /// Applies a Secret for the BMC, and returns the manifest of a BareMetalHost that uses it.
    pub async fn enrol(&self, name: &str, bmc: &Bmc, mac: &str) -> Value {
        let bmc = json!({ "address": bmc.url.replace("https", "redfish-virtualmedia"), "credentialsName": self.login(name).await });
        json!({ "kind": HOST, "metadata": { "name": name }, "spec": { "online": false, "bootMACAddress": mac, "bmc": bmc } })
    }

    /// Likewise of a PhysicalHost.
    pub async fn enrol_physical(&self, name: &str, bmc: &Bmc) -> Value {
        let connection = json!({ "address": bmc.url, "credentialsSecretRef": self.login(name).await });
        json!({ "kind": "PhysicalHost", "metadata": { "name": name }, "spec": { "redfishConnection": connection } })
    }

    async fn login(&self, host: &str) -> String {
        let (secret, login) = (
            format!("{host}-bmc"),
            json!({ "username": "admin", "password": PASSWORD, "ca.crt": self.authority.certificate }),
        );
        self.api.apply_secret(&secret, login).await;
        secret
    }

    pub fn servers(&self) -> Vec<Arc<Server>> {
        self.servers.lock().clone()
    }

    pub fn misdeeds(&self) -> Vec<String> {
        let of_bmcs = self.servers().into_iter().flat_map(|server| server.bmc.read(|state| state.misdeeds.clone()));
        of_bmcs.chain(self.systems.misdeeds()).collect()
    }
}

impl Drop for Rack {
    fn drop(&mut self) {
        self.systems.stop_all();
    }
}
