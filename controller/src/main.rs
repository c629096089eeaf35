//! Berth attaches cloud disks to the Kubernetes nodes whose pods need them, detaches them when it
//! is safe, and keeps checking with the cloud that what Kubernetes believes is true.

mod cli;
mod clouds;
mod cluster;
mod election;
mod http;
mod logging;
mod metrics;
mod run;

use std::process::ExitCode;

use crate::cli::Command;

#[tokio::main]
async fn main() -> ExitCode {
    let result = match cli::parse() {
        Command::Run(flags) => run::run(flags).await,
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!(
                "berth: {}",
                logging::printable(&berth_provider::with_causes(error.as_ref()))
            );
            ExitCode::FAILURE
        }
    }
}
