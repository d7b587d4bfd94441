//! Child processes that die with the lab, however it dies.

use std::{
    fs::{self, File},
    net::TcpListener,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::PATIENCE;

/// A process group and a scratch folder. A watchdog clears both when our end of its pipe closes.
struct Sandbox {
    folder: PathBuf,
    group: i32,
    _helpers: [Child; 2],
}

static SANDBOX: LazyLock<Sandbox> = LazyLock::new(|| Sandbox::new().expect("a scratch folder and a shell"));

impl Sandbox {
    fn new() -> Result<Self> {
        let folder = std::env::temp_dir().join(format!("corten-lab-{:08x}", rand::random::<u32>()));
        std::os::unix::fs::DirBuilderExt::mode(&mut fs::DirBuilder::new(), 0o700).create(&folder)?;
        let helper = |script: &str| {
            let mut shell = Command::new("sh");
            shell
                .args(["-c", script])
                .arg(&folder)
                .process_group(0)
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
        };
        let leader = helper("read -r _")?;
        let group = leader.id() as i32;
        let watchdog = helper(&format!(
            r#"read -r _; kill -s KILL -- -{group}; sleep 1; [ -n "$CORTEN_KEEP_LOGS" ] || rm -rf "$0""#
        ))?;
        Ok(Self { folder, group, _helpers: [leader, watchdog] })
    }
}

fn next_number() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// A new, empty folder.
pub fn scratch(name: &str) -> Result<PathBuf> {
    let folder = SANDBOX.folder.join(format!("{}-{name}", next_number()));
    fs::create_dir(&folder)?;
    Ok(folder)
}

pub fn write(folder: &Path, name: &str, content: impl AsRef<[u8]>) -> Result<String> {
    let path = folder.join(name);
    fs::write(&path, content)?;
    Ok(path.display().to_string())
}

/// A port for a child to bind. It is below the kernel's own range, so no outgoing connection takes it meanwhile.
pub fn free_port() -> u16 {
    static START: LazyLock<u32> = LazyLock::new(rand::random);
    loop {
        let port = 10_000 + (START.wrapping_add(next_number()) % 22_000) as u16;
        if TcpListener::bind(("127.0.0.1", port)).is_ok() {
            return port;
        }
    }
}

/// Killed when dropped.
pub struct Process {
    child: Mutex<Child>,
    log: PathBuf,
}

impl Process {
    pub fn spawn(command: &mut Command, log: PathBuf) -> Result<Self> {
        let output = File::options().create(true).append(true).open(&log)?;
        command.envs(std::env::vars_os().filter(|(name, _)| name == "GOGC" || name == "GOMEMLIMIT"));
        command.process_group(SANDBOX.group).stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        let child = command.spawn().with_context(|| format!("cannot start {}", command.get_program().display()))?;
        Ok(Self { child: Mutex::new(child), log })
    }

    pub fn id(&self) -> u32 {
        self.child.lock().id()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    pub async fn until_log(&self, done: impl Fn(&str) -> bool) {
        assert!(poll(async || done(&self.log()).then_some(())).await.is_some(), "not in the log:\n{}", self.log());
    }

    pub fn signal(&self, name: &str) {
        let _ = Command::new("sh").args(["-c", &format!("kill -s {name} {}", self.id())]).status();
    }

    pub fn has_exited(&self) -> bool {
        self.child.lock().try_wait().is_ok_and(|status| status.is_some())
    }

    /// Kills it, and starts it again as it was, after `meanwhile`.
    pub(crate) fn restart(&self, command: &mut Command, meanwhile: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut child = self.child.lock();
        child.kill().and_then(|()| child.wait())?;
        meanwhile()?;
        *child = command.spawn()?;
        Ok(())
    }

    pub async fn exit(&self) -> ExitStatus {
        let exited = poll(async || self.child.lock().try_wait().ok().flatten()).await;
        exited.unwrap_or_else(|| panic!("the process did not exit:\n{}", self.log()))
    }

    /// Waits until the process answers `request` with success.
    pub async fn ready(&self, request: reqwest::RequestBuilder) -> Result<()> {
        let verdict = poll(async || {
            if self.has_exited() {
                return Some(false);
            }
            let answer = request.try_clone()?.timeout(Duration::from_secs(5)).send().await.ok()?;
            answer.status().is_success().then_some(true)
        });
        if verdict.await != Some(true) {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            bail!(
                "{} did not become ready:\n{}",
                self.log.display(),
                lines[lines.len().saturating_sub(20)..].join("\n")
            );
        }
        Ok(())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let child = self.child.get_mut();
        let _ = child.kill();
        let _ = child.wait();
    }
}

/// In MiB. `figure` is `VmRSS` for now, or `VmHWM` for the peak.
pub fn memory(process: u32, figure: &str) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let line = status.lines().find(|line| line.starts_with(figure))?;
    Some(line.split_whitespace().nth(1)?.parse::<f64>().ok()? / 1024.0)
}

/// For the few things that cannot be watched: another process's port, exit or metrics.
pub async fn poll<T, F: Future<Output = Option<T>>>(check: impl Fn() -> F) -> Option<T> {
    let deadline = Instant::now() + *PATIENCE;
    while Instant::now() < deadline {
        if let Some(found) = check().await {
            return Some(found);
        }
        sleep(Duration::from_millis(25)).await;
    }
    None
}
