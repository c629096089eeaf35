//! Behaviour that Azure may or may not have.

/// Declares the switches once, so that [`Quirks::all`] cannot miss one.
macro_rules! quirks {
    ($($(#[$doc:meta])+ $name:ident,)+) => {
        /// One switch for each behaviour that is reported or suspected, but not promised.
        /// A provider has to be right either way.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct Quirks {
            $($(#[$doc])+ pub $name: bool,)+
        }

        impl Quirks {
            pub const fn none() -> Self {
                Self { $($name: false,)+ }
            }

            pub const fn all() -> Self {
                Self { $($name: true,)+ }
            }
        }
    };
}

quirks! {
    /// Lists and `managedBy` spell resource groups in upper case.
    upper_case_groups,
    /// A VM read by itself spells its data disks' ids all in lower case.
    lower_case_disk_ids,
    /// `managedBy` ends in `{scale set}_{id}` for a uniform VM, instead of the bare id.
    uniform_holder_by_name,
    /// A uniform VM that is gone gives a 400 about `instanceIds` instead of a 404.
    gone_instance_is_invalid_parameter,
    /// Uniform VMs do not offer `attachDetachDataDisks`.
    uniform_lacks_delta_call,
    /// An update that cannot work is accepted, and its operation fails.
    errors_inside_operation,
    /// The rest of a batch lands despite a bad disk, though the operation fails.
    bad_disk_spares_batch,
    /// An attach that fails inside its operation leaves its entry listed, and the VM `Failed`.
    failed_attach_leaves_entry,
    /// Such an entry fails every update that does not detach one. Otherwise the next update
    /// attaches its disk if that is free, and drops the entry if not.
    leftover_breaks_updates,
    /// An update during another gets a 409 `Conflict` instead of preempting it.
    concurrent_update_conflicts,
    /// A stale `If-Match` gets a 409 `Conflict` instead of a 412.
    stale_etag_conflicts,
    /// Attaching a disk that is already there is a conflict with this very VM, not a no-op.
    repeated_attach_fails,
    /// Detaching a disk that is not there is a 404, not a no-op.
    absent_detach_fails,
    /// A disk that is being detached still takes up a slot.
    leaving_disks_fill_slots,
    /// A shared disk is refused while another VM is in the middle of attaching it.
    shared_attaches_conflict,
    /// A shared disk takes no caching mode but `None`.
    shared_disks_refuse_caching,
    /// An update is answered with an empty 202 and a `Location` too.
    accepts_with_202,
    /// That 202 has no `Azure-AsyncOperation`, which leaves only its `Location` to poll.
    omits_async_operation,
    /// Replies about an operation in progress carry `Retry-After: 1`.
    retry_after_on_operations,
    /// A failed operation reads `Canceled` instead of `Failed`.
    failures_read_canceled,
    /// A 429 has the code `OperationNotAllowed`, with `TooManyRequests` only in its details.
    throttles_as_operation_not_allowed,
    /// A disk on a deallocated VM reads `Reserved` instead of `Attached`.
    reserved_when_deallocated,
    /// An instance view has no power code while the power is changing.
    omits_changing_power,
    /// An instance view says nothing about disks.
    omits_disk_statuses,
    /// The subscription's list ignores `statusOnly`, and so has no instance views.
    ignores_status_only,
}
