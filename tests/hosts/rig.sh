#!/bin/sh
# `rig.sh cluster|podman COMMAND...` runs COMMAND with a real Kubernetes cluster or a real podman,
# and exits with its status. `.ci/run hosts` installs its dependencies.
#
# Everything runs in private namespaces and keeps its state in a private /run, so no process or
# file outlives this script, even if it is killed. The host's cgroups and sysctls are mounted read-only.
#
# Environment variables exported to COMMAND:
#   CANTATA_TEST_IMAGE         an image with busybox and git
#   CANTATA_TEST_AGENTS_IMAGE  that image plus the agent CLIs, if CANTATA_TEST_CLAUDE etc. are set
set -eu
script_directory=$(cd "$(dirname "$0")" && pwd)
PATH="$PATH:/usr/sbin:/sbin"
state_directory=/run/rig
log_directory=$state_directory/logs

main() {
    case "$#:${1:-}" in
    1:*) exit_with_usage ;;
    *:cluster | *:podman) ;;
    *) exit_with_usage ;;
    esac
    [ "$(id -u)" = 0 ] || exit_with_error "creating namespaces and running containers requires root: use sudo"
    if [ "${CANTATA_RIG_ENTERED:-}" != "$$" ]; then
        # unshare ignores the signals that terminate this shell, so a parent-death signal kills it.
        CANTATA_RIG_ENTERED=1 setpriv --pdeathsig KILL \
            unshare --net --ipc --pid --mount-proc --kill-child sh "$0" "$@"
        exit
    fi
    unset CANTATA_RIG_ENTERED

    trap show_logs EXIT
    require_programs ip runc busybox /usr/lib/cni/bridge
    isolate_host
    create_network
    wrap_runc
    . "$script_directory/images.sh"
    . "$script_directory/$1.sh"
    "start_$1"
    trap - EXIT

    shift
    # This shell stays as process 1, to reap orphans.
    "$@"
    exit
}

exit_with_usage() {
    exit_with_error "usage: $0 cluster|podman COMMAND..."
}

exit_with_error() {
    echo "rig: $1" >&2
    exit 1
}

require_programs() {
    for program; do
        command -v "$program" >/dev/null || exit_with_error "$program is missing: \`.ci/run hosts\` installs it"
    done
}

show_logs() {
    [ ! -d $log_directory ] || find $log_directory -type f -exec tail -v -n 15 {} + >&2
    echo "rig: could not start" >&2
}

isolate_host() {
    mount -t tmpfs -o mode=755 rig /run
    mount -t tmpfs rig /dev/shm
    mkdir -p $log_directory $state_directory/bin
    # The daemons write to hard-coded paths in these directories. An overlay mount keeps a checkout
    # inside them visible.
    for directory in /var/lib /var/log /var/cache; do
        mkdir -p $state_directory/upper$directory $state_directory/work$directory
        mount -t overlay rig $directory \
            -o lowerdir=$directory,upperdir=$state_directory/upper$directory,workdir=$state_directory/work$directory
    done

    findmnt --submounts --list --noheadings --output TARGET /sys | while read -r target; do
        mount -o remount,bind,ro "$target"
    done
    # The settings under `net` belong to the private network.
    mount --bind /proc/sys/net /proc/sys/net
    mount --rbind /proc/sys /proc/sys
    mount -o remount,bind,ro /proc/sys
}

# One bridge with no external route, which therefore needs no firewall rules.
create_network() {
    node_address=10.88.0.1
    ip link set lo up
    # Without a fixed MAC address, a bridge changes its address as containers start and exit.
    ip link add rig address 02:00:00:00:00:01 up type bridge
    ip address add $node_address/16 dev rig
    mkdir $state_directory/cni
    cat >$state_directory/cni/rig.conflist <<END
{"cniVersion": "0.4.0", "name": "rig", "plugins": [{
    "type": "bridge", "bridge": "rig", "isGateway": true,
    "ipam": {
        "type": "host-local", "routes": [{"dst": "0.0.0.0/0"}],
        "ranges": [[{"subnet": "10.88.0.0/16", "gateway": "$node_address"}]]
    }
}]}
END
}

# In rootless mode, runc skips the cgroups that it cannot write. It does not support the option with
# which podman requests the same.
wrap_runc() {
    cat >$state_directory/bin/runc <<END
#!/bin/sh
for argument; do
    shift
    case "\${previous:-} \$argument" in
    *" --cgroup-manager" | "--cgroup-manager "*) ;;
    *) set -- "\$@" "\$argument" ;;
    esac
    previous=\$argument
done
exec $(command -v runc) --rootless=true "\$@"
END
    chmod +x $state_directory/bin/runc
}

main "$@"
