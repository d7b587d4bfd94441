//! Every format lands on the disk as its raw original, and a bad image leaves the disk unbootable.

use std::{fs, path::Path};

use corten_lab::{
    faults::Fault,
    rack::{Images, disks, serve_ftp},
    scratch,
};
use tokio::process::Command;

const MIB: usize = 1 << 20;
const OLD: u8 = 0xee;

/// Noise, text and zeros, with an end that is not on a cluster.
fn original(mebibytes: usize) -> Vec<u8> {
    let mut image = vec![0; mebibytes * MIB + 1536];
    for (index, part) in image.chunks_mut(200_000).enumerate() {
        match index % 5 {
            0 | 3 => rand::fill(part),
            1 => part.iter_mut().zip(b"a line of text\n".iter().cycle()).for_each(|(to, from)| *to = *from),
            _ => {}
        }
    }
    image
}

async fn shell(folder: &Path, script: &str) {
    let output = Command::new("sh").args(["-ec", script]).current_dir(folder).output().await.unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
}

/// Writes to a disk that is full of old data. Returns the disk, and the complaint if there is one.
async fn write(images: &Images, image: &[u8], checksum: &str, size: usize) -> (Vec<u8>, Option<String>) {
    let disk = scratch("disk").unwrap().join("disk");
    fs::write(&disk, vec![OLD; size]).unwrap();
    let mut agent = Command::new(env!("CARGO_BIN_EXE_corten-agent"));
    agent.args(["write", "--checksum", checksum, &images.publish("image", image.to_vec())]).arg(&disk);
    let output = agent.output().await.unwrap();
    let written = fs::read(&disk).unwrap();
    fs::remove_file(disk).unwrap();
    (written, (!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into()))
}

/// `recipes` make the file `out` from the file `raw`.
async fn each_lands_whole(raw: &[u8], room: usize, recipes: &[&str]) {
    let (folder, images) = (scratch("images").unwrap(), Images::start().await.unwrap());
    fs::write(folder.join("raw"), raw).unwrap();
    for recipe in recipes {
        shell(&folder, &format!("rm -f out; {recipe}")).await;
        let image = fs::read(folder.join("out")).unwrap();
        let (disk, complaint) = write(&images, &image, &disks::sha256(&image), raw.len() + room).await;
        assert_eq!(complaint, None, "{recipe}");
        assert!(disk[..raw.len()] == *raw, "{recipe} gives another disk");
        assert!(disk[raw.len()..].iter().all(|byte| [OLD, 0].contains(byte)), "{recipe} leaves litter");
    }
}

#[tokio::test]
#[ignore = "needs qemu-img, xz, zstd and bzip2"]
async fn qemu_img_and_every_compressor_are_read() {
    let packers = ["cat", "gzip -1", "xz -0", "zstd --long", "bzip2 -1"];
    let raw = packers.map(|packer| format!("{packer} <raw >out"));
    let in_two =
        packers.map(|packer| format!("head -c 999999 raw | {packer} >out; tail -c +1000000 raw | {packer} >>out"));
    let qcow2 = packers.map(|packer| format!("qemu-img convert -O qcow2 raw q; {packer} <q >out"));
    let recipes: Vec<_> = [raw, in_two, qcow2].iter().flatten().cloned().collect();
    each_lands_whole(&original(3), 0, &recipes.iter().map(String::as_str).collect::<Vec<_>>()).await;
}

#[tokio::test]
#[ignore = "needs qemu-img"]
async fn qemu_img_makes_the_formats_of_other_hypervisors() {
    let formats = [
        "vmdk",
        "vmdk -o subformat=streamOptimized",
        "vpc -o force_size",
        "vpc -o force_size,subformat=fixed",
        "vhdx",
        "vdi",
    ];
    let plain = formats.map(|format| format!("qemu-img convert -O {format} raw out"));
    let disk = "qemu-img convert -O vmdk -o subformat=streamOptimized raw disk.vmdk";
    let descriptor = r#"echo '<?xml version="1.0"?><Envelope xmlns:ovf="o"><References><File ovf:href="disk.vmdk"/></References></Envelope>' >a.ovf"#;
    let packed = [
        format!("{disk}; xz -0 <disk.vmdk >out"),
        format!("{disk}; {descriptor}; echo sums >a.mf; tar -cf out --format=ustar a.ovf a.mf disk.vmdk"),
        "cp raw node.raw; tar -czf out node.raw".into(),
        "cp raw node.img; python3 -m zipfile -c out node.img".into(),
    ];
    let recipes: Vec<_> = plain.iter().chain(&packed).map(String::as_str).collect();
    each_lands_whole(&original(7)[..7 * MIB], 60 * MIB, &recipes).await;
}

#[tokio::test]
#[ignore = "needs qemu-img"]
async fn qemu_img_makes_a_disk_that_an_ovf_names_and_ftp_brings_both() {
    let (folder, raw) = (scratch("images").unwrap(), original(3));
    fs::write(folder.join("raw"), &raw).unwrap();
    let descriptor = r#"<?xml version="1.0"?><Envelope xmlns:ovf="o"><References><File ovf:href="my%20disk.vmdk"/></References></Envelope>"#;
    fs::write(folder.join("node.ovf"), descriptor).unwrap();
    shell(&folder, "qemu-img convert -O vmdk raw 'my disk.vmdk'; truncate -s 32M disk").await;
    let (url, _server) = serve_ftp(&folder).await.unwrap();
    let (agent, checksum) = (env!("CARGO_BIN_EXE_corten-agent"), disks::sha256(descriptor.as_bytes()));
    shell(&folder, &format!("{agent} write --checksum {checksum} {url}/node.ovf disk")).await;
    assert!(fs::read(folder.join("disk")).unwrap()[..raw.len()] == raw);
}

