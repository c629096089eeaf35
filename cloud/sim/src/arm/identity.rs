//! Entra ID and the managed-identity endpoint: who gets a token, and which tokens are good.

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use jiff::Timestamp;
use serde_json::json;

use super::{
    Arm,
    error::{Error, Result},
    request::{Parameters, Request},
};
use crate::server::Refusal;

/// For requests and for tokens alike. A token that has been forgotten is no longer accepted.
const MAX_REMEMBERED: usize = 4096;
const ASSERTION_TYPE: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";

/// A request for a token, whether or not it was granted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TokenRequest {
    /// The tenant in the path. A request for a managed identity has none.
    pub tenant: Option<String>,
    /// The form or, for a managed identity, the query.
    pub form: BTreeMap<String, String>,
}

pub(super) struct Token {
    pub(super) secret: String,
    issued: Instant,
    lifetime: Duration,
}

pub(super) struct Identity {
    pub(super) lifetime: Duration,
    pub(super) required_assertion: Option<String>,
    pub(super) requests: VecDeque<TokenRequest>,
    pub(super) tokens: VecDeque<Token>,
    dice: fastrand::Rng,
}

impl Default for Identity {
    fn default() -> Self {
        Self {
            lifetime: Duration::from_hours(1),
            required_assertion: None,
            requests: VecDeque::new(),
            tokens: VecDeque::new(),
            dice: fastrand::Rng::new(),
        }
    }
}

impl Identity {
    pub(super) fn log_in(&mut self, tenant: &str, form: &Parameters) -> Response {
        self.record(Some(tenant), form);
        let granted = self.check_login(tenant, form).map(|()| {
            Json(json!({
                "token_type": "Bearer",
                "expires_in": self.lifetime.as_secs(),
                "ext_expires_in": self.lifetime.as_secs(),
                "access_token": self.issue(),
            }))
        });
        granted.into_response()
    }

    fn check_login(&self, tenant: &str, form: &Parameters) -> std::result::Result<(), Denial> {
        let field = |name: &str| form.get(name).map_or("", String::as_str);
        if tenant != Arm::TENANT_ID {
            return Err(Denial::UNKNOWN_TENANT);
        }
        if field("grant_type") != "client_credentials" || !field("scope").ends_with("/.default") {
            return Err(Denial::MALFORMED);
        }
        if field("client_id") != Arm::CLIENT_ID {
            return Err(Denial::UNKNOWN_CLIENT);
        }
        let required = self.required_assertion.as_deref();
        match field("client_assertion") {
            "" if field("client_secret") == Arm::CLIENT_SECRET => Ok(()),
            "" => Err(Denial::WRONG_SECRET),
            _ if field("client_assertion_type") != ASSERTION_TYPE => Err(Denial::MALFORMED),
            sent if required.is_some_and(|required| required != sent) => {
                Err(Denial::STALE_ASSERTION)
            }
            _ => Ok(()),
        }
    }

    /// Grants a token to any identity. Which one was asked for is in the record.
    pub(super) fn serve_managed_identity(&mut self, request: &Request) -> Response {
        self.record(None, &request.query);
        let (Some("true"), Some(resource), Some(_)) = (
            request.header("metadata"),
            request.parameter("resource"),
            request.parameter("api-version"),
        ) else {
            return Denial::MALFORMED.into_response();
        };
        let seconds = self.lifetime.as_secs();
        let expires_on = Timestamp::now()
            .as_second()
            .saturating_add_unsigned(seconds);
        Json(json!({
            "token_type": "Bearer",
            "expires_in": seconds.to_string(),
            "expires_on": expires_on.to_string(),
            "resource": resource,
            "access_token": self.issue(),
        }))
        .into_response()
    }

    pub(super) fn issue(&mut self) -> String {
        let secret = format!("simulated-token-{:032x}", self.dice.u128(..));
        let token = Token {
            secret: secret.clone(),
            issued: Instant::now(),
            lifetime: self.lifetime,
        };
        remember(&mut self.tokens, token);
        secret
    }

    pub(super) fn expire_all(&mut self) {
        for token in &mut self.tokens {
            token.lifetime = Duration::ZERO;
        }
    }

    pub(super) fn check_bearer(&self, request: &Request) -> Result<()> {
        let bearer = (request.header("authorization")).and_then(|it| it.strip_prefix("Bearer "));
        let mut newest_first = self.tokens.iter().rev();
        let (code, message) = match newest_first.find(|token| Some(&*token.secret) == bearer) {
            Some(token) if token.issued.elapsed() < token.lifetime => return Ok(()),
            Some(_) => ("ExpiredAuthenticationToken", "The token has expired."),
            None if bearer.is_some() => ("InvalidAuthenticationToken", "The token is invalid."),
            None => ("AuthenticationFailed", "The request has no bearer token."),
        };
        Err(Error::new(StatusCode::UNAUTHORIZED, code, message))
    }

    fn record(&mut self, tenant: Option<&str>, form: &Parameters) {
        let (tenant, form) = (tenant.map(str::to_owned), form.clone());
        remember(&mut self.requests, TokenRequest { tenant, form });
    }
}

fn remember<T>(memory: &mut VecDeque<T>, item: T) {
    if memory.len() == MAX_REMEMBERED {
        memory.pop_front();
    }
    memory.push_back(item);
}

/// A token endpoint's error: the status, OAuth's code, Entra's number and a description.
pub(super) struct Denial(u16, &'static str, u32, &'static str);

impl Denial {
    const MALFORMED: Self = Self(400, "invalid_request", 900_144, "A parameter is missing.");
    const UNKNOWN_TENANT: Self = Self(400, "invalid_request", 90_002, "Tenant not found.");
    const UNKNOWN_CLIENT: Self = Self(400, "unauthorized_client", 700_016, "Client not found.");
    const WRONG_SECRET: Self = Self(401, "invalid_client", 7_000_215, "Invalid client secret.");
    const STALE_ASSERTION: Self = Self(401, "invalid_client", 700_024, "The assertion expired.");
}

impl From<Refusal> for Denial {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Forbidden => Self(403, "access_denied", 53_003, "Access is blocked."),
            Refusal::ServerError => Self(500, "server_error", 50_000, "An error occurred."),
            Refusal::Throttled => Self(429, "temporarily_unavailable", 90_055, "Slow down."),
        }
    }
}

impl IntoResponse for Denial {
    fn into_response(self) -> Response {
        let Self(status, error, number, description) = self;
        let body = json!({
            "error": error,
            "error_description": format!("AADSTS{number}: {description}"),
            "error_codes": [number],
        });
        let status = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_REQUEST);
        (status, Json(body)).into_response()
    }
}
