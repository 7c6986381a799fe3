name: progress
phases:
  - id: parts
    name: New parts
    tasks: [done-command, find-command, progress-bar]
  - id: together
    name: Working together
    tasks: [list-progress, find-open]
  - id: finish
    name: Finishing touches
    tasks: [tour]
tasks:
  - id: done-command
    name: Tick items off
    description: Add `jot done N`, which ticks item N and refuses any other number.
    files: [commands/done.sh, tests/done.sh]
    requirements: [FR-001]
    estimated_hours: 1
  - id: find-command
    name: Find items
    description: Add `jot find TEXT`, which prints matching items with their numbers.
    files: [commands/find.sh, tests/find.sh]
    requirements: [FR-002]
    estimated_hours: 1
  - id: progress-bar
    name: Draw a progress bar
    description: Add the shell function `bar DONE TOTAL`.
    files: [lib/bar.sh, tests/bar.sh]
    requirements: [FR-003]
    acceptance_criteria: [An empty list is at 0%]
    estimated_hours: 0.5
  - id: list-progress
    name: Show progress under the list
    description: End `jot list` with the progress bar.
    files: [commands/list.sh, tests/list.sh]
    dependencies: [done-command, progress-bar]
    reasons:
      done-command: "data: its test ticks an item"
      progress-bar: "data: calls `bar`"
    requirements: [FR-004]
    estimated_hours: 0.5
  - id: find-open
    name: Find only open items
    description: Add `--open` to `jot find`.
    files: [commands/find.sh, tests/find-open.sh]
    dependencies: [done-command, find-command]
    reasons:
      done-command: "data: its test ticks an item"
      find-command: "file: both change commands/find.sh"
    requirements: [FR-005]
    estimated_hours: 0.5
  - id: tour
    name: Write a tour
    description: Add `tour.sh`, which shows every command.
    files: [tour.sh, tests/tour.sh]
    dependencies: [list-progress, find-open]
    reasons:
      list-progress: "data: shows the bar"
      find-open: "data: shows `--open`"
    requirements: [FR-006]
    estimated_hours: 0.5
