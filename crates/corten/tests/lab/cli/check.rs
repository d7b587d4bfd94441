//! `corten check` and `corten render`.

use corten_lab::{Tier, kubernetes::documents, tools};
use serde_json::{Value, json};

use super::*;
use crate::metal3;

const MAAS: &str = "apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: MaasMachine
metadata:
  name: m
spec:
  image: custom/k8s
  minCPU: 2
  minMemory: 4096
";

const SITE: &str = "apiVersion: ipam.metal3.io/v1alpha1
kind: IPPool
metadata: {name: p}
spec:
  namePrefix: p
  prefix: 24
  gateway: 10.0.0.1
  pools: [{start: 10.0.0.1, end: 10.0.0.4}]
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: Metal3DataTemplate
metadata: {name: t}
spec:
  metaData:
    indexes: [{key: index}]
    objectNames: [{key: host, object: baremetalhost}]
  networkData:
    links:
      ethernets:
        - {id: e, type: phy, macAddress: {fromHostInterface: enp1s0}}
    networks:
      ipv4:
        - id: nodes
          link: e
          ipAddressFromIPPool: p
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: Metal3MachineTemplate
metadata: {name: w}
spec:
  template:
    spec:
      image: {url: 'https://images.invalid/node.raw', checksum: '0123', format: raw}
      dataTemplate: {name: t}
---
apiVersion: cluster.x-k8s.io/v1beta1
kind: MachineDeployment
metadata: {name: workers}
spec:
  clusterName: c
  replicas: 2
  template:
    spec:
      infrastructureRef: {kind: Metal3MachineTemplate, name: w}
";

fn host(name: &str, nic: Option<&str>) -> String {
    let status = nic.map(|nic| {
        format!("status: {{hardware: {{nics: [{{name: {nic}, mac: '52:54:00:00:00:0{}'}}]}}}}\n", &name[1..])
    });
    format!(
        "---\napiVersion: metal3.io/v1alpha1\nkind: BareMetalHost\nmetadata: {{name: {name}}}\nspec: {{online: false}}\n{}",
        status.unwrap_or_default()
    )
}

fn hosts(nics: &[Option<&str>]) -> String {
    nics.iter().enumerate().map(|(number, nic)| host(&format!("r{number}"), *nic)).collect()
}

#[tokio::test]
async fn a_field_of_the_wrong_type_is_not_also_called_missing() {
    let said = offline("check -", SITE.replace("prefix: 24", "prefix: '24'")).await.failed();
    assert!(said.contains("spec.prefix") && !said.contains("is not set"), "{said}");
}

