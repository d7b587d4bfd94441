//! `corten hosts import`.

use corten_lab::{
    Tier,
    kubernetes::documents,
    operator::HOST,
    rack::{PASSWORD, Profile},
};
use serde_json::json;

use super::*;

const CLEAN: &str = "name,bmc,username,password,mac,zone,labels
r1,redfish-virtualmedia://10.0.0.7,admin,007,52:54:00:ab:cd:01,a,rack=7 role=worker
r2,redfish-virtualmedia://[fd00::8],no,\"p,\"\"é\",,,
";

async fn print(text: impl AsRef<[u8]>) -> Ran {
    offline("hosts import - --print", text).await
}

#[tokio::test]
async fn a_file_as_people_save_it_gives_the_same_hosts() {
    let clean = print(CLEAN).await.succeeded();
    let objects = documents(&clean);
    assert_eq!(objects[0]["stringData"], json!({ "username": "admin", "password": "007" }));
    assert_eq!(objects[2]["stringData"], json!({ "username": "no", "password": "p,\"é" }));
    let bmc = json!({ "address": "redfish-virtualmedia://10.0.0.7", "credentialsName": "r1-bmc" });
    assert_eq!(objects[1]["spec"], json!({ "online": false, "bootMACAddress": "52:54:00:ab:cd:01", "bmc": bmc }));
    assert_eq!(
        objects[1]["metadata"]["labels"],
        json!({ "rack": "7", "role": "worker", "infrastructure.cluster.x-k8s.io/failure-domain": "a" })
    );
    offline("check -", &clean).await.succeeded();

    let separated = |by: &str| CLEAN.replace(',', by).replace(&format!("p{by}"), "p,");
    let utf16 = [0xfeff].into_iter().chain(separated("\t").encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let texts = [
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        format!("sep=;\n{}", separated(";")),
        separated("\t"),
        CLEAN.replace("name,bmc,username,password,mac", " Name ,BMC,User Name,PASSWORD,M.A.C."),
        format!("Rack 7, delivered today\n\n{CLEAN}"),
        CLEAN.replace("\nr2", "\n\n,,,,,,\nr2") + "\n \n",
        CLEAN.replace("\nr2", "\nName,BMC,Username,Password,MAC,Zone,Labels\nr2"),
        CLEAN.replace("52:54:00:ab:cd:01", "52-54-00-AB-CD-01"),
        CLEAN.replace("52:54:00:ab:cd:01", "5254.00ab.cd01"),
        CLEAN.replace("redfish-virtualmedia://", "").replace(['[', ']'], ""),
        CLEAN.replace("redfish-virtualmedia", "https").replace("r1,", "R1\u{a0},"),
        CLEAN.replace("rack=7 role=worker", "\"rack = 7,\nrole=worker\""),
        CLEAN.replace(",,,\n", "\n").trim_end().into(),
    ];
    for text in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(print(&text).await.succeeded(), clean, "{}", String::from_utf8_lossy(&text));
    }
    let noted = print(CLEAN.replace("labels\n", "labels,Serial No\n")).await;
    assert_eq!((noted.out, noted.err.trim()), (clean, "note: ignoring the columns Serial No"));
    let physical = documents(&offline("hosts import - --print --kind physicalhost", CLEAN).await.succeeded());
    assert_eq!(
        physical[1]["spec"]["redfishConnection"],
        json!({ "address": "https://10.0.0.7", "credentialsSecretRef": "r1-bmc" })
    );
}

#[tokio::test]
async fn a_root_disk_is_a_device_or_a_serial_number() {
    let sheet = |disk| format!("name,bmc,secret,Root disk\nr1,10.0.0.7,login,{disk}\n");
    for (disk, hint, value) in [
        ("nvme0n1", "deviceName", "/dev/nvme0n1"),
        ("/dev/disk/by-path/pci-0000:01:00.0-nvme-1", "deviceName", "/dev/disk/by-path/pci-0000:01:00.0-nvme-1"),
        ("0012345", "serialNumber", "0012345"),
    ] {
        assert_eq!(
            documents(&print(sheet(disk)).await.succeeded())[0]["spec"]["rootDeviceHints"],
            json!({ hint: value })
        );
    }
    for disk in ["2x 960 GB", "/dev/disk/by-id/wwn-0x5"] {
        assert_says(&print(sheet(disk)).await.failed(), &["row 2, column D (root disk)"]);
    }
}

