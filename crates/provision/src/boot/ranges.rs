//! Serves a file that is pieced together, with HEAD and Range, as BMCs need.

use axum::{
    body::Body,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use futures::{StreamExt, stream};

use super::piece::Piece;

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
        let part = piece.part(range.start.saturating_sub(start)..range.end.saturating_sub(start));
        start += piece.length();
        part.chunks().map(Piece::read)
    });
    let mut response = (status, Body::from_stream(stream::iter(chunks).buffered(2))).into_response();
    response.headers_mut().extend(headers.into_iter().filter_map(|(name, value)| Some((name, value.parse().ok()?))));
    response
}
