//! What calls cost a real MAAS, for benchmarks: medians measured on MAAS 3.5 with four workers. Deploy and release
//! were not timed and are assumed; other calls that return one machine are charged as a read.

use std::time::Duration;

use serde_json::Value;

pub const WORKERS: usize = 4;
pub const ALLOCATE: Duration = Duration::from_millis(270);
pub const DEPLOYMENT: Duration = Duration::from_secs(60);
/// A real machine's JSON is about this much longer than the simulator's.
pub const PADDING: usize = 16_000;

/// Machines returned, and milliseconds.
const LIST: [(f64, f64); 5] = [(0.0, 220.0), (1.0, 420.0), (10.0, 710.0), (100.0, 4200.0), (500.0, 16_200.0)];

pub fn of(path: &str, op: Option<&str>, answer: &Value) -> Duration {
    match (path.contains("/machines/"), op, answer.as_array()) {
        (_, Some("allocate"), _) => ALLOCATE,
        (_, Some("deploy" | "release"), _) => Duration::from_millis(500),
        (_, Some("whoami"), _) => Duration::from_millis(12),
        (true, _, Some(machines)) => {
            let count = machines.len() as f64;
            let upper = LIST.iter().position(|(size, _)| *size >= count).unwrap_or(LIST.len() - 1).max(1);
            let ((small, fast), (large, slow)) = (LIST[upper - 1], LIST[upper]);
            Duration::from_secs_f64((fast + (slow - fast) * (count - small) / (large - small)) / 1000.0)
        }
        _ => Duration::from_millis(170),
    }
}
