//! Whether a host is large enough. What only the agent can find out counts against no host until it has.

use corten_api::beskar7::{PhysicalHost, Requirements};

use crate::host::is_inspected;

#[derive(Default)]
pub struct Size {
    pub cores: Option<i64>,
    pub threads: Option<i64>,
    pub mebibytes: Option<i64>,
    pub disk_gigabytes: Option<i64>,
}

impl Size {
    pub fn of(host: &PhysicalHost) -> Self {
        let Some(report) = &host.status.inspection_report else { return Self::default() };
        let known = |amount: i64| (amount > 0).then_some(amount);
        Self {
            cores: known(report.cpus.iter().map(|cpu| cpu.cores).sum()),
            threads: known(report.cpus.iter().map(|cpu| cpu.threads).sum()),
            mebibytes: known(
                report.memory.iter().filter_map(|it| it.capacity.strip_suffix("Mi")?.parse::<i64>().ok()).sum(),
            ),
            disk_gigabytes: is_inspected(host).then(|| report.disks.iter().map(|disk| disk.size_gb).sum()),
        }
    }
}

pub fn shortfall(needs: &Requirements, host: &PhysicalHost) -> Option<String> {
    let size = Size::of(host);
    let all = [
        (size.cores.or(size.threads), needs.min_cpu_cores, "cores"),
        (size.mebibytes.map(|mebibytes| (mebibytes + 512) / 1024), needs.min_memory_gb, "GiB of memory"),
        (size.disk_gigabytes, needs.min_disk_gb.or(Some(1)), "GB of disk"),
    ];
    let (has, needed, what) =
        all.into_iter().find_map(|(has, needed, what)| Some((has?, needed?, what)).filter(|it| it.0 < it.1))?;
    Some(format!("host {} has {has} {what}, and {needed} are needed", host.metadata.name))
}
