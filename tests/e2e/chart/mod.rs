//! The real helm against the local API server. No kubelet runs, so the tests start the binary
//! themselves, with the arguments and the token that the chart's pod would have.

mod guards;
mod monitoring;
mod release;
mod rights;
mod upgrade;
mod values;

fn read(path: &str) -> String {
    std::fs::read_to_string(berth_tests::repository().join(path)).unwrap()
}
