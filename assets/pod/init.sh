# The pod's init process. It exits after $1 seconds without a request to any remote shell, which
# touches the file `heard`. On SIGTERM it creates `ending`, and waits until the remote shells, each
# with a `steward-PID` file, have sent their final snapshots.
cd /cantata || exit
trap ': > ending' TERM
idle=0
while [ "$idle" -lt "$1" ]; do
    if [ -e heard ]; then
        rm -f heard
        idle=0
    fi
    if [ -e ending ]; then
        for marker in steward-*; do [ -e "$marker" ] || exit 0; done
    fi
    sleep 1 &
    wait $!
    idle=$((idle + 1))
done
