//! The calls that corten makes.

use std::net::IpAddr;

use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::Method;
use serde::de::IgnoredAny;

use crate::{BootResource, Client, DnsRecord, Error, Machine, SystemId, User, Version, client::Form};

/// What a machine must have. Zero and empty values ask for nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Constraints {
    pub cpus: i64,
    pub memory_mib: i64,
    pub disk_gb: i64,
    pub zone: String,
    pub pool: String,
    pub tags: Vec<String>,
    /// Any one of these.
    pub architectures: Vec<String>,
}

impl Constraints {
    /// MAAS refuses an empty value, so those are left out.
    fn form(&self) -> Form<'static> {
        let numbers = [("cpu_count", self.cpus), ("mem", self.memory_mib), ("storage", self.disk_gb)];
        let numbers =
            numbers.into_iter().filter(|(_, least)| *least > 0).map(|(name, least)| (name, least.to_string()));
        let names = [("zone", &self.zone), ("pool", &self.pool)]
            .into_iter()
            .chain(self.tags.iter().map(|tag| ("tags", tag)))
            .chain(self.architectures.iter().map(|architecture| ("arch", architecture)))
            .map(|(name, value)| (name, value.trim().to_owned()));
        numbers.chain(names.filter(|(_, value)| !value.is_empty())).collect()
    }
}

impl std::fmt::Display for Constraints {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let terms: Vec<_> = self.form().iter().map(|(name, value)| format!("{name}={value}")).collect();
        formatter.write_str(&terms.join(" "))
    }
}

pub struct Deployment<'a> {
    /// The whole name, `os/series`: MAAS ignores `osystem`, and takes a bare name as a prefix.
    pub image: &'a str,
    pub user_data: &'a [u8],
    pub in_memory: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Erase {
    Quick,
    Secure,
    Full,
}

impl Client {
    pub async fn version(&self) -> Result<Version, Error> {
        self.call("version", Method::GET, "version/", vec![]).await
    }

    pub async fn whoami(&self) -> Result<User, Error> {
        self.call("whoami", Method::GET, "users/?op=whoami", vec![]).await
    }

    pub async fn boot_resources(&self) -> Result<Vec<BootResource>, Error> {
        self.call("list_images", Method::GET, "boot-resources/", vec![]).await
    }

    pub async fn boot_resource(&self, id: u64) -> Result<BootResource, Error> {
        self.call("read_image", Method::GET, &format!("boot-resources/{id}/"), vec![]).await
    }

    /// `None` if the machine does not exist, or is another user's and hidden from this one.
    pub async fn machine(&self, id: &SystemId) -> Result<Option<Machine>, Error> {
        match self.call("read", Method::GET, &format!("machines/{id}/"), vec![]).await {
            Err(error) if error.status() == Some(404) => Ok(None),
            // A proxy can answer 403 too, but only MAAS can answer a list.
            Err(error) if error.status() == Some(403) => Ok(self.machines(std::slice::from_ref(id), None).await?.pop()),
            answer => answer.map(Some),
        }
    }

    /// Those of `ids` that this user can see, and that are in `status` if one is named.
    pub async fn machines(&self, ids: &[SystemId], status: Option<&str>) -> Result<Vec<Machine>, Error> {
        // With no ID at all, MAAS would list every machine.
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        self.list(
            ids.iter().map(|id| ("id", id.to_string())).chain(status.map(|name| ("status", name.into()))).collect(),
        )
        .await
    }

    pub async fn machines_in(&self, status: &str) -> Result<Vec<Machine>, Error> {
        self.list(vec![("status", status.into())]).await
    }

    pub async fn machines_of_agent(&self, agent_name: &str) -> Result<Vec<Machine>, Error> {
        self.list(vec![("agent_name", agent_name.into())]).await
    }

    pub async fn ready_machines(&self, constraints: &Constraints) -> Result<Vec<Machine>, Error> {
        self.list([constraints.form(), vec![("status", "ready".into())]].concat()).await
    }

    async fn list(&self, filter: Form<'_>) -> Result<Vec<Machine>, Error> {
        self.call("list", Method::GET, "machines/", filter).await
    }

