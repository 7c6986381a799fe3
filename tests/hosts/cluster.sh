# Sourced by rig.sh to start a single-node cluster. CANTATA_TEST_KUBERNETES optionally sets the
# directory of the Kubernetes binaries. Exports an administrator's KUBECONFIG, and adds kubectl to PATH.

start_cluster() {
    PATH="${CANTATA_TEST_KUBERNETES:+$CANTATA_TEST_KUBERNETES:}$PATH"
    require_programs etcd kube-apiserver kube-controller-manager kube-scheduler kubelet kubectl containerd ctr
    export KUBECONFIG=$state_directory/kubeconfig KUBECACHEDIR=$state_directory/kubectl
    daemons=

    start_api_server
    start_containerd
    wait_until containerd test -S /run/containerd/containerd.sock
    load_images ctr --namespace k8s.io images import
    wait_until "the API server" kubectl get --raw /readyz
    start_kubelet
    start_controllers
    wait_until "the node" kubectl wait --for condition=Ready --timeout 2s node/localhost
    wait_until "the default account" kubectl get serviceaccount/default configmap/kube-root-ca.crt
}

# start_daemon PROGRAM ARGUMENT...
start_daemon() {
    "$@" >"$log_directory/$1" 2>&1 &
    daemons="$daemons $1:$!"
}

# wait_until DESCRIPTION CHECK...
wait_until() {
    description=$1
    shift
    deadline=$(($(date +%s) + 180))
    until "$@" >$log_directory/check 2>&1; do
        for daemon in $daemons; do
            kill -0 "${daemon#*:}" 2>/dev/null || exit_with_error "${daemon%:*} has exited"
        done
        [ "$(date +%s)" -lt $deadline ] || exit_with_error "$description is not ready after three minutes"
        sleep 0.3
    done
}

start_api_server() {
    token=$(openssl rand -hex 16)
    echo "$token,admin,admin,system:masters" >$state_directory/tokens.csv
    openssl ecparam -name prime256v1 -genkey -noout -out $state_directory/accounts.key
    cat >$KUBECONFIG <<END
apiVersion: v1
kind: Config
current-context: rig
contexts: [{name: rig, context: {cluster: rig, user: admin}}]
users: [{name: admin, user: {token: "$token"}}]
clusters:
  - name: rig
    cluster: {server: "https://$node_address:6443", certificate-authority: $state_directory/apiserver.crt}
END
    start_daemon etcd --data-dir $state_directory/etcd --heartbeat-interval 50 --election-timeout 250
    start_daemon kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir $state_directory \
        --advertise-address "$node_address" --service-cluster-ip-range 10.96.0.0/24 \
        --authorization-mode RBAC --token-auth-file $state_directory/tokens.csv \
        --service-account-issuer https://kubernetes.default.svc \
        --service-account-key-file $state_directory/accounts.key \
        --service-account-signing-key-file $state_directory/accounts.key \
        --kubelet-preferred-address-types Hostname \
        --disable-admission-plugins TaintNodesByCondition
}

start_containerd() {
    cat >$state_directory/containerd.toml <<END
version = 2
root = "$state_directory/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$pause_image"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$state_directory/cni" }

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = { BinaryName = "$state_directory/bin/runc" }
END
    start_daemon containerd --config $state_directory/containerd.toml
}

start_kubelet() {
    # The kubelet writes these sysctls at startup.
    for setting in vm/overcommit_memory kernel/panic kernel/panic_on_oops; do
        cat /proc/sys/$setting >$state_directory/${setting#*/}
        mount --bind $state_directory/${setting#*/} /proc/sys/$setting
    done
    cat >$state_directory/kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: 127.0.0.1
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
featureGates: {KubeletInUserNamespace: true}
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
makeIPTablesUtilChains: false
resolvConf: ""
volumePluginDir: $state_directory/volume-plugins
# Disable eviction and image garbage collection: a deleted image cannot be pulled again.
evictionHard: {memory.available: "0%"}
imageGCHighThresholdPercent: 100
END
    start_daemon kubelet --config $state_directory/kubelet.yaml --kubeconfig $KUBECONFIG \
        --root-dir $state_directory/kubelet --cert-dir $state_directory/kubelet/pki \
        --hostname-override localhost --node-ip "$node_address"
}

start_controllers() {
    set -- --kubeconfig $KUBECONFIG --leader-elect=false --secure-port 0
    start_daemon kube-scheduler "$@"
    controllers=job,ttl-after-finished,garbagecollector,podgc,namespace,resourcequota
    controllers=$controllers,serviceaccount,root-ca-cert-publisher,clusterrole-aggregation
    start_daemon kube-controller-manager "$@" --controllers $controllers --root-ca-file $state_directory/apiserver.crt
}
