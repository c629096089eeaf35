//! Parsers for flag values. Each error says what was expected.

use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use berth_state::Mode;

/// Far above any sensible setting, and far below what overflows a clock.
const LONGEST_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);

pub(crate) fn boolean(text: &str) -> Result<bool, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "t" | "1" => Ok(true),
        "false" | "f" | "0" => Ok(false),
        _ => Err("expected true or false".into()),
    }
}

pub(crate) fn mode(text: &str) -> Result<Mode, String> {
    let mut modes = [Mode::Controller, Mode::Attacher, Mode::Monitor].into_iter();
    modes
        .find(|mode| mode.as_str().eq_ignore_ascii_case(text.trim()))
        .ok_or_else(|| "expected controller, attacher or monitor".into())
}

pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    let expected = || {
        "expected a positive duration with a unit, such as 30s or 1m30s, of at most a year"
            .to_owned()
    };
    // The parser below panics on a number that does not fit a `Duration`.
    let is_modest = |number: &str| number.parse::<f64>().is_ok_and(|number| number < 1e12);
    let mut numbers =
        text.split(|c: char| !c.is_ascii_digit() && c != '.').filter(|number| !number.is_empty());
    if text.len() > 64 || !numbers.all(is_modest) {
        return Err(expected());
    }
    let parsed: kube::core::Duration = text.trim().parse().map_err(|_| expected())?;
    let duration = Duration::from(parsed);
    if parsed.is_negative() || duration.is_zero() || duration > LONGEST_DURATION {
        Err(expected())
    } else {
        Ok(duration)
    }
}

pub(crate) fn period(text: &str) -> Result<Duration, String> {
    Some(duration(text)?)
        .filter(|period| period.as_secs() >= 1)
        .ok_or_else(|| "expected at least 1s".into())
}

/// Each renewal is a write to etcd.
pub(crate) fn retry_period(text: &str) -> Result<Duration, String> {
    Some(duration(text)?)
        .filter(|period| period.as_millis() >= 100)
        .ok_or_else(|| "expected at least 100ms".into())
}

pub(crate) fn share(text: &str) -> Result<f64, String> {
    let share = text.trim().parse().ok().filter(|share| (0.01..=1.0).contains(share));
    share.ok_or_else(|| "expected a number from 0.01 to 1".into())
}

pub(crate) fn rate(text: &str) -> Result<f64, String> {
    let rate = text.trim().parse().ok().filter(|rate| (0.1..=1e6).contains(rate));
    rate.ok_or_else(|| "expected a number from 0.1 to 1000000".into())
}

/// As in Go, an empty host means every interface, and an empty text no listener.
pub(crate) fn address(text: &str) -> Result<Option<SocketAddr>, String> {
    let text = text.trim();
    if text.is_empty() {
        return Ok(None);
    }
    let full = if text.starts_with(':') { format!("[::]{text}") } else { text.to_owned() };
    let address = full.to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
    address.map(Some).ok_or_else(|| "expected HOST:PORT or :PORT".into())
}

pub(crate) fn object_name(text: &str) -> Result<String, String> {
    let alphanumeric = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let well_formed = text.len() <= 253
        && text.starts_with(alphanumeric)
        && text.ends_with(alphanumeric)
        && text.chars().all(|c| alphanumeric(c) || c == '-' || c == '.');
    if well_formed {
        Ok(text.to_owned())
    } else {
        Err("expected a Kubernetes name: lower-case letters, digits, '-' and '.'".into())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_duration_without_a_unit_or_below_zero_is_refused() {
        for wrong in ["30", "-5s", "0s", "", "1 minute", "99999999999999999999999h"] {
            assert!(duration(wrong).is_err(), "{wrong}");
        }
        assert!(period("500ms").is_err());
    }

    #[test]
    fn an_address_without_a_host_covers_ipv6() {
        assert_eq!(address(":8080"), Ok("[::]:8080".parse().ok()));
        assert_eq!(address("[::1]:1"), Ok("[::1]:1".parse().ok()));
        assert!(address("8080").is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_duration_is_the_sum_of_its_parts(hours in 0..99_u64, minutes in 0..99_u64, seconds in 1..999_u64) {
            let expected = Duration::from_secs(hours * 3600 + minutes * 60 + seconds);
            prop_assert_eq!(duration(&format!("{hours}h{minutes}m{seconds}s")), Ok(expected));
        }

        #[test]
        fn any_duration_that_is_taken_is_positive_and_bounded(text in "[-+]?([0-9.]{0,25}(ns|us|µs|ms|s|m|h|é|)){0,4}") {
            prop_assert!(duration(&text).is_err() || duration(&text).is_ok_and(|it| !it.is_zero() && it <= LONGEST_DURATION));
        }
    }
}