    /// Takes a machine, or the one named. Sending this twice takes two; `agent_name` is how to find them again.
    pub async fn allocate(
        &self,
        constraints: &Constraints,
        only: Option<&SystemId>,
        agent_name: &str,
        comment: &str,
    ) -> Result<Machine, Error> {
        let mut form = constraints.form();
        form.extend([("agent_name", agent_name.into()), ("comment", comment.into())]);
        form.extend(only.map(|id| ("system_id", id.to_string())));
        self.call("allocate", Method::POST, "machines/?op=allocate", form).await
    }

    pub async fn annotate(&self, id: &SystemId, annotations: Vec<(&str, String)>) -> Result<Machine, Error> {
        self.operate(id, "set_workload_annotations", annotations).await
    }

    /// Beware: this also allocates a Ready machine, and an admin's key deploys anyone's.
    pub async fn deploy(&self, id: &SystemId, deployment: &Deployment<'_>) -> Result<Machine, Error> {
        let mut form = vec![
            ("distro_series", deployment.image.into()),
            ("user_data", BASE64_STANDARD.encode(deployment.user_data)),
        ];
        form.extend(deployment.in_memory.then(|| ("ephemeral_deploy", "true".into())));
        self.operate(id, "deploy", form).await
    }

    /// MAAS forgets the user data unless it is sent again.
    pub async fn power_on(&self, id: &SystemId, user_data: &[u8]) -> Result<(), Error> {
        self.operate(id, "power_on", vec![("user_data", BASE64_STANDARD.encode(user_data))])
            .await
            .map(|_: IgnoredAny| ())
    }

    /// Beware: an admin's key releases anyone's machine.
    pub async fn release(&self, id: &SystemId, erase: Option<Erase>, comment: &str) -> Result<Machine, Error> {
        let mut form = vec![("comment", comment.into())];
        // Before 3.5, the site's settings stand in for a flag that is left out.
        if let Some(erase) = erase {
            let flags =
                [("erase", true), ("quick_erase", erase == Erase::Quick), ("secure_erase", erase == Erase::Secure)];
            form.extend(flags.map(|(name, value)| (name, value.to_string())));
        }
        self.operate(id, "release", form).await
    }

    async fn operate<T: serde::de::DeserializeOwned>(
        &self,
        id: &SystemId,
        op: &'static str,
        form: Form<'_>,
    ) -> Result<T, Error> {
        self.call(op, Method::POST, &format!("machines/{id}/?op={op}"), form).await
    }

    /// Fails with 404 if the name's domain is not one of MAAS's.
    pub async fn dns_record(&self, fqdn: &str) -> Result<Option<DnsRecord>, Error> {
        let found: Vec<_> = self.call("read_dns", Method::GET, "dnsresources/", vec![("fqdn", fqdn.into())]).await?;
        Ok(found.into_iter().next())
    }

    pub async fn create_dns_record(&self, fqdn: &str, ttl: u32, addresses: &[IpAddr]) -> Result<DnsRecord, Error> {
        let form = vec![("fqdn", fqdn.into()), ("address_ttl", ttl.to_string()), address_field(addresses)];
        self.call("create_dns", Method::POST, "dnsresources/", form).await
    }

    pub async fn set_dns_addresses(&self, id: i64, addresses: &[IpAddr]) -> Result<DnsRecord, Error> {
        self.call("update_dns", Method::PUT, &format!("dnsresources/{id}/"), vec![address_field(addresses)]).await
    }

    pub async fn delete_dns_record(&self, id: i64) -> Result<(), Error> {
        match self.call("delete_dns", Method::DELETE, &format!("dnsresources/{id}/"), vec![]).await {
            Err(error) if error.status() == Some(404) => Ok(()),
            answer => answer.map(|_: IgnoredAny| ()),
        }
    }
}

/// Unlike MAAS's other lists, this is one field with spaces in it.
fn address_field(addresses: &[IpAddr]) -> (&'static str, String) {
    ("ip_addresses", addresses.iter().map(IpAddr::to_string).collect::<Vec<_>>().join(" "))
}
