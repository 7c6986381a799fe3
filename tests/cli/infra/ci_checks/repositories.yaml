# Small repositories and their detected checks, in order. `?` marks an optional check.
# `steps` abbreviates a workflow with one job that runs on every push.

cheap steps run first, but not before a build that CI runs earlier:
  steps: [run: npm ci, run: npm run lint, run: npm run build, run: npm test, run: npm run typecheck]
  files:
    package.json: '{"scripts": {"lint": "eslint .", "build": "tsup", "test": "mocha", "typecheck": "tsc --noEmit"}}'
  checks: ['?npm run lint', npm run build, '?npm run typecheck', npm test]

nothing that publishes is taken, even behind a script:
  steps:
    - run: npm run check
    - run: make verify
    - run: ./lint.sh
    - run: node test-site.js
    - {run: npm run test:live, env: {KEY: '${{ secrets.KEY }}'}}
    - run: sudo apt-get install -y x && npm publish
  files:
    package.json: '{"scripts": {"check": "eslint . && npm run ship", "ship": "npm publish", "test": "mocha", "posttest": "git push", "test:live": "mocha live"}}'
    Makefile: "TOOL = twine\nverify: upload-it\n\ttsc --noEmit\nupload-it:\n\t$(TOOL) upload dist\n"
    lint.sh: "prettier --check .\nif [ -n \"$X\" ]; then git push; fi\n"
    test-site.js: "exec('npm publish')"
  checks:
    - '?npx --no-install prettier --check .'
    - '?npx --no-install eslint .'
    - '?npx --no-install tsc --noEmit'
    - npx --no-install mocha

a fixing script becomes its reporting form, and a placeholder is no test:
  steps: [run: npm run lint, run: npm run format, run: npm test, run: npm run test:watch, run: npm run build]
  files:
    package.json: '{"scripts": {"lint": "eslint --fix .", "format": "prettier --write .", "test": "echo \"no test specified\" && exit 1", "test:watch": "jest --watch", "build": "tsc"}}'
  checks: ['?npx --no-install eslint .', npm run build]

only required jobs for this system count:
  files:
    Cargo.toml: "[package]\nname = 'a'"
    .gitignore: '.*'
    .github/workflows/tag.yml: "on: {push: {tags: [v*]}}\njobs: {a: {runs-on: ubuntu-latest, steps: [run: cargo test --features tag]}}"
    .github/workflows/ci.yml: |
      on: pull_request
      env: {RUSTFLAGS: -Dwarnings, CARGO_TERM_COLOR: always}
      jobs:
        test:
          runs-on: ${{ matrix.os }}
          continue-on-error: ${{ matrix.features == 'experimental' }}
          strategy:
            matrix:
              os: [ubuntu-latest]
              features: ['', serde, experimental, excluded]
              exclude: [features: excluded]
              include: [{os: windows-latest, features: win32}]
          steps:
            - run: cargo nextest run --features "${{ matrix.features }}"
            - {run: cargo clippy -- -D warnings, if: "matrix.features == 'serde'"}
            - {run: cargo doc, if: "github.event_name == 'schedule'"}
            - run: cargo fmt --check || true
        database:
          runs-on: ubuntu-latest
          env: {RUSTFLAGS: ''}
          services: {postgres: {image: postgres}}
          steps: [run: cargo test --features postgres]
  checks:
    - '?RUSTFLAGS=-Dwarnings cargo clippy -- -D warnings'
    - '?RUSTFLAGS=-Dwarnings cargo check --tests'
    - '?RUSTFLAGS=-Dwarnings cargo check --tests --features serde'
    - '?cargo check --tests --features postgres'
    - cargo test
    - '?cargo test --features "serde"'

