//! Writing a node image: the agent, beside downloading it, checking it and converting it with the usual tools.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Write},
    net::TcpListener,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use corten_lab::{scratch, tools};

use super::{peak_memory, show};

/// Each with how it is made from the file `raw`, and the usual way from the file `download` to one that qemu-img reads.
const FORMATS: [(&str, &str, &str); 6] = [
    ("raw", "true", ""),
    ("raw.gz", "gzip -1 <raw >raw.gz", "gzip -d"),
    ("raw.zst", "zstd -q -T0 raw", "zstd -d --sparse"),
    ("raw.xz", "xz -0 -T0 -k raw", "xz -d -T0"),
    ("qcow2", "qemu-img convert -O qcow2 raw qcow2", ""),
    ("zlib.qcow2", "qemu-img convert -c -O qcow2 raw zlib.qcow2", ""),
];

pub fn run(gibibytes: usize) -> Result<()> {
    let agent =
        PathBuf::from(std::env::var_os("CORTEN_AGENT").context("CORTEN_AGENT is unset; use `cargo xtask bench`")?);
    let (folder, size) = (scratch("images")?, (gibibytes as u64) << 30);
    // The lab's tools are Kubernetes' programs and a Python, much as on a node. Like a partition they start at 1 MiB,
    // or the image would be a tar archive.
    let fill = format!(
        "truncate -s 1M raw; tar -c -C '{}' bin lib 2>/dev/null | head -c {} >>raw",
        tools::folder().display(),
        size * 2 / 5
    );
    shell(&folder, &fill)?;
    println!("Images, {gibibytes} GiB with {} MiB of files", folder.join("raw").metadata()?.len() >> 20);
    File::options().write(true).open(folder.join("raw"))?.set_len(size)?;
    let url = serve(&folder)?;
    for (name, recipe, unpack) in FORMATS {
        shell(&folder, recipe)?;
        let digest = shell(&folder, &format!("openssl dgst -sha256 -r {name}"))?[..64].to_owned();
        let blank = format!("rm -f disk download image; truncate -s {size} disk; sync");
        shell(&folder, &blank)?;
        let (ours, memory) = measure(
            Command::new(&agent)
                .args(["write", &format!("{url}/{name}"), "disk", "--checksum", &digest])
                .current_dir(&folder),
        )?;
        shell(&folder, &format!("cmp raw disk; {blank}"))?;

        let unpack = if unpack.is_empty() { "mv download image".into() } else { format!("{unpack} <download >image") };
        let usual = format!(
            "curl -sf --noproxy '*' -o download {url}/{name}; openssl dgst -sha256 download | grep -q {digest}; {unpack}
             qemu-img convert -n -t writeback -O raw image disk"
        );
        let start = Instant::now();
        shell(&folder, &usual)?;
        let (theirs, length) = (start.elapsed(), folder.join(name).metadata()?.len() >> 20);
        let times = theirs.as_secs_f64() / ours.as_secs_f64();
        show(
            &format!("{name}, {length} MiB"),
            format!("{ours:.1?} in {memory:.0} MiB; the usual way {theirs:.1?}, {times:.1} times as long"),
        );
    }
    Ok(fs::remove_dir_all(folder)?)
}

fn shell(folder: &Path, script: &str) -> Result<String> {
    let output = Command::new("sh").args(["-ec", script]).current_dir(folder).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "`{script}` failed");
    Ok(String::from_utf8(output.stdout)?)
}

fn measure(command: &mut Command) -> Result<(Duration, f64)> {
    let (start, mut child, mut memory) = (Instant::now(), command.stderr(Stdio::null()).spawn()?, 0.0);
    loop {
        memory = peak_memory(child.id()).unwrap_or(memory);
        if let Some(status) = child.try_wait()? {
            ensure!(status.success(), "the agent failed");
            return Ok((start.elapsed(), memory));
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// The kernel sends the files, so the server takes little from what is measured.
fn serve(folder: &Path) -> Result<String> {
    let (listener, folder) = (TcpListener::bind("127.0.0.1:0")?, folder.to_owned());
    let url = format!("http://{}", listener.local_addr()?);
    std::thread::spawn(move || {
        listener.incoming().try_for_each(|client| {
            let mut client = client?;
            let head: Vec<_> =
                BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let mut file = File::open(folder.join(head.concat().split([' ', '/']).nth(2).unwrap_or_default()))?;
            write!(
                client,
                "HTTP/1.1 200 OK\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
                file.metadata()?.len()
            )?;
            io::copy(&mut file, &mut client).map(drop)
        })
    });
    Ok(url)
}
