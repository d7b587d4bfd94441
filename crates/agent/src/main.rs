//! The program that runs on a booting server. It does only what the manager orders, and keeps nothing of its own.

mod disk;
mod drive;
mod efi;
mod image;
mod inventory;
mod mark;
mod network;
mod partitions;
mod progress;
mod survey;
mod talk;
mod work;

use std::{
    path::{Path, PathBuf},
    process::{Command, ExitCode},
};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use corten_agent_protocol::{Checksum, Image, Route, TICKET_FILE, Ticket};

#[derive(Parser)]
#[command(version, about)]
enum Mode {
    /// Report to the manager that the boot medium names, and carry out its orders
    Serve {
        /// Take this folder for the server's root, and leave the network and the clock alone
        #[arg(long, value_name = "FOLDER")]
        root: Option<PathBuf>,
    },
    /// Write one image to a disk or a file of the disk's size, erasing what is there
    Write {
        url: String,
        disk: PathBuf,
        /// The image's digest, or the URL of a file with it
        #[arg(long, value_parser = |text: &str| Checksum::parse(text, None))]
        checksum: Option<Checksum>,
    },
}

fn main() -> ExitCode {
    let outcome = match Mode::parse() {
        Mode::Serve { root } => serve(root),
        Mode::Write { url, disk, checksum } => disk::Disk::open(&disk, 512).and_then(|disk| {
            image::write(&Image { url, checksum }, &Route::default(), &disk, &progress::Progress::default())
        }),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            say(format!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn serve(root: Option<PathBuf>) -> Result<()> {
    let server = inventory::Server { root: root.clone().unwrap_or_else(|| "/".into()) };
    let ticket = std::fs::read(server.root.join(TICKET_FILE));
    let ticket: Ticket = serde_json::from_slice(&ticket.context("this boot image did not come through a manager")?)?;
    if root.is_none() {
        network::set_clock(ticket.issued)?;
        network::bring_up(ticket.network.as_ref(), &server)?;
    }
    talk::run(&ticket, &server)
}

/// To the console.
fn say(line: impl std::fmt::Display) {
    eprintln!("corten: {line}");
}

/// Runs one of the boot image's programs, and returns what it prints.
fn run(program: impl AsRef<Path>, arguments: &[&str]) -> Result<String> {
    let line = format!("`{} {}`", program.as_ref().display(), arguments.join(" "));
    let output =
        Command::new(program.as_ref()).args(arguments).output().with_context(|| format!("cannot run {line}"))?;
    ensure!(output.status.success(), "{line} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).into())
}
