//! One host's view of a stock installer.

use std::collections::HashMap;

use anyhow::{Result, bail};

use super::{
    Setup,
    loaders::{Additions, edit},
};
use crate::boot::{
    cpio,
    iso9660::{Entry, Tree, Volume},
    piece::Piece,
};

/// Where distributions keep their boot loaders, if not at the top.
const FOLDERS: [&str; 4] = ["boot", "efi", "isolinux", "syslinux"];
const MOST_FOLDERS: usize = 64;
const LONGEST_CONFIGURATION: u64 = 256 << 10;
const INITRD: &str = "corten.img";

pub struct View {
    pub medium: Vec<Piece>,
    /// For a second drive, and whether the installer cannot do without it.
    pub volume: Option<(Vec<Piece>, bool)>,
}

impl View {
    /// `script_url` stands for `{script}` in the arguments.
    pub fn of(stock: Piece, setup: &Setup, script_url: &str) -> Result<Self> {
        let mut iso = Volume::open(stock.clone())?;
        let (arguments, initrd) = (setup.arguments.replace("{script}", script_url), format!("/{INITRD}"));
        let additions = Additions { arguments: &arguments, initrd: (!setup.initrd.is_empty()).then_some(&initrd) };
        if !arguments.is_empty() && edit_loaders(&mut iso, &additions)? {
            let initrd = additions.initrd.map(|_| cpio::archive(&setup.initrd));
            let files = initrd.into_iter().fold(setup.files.clone(), |files, archive| files.with(INITRD, archive));
            return Ok(Self { medium: iso.finish(&files, setup.label.as_deref())?, volume: None });
        }
        let volume = match &setup.volume {
            Some(drive) => Some((Volume::blank()?.finish(&drive.files, Some(&drive.label))?, !arguments.is_empty())),
            None if arguments.is_empty() => None,
            None => bail!(
                "it has no configuration of GRUB or isolinux to add kernel arguments to; use a disk image, or PreBakedISO"
            ),
        };
        Ok(Self { medium: vec![stock], volume })
    }
}

/// Returns whether any of them starts a kernel.
fn edit_loaders(iso: &mut Volume, additions: &Additions) -> Result<bool> {
    // Both trees lead to the same files.
    let (mut moved, mut has_kernel) = (HashMap::new(), false);
    for tree in iso.trees.clone() {
        for entry in configurations(iso, &tree)? {
            if !moved.contains_key(&entry.extent) {
                let stock = String::from_utf8_lossy(&iso.read(&entry.extent)?).into_owned();
                let edited = edit(&entry.name, &stock, additions);
                has_kernel |= edited.has_kernel;
                let is_changed = edited.text.trim_end() != stock.trim_end();
                moved.insert(entry.extent.clone(), is_changed.then(|| iso.append(edited.text.as_bytes())));
            }
            moved[&entry.extent].iter().for_each(|extent| iso.point(&entry, extent));
        }
    }
    Ok(has_kernel)
}

fn configurations(iso: &Volume, tree: &Tree) -> Result<Vec<Entry>> {
    let (mut found, mut folders) = (Vec::new(), vec![tree.root.clone()]);
    for index in 0..MOST_FOLDERS {
        let Some(folder) = folders.get(index).cloned() else { break };
        for entry in iso.entries(tree, &folder)?.into_iter().skip(2) {
            let length = entry.extent.end - entry.extent.start;
            if entry.is_folder && (index > 0 || FOLDERS.contains(&entry.name.as_str())) {
                folders.push(entry.extent);
            } else if !entry.is_folder && entry.name.ends_with(".cfg") && (1..=LONGEST_CONFIGURATION).contains(&length)
            {
                // At the top there may also be a kickstart or a preseed of the medium's own.
                found.extend((!["ks.cfg", "preseed.cfg"].contains(&entry.name.as_str())).then_some(entry));
            }
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use corten_agent_protocol::Files;
    use corten_lab::{fuzz, rack::disks};

    use super::*;

    #[test]
    fn a_fuzzed_iso_is_refused_or_gives_a_view_that_can_be_read() {
        let grub = "menuentry 'é' {\n linux /k \\\n initrd /i --- é\n}";
        let isolinux = "default a\nlabel a\n localboot 0\nlabel é\n kernel /k\n append initrd=/i --";
        let stock = disks::iso(&[("GRUB.CFG", grub.as_bytes()), ("A.CFG", isolinux.as_bytes()), ("BOOT", b"1")]);
        let files = Files::default().with("a/b", "c");
        let setup =
            Setup { arguments: "a".into(), initrd: files.clone(), files, label: Some("L".into()), ..Setup::default() };
        let mut lengths = Vec::new();
        for view in fuzz::damaged(stock, 3000).filter_map(|iso| View::of(iso.into(), &setup, "").ok()) {
            lengths.push(view.medium.iter().map(|piece| piece.read_blocking().unwrap().len()).sum::<usize>());
        }
        assert!(!lengths.is_empty() && lengths.iter().all(|length| *length < 1 << 20));
    }
}
