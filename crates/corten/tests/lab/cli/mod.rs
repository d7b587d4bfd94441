//! The operator's commands.

mod check;
mod doctor;
mod hosts;
mod import;
mod status;

use std::process::Stdio;

use corten_lab::Scenario;
use tokio::{io::AsyncWriteExt, process::Command};

use crate::assert_says;

struct Ran {
    code: i32,
    out: String,
    err: String,
}

impl Ran {
    #[track_caller]
    fn succeeded(self) -> String {
        assert_eq!(self.code, 0, "{}{}", self.out, self.err);
        self.out
    }

    /// All that it wrote.
    #[track_caller]
    fn failed(self) -> String {
        assert_eq!(self.code, 1, "{}{}", self.out, self.err);
        self.out + &self.err
    }
}

fn assert_snapshot(name: &str, text: &str) {
    insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true }, { insta::assert_snapshot!(name, text) });
}

async fn run(command: &mut Command, input: impl AsRef<[u8]>) -> Ran {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let feed = async move { drop(stdin.write_all(input.as_ref()).await) };
    let output = tokio::join!(feed, child.wait_with_output()).1.unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ran { code: output.status.code().unwrap_or(-1), out, err }
}

/// With no cluster and no environment.
async fn offline(arguments: &str, input: impl AsRef<[u8]>) -> Ran {
    run(Command::new(crate::CORTEN).env_clear().args(arguments.split(' ')), input).await
}

/// In the scenario's namespace, with its MAAS.
async fn corten(s: &Scenario, arguments: &str, input: &str) -> Ran {
    let mut command = s.lab.command();
    command.env("MAAS_ENDPOINT", &s.maas.url).env("MAAS_API_KEY", corten_lab::maas::key("admin"));
    run(command.args(["-n", &s.api.namespace]).args(arguments.split(' ')), input).await
}

#[tokio::test]
async fn it_works_as_a_kubectl_plugin_and_completes() {
    let (s, folder) = (crate::scenario(corten_lab::Tier::Api).await, corten_lab::scratch("plugin").unwrap());
    std::os::unix::fs::symlink(crate::CORTEN, folder.join("kubectl-corten")).unwrap();
    let path = [("PATH", folder.to_str().unwrap())];
    let listed = s
        .lab
        .tool("kubectl", &["corten", "--context=lab", "-n", &s.api.namespace, "hosts", "list", "-ojson"], &path)
        .await;
    assert_eq!(listed.unwrap().split_whitespace().collect::<String>(), r#"{"items":[]}"#);
    assert_says(&corten(&s, "status --context other", "").await.failed(), &["other"]);
    assert_says(&offline("completion bash", "").await.succeeded(), &["doctor", "--all-namespaces"]);
    assert_eq!(offline("stauts", "").await.code, 2);
    s.finish().await;
}
