//! Access tokens. Google's library fetches and renews them, but gives up for good after one
//! refusal, so it is then set up again.

mod source;

use std::error::Error;
use std::sync::Mutex;
use std::time::Duration;

use berth_provider::{SetupError, lock, with_causes};
use berth_state::Failure;
use google_cloud_auth::credentials::{CacheableResource, Credentials};
use http::{Extensions, HeaderMap};
use tokio::time::{Instant, timeout};

pub(crate) use self::source::Source;

const LONGEST_LOGIN: Duration = Duration::from_secs(20);
/// Limits the load on the token service when logins fail, or when the API rejects every token.
const PAUSE_BETWEEN_LOGINS: Duration = Duration::from_secs(2);
const OAUTH_ERRORS: [&str; 5] =
    ["invalid_grant", "invalid_client", "invalid_target", "invalid_request", "unauthorized_client"];

pub(crate) struct Tokens {
    source: Source,
    login: Mutex<Login>,
}

struct Login {
    credentials: Credentials,
    made: Instant,
    has_failed: bool,
}

impl Tokens {
    /// A file that cannot be used is better reported at the start than at the first attach.
    pub(crate) fn new(source: Source) -> Result<Self, SetupError> {
        let login = Login { credentials: source.load()?, made: Instant::now(), has_failed: false };
        Ok(Self { source, login: Mutex::new(login) })
    }

    /// The headers that authorize a request.
    pub(crate) async fn headers(&self) -> Result<HeaderMap, Failure> {
        let credentials = self.credentials()?;
        let cause = match timeout(LONGEST_LOGIN, credentials.headers(Extensions::new())).await {
            Ok(Ok(CacheableResource::New { data, .. })) => return Ok(data),
            Ok(Ok(CacheableResource::NotModified)) => "it gave none".into(),
            Ok(Err(error)) => cause(&error),
            Err(_) => "no reply in time".into(),
        };
        self.rejected();
        Err(Failure::new(format!("cannot get a Google access token from {}: {cause}", self.source)))
    }

    /// The token is of no use, so get another soon.
    pub(crate) fn rejected(&self) {
        lock(&self.login).has_failed = true;
    }

    fn credentials(&self) -> Result<Credentials, Failure> {
        let mut login = lock(&self.login);
        if login.has_failed && login.made.elapsed() >= PAUSE_BETWEEN_LOGINS {
            login.made = Instant::now();
            login.credentials = self.source.load().map_err(Failure::new)?;
            login.has_failed = false;
        }
        Ok(login.credentials.clone())
    }
}

/// Berth writes its own message, because the library's errors quote whole replies and parts of
/// keys.
fn cause(error: &(dyn Error + 'static)) -> String {
    let mut causes = std::iter::successors(Some(error), |&cause| cause.source());
    let request = causes.find_map(|cause| cause.downcast_ref::<reqwest::Error>());
    let text = with_causes(error);
    match (OAUTH_ERRORS.iter().find(|code| text.contains(**code)), request) {
        (Some(code), _) => format!("the token service answered {code}"),
        (None, Some(request)) => match request.status() {
            Some(status) => format!("the token service answered {status}"),
            None if request.is_decode() => "the reply holds no token".into(),
            None => "the token service cannot be reached".into(),
        },
        (None, None) => "the key or the token was refused, or cannot be read".into(),
    }
}
