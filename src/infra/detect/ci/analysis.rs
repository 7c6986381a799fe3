//! Classifies a command together with everything that it calls.

use std::collections::HashMap;
use std::rc::Rc;

use super::catalog::{CATALOG, Role, apply_rewrites};
use super::lexer::{list_simple_commands, tokenize_script};
use super::runners::{Call, Expansion, Style};
use super::shell::{Command, SECRET, Shell};
use crate::infra::detect::profile::DetectedService;
use crate::infra::detect::scan::FileTree;

/// Deeper calls, including every cycle, are not expanded and are classified as unsafe.
const MAX_CALL_DEPTH: usize = 12;
const MAX_INVOCATION_COUNT: usize = 50_000;

/// A command and the commands that it runs.
#[derive(Debug)]
pub(super) struct Invocation {
    pub command: Command,
    /// The command's text without launchers.
    pub tool: String,
    /// For a call of a task or script, the role that its name implies.
    pub role: Role,
    /// `None` if the command calls no task or script of the repository.
    pub style: Option<Style>,
    pub names: Vec<String>,
    pub children: Vec<Rc<Invocation>>,
    /// The number of invocations in this tree.
    size: usize,
}

impl Invocation {
    /// Returns this invocation and its descendants, in pre-order.
    pub(super) fn list_descendants(&self) -> Vec<&Self> {
        let mut descendants = Vec::new();
        let mut pending = vec![self];
        while let Some(invocation) = pending.pop() {
            descendants.push(invocation);
            pending.extend(invocation.children.iter().rev().map(|child| &**child));
        }
        descendants
    }

    pub(super) fn list_leaves(&self) -> Vec<&Self> {
        let mut descendants = self.list_descendants();
        descendants.retain(|descendant| descendant.style.is_none());
        descendants
    }

    pub(super) fn contains_role(&self, role: Role) -> bool {
        self.list_descendants()
            .iter()
            .any(|descendant| descendant.role == role)
    }

    /// Whether the command can run as written on a developer's machine.
    pub(super) fn is_verbatim(&self) -> bool {
        match self.style {
            _ if matches!(
                self.role,
                Role::Unsafe | Role::Service | Role::Install | Role::Excluded | Role::Cmake
            ) =>
            {
                false
            }
            Some(Style::Replaced | Style::Fixer | Style::Hooks) => false,
            Some(Style::Isolated) => self.list_descendants().iter().all(|descendant| {
                !matches!(descendant.role, Role::Unsafe | Role::Service)
                    && !matches!(descendant.style, Some(Style::Fixer | Style::Hooks))
            }),
            _ => self.children.iter().all(|child| child.is_verbatim()),
        }
    }

    /// Returns the check role of this invocation, or `None` if it is not a check.
    pub(super) fn find_check_role(&self) -> Option<Role> {
        let descendants = self.list_descendants();
        if descendants.iter().all(|descendant| {
            descendant.style.is_some() || matches!(descendant.role, Role::NoOp | Role::Excluded)
        }) {
            return None;
        }
        let most_expensive_role = descendants
            .iter()
            .map(|descendant| descendant.role)
            .filter(|role| role.is_check())
            .max();
        match most_expensive_role {
            Some(Role::Test) if self.role != Role::Types => most_expensive_role,
            _ if self.role.is_check() => Some(self.role),
            _ => most_expensive_role,
        }
    }

    /// Returns the runtime of this command, or else of its first descendant that has a runtime.
    pub(super) fn find_runtime(&self) -> Option<&'static str> {
        let mut descendants = self.list_descendants().into_iter();
        descendants.find_map(|descendant| {
            CATALOG
                .find_runtime(&descendant.command.text)
                .or_else(|| CATALOG.find_runtime(&descendant.tool))
        })
    }
}

fn has_unsafe_substitution(command: &str) -> bool {
    let mut substituted = list_simple_commands(command).into_iter().skip(1);
    substituted.any(|text| CATALOG.classify_command(CATALOG.strip_launchers(text)) == Role::Unsafe)
}