#[tokio::test]
async fn it_agrees_with_the_api_server() {
    let (s, folder) = (crate::scenario(Tier::Api).await, corten_lab::scratch("check").unwrap());
    let maas = |from: &str, to: &str| MAAS.replace(from, to);
    let site = |from: &str, to: &str| SITE[..SITE.rfind("---").unwrap()].replace(from, to);
    let list = |item: &str| format!("apiVersion: v1\nkind: List\nitems:\n- {}", item.replace('\n', "\n  "));
    let other = |api: &str, kind: &str, spec: &str| {
        format!("apiVersion: {api}\nkind: {kind}\nmetadata: {{name: x}}\nspec: {spec}\n")
    };
    let infrastructure = |kind: &str, spec: &str| other("infrastructure.cluster.x-k8s.io/v1beta1", kind, spec);
    let good = [
        MAAS.into(),
        site("", ""),
        maas("\n", "\r\n"),
        format!("\u{feff}{MAAS}"),
        format!("---\n# nothing\n---\n\n--- # here\n{MAAS}---\n"),
        maas("minCPU: 2\n  minMemory: 4096", "minCPU: &n 2\n  minMemory: *n"),
        maas("  minCPU: 2\n", "  <<: {minCPU: 2}\n"),
        list(MAAS),
        documents(MAAS)[0].to_string(),
        maas("2\n", "2.0\n"),
        maas("2\n", "0x10\n"),
        format!("{MAAS}  minCPU: 3\n"),
        format!("{MAAS}  tags:\n  ephemeral: yes\n"),
        format!("{MAAS}status: {{ready: 7}}\n"),
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: x}\n".into(),
        infrastructure("Metal3Remediation", "{strategy: {timeout: 5m}}"),
        infrastructure("Metal3Cluster", "{failureDomains: {a: {controlPlane: true}}}"),
        infrastructure(
            "Beskar7Machine",
            "{imageURL: 'http://h/a.iso', osFamily: kairos, configURL: 'http://h/a.yaml'}",
        ),
        other(
            "controlplane.cluster.x-k8s.io/v1alpha1",
            "StewardControlPlane",
            "{version: v1.34.3, addons: {konnectivity: {}}}",
        ),
    ];
    let bad = [
        maas("minCPU", "minCpu"),
        maas("  minCPU: 2\n", ""),
        maas("2\n", "\n"),
        maas("2\n", "'2'\n"),
        maas("2\n", "2.5\n"),
        maas("2\n", "-1\n"),
        maas("custom/k8s", "''"),
        maas("custom/k8s", "no"),
        maas("custom/k8s", "22.04"),
        maas("name: m", "name: M_1"),
        maas("name: m", "nmae: m"),
        maas("name: m", "name: m\n  labels: {rack: 7}"),
        maas("name: m", "name: m\n  labels: {rack: a b}"),
        maas("v1beta1", "v1beta2"),
        maas("MaasMachine", "MAASMachine"),
        maas("cluster.x-k8s", "cluster.k8s"),
        maas("kind: MaasMachine\n", ""),
        maas("  image", "\timage"),
        maas("  minMemory", "minMemory"),
        maas("4096", "*nowhere"),
        format!("{MAAS}  eraseOnRelease: Quick\n"),
        format!("{MAAS}  tags: gpu\n"),
        format!("{MAAS}  tags: [a, null]\n"),
        format!("{MAAS}status: {{redy: true}}\n"),
        list(&maas("minCPU", "cpus")),
        format!("\u{feff}{}", maas("minCPU", "cpus").replace('\n', "\r\n")),
        site("format: raw", "diskFormat: raw"),
        site("prefix: 24", "prefix: 129"),
        site("end: 10.0.0.4", "end: 10.0.0.256"),
        site(", checksum: '0123'", ""),
        site("checksum: '0123'", "checksum: 0123"),
        site("type: phy", "type: eth"),
        infrastructure("Metal3Remediation", "{strategy: {timeout: 5s}}"),
        infrastructure("Metal3Cluster", "{controlPlaneEndpoint: {host: a, port: 99999999999}}"),
        infrastructure("Beskar7Machine", "{imageURL: 'http://h/a.iso', osFamily: windows}"),
        other("metal3.io/v1alpha1", "BareMetalHost", "{bootMACAddress: 52-54-00-00-00-01}"),
        other("controlplane.cluster.x-k8s.io/v1alpha1", "StewardControlPlane", "{version: latest}"),
    ];
    let mut disagreements = Vec::new();
    for (text, is_good) in good.iter().map(|text| (text, true)).chain(bad.iter().map(|text| (text, false))) {
        let file = folder.join("case.yaml");
        std::fs::write(&file, text).unwrap();
        let arguments = [
            "create",
            "--dry-run=server",
            "--cache-dir",
            folder.to_str().unwrap(),
            "-n",
            &s.api.namespace,
            "-f",
            file.to_str().unwrap(),
        ];
        let (theirs, ours) = tokio::join!(s.lab.tool("kubectl", &arguments, &[]), offline("check -", text));
        if (theirs.is_ok(), ours.code) != (is_good, i32::from(!is_good)) {
            disagreements.push(format!("{text}kubectl: {theirs:?}\ncorten: {}{}", ours.out, ours.err));
        }
    }
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));
    s.finish().await;
}

#[tokio::test]
#[ignore = "needs CORTEN_SHARED"]
async fn every_complete_example_of_the_requirements_passes() {
    let all = ["maas.md", "metal3.md", "beskar7.md", "steward.md"].map(crate::examples).concat();
    let complete = Vec::from_iter(all.iter().filter(|text| text.lines().any(|line| line.starts_with("kind: "))));
    assert_eq!(complete.len(), 11);
    for example in complete {
        offline("check -", example).await.succeeded();
    }
}

