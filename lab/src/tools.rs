//! Where the programs and reference files are.

use std::path::PathBuf;

pub fn folder() -> PathBuf {
    std::env::var_os("CORTEN_TOOLS")
        .expect("CORTEN_TOOLS is unset; use `cargo xtask`, or set it to what `cargo xtask tools` prints")
        .into()
}

pub fn program(name: &str) -> PathBuf {
    folder().join("bin").join(name)
}

/// A file among the requirements and recordings, which are not part of the project.
pub fn shared(path: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("CORTEN_SHARED").expect("CORTEN_SHARED is unset")).join(path)
}

/// A file of the project.
pub fn project(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}
