//! What the BMC knows of the hardware. It has no addresses, and no names that a booted system would use.

use crate::{Bmc, Error, System, http::text};

#[derive(Debug)]
pub struct Inventory {
    pub host_name: String,
    pub bios_version: String,
    pub memory_mebibytes: i64,
    pub cpu_model: String,
    /// Threads, where it says; otherwise cores or sockets.
    pub cpu_count: i64,
    /// 0 if it does not say.
    pub cores: i64,
    pub nics: Vec<Nic>,
}

#[derive(Debug)]
pub struct Nic {
    pub id: String,
    /// In lower case, with colons.
    pub mac: String,
    pub speed_mbps: i64,
}

impl Bmc {
    pub async fn inventory(&self, system: &System) -> Result<Inventory, Error> {
        let interfaces = self.members(&self.follow(&system.0["EthernetInterfaces"]).await?).await?;
        let nics = interfaces.iter().filter(|nic| nic["Id"] != "ToManager").filter_map(|nic| {
            let mac = ["MACAddress", "PermanentMACAddress"]
                .map(|field| text(&nic[field]))
                .into_iter()
                .find(|it| it.len() == 17)?;
            let (mac, speed_mbps) = (mac.to_lowercase().replace('-', ":"), nic["SpeedMbps"].as_i64().unwrap_or(0));
            Some(Nic { id: text(&nic["Id"]).into(), mac, speed_mbps })
        });
        let cpus = &system.0["ProcessorSummary"];
        Ok(Inventory {
            host_name: text(&system.0["HostName"]).into(),
            bios_version: text(&system.0["BiosVersion"]).into(),
            memory_mebibytes: (system.0["MemorySummary"]["TotalSystemMemoryGiB"].as_f64().unwrap_or(0.0) * 1024.0)
                as i64,
            cpu_model: text(&cpus["Model"]).into(),
            cpu_count: ["LogicalProcessorCount", "CoreCount", "Count"]
                .iter()
                .find_map(|it| cpus[it].as_i64())
                .unwrap_or(0),
            cores: cpus["CoreCount"].as_i64().unwrap_or(0),
            nics: nics.collect(),
        })
    }
}
