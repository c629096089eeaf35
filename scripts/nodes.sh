# shellcheck shell=bash
# Gets ready what the virtual nodes need. Sourced after lib.sh.

# shellcheck source=scripts/oci.sh
source scripts/oci.sh

# The programs and the guest. It comes before the build, so that a machine which cannot run the
# nodes learns that at once.
prepare_guest() {
    BERTH_GUEST=$(scripts/guest)
    export BERTH_GUEST
    need cargo etcd kube-apiserver kube-controller-manager kube-scheduler kubectl helm \
        qemu-system-x86_64 mke2fs e2fsck debugfs
    # A /dev/kvm with no processor support behind it, as PVM offers, cannot boot Debian's kernel.
    if [[ -w /dev/kvm ]] && grep -qwE 'vmx|svm' /proc/cpuinfo; then : "${BERTH_GUEST_ACCEL:=kvm}"; fi
    export BERTH_GUEST_ACCEL=${BERTH_GUEST_ACCEL:-tcg}
    [[ $BERTH_GUEST_ACCEL == kvm ]] || echo "The nodes run without KVM. Their processors are emulated, which is slow." >&2
}

# The images of the programs that were just built.
pack_guest_images() {
    local built=$CARGO_TARGET_DIR/debug
    export BERTH_GUEST_IMAGES=$built/images
    echo "Packing the images of Berth and of the pod that writes" >&2
    mkdir -p "$BERTH_GUEST_IMAGES"
    oci_archive "$built/writer" 1 "$BERTH_GUEST_IMAGES/writer.tar"
    scripts/image --binary "$built/berth" --output "$BERTH_GUEST_IMAGES/berth.tar" >/dev/null
}
