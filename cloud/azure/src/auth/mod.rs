//! Access tokens: one renewal at a time, made early enough that an outage of the login service
//! goes unnoticed for a while.

mod certificate;
mod login;
mod transport;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use azure_identity_core::time::OffsetDateTime;
use berth_provider::http::Http;
use berth_provider::{SetupError, lock};
use berth_state::Failure;
use reqwest::header::HeaderValue;
use tokio::sync::OwnedMutexGuard;
use tokio::time::{Instant, timeout};

pub(crate) use self::login::{Login, Proof};
use self::transport::LoginTransport;

const LONGEST_LOGIN: Duration = Duration::from_secs(20);
/// A token with less than this left could expire on its way.
const LAST_MOMENTS: Duration = Duration::from_secs(10);
const LONGEST_LIFETIME: Duration = Duration::from_secs(24 * 3600);
/// Limits the load on the login service when logins fail, or when ARM rejects every token.
const PAUSE_BETWEEN_LOGINS: Duration = Duration::from_secs(2);

pub(crate) struct Tokens {
    login: Login,
    scope: String,
    transport: Arc<LoginTransport>,
    token: Mutex<Option<Token>>,
    /// Locked for the length of a renewal.
    last_failure: Arc<tokio::sync::Mutex<LastFailure>>,
}

type LastFailure = Option<(Instant, Failure)>;

#[derive(Clone)]
struct Token {
    header: HeaderValue,
    issued: Instant,
    renew_at: Instant,
    expires: Instant,
    was_rejected: bool,
}

impl Tokens {
    pub(crate) fn new(login: Login, scope: String) -> Result<Self, SetupError> {
        let transport = Arc::new(LoginTransport(Http::new(login.endpoint().clone())?));
        // Files that cannot be used are better reported at the start than at the first attach.
        login.credential(&transport).map_err(|failure| SetupError(failure.to_string()))?;
        Ok(Self { login, scope, transport, token: Mutex::default(), last_failure: Arc::default() })
    }

    /// The value of the `Authorization` header.
    pub(crate) async fn authorization(self: &Arc<Self>) -> Result<HeaderValue, Failure> {
        let Some(token) = self.valid() else {
            return self.renew(self.last_failure.clone().lock_owned().await).await;
        };
        if Instant::now() >= token.renew_at
            && let Ok(renewal) = self.last_failure.clone().try_lock_owned()
        {
            if token.was_rejected || token.expires <= Instant::now() + LAST_MOMENTS {
                return self.renew(renewal).await;
            }
            let tokens = self.clone();
            tokio::spawn(async move { tokens.renew(renewal).await });
        }
        Ok(token.header)
    }

    async fn renew(
        &self,
        mut last_failure: OwnedMutexGuard<LastFailure>,
    ) -> Result<HeaderValue, Failure> {
        if let Some(token) = self.valid().filter(|token| Instant::now() < token.renew_at) {
            return Ok(token.header);
        }
        let failure = match &*last_failure {
            Some((at, failure)) if at.elapsed() < PAUSE_BETWEEN_LOGINS => failure.clone(),
            _ => match self.log_in().await {
                Ok(token) => return Ok(lock(&self.token).insert(token).header.clone()),
                Err(failure) => {
                    tracing::warn!(%failure, "the Azure login failed");
                    last_failure.insert((Instant::now(), failure)).1.clone()
                }
            },
        };
        self.valid().map(|token| token.header).ok_or(failure)
    }

    /// ARM did not accept the token, so get another soon.
    pub(crate) fn rejected(&self) {
        if let Some(token) = &mut *lock(&self.token) {
            token.was_rejected = true;
            token.renew_at = token.renew_at.min(token.issued + PAUSE_BETWEEN_LOGINS);
        }
    }

    fn valid(&self) -> Option<Token> {
        let token = lock(&self.token).clone();
        token.filter(|token| Instant::now() < token.expires)
    }

    /// A new credential each time has no cache to get in the way, and reads its files again.
    async fn log_in(&self) -> Result<Token, Failure> {
        let failed =
            |cause: &str| Failure::new(format!("cannot log in with the {}: {cause}", self.login));
        let credential = self.login.credential(&self.transport)?;
        let issued = Instant::now();
        let token = timeout(LONGEST_LOGIN, credential.get_token(&[&self.scope], None))
            .await
            .map_err(|_| failed("no reply in time"))?
            .map_err(|error| failed(&transport::cause(&error)))?;
        let mut header = HeaderValue::try_from(format!("Bearer {}", token.token.secret()))
            .ok()
            .filter(|_| !token.token.secret().is_empty())
            .ok_or_else(|| failed(transport::NO_TOKEN))?;
        header.set_sensitive(true);
        let lifetime = Duration::try_from(token.expires_on - OffsetDateTime::now_utc());
        let lifetime = lifetime.unwrap_or_default().min(LONGEST_LIFETIME);
        Ok(Token {
            header,
            issued,
            renew_at: issued + lifetime / 2,
            expires: issued + lifetime,
            was_rejected: false,
        })
    }
}
