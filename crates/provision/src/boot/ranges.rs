//! Serves a file that is pieced together, with HEAD and Range, as BMCs need.

use std::{fs::File, io, ops::Range, os::unix::fs::FileExt, sync::Arc};

use axum::{
    body::{Body, Bytes},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use futures::{StreamExt, stream};

const CHUNK: u64 = 128 << 10;

#[derive(Clone)]
pub enum Piece {
    File(Arc<File>, Range<u64>),
    Bytes(Bytes),
}

impl Piece {
    pub fn length(&self) -> u64 {
        match self {
            Self::File(_, range) => range.end - range.start,
            Self::Bytes(bytes) => bytes.len() as u64,
        }
    }

    /// `range` counts from the piece's start.
    pub async fn read(self, range: Range<u64>) -> io::Result<Bytes> {
        match self {
            Self::Bytes(bytes) => Ok(bytes.slice(range.start as usize..range.end as usize)),
            Self::File(file, within) => {
                let read = move || {
                    let mut bytes = vec![0; (range.end - range.start) as usize];
                    file.read_exact_at(&mut bytes, within.start + range.start).map(|()| bytes.into())
                };
                tokio::task::spawn_blocking(read).await?
            }
        }
    }
}

pub fn respond(pieces: Vec<Piece>, content_type: &'static str, request: &HeaderMap) -> Response {
    let length: u64 = pieces.iter().map(Piece::length).sum();
    let asked =
        request.get(header::RANGE).and_then(|text| http_range_header::parse_range_header(text.to_str().ok()?).ok());
    let mut headers = vec![(header::ACCEPT_RANGES, "bytes".to_owned()), (header::CONTENT_TYPE, content_type.into())];
    let (status, range) = match asked.map(|asked| asked.validate(length)).as_ref().map(|it| it.as_deref()) {
        Some(Ok([only])) => {
            headers.push((header::CONTENT_RANGE, format!("bytes {}-{}/{length}", only.start(), only.end())));
            (StatusCode::PARTIAL_CONTENT, *only.start()..only.end() + 1)
        }
        Some(Err(_)) => {
            headers.push((header::CONTENT_RANGE, format!("bytes */{length}")));
            (StatusCode::RANGE_NOT_SATISFIABLE, 0..0)
        }
        _ => (StatusCode::OK, 0..length),
    };
    headers.push((header::CONTENT_LENGTH, (range.end - range.start).to_string()));

    let mut start = 0;
    let chunks = pieces.into_iter().flat_map(move |piece| {
        let (from, to) = (range.start.saturating_sub(start), range.end.saturating_sub(start).min(piece.length()));
        start += piece.length();
        (from..to).step_by(CHUNK as usize).map(move |at| piece.clone().read(at..to.min(at + CHUNK)))
    });
    let mut response = (status, Body::from_stream(stream::iter(chunks).buffered(2))).into_response();
    response.headers_mut().extend(headers.into_iter().filter_map(|(name, value)| Some((name, value.parse().ok()?))));
    response
}
