# Sourced by rig.sh to configure podman. Exports CONTAINERS_CONF and CONTAINERS_STORAGE_CONF, the only
# environment variables that podman requires.

start_podman() {
    require_programs podman catatonit
    export CONTAINERS_CONF=$state_directory/containers.conf CONTAINERS_STORAGE_CONF=$state_directory/storage.conf
    cat >$CONTAINERS_CONF <<END
[containers]
cgroups = "disabled"
# Containers share this script's network namespace, so they reach the mock model on loopback.
netns = "host"
log_driver = "k8s-file"
# Podman's default ulimits exceed what some hosts allow root to set.
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]

[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
image_copy_tmp_dir = "$state_directory"
runtime = "runc"
runtime_supports_nocgroup = ["runc"]

[engine.runtimes]
runc = ["$state_directory/bin/runc"]
END
    cat >$CONTAINERS_STORAGE_CONF <<END
[storage]
driver = "overlay"
graphroot = "$state_directory/storage"
runroot = "$state_directory/running"
END
    load_images podman load --input
}
