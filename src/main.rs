//! Chooses the process role from the arguments: the engine, a pod's relay, the demo agent, or the
//! command line.

use std::error::Error;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use cantata::base::logging;
use cantata::cli::demo;
use cantata::infra::{kubernetes, process};
use cantata::ipc::journal::RunStore;
use cantata::{cli, engine};

fn main() -> ExitCode {
    process::set_inherited_files_close_on_exec();
    let arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    let result = match &arguments[..] {
        [role, checkout, git_dir] if role == "engine" => {
            run_engine(checkout.into(), git_dir.into())
        }
        [role, program @ ..] if role == "courier" => run_pod_relay(program),
        [role] if role == "demo-agent" => run_demo_agent(),
        _ => return cli::run_cli(),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!(%error, "exiting");
            eprintln!("error: {error}");
            ExitCode::from(2)
        }
    }
}

fn run_engine(checkout: PathBuf, git_dir: PathBuf) -> Result<(), Box<dyn Error>> {
    let store = RunStore::new(&git_dir);
    store.create_root()?;
    logging::init_engine_log(&store.get_root().join("logs"))?;
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(engine::serve_repository(checkout, git_dir));
    runtime.shutdown_background();
    Ok(result?)
}

fn run_pod_relay(program: &[OsString]) -> Result<(), Box<dyn Error>> {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.worker_threads(1).enable_all().build()?;
    // Exit without dropping `runtime`, which would wait for a thread that is blocked on stdin.
    std::process::exit(runtime.block_on(kubernetes::run_proxy(program))?.into())
}

fn run_demo_agent() -> Result<(), Box<dyn Error>> {
    let task = std::env::var("CANTATA_TASK")?;
    let role = std::env::var("CANTATA_ROLE")?;
    let worktree = std::env::current_dir()?;
    Ok(demo::run_turn(
        &task,
        &role,
        &worktree,
        &mut std::io::stdout(),
    )?)
}
