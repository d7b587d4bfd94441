//! Archives that the kernel unpacks after an initramfs.

use std::collections::BTreeSet;

use corten_agent_protocol::Files;

const FILE: usize = 0o100600;
const FOLDER: usize = 0o040755;

pub fn archive(files: &Files) -> Vec<u8> {
    let folders: BTreeSet<_> =
        files.iter().flat_map(|(path, _)| path.match_indices('/').map(|(end, _)| &path[..end])).collect();
    let entries = folders.into_iter().map(|path| (path, FOLDER, Vec::new()));
    let entries = entries.chain(files.iter().map(|(path, content)| (path, FILE, content)));
    let mut archive = Vec::new();
    for (name, mode, content) in entries.chain([("TRAILER!!!", 0, Vec::new())]) {
        let fields = [0, mode, 0, 0, 1, 0, content.len(), 0, 0, 0, 0, name.len() + 1, 0].map(|it| format!("{it:08X}"));
        for part in [format!("070701{}{name}\0", fields.concat()).as_bytes(), &content] {
            archive.extend_from_slice(part);
            archive.resize(archive.len().next_multiple_of(4), 0);
        }
    }
    archive
}
