//! Installs conda-forge packages by name, with no conda program.

use std::path::Path;

use anyhow::{Context, Result};
use rattler::{
    install::{IndicatifReporter, Installer},
    package_cache::PackageCache,
};
use rattler_conda_types::{Channel, ChannelConfig, MatchSpec, ParseStrictness, Subdir};
use rattler_repodata_gateway::Gateway;
use rattler_solve::{SolverImpl, SolverTask, resolvo::Solver};
use rattler_virtual_packages::{VirtualPackageOverrides, VirtualPackages};

#[tokio::main]
pub async fn install(packages: &[&str], prefix: &Path, downloads: &Path) -> Result<()> {
    let platform = Subdir::current().context("conda-forge has no packages for this platform")?;
    let channel = Channel::from_str("conda-forge", &ChannelConfig::default_with_root_dir(downloads.into()))?;
    let specs = packages
        .iter()
        .map(|spec| MatchSpec::from_str(spec, ParseStrictness::Lenient))
        .collect::<Result<Vec<_>, _>>()?;

    let index = Gateway::builder()
        .with_cache_dir(downloads.join("index"))
        .finish()
        .query([channel], [platform, Subdir::NoArch], specs.clone())
        .recursive(true)
        .await?;
    let virtual_packages =
        VirtualPackages::detect(&VirtualPackageOverrides::default(), None)?.into_generic_virtual_packages().collect();
    let solution = Solver.solve(SolverTask { specs, virtual_packages, ..SolverTask::from_iter(&index) })?;

    Installer::new()
        .with_package_cache(PackageCache::new(downloads.join("packages")))
        .with_reporter(IndicatifReporter::builder().finish())
        .install(prefix, solution.records)
        .await?;
    Ok(())
}
