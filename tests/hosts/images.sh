# Sourced by rig.sh to build images from the host's programs, with no registry.

export CANTATA_TEST_IMAGE=localhost/cantata-test:latest
[ -z "${CANTATA_TEST_CLAUDE:-}" ] || export CANTATA_TEST_AGENTS_IMAGE=localhost/cantata-test-agents:latest
pause_image=localhost/cantata-pause:latest

# load_images LOADER...
# LOADER is run once for each image, with the path of its archive as a last argument.
load_images() (
    umask 022
    root=$state_directory/image/root
    mkdir -p $root/usr/bin $root/etc $root/root
    mkdir -m 1777 $root/tmp
    ln -s usr/bin $root/bin
    printf '%s\n' root:x:0:0::/root:/bin/sh nobody:x:65534:65534::/:/bin/false >$root/etc/passwd
    printf '%s\n' root:x:0: nobody:x:65534: >$root/etc/group
    add_program "$(command -v busybox)" busybox
    for applet in $(busybox --list); do
        [ "$applet" = busybox ] || ln -s busybox "$root/usr/bin/$applet"
    done
    load_image $pause_image '["sleep", "inf"]' "$@"

    add_program /usr/bin/git git
    for command in upload-pack receive-pack; do
        ln -s git $root/usr/bin/git-$command
    done
    mkdir -p $root/usr/share/git-core
    cp -R /usr/share/git-core/templates $root/usr/share/git-core
    load_image $CANTATA_TEST_IMAGE '["sh"]' "$@"

    if [ -n "${CANTATA_TEST_CLAUDE:-}" ]; then
        add_program /bin/bash bash
        add_program "$(command -v node)" node
        add_program "$CANTATA_TEST_CLAUDE" claude
        # Python and its modules still link to these parts of the C library.
        for name in dl.so.2 pthread.so.0 rt.so.1 util.so.1; do
            cp --parents --dereference /lib/*-linux-gnu/lib$name $root
        done
        for program in "$CANTATA_TEST_CODEX" "$CANTATA_TEST_GEMINI" "$CANTATA_TEST_OPENCODE" "$CANTATA_TEST_AIDER"; do
            add_installation "$program"
        done
        load_image "$CANTATA_TEST_AGENTS_IMAGE" '["sh"]' "$@"
    fi
    [ ! -e $state_directory/image/mounts ] || xargs -d '\n' umount <$state_directory/image/mounts
    rm -r --one-file-system $state_directory/image
)

# add_program FILE NAME
add_program() {
    cp "$1" "$root/usr/bin/$2"
    for library in $(ldd "$1" 2>/dev/null | grep -o '/[^ ]*'); do
        cp --parents --dereference "$library" $root
    done
}

# add_installation PROGRAM
# Copies PROGRAM's installation prefix to the same path, because its files use absolute paths.
add_installation() {
    ln -s "$1" "$root/usr/bin/${1##*/}"
    mkdir -p "$root${1%/*/*}"
    mount --bind -o ro "${1%/*/*}" "$root${1%/*/*}"
    echo "$root${1%/*/*}" >>$state_directory/image/mounts
}

# load_image NAME CMD LOADER...
load_image() {
    cd $state_directory/image
    tar -C $root --mode=a+rX -cf layer.tar .
    cat >config.json <<END
{
    "os": "linux", "architecture": "$(dpkg --print-architecture)",
    "config": {"Env": ["PATH=/usr/local/bin:/usr/bin:/bin"], "Cmd": $2},
    "rootfs": {"type": "layers", "diff_ids": ["sha256:$(openssl sha256 -r layer.tar | cut -c -64)"]}
}
END
    echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$1\"], \"Layers\": [\"layer.tar\"]}]" >manifest.json
    tar -cf image.tar manifest.json config.json layer.tar
    shift 2
    "$@" "$PWD/image.tar" >>$log_directory/images 2>&1
}
