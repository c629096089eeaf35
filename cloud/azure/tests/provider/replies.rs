//! Replies that no healthy ARM gives, from a stand-in on loopback.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::{Json, Router};
use berth_azure::Args;
use berth_contract::TestHost;
use berth_provider::BudgetSettings;
use berth_sim::{Arm, Cloud, Quirks, VmKind};
use berth_state::{Outcome, Reading};
use bytes::Bytes;
use serde_json::json;
use tokio::net::TcpListener;

use crate::support::{Azure, args, assert_refused};

/// Logs in at the simulator, and gets every ARM reply from `reply`.
async fn azure_that_answers(
    reply: impl Fn(HeaderMap) -> Response + Clone + Send + Sync + 'static,
) -> Azure {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    let router = Router::new().fallback(async move |headers| reply(headers));
    tokio::spawn(axum::serve(listener, router).into_future());

    let host =
        TestHost::with_settings(BudgetSettings { enabled: false, ..BudgetSettings::default() });
    let mut azure = Azure::start(VmKind::Standalone, Quirks::none(), host).await;
    let args = Args { azure_resource_manager_endpoint: Some(endpoint), ..args(&azure.arm) };
    azure.restart(&azure.arm.berth_env().into_iter().collect(), &args);
    azure
}

async fn assert_unknown(azure: &Azure, because: &str) {
    let reading = azure.verify(&azure.node(8)).await;
    assert!(
        matches!(&reading, Reading::Unknown(failure) if failure.0.contains(because)),
        "{reading:?}"
    );
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let other = Arm::start(VmKind::Standalone).await.unwrap();
    let target = other.endpoint();
    let azure = azure_that_answers(move |_| Redirect::temporary(&target).into_response()).await;
    assert_unknown(&azure, "307").await;
    assert!(other.calls().is_empty());
}

#[tokio::test]
async fn a_reply_without_end_is_cut_off() {
    let chunk = Ok::<_, String>(Bytes::from(vec![b' '; 1 << 20]));
    let endless =
        move |_| Body::from_stream(futures::stream::repeat(chunk.clone())).into_response();
    let azure = azure_that_answers(endless).await;
    assert_unknown(&azure, "over 64 MiB").await;
    assert_refused(&azure.attach(&azure.node(8), &azure.arm.add_disk()).await, "over 4 MiB");
}

#[tokio::test]
async fn a_page_of_countless_tiny_entries_is_not_parsed() {
    let azure = azure_that_answers(|_| Json(json!({"value": vec![0; 20_000]})).into_response());
    assert_unknown(&azure.await, "a page of VMs cannot be read").await;
}

#[tokio::test]
async fn a_listing_without_end_is_cut_off() {
    let pages = Arc::new(AtomicUsize::new(0));
    let counter = pages.clone();
    let azure = azure_that_answers(move |headers| {
        counter.fetch_add(1, Ordering::Relaxed);
        let next = format!("http://{}/next", headers[header::HOST].to_str().unwrap());
        Json(json!({"value": [], "nextLink": next})).into_response()
    });
    assert_unknown(&azure.await, "500 pages").await;
    assert_eq!(pages.load(Ordering::Relaxed), 500);
}

#[tokio::test]
async fn an_entry_without_an_id_may_be_the_missing_vm() {
    let azure = azure_that_answers(|_| Json(json!({"value": [{}]})).into_response()).await;
    assert_unknown(&azure, "cannot be read").await;
}

#[tokio::test]
async fn an_empty_reply_or_a_proxys_404_detaches_nothing() {
    for status in [StatusCode::OK, StatusCode::NOT_FOUND] {
        let azure = azure_that_answers(move |_| (status, "{}").into_response()).await;
        let (node, disk) = (azure.node(8), azure.arm.add_disk());
        assert!(matches!(azure.detach(&node, &disk).await, Outcome::Refused(_)));
        assert!(matches!(azure.power(&node).await, Reading::Unknown(_)));
        assert!(matches!(azure.verify(&node).await, Reading::Unknown(_)));
    }
}

#[tokio::test]
async fn a_used_up_quota_for_listings_pauses_no_power_read() {
    let calls = Arc::new(AtomicUsize::new(0));
    let azure = azure_that_answers(move |_| {
        if calls.fetch_add(1, Ordering::Relaxed) > 0 {
            let missing = json!({"error": {"code": "ResourceNotFound"}});
            return (StatusCode::NOT_FOUND, Json(missing)).into_response();
        }
        let policy = ("x-ms-ratelimit-remaining-resource", "Microsoft.Compute/HighCostGet3Min;0");
        // Longer than any test, so that a read which waited for it would never end.
        (StatusCode::TOO_MANY_REQUESTS, [policy, ("retry-after", "1800")]).into_response()
    })
    .await;
    assert_unknown(&azure, "quota").await;
    assert_eq!(azure.power(&azure.node(8)).await, Reading::NotFound);
}
