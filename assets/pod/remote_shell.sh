# The pod's side of one program's session. A request is the line `VERB SIZE [ARGUMENT]` followed by
# SIZE bytes. The response is the line `STATUS SIZE` followed by an archive or an error message.
session=$1
session_dir=/cantata/session-$session

run_sync_git() {
    git --git-dir=/cantata/git --work-tree="$root" -c core.hooksPath=/dev/null "$@"
}

# Applies the request's archive. Its file `parameters` sets the shell variables used below.
apply_archive() {
    mkdir "$session_dir/in"
    tar -x -f "$session_dir/request" -C "$session_dir/in"
    . "$session_dir/in/parameters"
    [ -z "$root" ] || check_out_worktree
    eval "rm -rf $shared"
    eval "mkdir -p $directories"
    [ ! -d "$session_dir/in/files" ] || cp -R "$session_dir/in/files/." /
    # The root of a volume belongs to another user, so git would reject a worktree there.
    [ -z "$root" ] || [ -O "$root" ] || git config --global --replace-all safe.directory "$root"
    rm -rf "$session_dir/request" "$session_dir/in/files" "$session_dir/in/pack"
}

check_out_worktree() {
    if [ ! -d /cantata/git ]; then
        git init -q --bare --object-format="$format" /cantata/git
        mkdir -p /cantata/git/info
        printf '%s\n' "$attributes" >/cantata/git/info/attributes
    fi
    mkdir -p "$root" "$git_dir"
    cd "$root"
    run_sync_git index-pack --stdin <"$session_dir/in/pack" >/dev/null
    xargs -0 rm -rf -- <"$session_dir/in/gone"
    run_sync_git read-tree --reset -u "$tree"
    # Remove the cache files that are no longer ignored, so that no snapshot includes them.
    run_sync_git ls-files -z --others --exclude-standard | xargs -0 rm -rf --

    # The repository that programs see. Its index is kept, so that git need not read every file.
    for entry in "$git_dir"/*; do
        case ${entry##*/} in objects | index) ;; *) rm -rf "$entry" ;; esac
    done
    git init -q --bare --template= --object-format="$format" "$git_dir"
    printf '[core]\nbare = false\n[user]\nname = cantata\nemail = cantata@localhost\n' >>"$git_dir/config"
    echo /cantata/git/objects >"$git_dir/objects/info/alternates"
    echo "$head" | tee "$git_dir/shallow" >"$git_dir/HEAD"
    if [ -n "$branch" ]; then
        git --git-dir="$git_dir" update-ref "refs/heads/$branch" "$head"
        git --git-dir="$git_dir" symbolic-ref HEAD "refs/heads/$branch"
    fi
    rm -rf .git
    printf 'gitdir: %s\n' "$git_dir" >.git
    git --git-dir="$git_dir" read-tree --reset "$staged"
}

# Archives the changes since the tree $1, and the shared files.
create_archive() {
    . "$session_dir/in/parameters"
    rm -rf "$session_dir/out"
    mkdir -p "$session_dir/out/files"
    [ ! -e /cantata/ending ] || : >"$session_dir/out/ending"
    [ -z "$root" ] || create_snapshot "$1"
    eval "set -- $shared"
    for path; do
        mkdir -p "$session_dir/out/files${path%/*}"
        [ ! -e "$path" ] || cp -R "$path" "$session_dir/out/files$path"
    done
    tar -c -f "$session_dir/response" -C "$session_dir/out" .
}

create_snapshot() {
    cd "$root"
    run_sync_git add --update
    run_sync_git ls-files -z --others --exclude-standard >"$session_dir/new"
    run_sync_git ls-files -z --others --exclude-standard --ignored --directory >"$session_dir/ignored"
    # For a nested repository, git lists only the directory. Only the name of an ignored one is sent.
    xargs -0 sh -c 'for path; do
        case $path in
        */) find "./$path" -name .git -prune -o \( -type f -o -type l \) -print0 ;;
        *) printf "%s\0" "$path" ;;
        esac
    done' sh <"$session_dir/new" >"$session_dir/paths"
    xargs -0 sh -c 'for path; do
        case $path in */) printf "%s\0" "$path" >&3 ;; *) printf "%s\0" "$path" ;; esac
    done' sh <"$session_dir/ignored" >>"$session_dir/paths" 3>"$session_dir/out/folders"
    # Include the ignored files that a program has force-added. Its repository may be corrupt.
    git ls-files -z --cached --ignored --exclude-standard | tee "$session_dir/out/forced" >>"$session_dir/paths"
    run_sync_git update-index --add --remove --replace -z --stdin <"$session_dir/paths"
    new_tree=$(run_sync_git write-tree)
    echo "$new_tree" >"$session_dir/out/tree"
    [ "$new_tree" = "$1" ] || printf '%s\n' "$new_tree" "^$1" |
        run_sync_git pack-objects -q --revs --window=0 --stdout >"$session_dir/out/pack"
}

# Without this request, the session is preserved for a remote shell that reconnects.
close_session() {
    rm -rf "$session_dir/in" "$session_dir/out"
}

mkdir -p "$session_dir"
: >"/cantata/steward-$$"
trap 'kill_session; [ -d "$session_dir/in" ] || rm -rf "$session_dir"; rm "/cantata/steward-$$"' EXIT
trap exit HUP PIPE TERM
while read -r verb size argument; do
    : >/cantata/heard
    [ "$size" = 0 ] || head -c "$size" >"$session_dir/request"
    : >"$session_dir/response"
    (
        case $verb in apply_archive | create_archive) set -e ;; esac
        "$verb" "$argument"
    ) </dev/null >"$session_dir/output" 2>&1
    status=$?
    [ $status = 0 ] || cp "$session_dir/output" "$session_dir/response"
    echo $status $(wc -c <"$session_dir/response")
    cat "$session_dir/response"
done
