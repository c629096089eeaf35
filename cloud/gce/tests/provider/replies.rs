//! Replies that no healthy Compute Engine gives, from a stand-in on loopback.

use axum::body::Body;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use axum::{Json, Router};
use berth_provider::BudgetSettings;
use berth_sim::{Cloud, Gce};
use serde_json::json;
use tokio::net::TcpListener;

use crate::support::{Google, assert_refused, assert_unknown};

/// Gets its token from the simulator, and every other reply from `reply`.
async fn answering(reply: impl Fn() -> Response + Clone + Send + Sync + 'static) -> Google {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(
        axum::serve(listener, Router::new().fallback(async move || reply())).into_future(),
    );
    let mut google =
        Google::with_budget(BudgetSettings { enabled: false, ..Default::default() }).await;
    google.restart(&google.environment(None), &endpoint);
    google
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let other = Gce::start().await.unwrap();
    let target = other.endpoint();
    let google = answering(move || Redirect::temporary(&target).into_response()).await;
    assert_unknown(&google.verify(&google.node("node")).await, "307");
    assert!(other.calls().is_empty());
}

#[tokio::test]
async fn a_reply_without_end_is_cut_off() {
    let chunk = Ok::<_, String>(axum::body::Bytes::from(vec![b' '; 1 << 20]));
    let endless = move || Body::from_stream(futures::stream::repeat(chunk.clone())).into_response();
    let google = answering(endless).await;
    let machines = ["a", "b", "c"].map(|name| google.node(name));
    assert_unknown(&google.verify(&machines[0]).await, "over 4 MiB");
    assert_unknown(&google.verify_all(&machines).await[0], "over 64 MiB");
}

#[tokio::test]
async fn a_page_of_countless_tiny_entries_is_not_parsed() {
    let crowded = json!({"name": "a", "disks": vec![json!({"deviceName": ""}); 1000]});
    for items in [vec![json!({"name": "a"}); 1000], vec![crowded]] {
        let google = answering(move || Json(json!({"items": items})).into_response()).await;
        let machines = ["a", "b", "c"].map(|name| google.node(name));
        assert_unknown(&google.verify_all(&machines).await[0], "cannot be read");
    }
}

#[tokio::test]
async fn the_pages_of_a_listing_are_bounded_in_their_sum() {
    let page = json!({"items": [{"name": "a".repeat(8 << 20)}], "nextPageToken": "more"});
    let page = axum::body::Bytes::from(page.to_string());
    let google = answering(move || page.clone().into_response()).await;
    let machines = ["a", "b", "c"].map(|name| google.node(name));
    assert_unknown(&google.verify_all(&machines).await[0], "the listing is over 128 MiB");
}

#[tokio::test]
async fn a_listing_without_end_is_cut_off() {
    let google = answering(|| Json(json!({"nextPageToken": "a&b"})).into_response()).await;
    let machines = ["a", "b", "c"].map(|name| google.node(name));
    assert_unknown(&google.verify_all(&machines).await[0], "500 pages");
}

#[tokio::test]
async fn a_proxys_404_is_not_a_missing_instance() {
    let google = answering(|| (StatusCode::NOT_FOUND, "<html>").into_response()).await;
    assert_unknown(&google.power(&google.node("node")).await, "404");
}

#[tokio::test]
async fn an_empty_object_is_not_an_instance_without_disks() {
    let google = answering(|| Json(json!({})).into_response()).await;
    let (node, disk) = (google.node("node"), google.gce.add_disk());
    assert_refused(&google.detach(&node, &disk).await, "cannot be read");
}
