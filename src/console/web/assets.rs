//! The page's files, which are built into the program.

use axum::http::{StatusCode, Uri, header};
use axum::response::IntoResponse;
use include_dir::{Dir, include_dir};

use super::fault::{Fault, Outcome};

static PAGE: Dir = include_dir!("$CARGO_MANIFEST_DIR/src/console/web/page");

pub async fn serve(uri: Uri) -> Outcome {
    let name = uri.path().strip_prefix('/').filter(|name| !name.is_empty()).unwrap_or("index.html");
    let file = PAGE.get_file(name).ok_or_else(|| Fault::new(StatusCode::NOT_FOUND, "there is no such page"))?;
    let kind = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/plain; charset=utf-8",
    };
    Ok(([(header::CONTENT_TYPE, kind)], file.contents()).into_response())
}