#[tokio::test]
#[ignore = "needs qemu-img"]
async fn qemu_img_makes_qcow2_that_streams_with_no_room_to_spare() {
    let options = [
        "",
        "-o compat=0.10",
        "-o cluster_size=2M",
        "-o cluster_size=4k",
        "-o preallocation=metadata",
        "-c",
        "-c -o cluster_size=4k",
        "-c -o compression_type=zstd",
    ];
    let recipes = options.map(|options| format!("qemu-img convert -O qcow2 {options} raw out"));
    each_lands_whole(&original(60), 0, &recipes.each_ref().map(String::as_str)).await;
}

#[tokio::test]
#[ignore = "needs qemu-img"]
async fn qemu_img_makes_qcow2_whose_tables_come_last_and_that_is_staged() {
    // A snapshot makes the next write copy its table to the end of the file.
    let recipes = ["", "-c"].map(|options| {
        format!("qemu-img convert -O qcow2 {options} raw out; qemu-img snapshot -c old out; qemu-io -c 'write -P 0 8M 64k' out")
    });
    let mut raw = original(60);
    raw[8 * MIB..][..64 << 10].fill(0);
    each_lands_whole(&raw, 40 * MIB, &recipes.each_ref().map(String::as_str)).await;
}

#[tokio::test]
#[ignore = "needs qemu-img"]
async fn qemu_img_makes_images_that_are_refused() {
    let (folder, images) = (scratch("images").unwrap(), Images::start().await.unwrap());
    fs::write(folder.join("raw"), original(60)).unwrap();
    for (recipe, cause) in [
        ("qemu-img create -f qcow2 -b raw -F raw out", "backing file"),
        ("qemu-img create -f vmdk base 1M; qemu-img create -f vmdk -b $PWD/base -F vmdk out", "backing file"),
        ("qemu-img create -f vhdx out 40M", "half of the disk"),
        ("qemu-img create -f qcow2 -o data_file=other out 1M", "external data file"),
        ("qemu-img create -f qcow2 out 1G", "larger than the disk"),
        ("qemu-img convert -O qcow2 raw q; head -c 9000000 q >out", "cut short"),
        (
            "qemu-img convert -O qcow2 raw out; qemu-img snapshot -c old out; qemu-io -c 'write 0 1' out",
            "no room to stage",
        ),
    ] {
        shell(&folder, &format!("rm -f out; {recipe}")).await;
        let image = fs::read(folder.join("out")).unwrap();
        let (disk, complaint) = write(&images, &image, &disks::sha256(&image), 61 * MIB).await;
        assert!(complaint.as_ref().is_some_and(|it| it.contains(cause)), "{recipe}: {complaint:?}");
        assert!(disk[..MIB].iter().all(|byte| *byte == 0));
    }
}

#[tokio::test]
async fn every_digest_is_checked_and_a_failure_leaves_no_start() {
    let (folder, images, raw) = (scratch("images").unwrap(), Images::start().await.unwrap(), original(3));
    fs::write(folder.join("image"), &raw).unwrap();
    for program in ["md5sum", "sha256sum --tag", "sha512sum -b"] {
        shell(&folder, &format!("{program} image >sums")).await;
        let sums = images.publish("sums", fs::read(folder.join("sums")).unwrap());
        assert_eq!(write(&images, &raw, &sums, 4 * MIB).await.1, None);
        let (disk, complaint) = write(&images, &raw[..raw.len() - 1], &sums, 4 * MIB).await;
        assert!(complaint.unwrap().contains(&format!("the {} of", program.split("sum").next().unwrap())));
        assert!(disk[..MIB].iter().all(|byte| *byte == 0));
    }

    shell(&folder, "gzip <image >packed").await;
    let packed = fs::read(folder.join("packed")).unwrap();
    assert!(write(&images, &packed, &disks::sha256(&raw), 4 * MIB).await.1.unwrap().contains("the sha256 of"));
    assert!(write(&images, &raw, &disks::sha256(&raw), 2 * MIB).await.1.unwrap().contains("larger than the disk"));
    let _gone = images.faults.once("image", Fault::Fail(404, ""));
    assert!(write(&images, &raw, &disks::sha256(&raw), 4 * MIB).await.1.unwrap().contains("404"));
}

#[tokio::test]
#[ignore = "needs qemu-img"]
async fn qemu_img_makes_qcow2_that_is_fuzzed_and_never_crashes_the_agent_or_boots() {
    let (folder, images) = (scratch("images").unwrap(), Images::start().await.unwrap());
    let script = "printf text >raw; truncate -s 1M raw; qemu-img convert -O qcow2 -c -o cluster_size=512 raw out";
    shell(&folder, script).await;
    let sound = fs::read(folder.join("out")).unwrap();
    for image in corten_lab::fuzz::damaged(sound.clone(), 60).filter(|image| *image != sound) {
        let (disk, complaint) = write(&images, &image, &disks::sha256(&sound), 4 * MIB).await;
        assert!(complaint.as_ref().is_some_and(|text| !text.contains("panicked")), "{complaint:?}");
        assert!(disk.len() == 4 * MIB && !disk.starts_with(b"text"));
    }
}
