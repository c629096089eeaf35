# shellcheck shell=bash
# Packs a program into an OCI archive, with no container engine. Sourced after lib.sh.

readonly IMAGE_USER=65532

# oci_archive BINARY TAG OUTPUT [UMOCI_CONFIG_ARGUMENT...]
# The image holds the program, the libraries that it links to, and Mozilla's certificates.
# OCI_COMMAND is a second path for the program, by which the image then runs it.
oci_archive() (
    local binary=$1 name=${1##*/} work library
    local certificates=$CACHE/debian/ca-certificates
    shift
    need ldd strip
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    umask 022

    # Not this machine's own bundle, which may hold authorities that only its owner trusts.
    # They are fetched again after a day, so that a release drops an authority that Mozilla has dropped.
    [[ -d $certificates/usr && -n $(find "$certificates" -maxdepth 0 -mtime -1) ]] ||
        unpack_packages "$certificates" ca-certificates ||
        fail "The image needs the package ca-certificates, from apt-get. Build it on Debian or Ubuntu."
    mkdir -p "$work/root/usr/local/bin" "$work/root/etc/ssl/certs"
    cat "$certificates"/usr/share/ca-certificates/mozilla/*.crt >"$work/root/etc/ssl/certs/ca-certificates.crt"
    strip -o "$work/root/usr/local/bin/$name" "$binary"
    for library in $(ldd "$binary" | grep -o '/[^ ]*'); do
        install -D "$library" "$work/root$library"
    done
    [[ -z ${OCI_COMMAND:-} ]] || ln -s "/usr/local/bin/$name" "$work/root$OCI_COMMAND"
    oci_pack "$work" "$@" --config.entrypoint "${OCI_COMMAND:-$name}" --config.env PATH=/usr/local/bin
)

# oci_pack FOLDER TAG OUTPUT [UMOCI_CONFIG_ARGUMENT...]: packs FOLDER/root, for a user that is not root.
oci_pack() {
    local work=$1 tag=$2 output=$3
    shift 3
    need umoci
    mkdir -p "$work/root/etc"
    echo "nonroot:x:$IMAGE_USER:$IMAGE_USER::/nonexistent:/nonexistent" >"$work/root/etc/passwd"
    echo "nonroot:x:$IMAGE_USER:" >"$work/root/etc/group"
    echo "hosts: files dns" >"$work/root/etc/nsswitch.conf"
    tar --create --file "$work/layer.tar" --directory "$work/root" --sort=name --owner=0 --group=0 --numeric-owner .

    umoci init --layout "$work/oci"
    umoci new --image "$work/oci:$tag"
    umoci raw add-layer --image "$work/oci:$tag" "$work/layer.tar"
    umoci config --image "$work/oci:$tag" --config.user "$IMAGE_USER:$IMAGE_USER" "$@"
    umoci gc --layout "$work/oci"
    tar --create --file "$output.part" --directory "$work/oci" oci-layout index.json blobs
    mv "$output.part" "$output"
}