#[tokio::test]
async fn every_example_of_the_manual_and_every_sample_passes() {
    let mut checked = 0;
    for page in
        std::fs::read_dir(tools::project("docs")).unwrap().map(|it| it.unwrap().path()).filter(|it| it.is_file())
    {
        let text = std::fs::read_to_string(&page).unwrap();
        for example in text.split("```").filter_map(|block| block.strip_prefix("yaml\n")) {
            let ran = offline("check -", example).await;
            assert_eq!(ran.code, 0, "{}: {}{}", page.display(), ran.out, ran.err);
            checked += 1;
        }
    }
    assert!(checked > 3);
    offline(
        &format!(
            "check {} {}",
            tools::project("config").display(),
            tools::project("templates/clusterclass-maas.yaml").display()
        ),
        "",
    )
    .await
    .succeeded();
}

#[tokio::test]
async fn all_mistakes_come_at_once_each_with_its_line() {
    let broken = SITE
        .replace("gateway", "gatway")
        .replace("link: e", "link: eth0")
        .replace("Pool: p", "Pool: q")
        .replace("checksum: '0123', format: raw", "format: iso");
    let text =
        format!("{broken}\n---\na: [\n---\n{}", MAAS.replace("  minMemory: 4096", "  cidr: x\n  minMemory: ${MEMORY}"));
    assert_snapshot("mistakes", &offline("check -", text).await.failed());
}

#[tokio::test]
async fn hosts_and_pools_are_held_to_the_replicas_and_nics() {
    let (right, wrong) = (Some("enp1s0"), Some("eth0"));
    let check = async |site: &str, nics: &[Option<&str>]| offline("check -", site.to_owned() + &hosts(nics)).await;
    for nics in [&[][..], &[right; 3], &[None; 3], &[right, right, right, wrong]] {
        assert_eq!(check(SITE, nics).await.succeeded(), "");
    }
    assert_says(
        &check(SITE, &[wrong; 3]).await.failed(),
        &["stdin:20: error", "NIC name not found enp1s0: host r0 has eth0"],
    );
    assert_says(&check(SITE, &[wrong, None, None]).await.succeeded(), &["stdin:20: warning"]);
    assert_says(
        &check(SITE, &[right, right, wrong]).await.succeeded(),
        &["stdin:41: warning", "2 needed and 1 more for a rollout, and there are 2 fitting"],
    );
    assert_eq!(
        check(&SITE.replace("replicas: 2", "replicas: 2\n  strategy: {rollingUpdate: {maxSurge: 0}}"), &[right; 2])
            .await
            .succeeded(),
        ""
    );
    assert_says(
        &check(&SITE.replace("replicas: 2", "replicas: 3"), &[]).await.succeeded(),
        &["stdin:8: warning", "there are 3 usable addresses"],
    );
    assert_says(
        &check(&SITE.replace("{name: t}\n---", "{name: u}\n---"), &[]).await.succeeded(),
        &["stdin:34: warning", "no Metal3DataTemplate u"],
    );
    assert_says(
        &check(&SITE.replace("gateway: 10.0.0.1", "gateway: 10.9.0.1"), &[]).await.succeeded(),
        &["gateway is outside its /24"],
    );
    let twins = hosts(&[None; 2]).replace("false}", "false, bmc: {address: 'redfish-virtualmedia://bmc'}}").replacen(
        "//bmc",
        "//BMC/redfish/v1",
        1,
    );
    assert_says(&offline("check -", twins).await.succeeded(), &["BareMetalHost r0 has the same"]);
    assert_says(&check(&SITE.replace("ipv4:", "ipv6:"), &[]).await.failed(), &["is ipv6, but pool p gave it 10.0.0.2"]);
}

