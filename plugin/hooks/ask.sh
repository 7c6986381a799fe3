#!/bin/sh
# Claude Code runs the command if a hook fails, so a failure returns an `ask` decision.
event=$(cat)
printf '%s' "$event" | cantata plugin-hook 2>/dev/null && exit
case $event in
*[Cc]antata*) echo '{"hookSpecificOutput":{"hookEventName":"PreToolUse","permissionDecision":"ask","permissionDecisionReason":"This may call cantata, and no cantata on the PATH could say what it would do."}}' ;;
esac
