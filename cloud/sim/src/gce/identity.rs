//! Tokens, the two places that hand them out, and what their bearer may do.

use std::collections::HashSet;

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};
use url::form_urlencoded;

use super::{
    Gce,
    error::{Cause, Error, Result},
    request::Request,
    spec::Permission,
};
use crate::server::Refusal;

/// What the credentials file holds and the token endpoint demands.
pub(super) const USER: [(&str, &str); 3] = [
    ("client_id", "berth-simulated-client"),
    ("client_secret", "berth-simulated-client-secret"),
    ("refresh_token", "berth-simulated-refresh-token"),
];
const TOKEN_SECONDS: u64 = 3599;

pub(super) struct Identity {
    pub(super) token: String,
    pub(super) denied: HashSet<Permission>,
    pub(super) denied_projects: HashSet<String>,
    pub(super) may_set_labels: bool,
}

impl Default for Identity {
    fn default() -> Self {
        Self {
            token: new_token(),
            denied: HashSet::new(),
            denied_projects: HashSet::new(),
            may_set_labels: true,
        }
    }
}

pub(super) fn new_token() -> String {
    format!("berth-simulated-token-{:016x}", fastrand::u64(..))
}

impl Identity {
    pub(super) fn authenticate(&self, request: &Request) -> Result<()> {
        let bearer = request.header("authorization").and_then(|it| it.strip_prefix("Bearer "));
        if bearer != Some(&self.token) {
            return Err(Cause::Unauthenticated.saying("Invalid Credentials"));
        }
        Ok(())
    }

    pub(super) fn authorize(
        &self,
        permission: Permission,
        project: &str,
        path: &str,
    ) -> Result<()> {
        if self.denied.contains(&permission) || self.denied_projects.contains(project) {
            return Err(Error::forbidden(permission, path));
        }
        Ok(())
    }

    /// OAuth's refresh grant, which Google takes as JSON or as a form.
    pub(super) fn refresh(&self, request: &Request) -> Response {
        let grant: Value = serde_json::from_slice(&request.body)
            .unwrap_or_else(|_| form_urlencoded::parse(&request.body).into_owned().collect());
        if grant["grant_type"] != "refresh_token" {
            return denial(StatusCode::BAD_REQUEST, "unsupported_grant_type");
        }
        if USER.iter().any(|(name, value)| grant[name] != *value) {
            return denial(StatusCode::BAD_REQUEST, "invalid_grant");
        }
        self.grant()
    }

    pub(super) fn serve_metadata(&self, request: &Request) -> Response {
        let response = match request.path.trim_start_matches("/computeMetadata/v1/") {
            _ if request.header("metadata-flavor") != Some("Google") => {
                StatusCode::FORBIDDEN.into_response()
            }
            "instance/service-accounts/default/token" => self.grant(),
            "project/project-id" => Gce::PROJECT.into_response(),
            "universe/universe-domain" => "googleapis.com".into_response(),
            _ => StatusCode::NOT_FOUND.into_response(),
        };
        ([("metadata-flavor", "Google")], response).into_response()
    }

    fn grant(&self) -> Response {
        let grant = json!({ "access_token": self.token, "expires_in": TOKEN_SECONDS, "token_type": "Bearer" });
        Json(grant).into_response()
    }
}

pub(super) fn refuse_token(refusal: Refusal) -> Response {
    match refusal {
        Refusal::Forbidden => denial(StatusCode::FORBIDDEN, "access_denied"),
        Refusal::ServerError => denial(StatusCode::INTERNAL_SERVER_ERROR, "internal_failure"),
        Refusal::Throttled => denial(StatusCode::TOO_MANY_REQUESTS, "rate_limit_exceeded"),
    }
}

fn denial(status: StatusCode, error: &str) -> Response {
    (status, Json(json!({ "error": error }))).into_response()
}
