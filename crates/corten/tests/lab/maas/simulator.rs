//! Holds the simulator to recordings of a real MAAS, and to a client that we did not write.

use corten_lab::{
    maas::{Defect, Image, Maas, Nic, Record, Server, State, Status, Tenancy, key},
    tools,
};
use serde_json::{Value, json};

fn recording(number: u32) -> Value {
    let files = std::fs::read_dir(tools::shared("reference/maas-recordings")).unwrap().map(|file| file.unwrap().path());
    let path = files
        .into_iter()
        .find(|path| path.file_name().unwrap().to_string_lossy().starts_with(&format!("{number:03}-")))
        .unwrap();
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

fn body(number: u32) -> Value {
    recording(number)["response"]["body"].take()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

fn texts(list: &Value, pointer: &str) -> Vec<String> {
    list.as_array().unwrap().iter().map(|item| text(item.pointer(pointer).unwrap())).collect()
}

/// The hardware of a recorded machine, free.
fn hardware(machine: &Value) -> Server {
    Server {
        id: text(&machine["system_id"]),
        hostname: text(&machine["hostname"]),
        architecture: text(&machine["architecture"]).replace("/generic", ""),
        cpus: machine["cpu_count"].as_u64().unwrap() as u32,
        memory: machine["memory"].as_u64().unwrap() as u32,
        disk_gb: machine["storage"].as_f64().unwrap() as u32 / 1000,
        zone: text(&machine["zone"]["name"]),
        pool: text(&machine["pool"]["name"]),
        tags: texts(&machine["tag_names"], ""),
        nics: vec![Nic { name: "eth0".into(), tags: vec![], address: text(&machine["ip_addresses"][0]) }],
        power: if machine["power_type"] == "manual" { "unknown" } else { "off" }.into(),
        ..Server::default()
    }
}

/// The region as the recordings found it.
fn seed(state: &mut State) {
    state.servers = body(29).as_array().unwrap().iter().map(hardware).collect();
    (state.zones, state.pools, state.tags) =
        (texts(&body(19), "/name"), texts(&body(20), "/name"), texts(&body(21), "/name"));
    let image = |resource: &Value| Image {
        id: resource["id"].as_u64().unwrap() as u32,
        name: format!("{}{}", if resource["type"] == "Uploaded" { "custom/" } else { "" }, text(&resource["name"])),
        architecture: text(&resource["architecture"]),
        file_type: if resource["name"] == "k8s-dd" { "root-dd" } else { "root-tgz" },
        complete: true,
    };
    state.images = body(23).as_array().unwrap().iter().map(image).collect();
    state.stalled = true;
}

/// How the server that a request names stood before it. The requests that set this up were not recorded.
#[derive(Clone, Copy)]
enum Before {
    Untouched,
    Free,
    Held(Status, &'static str),
    Defective(Status, Defect),
    Locked,
}

const ALLOCATED: Before = Before::Held(Status::Allocated, "user1");
const DEPLOYING: Before = Before::Held(Status::Deploying, "user1");
const DEPLOYED: Before = Before::Held(Status::Deployed, "user1");

/// Every recording of a call that corten makes, in a form that it could send.
const REPLAYED: &[(Before, &[u32])] = &[
    (
        Before::Untouched,
        &[
            1, 2, 3, 4, 5, 6, 23, 25, 28, 29, 30, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40, 42, 44, 46, 47, 48, 50, 51,
            52, 53,
        ],
    ),
    (
        Before::Untouched,
        &[55, 56, 57, 58, 59, 63, 64, 65, 66, 67, 71, 75, 76, 77, 79, 86, 87, 90, 96, 97, 100, 101, 102, 134, 209],
    ),
    (Before::Untouched, &[160, 161, 163, 165, 167, 168, 169, 174, 175]),
    (Before::Free, &[130, 131, 148, 149, 158, 198, 201, 256]),
    (
        ALLOCATED,
        &[
            80, 82, 85, 89, 91, 95, 104, 110, 112, 114, 116, 117, 118, 119, 120, 121, 123, 124, 126, 128, 129, 138,
            205, 220,
        ],
    ),
    (Before::Held(Status::Allocated, "user2"), &[81, 83, 84, 88, 93, 132, 133, 159, 204, 210]),
    (DEPLOYING, &[105, 106, 115, 206, 208]),
    (DEPLOYED, &[108, 109, 127, 145, 153, 154, 155, 157, 197, 212, 219, 221, 224, 225, 226, 227]),
    (Before::Held(Status::Deploying, "user2"), &[211]),
    (Before::Held(Status::FailedDeployment, "user1"), &[136, 137, 207]),
    (Before::Held(Status::Releasing, "user1"), &[215, 216, 218]),
    (Before::Held(Status::DiskErasing, "user1"), &[222, 223]),
    (Before::Held(Status::Broken, "user1"), &[235]),
    (Before::Defective(Status::Allocated, Defect::BmcUnreachable), &[139]),
    (Before::Defective(Status::Allocated, Defect::NoRackController), &[141]),
    (Before::Defective(Status::Allocated, Defect::NoNetwork), &[255]),
    (Before::Defective(Status::Deployed, Defect::BmcUnreachable), &[233]),
    (Before::Locked, &[229, 230, 232]),
    (Before::Untouched, &[162, 171, 172, 179, 180, 181, 182, 184, 187, 188, 190, 191, 193, 200]),
];

/// Refusals whose text the simulator shortens, or that came from a stub when they were recorded.
const OTHER_WORDS: [u32; 5] = [46, 47, 139, 141, 233];

fn arrange(state: &mut State, number: u32, before: Before, exchange: &Value) {
    let (path, answer) = (text(&exchange["request"]["path"]), &exchange["response"]["body"]);
    if path.contains("dnsresources") {
        let address = if number == 200 { "192.0.2.253" } else { "192.0.2.200" };
        state.servers[0].nics[0].address = "192.0.2.253".into();
        let (id, fqdn) = if number == 200 { (5, "cp.maas") } else { (1, "api.maas") };
        let ttl = Some(if (183..200).contains(&number) { 30 } else { 10 });
        state.records.extend((number > 161 && number != 193).then(|| Record {
            id,
            fqdn: fqdn.into(),
            ttl,
            addresses: vec![address.into()],
        }));
    }
    let (status, owner, defect) = match before {
        Before::Untouched => return,
        Before::Free => (Status::Ready, None, None),
        Before::Held(status, owner) => (status, Some(owner), None),
        Before::Defective(status, defect) => (status, Some("user1"), Some(defect)),
        Before::Locked => (Status::Deployed, Some("user1"), None),
    };
    let shown =
        answer.as_array().map_or(Some(answer), |list| list.last()).filter(|machine| machine["system_id"].is_string());
    let in_path = path.split("machines/").nth(1).and_then(|rest| rest.split_once('/')).map(|(id, _)| id.to_owned());
    let id = shown.map(|machine| text(&machine["system_id"])).or(in_path);
    let id = id.unwrap_or_else(|| if owner == Some("user2") { "ewxq8b" } else { "yhxpea" }.into());
    let known = state.servers.iter().position(|server| server.id == id).map(|index| state.servers.remove(index));
    let mut server = shown.map(hardware).or(known).unwrap_or_else(|| Server { id, ..state.servers[0].clone() });

    let has_run = !matches!(status, Status::Ready | Status::Allocated | Status::Broken);
    let field = |name: &str| shown.map(|machine| machine[name].clone()).unwrap_or_default();
    (server.status, server.defect, server.locked) = (status, defect, matches!(before, Before::Locked));
    server.in_memory = has_run && field("ephemeral_deploy") == true;
    if has_run && server.power == "off" && number != 145 {
        server.power = "on".into();
    }
    server.tenancy = Tenancy {
        owner: owner.map(Into::into),
        agent_name: if number == 222 {
            "corten-26"
        } else if number == 93 {
            "corten-b"
        } else {
            "corten-a"
        }
        .into(),
        annotations: match number {
            154 => Default::default(),
            155 => serde_json::from_value(body(154)["workload_annotations"].take()).unwrap(),
            _ => serde_json::from_value(field("workload_annotations")).unwrap_or_default(),
        },
        image: if has_run {
            format!("{}/{}", text(&field("osystem")), text(&field("distro_series")))
        } else {
            String::new()
        },
        has_addresses: has_run,
        error: text(&field("error_description")),
        ..Tenancy::default()
    };
    state.servers.push(server);
}

/// Whatever the simulator says must be what MAAS said; MAAS may say more.
fn differences(ours: &Value, real: &Value, at: &str) -> Vec<String> {
    match (ours, real) {
        // A file's name in a boot resource is random.
        (Value::Object(ours), Value::Object(real)) if at.ends_with("files") => {
            differences(&ours["root"], real.values().next().unwrap(), "file")
        }
        (Value::Object(ours), Value::Object(real)) => {
            let compare = |(key, value): (&String, _)| match real.get(key) {
                Some(real) => differences(value, real, &format!("{at}.{key}")),
                None => vec![format!("{at}.{key} is not in MAAS's answer")],
            };
            ours.iter().flat_map(compare).collect()
        }
        (Value::Array(ours), Value::Array(real)) if ours.len() == real.len() => {
            ours.iter().zip(real).flat_map(|(ours, real)| differences(ours, real, at)).collect()
        }
        // Records are numbered in the order of their creation.
        _ if ours == real || (at == ".id" && ours.is_u64()) => vec![],
        _ => vec![format!("{at}: {ours} is not {real}")],
    }
}

fn authorization(user: &str, nonce: u32, age: i64) -> String {
    let (key, now) = (key(user), std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64);
    let [consumer, token, secret] = key.split(':').collect::<Vec<_>>()[..] else { unreachable!() };
    let template = text(&recording(11)["request"]["authorization"]);
    let fixed = template
        .split(", oauth_nonce")
        .next()
        .unwrap()
        .replace("<CONSUMER_KEY>", consumer)
        .replace("<TOKEN_KEY>", token);
    format!(r#"{}, oauth_nonce="{nonce}", oauth_timestamp="{}""#, fixed.replace("<TOKEN_SECRET>", secret), now - age)
}

async fn replay(maas: &Maas, request: &Value, authorization: Option<String>) -> (u16, Value) {
    let url = maas.url.replace("/MAAS", &text(&request["path"]));
    let form: Vec<(String, String)> = serde_json::from_value(request["form"].clone()).unwrap_or_default();
    let mut call =
        corten_lab::http().build().unwrap().request(text(&request["method"]).parse().unwrap(), url).form(&form);
    if let Some(header) = authorization {
        call = call.header("authorization", header);
    }
    let response = call.send().await.unwrap();
    let (status, answer) = (response.status().as_u16(), response.text().await.unwrap());
    (status, serde_json::from_str(&answer).unwrap_or(json!(answer)))
}

#[tokio::test]
#[ignore = "needs CORTEN_SHARED"]
async fn it_answers_as_the_real_maas_did() {
    let mut wrong = Vec::new();
    for (before, number) in
        REPLAYED.iter().flat_map(|(before, numbers)| numbers.iter().map(move |number| (*before, *number)))
    {
        let (maas, exchange) = (Maas::start(None).await.unwrap(), recording(number));
        maas.edit(|state| {
            seed(state);
            arrange(state, number, before, &exchange);
        });
        let signed = exchange["request"]["user"].as_str().map(|user| authorization(user, number, 0));
        let (status, answer) = replay(&maas, &exchange["request"], signed).await;
        let mut found = differences(&json!(status), &exchange["response"]["status"], "status");
        if !OTHER_WORDS.contains(&number) {
            found.extend(differences(&answer, &exchange["response"]["body"], ""));
        }
        wrong.extend(found.into_iter().map(|difference| format!("{number}: {difference}")));
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[tokio::test]
#[ignore = "needs CORTEN_SHARED"]
async fn it_checks_signatures_as_the_real_maas_did() {
    let maas = Maas::start(None).await.unwrap();
    let signed = |nonce, age| authorization("user1", nonce, age);
    for (number, header) in [
        (8, signed(1, 0).replace("consumer-", "x")),
        (9, signed(2, 0).replace("token-", "x")),
        (10, signed(3, 0).replace("hush-", "x")),
        (11, signed(4, 0)),
        (12, signed(4, 0)),
        (13, signed(5, 600)),
        (14, signed(6, 280)),
        (15, signed(7, -3600)),
        (17, signed(8, 0).replace("oauth_nonce", "x")),
    ] {
        let exchange = recording(number);
        assert_eq!(
            replay(&maas, &exchange["request"], Some(header)).await.0,
            exchange["response"]["status"],
            "{number}"
        );
    }
}

#[tokio::test]
async fn python_libmaas_can_allocate_deploy_and_release() {
    const SCRIPT: &str = "
import asyncio, sys, maas.client
asyncio.set_event_loop(asyncio.new_event_loop())
client = maas.client.connect(sys.argv[1], apikey=sys.argv[2])
machine = client.machines.allocate(cpus=8, tags=['gpu'])
machine.deploy(distro_series='custom/k8s', user_data=b'#cloud-config', wait=True, wait_interval=0.05)
print(machine.system_id, machine.status_name, machine.osystem, machine.distro_series, len(machine.ip_addresses))
machine.release(wait=True, wait_interval=0.05)
print(machine.status_name)
";
    let maas = Maas::start(None).await.unwrap();
    maas.add_servers(1);
    maas.add_server(|server| (server.cpus, server.tags) = (8, vec!["gpu".into()]));
    let mut python = tokio::process::Command::new(tools::program("python"));
    let output =
        python.env_clear().args(["-c", SCRIPT, &format!("{}/", maas.url), &key("user1")]).output().await.unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert_eq!(printed, "s00002 Deployed custom k8s 1\nReady\n", "{}", String::from_utf8_lossy(&output.stderr));
    assert!(maas.read(|state| state.held().is_empty()));
}
