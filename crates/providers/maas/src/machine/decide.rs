//! What to do next about a machine's server. Pure: the same facts always give the same step.

use corten_controller::Wait;
use corten_maas_client::{Machine, Power, Status};

#[derive(Debug, PartialEq)]
pub enum Next {
    Running,
    Wait(Wait),
    Do(Step),
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Deploy,
    PowerOn,
    /// Give this server back and try another, for this reason.
    Replace(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// Marked as ours, and never yet seen deployed.
    Installing,
    /// Marked as ours, and has run. Nothing but deletion reinstalls or releases it now.
    Provisioned,
    /// Has no mark, so it is only watched.
    Observed,
}

pub fn decide(server: &Machine, stage: Stage) -> Next {
    let fault = |reason, message: String| Next::Wait(Wait::fault(reason, message));
    let state = &server.status_name;
    match (server.status, stage) {
        (Status::Deployed, _) if server.power_state != Power::Off => Next::Running,
        (Status::Deployed, _) if server.ephemeral_deploy => fault(
            "MachinePoweredOff",
            format!(
                "Server {server} ran from memory and is powered off, so its Node is gone for good; delete the Machine to replace it"
            ),
        ),
        (Status::Deployed, _) if stage == Stage::Observed || server.locked => fault(
            "MachinePoweredOff",
            format!("Server {server} is powered off, and corten may not touch it; power it on in MAAS"),
        ),
        (Status::Deployed, _) => Next::Do(Step::PowerOn),
        (Status::Deploying, Stage::Installing | Stage::Observed) => Next::Wait(deploying(server)),
        (Status::Allocated, Stage::Installing) => Next::Do(Step::Deploy),
        (Status::FailedDeployment, Stage::Installing) => {
            let why =
                [&server.error_description, &server.status_message, state].into_iter().find(|text| !text.is_empty());
            Next::Do(Step::Replace(why.cloned().unwrap_or_default()))
        }
        (Status::Broken | Status::Releasing | Status::FailedReleasing, Stage::Installing) => {
            Next::Do(Step::Replace(format!("MAAS says {state}")))
        }
        _ => fault(
            "MachineStateUndefined",
            format!(
                "MAAS says that server {server} is {state}, and corten leaves it as it is. Return it to Deployed in MAAS, or delete the Machine to replace it"
            ),
        ),
    }
}

pub fn deploying(server: &Machine) -> Wait {
    let progress = server.status_message.trim_end_matches('.');
    let detail =
        if progress.is_empty() || progress == server.status_name { String::new() } else { format!(": {progress}") };
    Wait::on("MachineDeploying", format!("MAAS is deploying server {server}{detail}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn server(status: i64, power: &str, in_memory: bool) -> Machine {
        let fields = json!({ "system_id": "abc123", "hostname": "node", "status": status, "power_state": power, "ephemeral_deploy": in_memory });
        serde_json::from_value(fields).unwrap()
    }

    #[test]
    fn no_state_gets_a_server_that_has_run_reinstalled_or_released() {
        for status in 0..=22 {
            for power in ["on", "off", "unknown", "error"] {
                let server = server(status, power, false);
                let powers_on = status == 6 && power == "off";
                match decide(&server, Stage::Provisioned) {
                    Next::Do(step) => assert!(powers_on && step == Step::PowerOn, "{status} {power}"),
                    _ => assert!(!powers_on),
                }
                assert!(!matches!(decide(&server, Stage::Observed), Next::Do(_)), "{status} {power}");
            }
        }
    }

    #[test]
    fn only_an_allocated_server_is_deployed() {
        let deployed: Vec<_> = (0..=22)
            .filter(|&status| decide(&server(status, "off", false), Stage::Installing) == Next::Do(Step::Deploy))
            .collect();
        assert_eq!(deployed, [10]);
    }

    #[test]
    fn a_server_that_ran_from_memory_is_not_booted_again() {
        assert!(
            matches!(decide(&server(6, "off", true), Stage::Provisioned), Next::Wait(wait) if wait.reason == "MachinePoweredOff")
        );
    }
}
