# Fixture repositories, and the expected output of `RepoProfile::to_json` for each.
# `expected_facts` lists the main service's language, build system, framework, port and test command.
# `expected_values` maps JSON pointers to their expected values.
cargo workspace:
  expected_facts: Rust | cargo | Axum | 4100 | cargo test --workspace
  files:
    Cargo.toml: "[workspace]\nmembers = ['crates/*', 'examples/*']"
    crates/api/Cargo.toml: "package.name = 'api'\n[dependencies]\naxum = '0.8'\nstore.workspace = true"
    crates/api/src/main.rs: 'bind("0.0.0.0:4100"); app.route("/healthz", get(ok)); env::var("DATABASE_URL")'
    crates/store/Cargo.toml: "package.name = 'store'\ndependencies.units.path = '../units'"
    crates/units/Cargo.toml: "package.name = 'units'"
    examples/hello/Cargo.toml: "package.name = 'hello'"
  expected_values:
    /build_order: [., crates/units, crates/store, crates/api]
    /checks/3: {command: cd ./crates/api && cargo test, scope: [crates/api, crates/store, crates/units], optional: false, source: crates/api/Cargo.toml}
    /final_checks: [cargo test --workspace]
    /services/3/health_endpoint: /healthz
    /services/3/environment: [DATABASE_URL]
    /services/3/sources/port: crates/api/src/main.rs
actix with CI:
  expected_facts: Rust | cargo | Actix Web | 8081 | cargo test --locked
  files:
    Cargo.toml: "[dependencies]\nactix-web = '4'"
    src/main.rs: 'bind(("127.0.0.1", 8081))'
    .github/workflows/ci.yml: "  - run: cargo test ${{ matrix.flags }}\n  - run: cargo test --locked"
maven:
  expected_facts: Java | maven | Spring Boot | 9000 | ./mvnw -B test
  files:
    mvnw: ""
    pom.xml: <project><parent><artifactId>spring-boot-starter-parent</artifactId></parent></project>
    src/main/resources/application.yml: "server:\n  address: localhost\n  port: ${PORT:9000}"
maven modules:
  expected_facts: Java | maven | Quarkus | 8080 | mvn -B test
  files:
    pom.xml: <project><modules><module>web</module></modules></project>
    web/pom.xml: <project><groupId>io.quarkus</groupId></project>
  expected_values:
    /checks/1/command: cd ./web && cd .. && mvn -B -pl web -am test
micronaut:
  expected_facts: Java | gradle | Micronaut | 8080 | gradle test
  files: {build.gradle: 'plugins { id "io.micronaut.application" }', src/main/java/Application.java: ""}
ktor:
  expected_facts: Kotlin | gradle | Ktor | 8090 | ./gradlew test
  files:
    gradlew: ""
    settings.gradle.kts: include(":web", ":lib:core")
    lib/core/build.gradle.kts: ""
    web/build.gradle.kts: 'implementation("io.ktor:ktor-server-netty"); api(project(":lib:core"))'
    web/src/main/kotlin/Application.kt: embeddedServer(Netty, port = 8090)
  expected_values:
    /checks/2: {command: cd ./web && ../gradlew test, scope: [lib/core, web], optional: false, source: web/build.gradle.kts}
express with a placeholder test:
  expected_facts: JavaScript | npm | Express | 4000 | -
  files:
    package.json: '{"dependencies": {"express": "5"}, "scripts": {"test": "echo \"Error: no test specified\" && exit 1", "lint": "eslint --fix"}}'
    app.js: app.listen(process.env.PORT || 4000)
  expected_values: {/final_checks: [npx --no-install eslint], /services/0/commands/lint: null}
nest in watch mode:
  expected_facts: TypeScript | yarn | NestJS | 3000 | yarn run jest
  files:
    package.json: '{"dependencies": {"@nestjs/core": "11", "express": "5"}, "scripts": {"start": "nest start", "test": "jest --watch"}}'
    yarn.lock: ""
    src/main.ts: ""
bun:
  expected_facts: TypeScript | bun | Fastify | 3100 | bun test
  files: {package.json: '{"dependencies": {"fastify": "5"}}', bun.lock: "", server.ts: "app.listen({ port: 3100 })", a.test.ts: ""}
turborepo:
  expected_facts: TypeScript | pnpm | Next.js | 3000 | -
  files:
    package.json: '{"scripts": {"build": "turbo build"}}'
    turbo.json: "{}"
    pnpm-lock.yaml: ""
    pnpm-workspace.yaml: "packages: ['apps/*']"
    apps/my web/package.json: '{"dependencies": {"next": "15"}, "scripts": {"dev": "next dev", "test": "vitest run"}}'
    apps/my web/page.tsx: ""
    apps/docs/package.json: "{}"
  expected_values:
    /monorepo: Turborepo
    /setup: [pnpm install --frozen-lockfile]
    /final_checks: [pnpm build, cd './apps/my web' && pnpm test]
nx:
  expected_facts: JavaScript | npm | - | - | npx --no-install nx run-many -t test
  files: {package.json: '{"workspaces": ["libs/*"]}', nx.json: "{}", libs/a/package.json: "{}"}
  expected_values: {/monorepo: Nx}
