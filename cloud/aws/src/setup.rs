//! Flags, region and credentials.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use aws_config::Region;
use aws_sdk_ec2::config::ProvideCredentials;
use berth_provider::{Environment, Host, Provider, SetupError, with_causes};
use url::Url;

use crate::Ebs;
use crate::trust::{CA_BUNDLE, client_trusting};

const CREDENTIALS_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "AWS")]
#[group(id = "aws")]
pub struct Args {
    /// Region of the cluster's instances [default: as the AWS SDK finds it]
    #[arg(long, value_name = "REGION", value_parser = region)]
    pub aws_region: Option<Region>,

    /// EC2 endpoint, in place of the region's own
    #[arg(long, value_name = "URL", value_parser = endpoint)]
    pub aws_endpoint_url: Option<Url>,
}

/// Finds the region and credentials as the SDK does, and fails now if there are none.
pub async fn connect(args: &Args, host: Arc<dyn Host>) -> Result<Arc<dyn Provider>, SetupError> {
    let environment = Environment::of_process();
    let endpoint = ec2_endpoint(args, &environment)?;
    let mut loader = aws_config::from_env();
    if let Some(bundle) = environment.get(CA_BUNDLE) {
        loader = loader.http_client(client_trusting(Path::new(&bundle))?);
    }
    if let Some(region) = &args.aws_region {
        loader = loader.region(region.clone());
    }
    let config = loader.load().await;
    if config.region().is_none() {
        return Err(SetupError("no AWS region: set --aws-region or AWS_REGION".into()));
    }
    let no_credentials = |cause: &str| SetupError(format!("no usable AWS credentials: {cause}"));
    let chain =
        config.credentials_provider().ok_or_else(|| no_credentials("none are configured"))?;
    tokio::time::timeout(CREDENTIALS_TIMEOUT, chain.provide_credentials())
        .await
        .map_err(|_| no_credentials("their source did not answer"))?
        .map_err(|error| no_credentials(&with_causes(&error)))?;
    let endpoint = endpoint.as_ref().map(|url| url.as_str().trim_end_matches('/'));
    Ok(Arc::new(Ebs::new(&config, endpoint, host)))
}

/// The flag, or else the stock driver's variable. `None` leaves the choice to the SDK.
fn ec2_endpoint(args: &Args, environment: &Environment) -> Result<Option<Url>, SetupError> {
    const DRIVERS: &str = "AWS_EC2_ENDPOINT";
    if args.aws_endpoint_url.is_some() || environment.get("AWS_ENDPOINT_URL_EC2").is_some() {
        return Ok(args.aws_endpoint_url.clone());
    }
    let url = environment.get(DRIVERS).map(|text| endpoint(&text)).transpose();
    url.map_err(|fault| SetupError(format!("cannot use {DRIVERS}: {fault}")))
}

/// The region becomes part of a host name.
fn region(text: &str) -> Result<Region, String> {
    let name = text.trim().to_ascii_lowercase();
    let well_formed =
        name.contains('-') && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    if well_formed && name.ends_with(|last: char| last.is_ascii_digit()) {
        Ok(Region::new(name))
    } else {
        Err("expected a region such as eu-west-1, not a zone or a URL".into())
    }
}

fn endpoint(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| "expected a URL that starts with https:// or http://".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_zone_or_a_host_name_is_not_a_region() {
        assert_eq!(region(" US-East-1").unwrap().as_ref(), "us-east-1");
        for wrong in ["us-east-1a", "example.org/us-east-1", ""] {
            assert!(region(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn the_drivers_endpoint_is_used_unless_another_is_given() {
        let chosen = |flag: Option<&str>, variables: &[(&str, &str)]| {
            let args =
                Args { aws_region: None, aws_endpoint_url: flag.map(|it| it.parse().unwrap()) };
            let url = ec2_endpoint(&args, &variables.iter().copied().collect());
            url.map(|url| url.map(String::from)).map_err(|error| error.0)
        };
        let drivers = ("AWS_EC2_ENDPOINT", "https://driver.invalid/");
        assert_eq!(chosen(None, &[drivers]), Ok(Some(drivers.1.into())));
        let flag = "https://flag.invalid/";
        assert_eq!(chosen(Some(flag), &[drivers]), Ok(Some(flag.into())));
        assert_eq!(chosen(None, &[drivers, ("AWS_ENDPOINT_URL_EC2", flag)]), Ok(None));
        assert!(chosen(None, &[(drivers.0, "driver.invalid")]).unwrap_err().contains(drivers.0));
    }

    #[test]
    fn an_endpoint_needs_a_scheme() {
        assert!(endpoint("localhost:4566").is_err());
        assert!(endpoint("http://localhost:4566").is_ok());
    }
}
