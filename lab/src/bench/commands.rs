//! The commands that need no cluster, on the files of many Metal3 clusters.

use std::{
    path::Path,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use corten_lab::scratch;

use super::show;

const HOSTS: usize = 20;

const CLUSTER: &str = "
apiVersion: cluster.x-k8s.io/v1beta1
kind: MachineDeployment
metadata: {name: NAME}
spec:
  clusterName: NAME
  replicas: 19
  template:
    spec:
      infrastructureRef: {kind: Metal3MachineTemplate, name: NAME}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: Metal3Cluster
metadata: {name: NAME}
spec:
  controlPlaneEndpoint: {host: NAME.example, port: 6443}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: Metal3MachineTemplate
metadata: {name: NAME}
spec:
  template:
    spec:
      image: {url: 'https://images.example/node.qcow2', checksum: 'https://images.example/SHA256SUMS', format: qcow2}
      dataTemplate: {name: NAME}
      hostSelector: {matchLabels: {cluster: NAME}}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: Metal3DataTemplate
metadata: {name: NAME}
spec:
  metaData:
    objectNames: [{key: name, object: machine}]
  networkData:
    links:
      ethernets: [{id: uplink, type: phy, macAddress: {fromHostInterface: enp1s0}}]
    networks:
      ipv4:
        - id: nodes
          link: uplink
          ipAddressFromIPPool: NAME
          routes: [{network: 0.0.0.0, gateway: {fromIPPool: NAME}}]
---
apiVersion: ipam.metal3.io/v1alpha1
kind: IPPool
metadata: {name: NAME}
spec: {namePrefix: NAME, gateway: NET.1, pools: [{subnet: NET.0/24}]}
---
";

const HOST: &str = "
apiVersion: metal3.io/v1alpha1
kind: BareMetalHost
metadata:
  name: NAME-NUMBER
  labels: {cluster: NAME}
spec:
  online: false
  bootMACAddress: 52:54:00:00:00:aa
  bmc:
    address: redfish-virtualmedia://NAME-NUMBER.example
    credentialsName: NAME-NUMBER-bmc
status:
  hardware:
    nics:
      - {name: enp1s0, mac: '52:54:00:00:00:aa'}
      - {name: enp2s0, mac: '52:54:00:00:00:ab'}
---
";

pub fn run(corten: &Path, objects: usize) -> Result<()> {
    println!("Commands, {objects} objects");
    let cluster = |number: usize| {
        let hosts: String = (1..=HOSTS).map(|host| HOST.replace("NUMBER", &host.to_string())).collect();
        format!("{CLUSTER}{hosts}")
            .replace("NAME", &format!("c{number}"))
            .replace("NET", &format!("10.{}.{}", number / 256, number % 256))
    };
    let folder = scratch("commands")?;
    std::fs::write(folder.join("all.yaml"), (0..objects.div_ceil(HOSTS + 5)).map(cluster).collect::<String>())?;
    let rows: String = (0..objects).map(|number| format!("r{number},bmc-{number}.example,admin,secret\n")).collect();
    std::fs::write(folder.join("rack.csv"), format!("name,bmc,username,password\n{rows}"))?;
    for arguments in ["check all.yaml", "render all.yaml", "hosts import rack.csv --print"] {
        time(Command::new(corten).current_dir(&folder), arguments)?;
    }
    Ok(())
}

/// Shows the median of five runs.
pub fn time(corten: &mut Command, arguments: &str) -> Result<()> {
    corten.args(arguments.split(' ')).stdout(Stdio::null());
    let mut times: Vec<Duration> = Vec::new();
    for _ in 0..5 {
        let (start, output) = (Instant::now(), corten.output()?);
        ensure!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
        times.push(start.elapsed());
    }
    times.sort();
    show(arguments, format!("{:.0?}", times[2]));
    Ok(())
}
