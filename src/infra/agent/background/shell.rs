//! Classifies shell command lines by their text.

use std::sync::LazyLock;

use regex::Regex;

/// Whether `command` contains the `&` operator, as opposed to `&&`, `2>&1`, `&>` or `|&`.
pub(super) fn has_background_operator(command: &str) -> bool {
    static OPERATOR: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"[^&<>|\\]&(?:[\s)'"]|$)"#).expect("the pattern is valid"));
    OPERATOR.is_match(command)
}

/// Whether the last command of `command` is a known server or file watcher, which never exits.
pub(super) fn is_server(command: &str) -> bool {
    static SEPARATOR: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"&&|\|\||[;\n]|&\s").expect("the pattern is valid"));
    static SERVER: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r#"(?x)(?:^|[\s/'"(])(?:
              (?:npm|pnpm|yarn|bun|deno|make|just|task)\ (?:--?\S+\ (?:\S+\ )?)*(?:run\ |task\ )?
                (?:dev|start|serve|server|watch|preview|storybook)(?::\S+)?
            | (?:next|nuxt|astro|vite|wrangler|fastapi|ng|mkdocs|jekyll|hugo|webpack|artisan|rails)
                \ (?:dev|start|serve|server|preview)
            | (?:node|python3?|bun|tsx)\ (?:\S*/)?server\.\w+
            | uvicorn | gunicorn | nodemon | redis-server | http-server | http\.server | runserver
            | npx\ serve | flask\ run | php\ -S | cargo\ watch | compose\ up | --watch
            | tail\ -[fF] | sleep\ infinity
            )(?:$|[\s'")])"#;
        Regex::new(pattern).expect("the pattern is valid")
    });
    // These commands often follow a server that is started with `&`, and exit immediately.
    let is_trivial = |subcommand: &str| {
        let program = subcommand.split_whitespace().next();
        program.is_none_or(|program| program == "echo" || program == "disown")
    };
    let subcommands = SEPARATOR
        .split(command)
        .filter(|subcommand| !is_trivial(subcommand));
    subcommands
        .last()
        .is_some_and(|last_subcommand| SERVER.is_match(last_subcommand))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn redirections_and_conjunctions_are_not_background_operators() {
        for command in ["make &", "nohup make >log 2>&1 & echo $!", "(make&)"] {
            assert!(has_background_operator(command), "{command}");
        }
        for command in ["a && b", "make 2>&1", "make &>log", "make |& tee", r"a \&"] {
            assert!(!has_background_operator(command), "{command}");
        }
    }

    #[test]
    fn only_non_terminating_commands_are_servers() {
        for command in [
            "cd web && npm run dev -- --port 3000",
            "pnpm --filter web dev",
            "nohup python3 -m http.server 8000 >log 2>&1 & echo $!",
            "sh -c 'exec node src/server.js'",
            "npx tsc --watch",
        ] {
            assert!(is_server(command), "{command}");
        }
        for command in [
            "npm run build:dev",
            "cargo test -p server",
            "npx vite build",
            "npx jest --watch=false",
            "npm start & sleep 3; npm test",
            "sleep 600",
        ] {
            assert!(!is_server(command), "{command}");
        }
    }
}
