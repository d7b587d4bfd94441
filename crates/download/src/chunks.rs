//! A stream that another thread produces. Only a few chunks lie between the two.

use std::{
    io::{self, BufRead, Read},
    sync::mpsc::{Receiver, SyncSender, sync_channel},
    thread,
};

pub(crate) const CHUNK: usize = 256 << 10;
const UNDER_WAY: usize = 8;

/// Every chunk but the last is full. It ends without an error only if its producer did.
pub struct Chunks {
    from: Receiver<io::Result<Vec<u8>>>,
    current: io::Cursor<Vec<u8>>,
    ended: bool,
}

pub(crate) struct Outlet(SyncSender<io::Result<Vec<u8>>>);

impl Outlet {
    fn send(&self, chunk: Vec<u8>) -> io::Result<()> {
        self.0.send(Ok(chunk)).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    pub fn send_all(&self, mut reader: impl Read) -> io::Result<()> {
        loop {
            let mut chunk = Vec::with_capacity(CHUNK);
            if reader.by_ref().take(CHUNK as u64).read_to_end(&mut chunk)? == 0 {
                return Ok(());
            }
            self.send(chunk)?;
        }
    }
}

impl Chunks {
    pub(crate) fn produced(produce: impl FnOnce(&Outlet) -> io::Result<()> + Send + 'static) -> Self {
        let (sender, from) = sync_channel(UNDER_WAY);
        thread::spawn(move || {
            let outlet = Outlet(sender);
            outlet.0.send(produce(&outlet).map(|()| Vec::new()))
        });
        Self { from, current: io::Cursor::default(), ended: false }
    }

    pub fn of(reader: impl Read + Send + 'static) -> Self {
        Self::produced(|outlet| outlet.send_all(reader))
    }

    /// Shows `inspect` each chunk on its way, and lastly an empty one. An error of its ends the stream.
    pub fn inspected(self, mut inspect: impl FnMut(&[u8]) -> io::Result<()> + Send + 'static) -> Self {
        Self::produced(move |outlet| {
            loop {
                let chunk = self.next()?;
                inspect(&chunk)?;
                if chunk.is_empty() {
                    return Ok(());
                }
                outlet.send(chunk)?;
            }
        })
    }

    /// Reads to the end, where a digest is checked.
    pub fn drain(&mut self) -> io::Result<()> {
        io::copy(self, &mut io::sink()).map(drop)
    }

    fn next(&self) -> io::Result<Vec<u8>> {
        self.from.recv().map_err(|_| io::Error::other("the stream has already failed"))?
    }
}

impl BufRead for Chunks {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.current.fill_buf()?.is_empty() && !self.ended {
            self.current = io::Cursor::new(self.next()?);
            self.ended = self.current.get_ref().is_empty();
        }
        self.current.fill_buf()
    }

    fn consume(&mut self, amount: usize) {
        self.current.consume(amount);
    }
}

impl Read for Chunks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?;
        self.current.read(buffer)
    }
}
