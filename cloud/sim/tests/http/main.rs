//! The simulators, seen over HTTP as an SDK sees them.

// Declared as tests so that their helpers may unwrap too.
#[cfg(test)]
mod arm;
#[cfg(test)]
mod ec2;
#[cfg(test)]
mod faults;
#[cfg(test)]
mod gce;
#[cfg(test)]
mod hypervisor;
#[cfg(test)]
mod support;
