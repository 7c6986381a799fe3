# jot list: prints the items with their numbers.
awk '{ print NR ". " $0 }' "$JOT_FILE"
