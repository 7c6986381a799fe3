# Builds a base image, and packages for it from the host's binaries.
# Usage: RUST=SYSROOT sh image_base.sh MIRROR_DIRECTORY, in an empty directory.
set -eu
mirror=$1
busybox=$(command -v busybox)

# add_to_package NAME FILE...: copies each FILE and its shared libraries into package NAME, preserving paths.
add_to_package() {
    name=$1
    shift
    mkdir -p "$name/usr/bin"
    for file in "$@" $(ldd "$@" 2>/dev/null | grep -o '[[:space:]]/[^ ]*' | sort -u); do
        [ ! -f "$file" ] || cp -L --parents "$(realpath -s "$file")" "$name"
    done
}

mkdir -p wolfi-baselayout/etc wolfi-baselayout/tmp wolfi-baselayout/root
chmod 1777 wolfi-baselayout/tmp
chmod 700 wolfi-baselayout/root
echo root:x:0:0::/root:/bin/sh > wolfi-baselayout/etc/passwd
echo root:x:0: > wolfi-baselayout/etc/group
mkdir -p busybox/bin busybox/usr/bin wget/usr/bin ca-certificates-bundle libgcc bash ripgrep
cp "$busybox" busybox/bin/busybox
for applet in $(busybox --list); do [ "$applet" = busybox ] || ln -s busybox "busybox/bin/$applet"; done
ln -s /bin/busybox busybox/usr/bin/env
cp "$busybox" wget/usr/bin/wget
add_to_package git /usr/bin/git

node=$(realpath "$(command -v node)")
add_to_package nodejs-22 "$node"
[ -e nodejs-22/usr/bin/node ] || ln -s "$node" nodejs-22/usr/bin/node
npm=$(realpath "$(command -v npm)")
add_to_package npm
cp -RL --parents "${npm%/bin/*}" npm
ln -s "$npm" npm/usr/bin/npm

# Rust is too large to copy, so the build mounts it at /rust.
add_to_package glibc $(ldd "$RUST/bin/rustc" "$RUST/bin/cargo" |
    grep -o '[[:space:]]/lib[^ ]*' | sort -u)
cp -R glibc rust-1.97
ln -s /rust/bin/rustc /rust/bin/cargo rust-1.97/usr/bin
add_to_package build-base /usr/bin/cc /usr/bin/ld "$(cc -print-prog-name=collect2)" $(
    for file in Scrt1.o crti.o crtn.o crtbeginS.o crtendS.o liblto_plugin.so libgcc.a libgcc_s.so \
        libc.so libc_nonshared.a libm.so libmvec.so.1 libdl.a libpthread.a librt.a libutil.a; do
        cc -print-file-name=$file
    done
) /lib/*/libmvec.so.1 "$(cc -print-prog-name=lto-wrapper)"

# This package contains the package manager, to simulate a transitive dependency on it.
mkdir -p wants-apk/sbin
cat > wants-apk/sbin/apk <<'SCRIPT'
#!/bin/sh
set -eu -o pipefail
root=/
shift
while [ $# -gt 0 ]; do
    case $1 in
    --root) root=$2; shift ;;
    --repository) repository=$2; shift ;;
    --cache-dir | --keys-dir | --repositories-file) shift ;;
    --initdb | --update-cache) ;;
    *)
        mkdir -p "$root"
        [ "$root$1" = /busybox ] || wget -qO- "$repository/$(uname -m)/$1.tar" | tar x -C "$root"
        ;;
    esac
    shift
done
SCRIPT
chmod +x wants-apk/sbin/apk

for name in *; do tar cf "$mirror/$name.tar" -C "$name" .; done
printf 'FROM scratch\nCOPY wolfi-baselayout busybox wants-apk /\nENTRYPOINT ["/bin/false"]\n' > Containerfile
buildah build --quiet --tag localhost/base .