lerna:
  expected_facts: JavaScript | npm | - | - | npm test
  files: {package.json: '{"scripts": {"test": "lerna run test"}}', lerna.json: '{"packages": ["libs/*"]}', libs/a/package.json: "{}"}
  expected_values: {/monorepo: Lerna}
django:
  expected_facts: Python | pip | Django | 8000 | .venv/bin/python manage.py test
  files: {requirements.txt: "Django==5\npsycopg2", manage.py: "", .env.example: SECRET_KEY=hidden}
  expected_values:
    /setup: ["python3 -m venv .venv && echo '*' > .venv/.gitignore && .venv/bin/pip install -r requirements.txt"]
    /services/0/native_packages: [libpq-dev]
    /services/0/environment: [SECRET_KEY]
uv:
  expected_facts: Python | uv | FastAPI | 8000 | uv run pytest
  files: {uv.lock: "", main.py: "", tests/test_a.py: "", pyproject.toml: "project.dependencies = ['fastapi[all]>=1']\ndependency-groups.test = ['pytest']"}
  expected_values: {/setup: [uv sync --group test]}
poetry:
  expected_facts: Python | poetry | Flask | 5001 | poetry run pytest
  files: {app.py: app.run(port=5001), test_app.py: "", pyproject.toml: "[tool.poetry]\ndependencies.flask = '3'\ngroup.dev.dependencies.pytest = '8'"}
pipenv:
  expected_facts: Python | pipenv | Flask | 5000 | pipenv run python -m unittest discover
  files: {app.py: "", test_app.py: "", Pipfile: "[packages]\nflask = '*'"}
gin with a task runner:
  expected_facts: Go | go modules | Gin | 8082 | make test
  files: {go.mod: "module a\nrequire github.com/gin-gonic/gin v1.9.0", main.go: "func main() { r.Run(\":8082\") }", Makefile: "test:\n\tgo test -race ./..."}
echo with a target that rewrites files:
  expected_facts: Go | go modules | Echo | 1323 | go test ./...
  files: {go.mod: "module a\nrequire (\n\tgithub.com/labstack/echo/v4 v4.1.0\n)", main.go: "func main() { e.Start(\":1323\") }", Makefile: "test: fmt\n\tgo test ./..."}
solution:
  expected_facts: C# | dotnet | ASP.NET Core | 5100 | dotnet test
  files:
    Shop.sln: '"Web\Web.csproj" "tests\Unit\Unit.csproj"'
    Web/Web.csproj: <Project Sdk="Microsoft.NET.Sdk.Web"/>
    Web/Properties/launchSettings.json: '{"profiles": {"a": {"applicationUrl": "https://localhost:7100;http://localhost:5100"}}}'
    tests/Unit/Unit.csproj: <Project><ItemGroup><ProjectReference Include="..\..\Web\Web.csproj"/></ItemGroup></Project>
  expected_values: {/services/2/depends_on: [Web]}
fsharp:
  expected_facts: F# | dotnet | - | - | -
  files: {Tool.fsproj: <Project/>, Program.fs: ""}
  expected_values: {/final_checks: [dotnet build]}
rails with scripts:
  expected_facts: Ruby | bundler | Rails | 3000 | bin/rails test
  files: {Gemfile: gem "rails", bin/rails: "", test/a_test.rb: "", package.json: "{}", a.js: "", b.js: "", Dockerfile: EXPOSE 80}
sinatra:
  expected_facts: Ruby | bundler | Sinatra | 4567 | bundle exec rspec
  files: {Gemfile: "gem 'sinatra'\ngem 'rspec'", spec/app_spec.rb: ""}
laravel:
  expected_facts: PHP | composer | Laravel | 8000 | php artisan test
  files: {composer.json: '{"require": {"laravel/framework": "12"}}', artisan: "", public/index.php: ""}
phoenix:
  expected_facts: Elixir | mix | Phoenix | 4002 | mix test
  files: {mix.exs: '[{:phoenix, "~> 1.7"}]', config/dev.exs: "http: [ip: {127, 0, 0, 1}, port: 4002]"}
cmake:
  expected_facts: C++ | cmake | - | - | cmake -S . -B build && cmake --build build && ctest --test-dir build --output-on-failure
  files: {CMakeLists.txt: "project(a)\nenable_testing()", src/CMakeLists.txt: project(b), src/a.cpp: ""}
  expected_values: {/build_order: [.]}
makefile alone:
  expected_facts: Shell | make | - | - | make test
  files: {Makefile: "test:\n\tsh test.sh", test.sh: ""}
justfile alone:
  expected_facts: "- | just | - | - | just test"
  files: {justfile: "test:\n  sh run"}
ignored and side by side:
  expected_facts: Go | go modules | - | - | go test ./...
  files: {.gitignore: out/, out/go.mod: "", api/go.mod: "", api/a.go: "", web/package.json: "{}", web/a.js: ""}
  expected_values: {/build_order: [api, web]}
a port in a second command:
  expected_facts: Go | go modules | chi | 7070 | make test
  files:
    go.mod: "module a\nrequire github.com/go-chi/chi/v5 v5.0.0"
    cmd/admin/main.go: func main() {}
    cmd/web/main.go: 'func main() { flag.Int("port", 7070, "") }'
    Makefile: "build:\n\tgo build\ntest:\n\tgo test ./..."
