//! Past tasks: their list, plots and files. A viewer gets nothing of a T3 or T4 task but that it ran.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::header;
use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::Console;
use super::accounts::Role;
use super::door::Viewer;
use super::fault::{Fault, Outcome, reply};
use super::logins::Login;
use crate::console::{Piece, Request};
use crate::hcp::DataClass;

#[derive(Deserialize)]
pub struct Search {
    #[serde(default)]
    search: String,
    before: Option<Timestamp>,
}

pub async fn history(
    State(console): State<Arc<Console>>,
    Viewer(login): Viewer,
    Query(query): Query<Search>,
) -> Outcome {
    let own = console.clone();
    console.lanes.records.run(move || list(&own, &login, query)).await
}

fn list(console: &Console, login: &Login, Search { search, before }: Search) -> Outcome {
    let is_search = !search.trim().is_empty();
    let mut page = console.ask_as(login, Request::History { search, before })?;
    let tasks: Vec<Value> = serde_json::from_value(page["tasks"].take())?;
    let ids = tasks.iter().map(|task| Uuid::deserialize(&task["session_id"])).collect::<Result<_, _>>()?;
    let shown = tasks.into_iter().zip(may_see(console, login, ids)?).filter_map(|(task, may_see)| match may_see {
        true => Some(task),
        // That it matches would give its words away.
        false if is_search => None,
        false => {
            let open = ["session_id", "closed_at", "final_state", "caller", "capability", "dry_run"];
            let open = open.map(|key| (key, task[key].clone()));
            Some(
                open.into_iter()
                    .chain([("intent", json!("")), ("files", json!([])), ("withheld", json!(true))])
                    .collect(),
            )
        }
    });
    let tasks: Vec<_> = shown.collect();
    Ok(reply(json!({"more": page["more"] == true && !tasks.is_empty(), "tasks": tasks})))
}

/// A task whose class is unknown counts as secret.
fn may_see(console: &Console, login: &Login, sessions: Vec<Uuid>) -> Outcome<Vec<bool>> {
    if login.account.role == Role::Operator {
        return Ok(vec![true; sessions.len()]);
    }
    let classes: Vec<Option<DataClass>> =
        serde_json::from_value(console.ask_as(login, Request::DataClasses { sessions })?)?;
    Ok(classes.into_iter().map(|class| class.is_some_and(|class| !class.is_secret())).collect())
}

fn read(console: &Console, login: &Login, session: Uuid, request: Request) -> Outcome<Value> {
    if may_see(console, login, vec![session])? != [true] {
        return Err(Fault::forbidden("only operators may see this task's data"));
    }
    console.ask_as(login, request)
}

pub async fn plot(State(console): State<Arc<Console>>, Viewer(login): Viewer, Path(session): Path<Uuid>) -> Outcome {
    let own = console.clone();
    console.lanes.records.run(move || read(&own, &login, session, Request::Plot { session }).map(reply)).await
}

/// Always an attachment, of no type and sandboxed, so that a report or an SVG can't run in the console's origin.
pub async fn download(
    State(console): State<Arc<Console>>,
    Viewer(login): Viewer,
    Path((session, name)): Path<(Uuid, String)>,
) -> Outcome {
    let plain = name.replace(|c: char| !c.is_ascii_alphanumeric() && !".-_".contains(c), "_");
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream".into()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename=\"{:.8}-{plain}\"", session.to_string())),
        (header::CONTENT_SECURITY_POLICY, "default-src 'none'; sandbox".into()),
    ];
    let place = console.lanes.transfers.enter().await?;
    let piece_from = move |from| {
        let _held = &place;
        let (console, login, name) = (console.clone(), login.clone(), name.clone());
        async move {
            let (own, request) = (console.clone(), Request::Download { session, name, from });
            console
                .lanes
                .downloads
                .run(move || Ok(serde_json::from_value(read(&own, &login, session, request)?)?))
                .await
        }
    };
    let Piece { text, next } = piece_from(0).await?;
    // A piece is fetched only as the last is sent, which bounds the memory. A failure cuts the download off, visibly.
    let rest = stream::try_unfold(next, move |next| {
        let piece = next.map(&piece_from);
        async move {
            let Some(piece) = piece else { return Ok::<_, String>(None) };
            piece.await.map(|Piece { text, next }| Some((text, next))).map_err(|Fault(_, why)| why)
        }
    });
    Ok((headers, Body::from_stream(stream::iter([Ok(text)]).chain(rest))).into_response())
}