pub(super) struct Analyzer<'a> {
    tree: &'a FileTree,
    services: &'a [DetectedService],
    cache: HashMap<Command, Rc<Invocation>>,
}

impl<'a> Analyzer<'a> {
    pub(super) fn new(tree: &'a FileTree, services: &'a [DetectedService]) -> Self {
        Self {
            tree,
            services,
            cache: HashMap::new(),
        }
    }

    pub(super) fn analyze_command(&mut self, command: &Command) -> Rc<Invocation> {
        self.analyze_at_depth(command, 0)
    }

    fn analyze_at_depth(&mut self, command: &Command, depth: usize) -> Rc<Invocation> {
        if let Some(invocation) = self.cache.get(command) {
            return invocation.clone();
        }
        let tool = CATALOG.strip_launchers(&command.text);
        let mut role = match command.is_compound {
            _ if command.text.contains(SECRET) => Role::Unsafe,
            _ if depth > MAX_CALL_DEPTH || self.cache.len() > MAX_INVOCATION_COUNT => Role::Unsafe,
            true if tokenize_script(&command.text)
                .iter()
                .any(|token| token.text == "&") =>
            {
                Role::Service
            }
            true => Role::Unknown,
            false if has_unsafe_substitution(&command.text) => Role::Unsafe,
            false => CATALOG.classify_command(tool),
        };
        let is_final = matches!(
            role,
            Role::Unsafe | Role::Service | Role::Install | Role::Excluded
        );
        let expansion = if is_final {
            None
        } else {
            self.expand_command(command, tool, role)
        };
        let style = expansion.as_ref().map(|expansion| expansion.style);
        let (names, commands) = expansion
            .map(|expansion| (expansion.names, expansion.commands))
            .unwrap_or_default();
        if names
            .iter()
            .any(|name| CATALOG.names.unsafe_task.is_match(name))
        {
            role = Role::Unsafe;
        } else if !names.is_empty()
            && names
                .iter()
                .all(|name| CATALOG.names.excluded_task.is_match(name))
        {
            role = Role::Excluded;
        } else if role == Role::Unknown {
            role = names
                .iter()
                .filter_map(|name| CATALOG.classify_name(name))
                .max()
                .unwrap_or(role);
        }
        let mut children: Vec<_> = commands
            .iter()
            .map(|child_command| self.analyze_at_depth(child_command, depth + 1))
            .collect();
        let mut size = 1 + children.iter().map(|child| child.size).sum::<usize>();
        if size > MAX_INVOCATION_COUNT {
            role = Role::Unsafe;
            children.clear();
            size = 1;
        }
        let invocation = Rc::new(Invocation {
            command: command.clone(),
            tool: tool.into(),
            role,
            style,
            names,
            children,
            size,
        });
        self.cache.insert(command.clone(), invocation.clone());
        invocation
    }

    fn expand_command(&self, command: &Command, tool: &str, role: Role) -> Option<Expansion> {
        let interpret_script = |script: &str| {
            Shell::new(&command.directory, &command.environment).interpret_script(script)
        };
        let create_expansion = |style, commands| Some(Expansion::new(style, Vec::new(), commands));
        if command.is_compound {
            let parts = list_simple_commands(&command.text).into_iter();
            return create_expansion(
                Style::Wrapper,
                parts.map(|part| command.with_text(part)).collect(),
            );
        }
        let rewritten = apply_rewrites(&CATALOG.rewrite, &command.text);
        if rewritten != command.text {
            return create_expansion(Style::Replaced, interpret_script(&rewritten));
        }
        let read_only_command = apply_rewrites(&CATALOG.fixer, tool);
        if read_only_command != tool {
            let launcher = &command.text[..command.text.len() - tool.len()];
            return create_expansion(
                Style::Fixer,
                interpret_script(&format!("{launcher}{read_only_command}")),
            );
        }
        let call = Call {
            tree: self.tree,
            services: self.services,
            command,
            tool,
        };
        // A known build or test program is a leaf even if the repository has a wrapper for it, such
        // as `gradlew`.
        matches!(role, Role::Unknown | Role::Lint).then(|| call.expand_call())?
    }
}