cargo-hack becomes plain commands without the features that it skips:
  steps: [run: cargo hack test --each-feature --skip b, run: cargo +nightly fmt --check]
  files:
    Cargo.toml: "[package]\nname = 'a'\n[features]\na = []\nb = []\nc = []\nnightly = []"
  checks:
    - '?RUSTUP_AUTO_INSTALL=0 cargo +nightly fmt --check'
    - '?cargo check --no-default-features'
    - cargo test
    - '?cargo test --features a,c'

reusable workflows, composite actions and known actions are followed:
  files:
    api/go.mod: module a
    api/a.go: package a
    .github/workflows/ci.yml: "on: push\njobs: {call: {uses: ./.github/workflows/go.yml, with: {tags: extra}}}"
    .github/workflows/go.yml: |
      on: {workflow_call: {inputs: {tags: {type: string}}}}
      defaults: {run: {working-directory: api}}
      jobs:
        go:
          runs-on: ubuntu-latest
          steps:
            - run: gotestsum --format dots -- -tags ${{ inputs.tags }} -coverprofile=c.out ./...
            - {uses: golangci/golangci-lint-action@v8, with: {working-directory: api}}
            - uses: ./.github/actions/extra
    .github/actions/extra/action.yml: |
      inputs: {directory: {default: api}}
      runs: {using: composite, steps: [{run: 'cd ${{ inputs.directory }} && staticcheck ./...', shell: bash}]}
  checks:
    - '?cd ./api && go vet ./...'
    - '?cd ./api && golangci-lint run'
    - '?cd ./api && staticcheck ./...'
    - cd ./api && go test -tags extra ./...

CMake keeps CI's options, and not its compiler or directories:
  steps:
    - run: |
        if [ "${{ runner.os }}" = Windows ]; then OPTIONS=-DWIN=ON; else OPTIONS="-DUTILS=ON -D STRICT=ON"; fi
        mkdir out && cd out
        cmake .. -G Ninja $OPTIONS -DCMAKE_C_COMPILER=gcc-9
        ninja
        ctest -E slow
    - run: cmake -B ${{ runner.temp }}/b -DEXTRAS=ON && cmake --build ${{ runner.temp }}/b
  files:
    CMakeLists.txt: "project(a)\nenable_testing()"
  checks:
    - cmake -S . -B build -DSTRICT=ON -DUTILS=ON && cmake --build build --parallel "$(getconf _NPROCESSORS_ONLN)" && cd ./build && ctest --output-on-failure -E slow
    - '?cmake -S . -B build/configuration-2 -DEXTRAS=ON && cmake --build build/configuration-2 --parallel "$(getconf _NPROCESSORS_ONLN)"'

