# Terminates the processes whose CANTATA_SESSION is $session: SIGTERM, then SIGKILL after a second.
kill_session() {
    for signal in TERM 0 0 0 0 0 0 0 0 0 KILL KILL; do
        pids=$(grep -ls "CANTATA_SESSION=$session" /proc/[0-9]*/environ | cut -d/ -f3)
        [ -n "$pids" ] || return 0
        kill "-$signal" $pids 2>/dev/null
        sleep 0.1
    done
}
