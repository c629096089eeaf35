use axum::Router;
use axum::routing::get;
use futures::future::join_all;
use tokio::net::TcpListener;

use super::*;

impl Api {
    pub(crate) async fn served_by(routes: Router) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, routes).into_future());
        let flags = ClusterFlags {
            kubeconfig: None,
            context: None,
            kube_api_qps: 500.0,
            kube_api_burst: 1000.try_into().unwrap(),
        };
        Self::new(kube::Config::new(url.parse().unwrap()), &flags).unwrap()
    }
}

/// Its server answers `/slow` only as often as `gate` allows.
async fn api(gate: Arc<Semaphore>) -> Api {
    let slow = move || async move { gate.acquire().await.unwrap().forget() };
    Api::served_by(Router::new().route("/slow", get(slow)).route("/quick", get(async || {}))).await
}

#[tokio::test]
async fn a_request_overtakes_a_backlog_of_unhurried_ones_which_all_follow() {
    let (gate, count) = (Arc::new(Semaphore::new(0)), 2 * MAX_IN_FLIGHT as usize);
    let api = api(gate.clone()).await;
    let slow = |_| api.call_unhurried(Request::get("/slow".into()), || true);
    let quick = async {
        // Until the backlog has taken every place that it may.
        for _ in 0..count {
            tokio::task::yield_now().await;
        }
        api.call(Request::get("/quick".into()), || true).await.unwrap();
        gate.add_permits(count);
    };
    let (backlog, ()) = tokio::join!(join_all((0..count).map(slow)), quick);
    assert!(backlog.iter().all(Result::is_ok));
}

#[tokio::test]
async fn a_throttled_request_is_not_reported_before_it_may_be_repeated() {
    let refuse = async || (http::StatusCode::TOO_MANY_REQUESTS, [("retry-after", "2")]);
    let api = Api::served_by(Router::new().route("/", get(refuse))).await;
    let started = tokio::time::Instant::now();
    let error = api.call(Request::get("/".into()), || true).await.unwrap_err();
    assert_eq!(error.status(), Some(http::StatusCode::TOO_MANY_REQUESTS));
    assert!(started.elapsed() >= Duration::from_secs(2));
}

#[test]
fn a_name_cannot_change_the_path_or_the_query() {
    assert_eq!(escape("ip-10-0-0-1.ec2.internal"), "ip-10-0-0-1.ec2.internal");
    assert_eq!(escape("a/b?c=d&é"), "a%2Fb%3Fc%3Dd%26%C3%A9");
    assert_eq!(escape(".."), "%2E%2E");
}
