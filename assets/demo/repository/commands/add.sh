# jot add TEXT: adds an item.
if [ $# -eq 0 ]; then
    echo "jot add: say what to add" >&2
    exit 2
fi
printf '[ ] %s\n' "$*" >>"$JOT_FILE"
