//! A connection to MAAS for a command, which has no manager around it.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use corten_api::{
    capi::Cluster,
    core::Secret,
    maas::{MaasCluster, MaasMachine, MaasMachineSpec},
};
use corten_controller::{Kube, Wait};
use corten_maas_client::{Client, Constraints, Error, Machine, Observer, User};

use crate::{
    allocation::{Allocation, HOLDER, MARK},
    credentials::Account,
    dns::Record,
    machine::{constraints, unknown_constraint},
    region::{health::failed, images::Catalogue},
};

const TIMEOUT: Duration = Duration::from_secs(150);

struct Unobserved;

impl Observer for Unobserved {
    fn may_write(&self) -> bool {
        true
    }

    fn finished(&self, _: &'static str, _: bool, _: Result<(), &Error>, _: Duration) {}
}

pub struct Session {
    pub(crate) client: Client,
    pub user: User,
}

/// A server that corten has marked, and whose machine is not there.
pub struct Stray {
    pub server: String,
    pub machine: String,
}

impl Session {
    pub async fn open(credentials: Option<&Secret>) -> Result<Self, Wait> {
        let invalid = |why: String| {
            Wait::fault("MaasCredentialsInvalid", format!("In the MAAS credentials, {why}; correct them"))
        };
        let account = Account::read(|name| credentials?.text(name).map(Into::into)).map_err(invalid)?;
        let client = Client::new(account.endpoint, account.key, &account.trust, TIMEOUT, Arc::new(Unobserved))
            .map_err(invalid)?;
        let user = client.whoami().await.map_err(failed(&client, "sign in"))?;
        Ok(Self { client, user })
    }

    pub fn endpoint(&self) -> String {
        self.client.endpoint().to_string()
    }

    pub(crate) fn failed<'a>(&'a self, attempt: &'a str) -> impl Fn(Error) -> Wait + 'a {
        failed(&self.client, attempt)
    }

    pub async fn version(&self) -> Result<String, Wait> {
        Ok(self.client.version().await.map_err(self.failed("read its version"))?.version)
    }

    /// The servers that a machine could be given now, by the checks that come before every allocation.
    pub async fn free_servers(&self, spec: &MaasMachineSpec, zone: Option<&str>) -> Result<BTreeSet<String>, Wait> {
        let image = Catalogue::read(&self.client).await?.image(&self.client, &spec.image, spec.in_memory()).await?;
        self.ready(&constraints(spec, zone, image.architectures.clone())).await
    }

    /// Fails if MAAS has no such zone.
    pub async fn check_zone(&self, zone: &str) -> Result<(), Wait> {
        // MAAS is slow over each server that it lists, and none has that many cores.
        self.ready(&Constraints { zone: zone.into(), cpus: 1_000_000, ..Constraints::default() })
            .await
            .map(drop)
            .map_err(|wait| match wait.is_retried() {
                true => wait,
                false => Wait::fault(wait.reason, format!("MAAS has no zone {zone}; create it there, or leave it out")),
            })
    }

    async fn ready(&self, constraints: &Constraints) -> Result<BTreeSet<String>, Wait> {
        match self.client.ready_machines(constraints).await {
            Ok(servers) => Ok(servers.iter().map(|server| server.system_id.to_string()).collect()),
            Err(error) if error.status() == Some(400) => Err(unknown_constraint(constraints, &error)),
            Err(error) => Err(self.failed("list servers")(error)),
        }
    }

    /// Fails if the cluster's endpoint is a DNS record that this key cannot write.
    pub fn check_rights(&self, maas_cluster: &MaasCluster, cluster: Option<&Cluster>) -> Result<(), String> {
        match Record::of(maas_cluster, cluster) {
            Some(record) if !self.user.is_superuser => Err(crate::dns::needs_admin(&record.name)),
            _ => Ok(()),
        }
    }

    /// Only those marked for `namespace`, unless that is empty.
    pub async fn strays(&self, kube: &Kube, namespace: &str) -> Result<Vec<Stray>, Wait> {
        let mut servers = Vec::new();
        for status in ["allocated", "deploying", "deployed", "failed_deployment"] {
            servers.extend(self.client.machines_in(status).await.map_err(self.failed("list servers"))?);
        }
        // A machine is there before its mark is, so they are read in this order.
        let machines = kube.all::<MaasMachine>(namespace).await?;
        let mark =
            |machine: &MaasMachine| Some(Allocation::read(&machine.metadata).ok()??.mark(&machine.metadata).value);
        let known: BTreeSet<_> = machines.iter().filter_map(mark).collect();
        let stray = |server: Machine| {
            let (mark, machine) = (server.workload_annotations.get(MARK)?, server.workload_annotations.get(HOLDER)?);
            let is_in_scope = namespace.is_empty() || machine.split('/').next() == Some(namespace);
            let is_ours = server.owner.as_ref() == Some(&self.user.username) && is_in_scope;
            (is_ours && !known.contains(mark)).then(|| Stray { machine: machine.clone(), server: server.to_string() })
        };
        Ok(servers.into_iter().filter_map(stray).collect())
    }
}
