//! Our Redfish client and the lab's BMC, each against something that we did not write.

use std::{process::Command, time::Duration};

use corten_lab::{Process, free_port, rack::PASSWORD, scratch, tools};
use corten_redfish::{Credentials, Mode, Pool, Power, Source, Timing, Trust};

use super::*;

async fn python(module: &str, arguments: &[&str]) -> (Process, String) {
    let port = free_port().to_string();
    let mut command = Command::new(tools::program(module));
    command.env_clear().args(["-i", "127.0.0.1", "-p", &port]).args(arguments);
    let (process, url) = (
        Process::spawn(&mut command, scratch("sushy").unwrap().join("log")).unwrap(),
        format!("http://127.0.0.1:{port}"),
    );
    process.ready(corten_lab::http().build().unwrap().get(format!("{url}/redfish/v1/"))).await.unwrap();
    (process, url)
}

#[tokio::test]
#[ignore = "needs CORTEN_SHARED"]
async fn five_vendors_recordings_are_read() {
    let pool = Pool::new(Timing {
        request: Duration::from_secs(60),
        pause: Duration::from_millis(1),
        lockout: Duration::ZERO,
    });
    for (vendor, serial, gibibytes, nics, first_drive) in [
        ("dell", "CNIVC0014M0388", 512, 5, Some("Systems/System.Embedded.1/VirtualMedia/1")),
        ("hpe", "MXQ302099S", 1024, 7, Some("Managers/1/VirtualMedia/2")),
        ("lenovo", "J105958B", 1024, 4, Some("Systems/1/VirtualMedia/EXT1")),
        ("supermicro", "S889914X3710910", 2048, 11, Some("Managers/1/VirtualMedia/VirtualMedia1")),
        ("ami", "1662923610124", 2048, 5, None),
    ] {
        let folder = tools::shared(&format!("reference/redfish-recordings/{vendor}/redfish/v1"));
        let (_server, url) = python("sushy-static", &["-m", folder.to_str().unwrap()]).await;
        let login = Credentials { user: "any".into(), password: "any".into(), edition: 0 };
        let bmc = pool.connect(url.parse().unwrap(), Trust::Anyone, login).unwrap();
        let system = bmc.system().await.unwrap();
        assert_eq!((system.serial(), system.uuid().len(), system.power()), (serial, 36, Power::On));
        let inventory = bmc.inventory(&system).await.unwrap();
        assert_eq!((inventory.memory_mebibytes >> 10, inventory.nics.len()), (gibibytes, nics), "{vendor}");
        let drives = bmc.drives(&system).await.unwrap();
        assert_eq!(drives.first().and_then(|it| it["@odata.id"].as_str()?.strip_prefix("/redfish/v1/")), first_drive);
        // It accepts every write, and carries none out.
        let ignored = bmc.boot_once(&system, Source::VirtualCd, Mode::Uefi).await.unwrap_err().to_string();
        assert_says(&ignored, &[if vendor == "supermicro" { "boot from UsbCd," } else { "boot from Cd," }]);
    }
}

/// The emulator has no hardware, so the lab's server follows what it says of power and media.
#[tokio::test]
async fn a_server_is_provisioned_through_sushy_emulator() {
    let s = site(&["--bmc-step-interval=1s"]).await;
    let (server, folder) = (s.rack.add_server("h", Profile::default()).await.unwrap(), scratch("emulator").unwrap());
    let uuid = server.machine.identity.lock().0.clone();
    let system = json!([{ "uuid": uuid, "name": "h", "power_state": "Off", "nics": [] }]);
    let config =
        format!("SUSHY_EMULATOR_FAKE_SYSTEMS = {system}\nSUSHY_EMULATOR_STATE_DIR = {:?}\n", folder.join("state"));
    std::fs::write(folder.join("config"), config).unwrap();
    let (_emulator, url) =
        python("sushy-emulator", &["--fake", "--config", folder.join("config").to_str().unwrap()]).await;
    let mut host = s.rack.enrol("h", &server.bmc, "").await;
    host["spec"]["bmc"]["address"] = json!(url.replace("http", "redfish-virtualmedia+http"));
    with_image(&s)(&mut host);
    s.api.apply(host).await;

    let client = corten_lab::http().build().unwrap();
    let get = async |path: &str| {
        client
            .get(format!("{url}/redfish/v1/Systems/{uuid}{path}"))
            .send()
            .await
            .unwrap()
            .json::<Value>()
            .await
            .unwrap()
    };
    let follow = async {
        loop {
            let system = get("").await;
            if system["Boot"]["BootSourceOverrideTarget"] == "Cd" {
                let image = get("/VirtualMedia/Cd").await["Image"].take();
                server.bmc.change(|state| state.arm_cd(image.as_str().unwrap_or_default()));
            } else {
                server.bmc.change(|state| state.media.clear());
            }
            server.bmc.set_power(system["PowerState"] == "On");
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    tokio::select! {
        _ = until_runs(&s, &server, "node") => {}
        () = follow => {}
    }
    assert_eq!((server.bmc.boots().len(), &get("/VirtualMedia/Cd").await["Inserted"]), (2, &json!(false)));
    s.finish().await;
}

#[tokio::test]
async fn the_sushy_client_drives_the_simulator() {
    const SCRIPT: &str = r#"
import sys, sushy
url, ca, password, image = sys.argv[1:]
root = sushy.Sushy(url + "/redfish/v1", username="admin", password=password, verify=ca)
system = [it for it in root.get_system_collection().get_members() if it.boot and it.boot.target][0]
drive = [it for it in system.managers[0].virtual_media.get_members() if sushy.VirtualMediaType.CD in it.media_types][0]
drive.insert_media(image)
system.set_system_boot_options(sushy.BootSource.CD, enabled=sushy.BootSourceOverrideEnabled.ONCE)
system.reset_system(sushy.ResetType.ON)
system.refresh()
print(system.power_state.value, system.serial_number, len(system.ethernet_interfaces.get_members()))
"#;
    let s = crate::scenario(Tier::Api).await;
    let (ca, image) = (scratch("ca").unwrap().join("ca.pem"), s.rack.images.publish("any.iso", "any"));
    std::fs::write(&ca, &s.rack.authority.certificate).unwrap();
    for profile in [Profile::default(), Profile::named("idrac9"), Profile::named("sr655"), Profile::named("x12")] {
        let server = s.rack.add_server(profile.name, profile).await.unwrap();
        let mut python = tokio::process::Command::new(tools::program("python"));
        let output = python
            .env_clear()
            .args(["-c", SCRIPT, &server.bmc.url, ca.to_str().unwrap(), PASSWORD, &image])
            .output()
            .await
            .unwrap();
        let expected = format!("On {} 2\n", server.machine.identity.lock().1);
        assert_eq!(
            String::from_utf8_lossy(&output.stdout),
            expected,
            "{}: {}",
            server.name,
            String::from_utf8_lossy(&output.stderr)
        );
        server.bmc.until(|state| state.boots == [Booted::Medium]).await;
    }
    s.finish().await;
}
