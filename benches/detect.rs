//! Benchmarks static detection on a generated monorepo: `cargo bench --bench detect`.

use std::fs;
use std::path::Path;

use cantata::infra::detect::detect_profile;
use divan::Bencher;

const FILES_PER_PACKAGE: usize = 200;
const FILES_PER_DIRECTORY: usize = 20;

fn main() {
    divan::main();
}

#[divan::bench(args = [1_000, 100_000], sample_count = 10)]
fn detect_monorepo(bencher: Bencher, file_count: usize) {
    let directory = tempfile::tempdir().unwrap();
    let root = directory.path();
    let package_count = file_count / FILES_PER_PACKAGE;
    write_file(root, ".gitignore", "node_modules\ndist\n*.log\n");
    write_file(root, "package.json", r#"{"workspaces": ["packages/*"]}"#);
    for package in 0..package_count {
        let manifest = serde_json::json!({
            "name": format!("p{package}"),
            "dependencies": {"express": "5", format!("p{}", package / 2): "*"},
            "scripts": {"start": "node src/server.ts", "build": "tsc", "test": "vitest run"},
        });
        let package_directory = root.join(format!("packages/p{package}"));
        write_file(&package_directory, "package.json", &manifest.to_string());
        write_file(
            &package_directory,
            "src/server.ts",
            "app.listen(process.env.PORT ?? 4000);",
        );
        for file in 2..FILES_PER_PACKAGE {
            write_file(
                &package_directory,
                &format!("src/m{}/f{file}.ts", file / FILES_PER_DIRECTORY),
                "",
            );
        }
    }
    assert_eq!(detect_profile(root).services.len(), package_count + 1);
    bencher.bench_local(|| detect_profile(root).list_checks());
}

fn write_file(directory: &Path, file: &str, text: &str) {
    let path = directory.join(file);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}