#[tokio::test]
async fn anything_ambiguous_is_named_with_its_row_and_column() {
    for (from, to, complaint) in [
        ("r1", "rack 1", "row 2, column A (name)"),
        ("\nr2", "\n\nr1", "row 4, column A (name): row 2 has the same"),
        ("10.0.0.7", "010.0.0.7", "row 2, column B (bmc): is not four plain numbers"),
        ("10.0.0.7", "10.0.0.7/24", "row 2, column B (bmc)"),
        ("[fd00::8]", "10.0.0.7", "row 3, column B (bmc): row 2 has the same"),
        ("redfish-virtualmedia://10", "ipmi://10", "IPMI"),
        ("redfish-virtualmedia://[", "redfish://[", "row 3, column E (mac): is needed"),
        ("007", "", "row 2, column D (password): is empty"),
        ("007", "1.23457E+11", "took this for a number"),
        ("007", "hush,hush", "row 2, column H: this is beyond the header"),
        ("cd:01", "cd", "row 2, column E (mac)"),
        ("rack=7", "rack", "row 2, column G (labels)"),
        ("rack=7", "\"rack=7", "row 2"),
        ("é\"", "é", "row 3: a quote is opened and never closed"),
        ("007", "\"hush\"7", "row 2, column D: the quotes do not enclose"),
        ("007,52", "007,hush52", "row 2, column E (mac)"),
        ("\nr2", "\nbmc,name\nr2", "row 3: this is a second header"),
        ("zone", "MAC", "columns E and F are both mac"),
        ("bmc", "ip", "there is no column bmc"),
    ] {
        let ran = print(CLEAN.replacen(from, to, 1)).await;
        assert_eq!(ran.out, "");
        let said = ran.failed();
        assert!(said.contains(complaint) && !said.contains("hush"), "{complaint}: {said}");
    }
    let latin1 = Vec::from_iter(CLEAN.chars().map(|letter| letter as u8));
    assert_says(&print(latin1).await.failed(), &["row 3, column D (password): has a letter that is not UTF-8"]);
}

#[tokio::test]
async fn it_enrols_servers_and_is_safe_to_run_again() {
    let mut s = crate::scenario(Tier::Api).await;
    s.start_booting(&[]).await;
    let (server, ca) = (
        s.rack.add_server("r1", Profile::default()).await.unwrap(),
        corten_lab::scratch("import").unwrap().join("ca.pem"),
    );
    std::fs::write(&ca, &s.rack.authority.certificate).unwrap();
    let (import, sheet) = (
        format!("hosts import - --bmc-ca {}", ca.display()),
        format!("name,bmc,username,password,secret,zone\nr1,{},admin,{PASSWORD},,a\n", server.bmc.url),
    );
    assert_says(
        &corten(&s, &import, &format!("{sheet}r2,bmc.invalid,,,nowhere\n")).await.failed(),
        &["row 3, column E (secret): there is no Secret nowhere"],
    );
    assert!(s.api.list(HOST).await.is_empty() && s.api.list("Secret").await.is_empty());

    corten(&s, &import, &sheet).await.succeeded();
    assert_says(&corten(&s, "status --wait", "").await.succeeded(), &["BareMetalHost r1", "available"]);
    s.api.patch(HOST, "r1", json!({ "spec": { "online": true, "image": s.rack.images.system("node") } })).await;
    let spec = crate::hosts::until_runs(&s, &server, "node").await["spec"].take();
    crate::hosts::untouched(&s, &server, async {
        assert_says(&corten(&s, &import, &sheet).await.err, &["0 new, and 0 objects changed"]);
        assert_says(
            &corten(&s, &import, &sheet.replace("r1", "renamed")).await.failed(),
            &["/r1 already has this BMC"],
        );
        let moved = sheet.replace(",a\n", ",b\n");
        assert_says(&corten(&s, &import, &moved).await.failed(), &[r#"from "a" to "b""#, "pass --yes"]);
        corten(&s, &format!("{import} --yes"), &moved).await.succeeded();
    })
    .await;
    assert_eq!(s.api.get(HOST, "r1").await["spec"], spec);
    assert_says(
        &corten(&s, "hosts list", "").await.succeeded(),
        &[
            "NAME   STATE         POWER   CONSUMER   ZONE   BMC",
            "r1     provisioned   on      -          b      redfish",
        ],
    );
    s.finish().await;
}
