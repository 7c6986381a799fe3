//! The plugin's slash commands: the instructions and the CLI invocations of each.

pub(super) struct SlashCommand {
    pub name: &'static str,
    pub description: &'static str,
    pub argument_hint: &'static str,
    pub steps: &'static str,
    pub calls: &'static [CliInvocation],
}

pub(super) struct CliInvocation {
    /// The command, with any flag that every call must have.
    pub command: &'static str,
    pub arguments: &'static str,
    /// Whether Claude Code runs it without prompting the user.
    pub is_allowed: bool,
}

const fn create_allowed_invocation(
    command: &'static str,
    arguments: &'static str,
) -> CliInvocation {
    CliInvocation {
        command,
        arguments,
        is_allowed: true,
    }
}

const fn create_confirmed_invocation(
    command: &'static str,
    arguments: &'static str,
) -> CliInvocation {
    CliInvocation {
        is_allowed: false,
        ..create_allowed_invocation(command, arguments)
    }
}

const STATUS: CliInvocation = create_allowed_invocation("status", "--json");
const APPROVE: CliInvocation = create_confirmed_invocation("approve", "ITEM --json");
const DENY: CliInvocation = create_confirmed_invocation("deny", "ITEM --json");

pub(super) const COMMANDS: &[SlashCommand] = &[
    SlashCommand {
        name: "specify",
        description: "Have an agent write a spec from a brief",
        argument_hint: "[brief]",
        steps: "The arguments are the brief. An agent writes the spec, which takes minutes, so give the call a long \
            timeout. Then say where the spec is, and offer `/cantata:analyze`.",
        calls: &[create_confirmed_invocation("specify", "--json")],
    },
    SlashCommand {
        name: "analyze",
        description: "Find the gaps in a spec",
        argument_hint: "[spec]",
        steps: "The arguments name the spec; with none, ask which with AskUserQuestion. Give the score and the \
            findings, the most severe first. Change the spec only if the user asks.",
        calls: &[create_allowed_invocation("analyze", "SPEC --json")],
    },
    SlashCommand {
        name: "decompose",
        description: "Have an agent turn a spec into a plan",
        argument_hint: "[spec]",
        steps: "The arguments name the spec. An agent writes the plan, which takes minutes, so give the call a long \
            timeout. Then say where the plan is, and offer `/cantata:run`.",
        calls: &[create_confirmed_invocation("decompose", "--json")],
    },
    SlashCommand {
        name: "plan",
        description: "Check a plan and draw it",
        argument_hint: "[plan]",
        steps: "The arguments name the plan's file or directory; with none, ask which with AskUserQuestion. Show the \
            drawing as it is.",
        calls: &[create_allowed_invocation("plan", "PLAN")],
    },
    SlashCommand {
        name: "run",
        description: "Propose a run of a plan or a brief, and start it once you approve",
        argument_hint: "[plan or brief]",
        steps: "1. The arguments are the plan if they name a file or a directory, and otherwise the brief. Propose the \
            run. Nothing runs yet.\n\
            2. Its `inbox` has a gate. Show the user that item's `evidence`, whole: it is what would run.\n\
            3. Ask with AskUserQuestion whether to start it, reject it or leave it for later. Approve or deny the \
            item as they say.\n\
            4. Tell them that `/cantata:status` and `/cantata:inbox` follow the run, as does `cantata` in a terminal.",
        calls: &[
            create_confirmed_invocation("run --propose", "--detach --json"),
            APPROVE,
            DENY,
        ],
    },
    SlashCommand {
        name: "status",
        description: "Show the status of a run and its tasks",
        argument_hint: "[run]",
        steps: "Add the run to the call if the arguments name one. Give the run's state, each task's, and the cost. \
            If its `inbox` has items, offer `/cantata:inbox`; if it is finished, `/cantata:accept`.",
        calls: &[STATUS],
    },
    SlashCommand {
        name: "inbox",
        description: "Decide what waits for you",
        argument_hint: "[item]",
        steps: "List the inbox. Under each item are the commands that decide it, and what each does. For each item, \
            or the one that the arguments name, show its text and evidence, and ask with AskUserQuestion. The options \
            are its suggested answers if it has any, and otherwise what those commands do. Then make the one call \
            that the user chose. Decide nothing yourself.",
        calls: &[
            create_allowed_invocation("inbox", "--no-color"),
            APPROVE,
            create_confirmed_invocation("answer", "ITEM --json"),
            DENY,
        ],
    },
    SlashCommand {
        name: "add",
        description: "Add one more task to the run",
        argument_hint: "[what to do]",
        steps: "The arguments are the task's text. Add the task, and say what its id is.",
        calls: &[create_confirmed_invocation("add", "--json")],
    },
    SlashCommand {
        name: "accept",
        description: "Bring what has landed onto your branch",
        argument_hint: "[run]",
        steps: "Add the run to each call if the arguments name one. From its status, tell the user which tasks \
            have landed and which have not, which are `unchecked`, and every flag. Ask with AskUserQuestion whether \
            to accept, and do so only on a yes.",
        calls: &[STATUS, create_confirmed_invocation("accept", "--json")],
    },
    SlashCommand {
        name: "stack",
        description: "Push what has landed as a stack of pull requests",
        argument_hint: "[run]",
        steps: "Add the run to the call if the arguments name one. Call it with no answers, which pushes nothing, and \
            show the user what it would push before you ask. At the end, list the pull requests.",
        calls: &[create_confirmed_invocation("stack", "--json")],
    },
];
