//! One suite that every provider passes against its simulator, so that a new cloud inherits its
//! tests.
//!
//! A provider's crate writes an `async fn() -> Fixture` and hands it to [`suite!`].

#![expect(clippy::expect_used, reason = "this crate is test code")]

#[doc(hidden)]
pub mod cases;
mod fixture;
mod host;
mod wait;

pub use fixture::{Fixture, Outcomes};
pub use host::TestHost;
pub use wait::{eventually, within_bound};

/// Expands to one `#[tokio::test]` per behaviour, each on a fresh [`Fixture`] from `$fixture`.
/// `without_machines` leaves out what needs [`berth_state::Capabilities::knows_machines`].
#[macro_export]
macro_rules! suite {
    (without_machines $fixture:path) => {
        $crate::suite! { @tests $fixture:
            attach_reports_the_device_that_the_cloud_shows
            disks_that_arrive_together_get_different_devices
            a_full_node_is_reported

            detach_frees_the_disk_and_no_other
            a_repeated_detach_is_done
            detach_never_takes_a_disk_from_another_machine
            detach_of_a_shared_disk_leaves_the_other_holder
            force_is_sent_only_on_request
            nothing_is_concluded_when_machine_and_disk_are_missing
            only_if_stopped_spares_a_machine_that_may_still_write

            a_forbidden_call_proves_nothing
            a_server_error_proves_nothing
            a_throttled_call_proves_nothing
            a_failed_change_is_not_reported_as_done
            failures_that_are_alike_read_alike
            a_lost_reply_gives_unknown_or_the_truth
            nothing_changes_without_the_lease

            verification_lists_data_disks_and_no_boot_disk
            verification_sees_changes_made_by_hand
            verification_does_not_vouch_for_an_arriving_disk
            a_thousand_machines_take_few_calls
            locate_needs_no_machine
        }
    };
    ($fixture:path) => {
        $crate::suite!(without_machines $fixture);
        $crate::suite! { @tests $fixture:
            attach_is_not_reported_while_the_operation_runs
            a_repeated_attach_is_done_without_a_call
            an_attach_under_way_is_awaited_and_not_sent_again
            reserved_devices_are_avoided
            held_elsewhere_names_the_holder
            a_shareable_disk_is_shared_only_on_request
            attach_to_a_missing_machine_is_machine_gone
            attach_of_a_missing_disk_is_volume_gone

            detach_is_not_reported_while_the_operation_runs
            a_free_disk_is_detached_from_a_missing_machine
            only_if_stopped_detaches_from_a_stopped_machine
            a_boot_disk_is_refused_both_ways

            failing_polls_cause_no_second_send

            a_missing_machine_spoils_no_other_reading
            locate_tells_here_from_elsewhere
            locate_sees_a_disk_in_motion
            power_tells_stopped_from_hibernated_and_stopping

            a_power_off_stops_that_machine_alone_and_leaves_its_disks
            an_accepted_power_off_is_not_yet_a_stopped_machine
            no_power_off_is_sent_late_or_without_the_lease
            a_power_off_is_sent_once_and_only_a_refusal_says_that_nothing_happened
            local_disks_are_found_and_a_failed_read_does_not_deny_them
            a_provider_id_alone_names_the_machine
        }
    };
    (@tests $fixture:path: $($case:ident)*) => {$(
        #[tokio::test]
        async fn $case() {
            $crate::cases::$case($fixture().await).await;
        }
    )*};
}
