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

# Debian's PostgreSQL with a shell, and no more than it needs: an emulated node is slow to import.
pack_postgresql_image() (
    local packages=$CACHE/debian/postgresql programs=usr/lib/postgresql/15 work file
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    umask 022
    echo "Packing the image of PostgreSQL" >&2
    touch "$work/status"
    [[ -x $packages/$programs/bin/psql ]] ||
        unpack_packages "$packages" -o "Dir::State::status=$work/status" postgresql-15 busybox-static ||
        fail "PostgreSQL's packages could not be fetched. Check that apt-get can reach Debian's."
    local files=("$programs"/bin/{postgres,initdb,psql} "$programs"/lib/{plpgsql,dict_snowball}.so bin/busybox)
    mkdir "$work/root"
    (cd "$packages" && cp -R --parents "${files[@]}" usr/share/postgresql/15 "$work/root")
    for file in $(LD_LIBRARY_PATH=$packages/usr/lib/x86_64-linux-gnu ldd "$work/root/$programs"/bin/* | grep -o '/[^ :]* ' | sort -u); do
        install -D "$file" "$work/root${file#"$packages"}"
    done
    for file in sh chown grep sync; do ln -s busybox "$work/root/bin/$file"; done
    oci_pack "$work" 1 "$BERTH_GUEST_IMAGES/postgresql.tar" --config.entrypoint sh --config.env "PATH=/$programs/bin:/bin"
)
