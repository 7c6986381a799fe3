#!/bin/sh
# A to-do list. Each line of the file is "[ ] text" or "[x] text".
set -eu

COMMANDS="add list"

JOT_HOME=$(dirname "$0")
JOT_FILE=${JOT_FILE:-jot.txt}

for command in $COMMANDS; do
    if [ "$command" = "${1:-}" ]; then
        shift
        touch "$JOT_FILE"
        . "$JOT_HOME/commands/$command.sh"
        exit
    fi
done
echo "usage: jot COMMAND, one of: $COMMANDS" >&2
exit 2
