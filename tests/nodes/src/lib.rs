//! A cluster of virtual machines.