tox runs for the current interpreter, and hooks run directly:
  steps: [run: pip install -U pip tox, run: tox]
  files:
    setup.py: ''
    tests/test_a.py: ''
    .pre-commit-config.yaml: "repos: [{repo: r, rev: v0.9.1, hooks: [{id: ruff, args: [--fix]}]}]"
    tox.ini: |
      [tox]
      envlist = py{39,310}, pypy3, lint, typing, publish
      [testenv]
      commands = pytest {posargs}
      [testenv:lint]
      commands = pre-commit run --all-files
      [testenv:typing]
      commands = mypy src
      [testenv:publish]
      commands = twine upload dist/*
  setup:
    - python3 -m venv .venv && echo '*' > .venv/.gitignore && .venv/bin/pip install -e . pytest
    - .venv/bin/pip install tox || true
    - .venv/bin/pip install ruff==0.9.1 || true
    - .venv/bin/pip install pre-commit || true
  checks:
    - '?. ./.venv/bin/activate && ruff check --no-fix --force-exclude .'
    - '?. ./.venv/bin/activate && pre-commit run --all-files'
    - '?. ./.venv/bin/activate && tox -e typing'
    - . ./.venv/bin/activate && tox -e py

setup gains the groups and extras that CI installs:
  steps: [run: uv sync --python 3.9 --all-extras --group lint, run: just check, run: uv run nox -s tests-3.9]
  files:
    pyproject.toml: "[project]\nname = 'a'"
    uv.lock: ''
    justfile: "paths := 'src'\ncheck: types\n  @uv run ruff check {{paths}}\ntypes:\n  uv run -p 3.9 mypy\n"
    noxfile.py: "@nox.session(python=['3.9'])\ndef tests(session):\n    session.run('pytest')\n"
  setup: [uv sync, uv sync --inexact --all-extras --group lint || true]
  checks:
    - '?uv run ruff check --no-fix src'
    - '?uv run mypy'
    - uv run nox -r -s tests --force-python python3

without CI, a workspace's packages are built after those that they need:
  files:
    package.json: '{"scripts": {"lint": "eslint ."}}'
    pnpm-workspace.yaml: 'packages: [app, core]'
    app/package.json: '{"name": "app", "dependencies": {"core": "*"}, "scripts": {"build": "tsc", "test": "mocha"}}'
    core/package.json: '{"name": "core", "scripts": {"build": "tsc"}}'
  checks: ['?pnpm lint', cd ./core && pnpm build, '?cd ./app && pnpm build', cd ./app && pnpm test]

a script without arguments passes none, and Go's formatter must list no file:
  steps:
    - run: ./test.sh
    - run: |
        files=$(go fmt ./...)
        if [ -n "$files" ]; then exit 1; fi
    - {name: Check the log, run: '! grep error build.log'}
  files:
    go.mod: module a
    test.sh: "go install tool@latest\ngo test ./... \"$@\"\n"
  checks:
    - '?files=$(git ls-files -z ''*.go'' '':!vendor'' '':!*testdata/*'' | xargs -0 gofmt -l) && echo "$files" && test -z "$files"'
    - go test ./...

the package's own tests stay if CI's environments run none:
  steps: [{name: Test, run: tox}]
  files:
    pyproject.toml: "[project]\nname = 'a'\ndependencies = ['pytest']"
    uv.lock: ''
    tests/test_a.py: ''
    tox.ini: "[tox]\nenvlist = py311, packaging\n[testenv:packaging]\ncommands =\n  manifest-tool\n  python -m build\n"
  checks: [uv run pytest]

a sanitizer's configuration comes after the plain one:
  steps:
    - run: cmake -B a -DSANITIZER=address && make -C a all test
    - run: cmake -B b -DSANITIZER=OFF && make -C b all test
  files:
    CMakeLists.txt: project(a)
  checks:
    - cmake -S . -B build -DSANITIZER=OFF && cmake --build build --parallel "$(getconf _NPROCESSORS_ONLN)" && cd ./build && ctest --output-on-failure
    - '?cmake -S . -B build/configuration-2 -DSANITIZER=address && cmake --build build/configuration-2 --parallel "$(getconf _NPROCESSORS_ONLN)" && cd ./build/configuration-2 && ctest --output-on-failure'

GitLab:
  files:
    Cargo.toml: "[package]\nname = 'a'"
    .gitlab-ci.yml: |
      variables: {FEATURES: serde}
      .lint: {script: [cargo clippy]}
      lint: {extends: .lint}
      test: {script: [!reference [.lint, script], cargo test --features $FEATURES]}
      tolerated: {script: cargo fmt --check, allow_failure: true}
      tagged: {script: cargo doc, only: [tags]}
  checks: ['?cargo clippy', cargo test --features serde]

CircleCI:
  files:
    go.mod: module a
    .circleci/config.yml: |
      commands: {vet: {parameters: {tags: {default: a}}, steps: [run: go vet -tags << parameters.tags >> ./...]}}
      jobs:
        test: {steps: [checkout, run: {command: go test -race ./...}, vet: {tags: b}]}
        unused: {steps: [run: staticcheck ./...]}
      workflows: {main: {jobs: [test]}}
  checks: ['?go vet -tags b ./...', go test -race ./...]
