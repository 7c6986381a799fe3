jot add Water the ferns
jot add Call Ada
expect "add: the item is listed" "2. [ ] Call Ada" "$(jot list | sed -n 2p)"
expect "add: needs text" "jot add: say what to add" "$(jot add)"