#[tokio::test]
async fn input_past_a_limit_is_refused() {
    let bomb: String = (1..30).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}, *a{0}]\n", level - 1)).collect();
    for (input, complaint) in [
        (format!("a: {}{}", "[".repeat(100), "]".repeat(100)).into_bytes(), "nests more than 64 deep"),
        (format!("a: {}", "[".repeat(1_000_000)).into_bytes(), "stdin:1: error"),
        (format!("a0: &a0 x\n{bomb}").into_bytes(), "stdin:"),
        (vec![b'#'; (64 << 20) + 1], "larger than 64 MiB"),
        (b"a: b\nc: \xfc\n".to_vec(), "stdin:2: error: this is not UTF-8"),
        (Vec::new(), "no objects"),
        (b"just words".to_vec(), "kind: is required"),
    ] {
        assert_says(&offline("check -", input).await.failed(), &[complaint]);
    }
}

#[tokio::test]
async fn render_shows_what_the_controller_then_writes() {
    let s = metal3::cluster(&["r0", "r1"]).await;
    let previews: Value = serde_json::from_str(&corten(&s, "render --live -o json -", SITE).await.succeeded()).unwrap();
    assert_says(
        &corten(&s, "check --live -", &SITE.replace("enp1s0", "eno1")).await.failed(),
        &["host r0 has enp1s0, enp2s0"],
    );
    assert_says(&corten(&s, "check --live -", SITE).await.succeeded(), &["there are 2 fitting BareMetalHosts"]);
    s.api.apply_yaml(&SITE[..SITE.rfind("---").unwrap()]).await;
    for preview in [&previews[0], &previews[1]] {
        let machine = preview["machine"].as_str().unwrap();
        metal3::running(&s, machine, metal3::data::with_data()).await;
        for key in ["metaData", "networkData"] {
            assert_eq!(preview[key], metal3::parsed(&s, machine, key).await);
        }
    }
    // Now the hosts are in use, but by these very machines.
    assert_says(&corten(&s, "check --live -", SITE).await.succeeded(), &["there are 2 fitting"]);
    assert_says(
        &corten(&s, "check --live -", &SITE.replace("clusterName: c", "clusterName: d")).await.succeeded(),
        &["there are 0 fitting", "there is 1 usable address"],
    );

    let shown = documents(&offline("render -", SITE.to_owned() + &hosts(&[Some("enp1s0"); 3])).await.succeeded());
    assert_eq!(
        Vec::from_iter(shown.iter().map(|it| &it["networkData"]["networks"][0]["ip_address"])),
        ["10.0.0.2", "10.0.0.3", "10.0.0.4"]
    );
    assert_says(&offline("render -", SITE.to_owned() + &hosts(&[None])).await.failed(), &["host r0 has no inventory"]);
    assert_says(&offline("render -", SITE).await.failed(), &["nothing to render"]);
    s.finish().await;
}

#[tokio::test]
async fn live_asks_maas_for_images_zones_pools_tags_and_free_servers() {
    let s = crate::scenario(Tier::Api).await;
    s.maas.add_servers(1);
    assert_eq!(corten(&s, "check --live -", MAAS).await.succeeded(), "");
    let cluster = json!({ "apiVersion": "infrastructure.cluster.x-k8s.io/v1beta1", "kind": "MaasCluster", "metadata": { "name": "c" }, "spec": { "dnsDomain": "maas", "failureDomains": ["default", "mars"] } });
    for (text, complaint) in [
        (MAAS.replace("k8s\n", "k8z\n"), "stdin:6: error: MaasMachine m: spec.image: MAAS has no image custom/k8z"),
        (format!("{MAAS}  tags: [gpu9]\n"), "gpu9"),
        (format!("{MAAS}  resourcePool: deep\n"), "deep"),
        (format!("{MAAS}  failureDomain: mars\n"), "mars"),
        (cluster.to_string(), "spec.failureDomains[1]: MAAS has no zone mars"),
    ] {
        assert_says(&corten(&s, "check --live -", &text).await.failed(), &[complaint]);
    }
    let two = format!("{MAAS}---\n{}", MAAS.replace("name: m", "name: other"));
    assert_says(
        &corten(&s, "check --live -", &two).await.succeeded(),
        &["2 needed, and there is 1 fitting free MAAS server"],
    );
    assert!(s.maas.faults.writes().is_empty());
    s.finish().await;
}
