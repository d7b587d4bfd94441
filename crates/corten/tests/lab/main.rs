//! The real binary against a real API server. One test binary, so that all tests share the labs.

mod harness;
mod install;
mod maas;
mod schemas;

use std::sync::Arc;

use corten_lab::{Lab, Scenario, Tier};

const CORTEN: &str = env!("CARGO_BIN_EXE_corten");

async fn scenario(tier: Tier) -> Scenario {
    Scenario::new(Lab::shared(tier, CORTEN).await).await
}

/// For a test that changes what all namespaces share.
async fn private_lab() -> Arc<Lab> {
    Arc::new(Lab::start(Tier::Api, CORTEN.as_ref()).await.unwrap())
}

/// The YAML blocks of a requirement.
fn examples(requirement: &str) -> Vec<String> {
    let text = std::fs::read_to_string(corten_lab::tools::shared(&format!("requirements/{requirement}"))).unwrap();
    let blocks = text.split("```").skip(1).step_by(2);
    blocks.filter_map(|block| block.trim_start_matches(' ').strip_prefix("yaml")).map(Into::into).collect()
}

#[track_caller]
fn assert_says(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is not in: {text}");
    }
}
