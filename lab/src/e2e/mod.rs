//! The metal tier. Each part runs this program again inside namespaces of its own.

mod beskar7;
mod boot;
pub mod containers;
mod hosted;
mod journeys;
mod management;
mod release;
mod site;

use std::path::Path;

use anyhow::{Result, ensure};
use corten_lab::metal::{Facility, run_in_site};

/// Run the tests that need root
#[derive(clap::Args)]
pub struct E2e {
    part: Part,
    /// For `boot`, `beskar7` and `journeys`: which to run [default: all]
    cases: Vec<String>,
    #[arg(long, hide = true)]
    in_site: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Part {
    Hosted,
    Release,
    Boot,
    Beskar7,
    Journeys,
}

impl E2e {
    pub async fn run(self, corten: &Path) -> Result<()> {
        match (self.part, self.in_site) {
            (Part::Hosted, true) => hosted::run(corten).await,
            (Part::Release, true) => release::run().await,
            (Part::Boot, true) => boot::run(corten, &self.cases).await,
            (Part::Beskar7, true) => beskar7::run(corten, &self.cases).await,
            (Part::Journeys, true) => journeys::run(&self.cases).await,
            (part, false) => {
                let facilities: &[Facility] = match part {
                    Part::Hosted | Part::Release => &[Facility::PODS],
                    Part::Boot | Part::Beskar7 => &[Facility::SERVERS],
                    Part::Journeys => &[Facility::PODS, Facility::SERVERS],
                };
                let arguments: Vec<_> = std::env::args().skip(1).chain(["--in-site".into()]).collect();
                ensure!(run_in_site(facilities, &arguments)?.success(), "it failed; CORTEN_KEEP_LOGS=1 keeps the logs");
                Ok(())
            }
        }
    }
}
