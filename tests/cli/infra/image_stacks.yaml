# Small repositories, each with its service's start command, and substrings expected in its Containerfile or notes.
rust workspace:
  start: /opt/service/api
  has: [rust-1.95, openssl-dev, libssl3, --locked --bin api, WORKDIR /app/crates/api, EXPOSE 4100, /app/crates/api/static, "http://127.0.0.1:4100/healthz"]
  files:
    Cargo.toml: "[workspace]\nmembers = ['crates/*']\npackage.rust-version = '1.95'"
    Cargo.lock: ""
    crates/api/Cargo.toml: "package.name = 'api'\n[dependencies]\naxum = '0.8'\nnative-tls = '0.2'"
    crates/api/src/main.rs: 'bind("0.0.0.0:4100"); app.route("/healthz", get(ok))'
    crates/api/static/css/a.css: ""
    crates/store/Cargo.toml: "package.name = 'store'"
    crates/store/src/lib.rs: ""
rust with a second binary:
  start: /opt/service/api
  has: [--bin api]
  files: {Cargo.toml: "package.name = 'api'\n[[bin]]\nname = 'migrate'\npath = 'src/migrate.rs'", src/main.rs: "", src/migrate.rs: ""}
rust with a renamed main binary:
  start: /opt/service/server
  has: [--bin server]
  files: {Cargo.toml: "package.name = 'api'\n[[bin]]\nname = 'migrate'\n[[bin]]\npath = 'src/main.rs'\nname = 'server'", src/main.rs: ""}
go:
  start: /opt/service/main
  has: [go-1.27, main ./cmd/web, target=/root/go/pkg/mod, /app/ui, /app/views, mkdir -p ui views]
  files: {go.mod: "module a\ngo 1.19", ui/a.html: "", views/a.html: "", cmd/admin/main.go: "func main() {}", cmd/web/main.go: "func main() { http.ListenAndServe(a, nil) }"}
cmake:
  start: /opt/service/tool
  has: [--target tool, zlib-dev, libstdc++]
  files: {CMakeLists.txt: "project(tool)\nfind_package(ZLIB)\nadd_executable(${PROJECT_NAME} a.c)", a.c: ""}
cmake with comments:
  start: /opt/service/new
  has: [--target new]
  files: {CMakeLists.txt: "project(a)\n# add_executable(old a.c)\n#[[\nadd_executable(${PROJECT_NAME} a.c)\n]]\n# find_package(Boost)\nadd_executable(new a.c)", a.c: ""}
express:
  start: node app.js
  has: [nodejs-20, npm ci, npm prune, EXPOSE 4000, NODE_ENV]
  files:
    package.json: '{"dependencies": {"express": "5"}, "scripts": {"start": "nodemon app.js"}}'
    package-lock.json: "{}"
    .nvmrc: v20.11.1
    app.js: app.listen(process.env.PORT || 4000)
next in a pnpm workspace:
  start: sh -c 'exec next start'
  has: [nodejs-24, cd ../.. && pnpm install, "pnpm --filter web... run", busybox, "/app/apps/web/node_modules/.bin:/app/node_modules/.bin:", '["/app", "/app"]']
  files:
    package.json: '{"scripts": {"start": "pnpm -r start"}}'
    pnpm-workspace.yaml: "packages: ['apps/*']"
    apps/web/package.json: '{"name": "web", "dependencies": {"next": "15"}, "scripts": {"start": "next start"}}'
    apps/web/page.tsx: ""
nest with yarn:
  start: node dist/main
  has: [yarn-berry, yarn build]
  files: {package.json: '{"dependencies": {"@nestjs/core": "11"}, "scripts": {"start": "nest start", "build": "nest build"}}', yarn.lock: "", .yarnrc.yml: "", src/main.ts: ""}
next with a port for each script:
  start: sh -c 'exec next start -p 8080'
  has: [EXPOSE 8080]
  files: {package.json: '{"dependencies": {"next": "15"}, "scripts": {"dev": "next dev -p 3001", "start": "next start -p 8080"}}'}
node with a file named like a development server:
  start: node src/serve.js serve
  has: [npm run prestart, EXPOSE 4000]
  files:
    package.json: '{"dependencies": {"express": "5"}, "scripts": {"dev": "PORT=3001 nodemon", "prestart": "tsc", "start": "node src/serve.js serve"}}'
    app.js: app.listen(4000)
node with development servers:
  start: node app.js
  has: []
  files:
    package.json: '{"dependencies": {"express": "5"}, "scripts": {"start:prod": "A=1 webpack serve", "start": "ts-node-dev a.ts"}}'
    app.js: app.listen(4000)
node with a hook for production:
  start: node b.js
  has: ["npm run prestart:prod"]
  files: {package.json: '{"scripts": {"prestart": "a", "start": "node a.js", "prestart:prod": "b", "start:prod": "node b.js"}}'}
node with an env file and migrations:
  start: node --env-file-if-exists=.env a.js
  has: [may start without .env, "`prestart` is not run"]
  files: {package.json: '{"scripts": {"prestart": "knex migrate:latest", "start": "node --env-file=.env a.js"}}'}
node 21 with an env file:
  start: node a.js
  has: [may start without .env]
  files: {package.json: '{"scripts": {"start": "node --env-file .env a.js"}}', .nvmrc: "21"}
node by its LTS name:
  start: node a.js
  has: [nodejs-20]
  files: {package.json: '{"scripts": {"start": "node a.js"}}', .nvmrc: "# ours\nlts/Iron"}
node at any LTS:
  start: node a.js
  has: [nodejs-24]
  files: {package.json: '{"scripts": {"start": "node a.js"}}', .nvmrc: "lts/*"}
node at its newest:
  start: node a.js
  has: [nodejs-26]
  files: {package.json: '{"scripts": {"start": "node a.js"}}', .nvmrc: "node"}
node at an unknown version:
  start: node a.js
  has: [nodejs-24, ".nvmrc: the version `lts/-1` is not understood"]
  files: {package.json: '{"scripts": {"start": "node a.js"}}', .nvmrc: "lts/-1"}
bun:
  start: bun server.ts
  has: ['"bun"', EXPOSE 3100]
  files: {package.json: '{"dependencies": {"hono": "4"}}', bun.lock: "", server.ts: "app.listen({ port: 3100 })"}
django:
  start: ./.venv/bin/gunicorn --bind 0.0.0.0:8000 shop.wsgi
  has: [python-3.13-dev, postgresql-dev, libpq, uv pip install -r requirements.txt, .venv gunicorn]
  files: {requirements.txt: "Django==5\npsycopg2", manage.py: "", shop/wsgi.py: ""}
fastapi:
  start: ./.venv/bin/uvicorn --host 0.0.0.0 --port 8000 api.main:server
  has: [python-3.12-dev, uv sync --no-dev --frozen, PYTHONPATH]
  files: {uv.lock: "", src/api/main.py: server = FastAPI(), pyproject.toml: "project.dependencies = ['fastapi']\nproject.requires-python = '>=3.10,<3.13'"}
flask with a factory:
  start: ./.venv/bin/gunicorn --bind 0.0.0.0:5000 'blog:create_app()'
  has: [py3.13-poetry-bin, poetry install --only main]
  files: {blog/__init__.py: "def create_app():\n  app = Flask(1)", pyproject.toml: "[tool.poetry]\ndependencies.flask = '3'"}
spring:
  start: /usr/lib/jvm/default-jvm/bin/java -jar /opt/service/service.jar
  has: [openjdk-8-default-jdk, openjdk-8-default-jvm, '"maven"', mvn -B package, target/*.jar]
  files:
    pom.xml: <project><parent><artifactId>spring-boot-starter-parent</artifactId></parent><properties><java.version>1.8</java.version></properties></project>
    src/main/java/ShopApplication.java: ""
quarkus:
  start: /usr/lib/jvm/default-jvm/bin/java -jar /opt/service/quarkus-run.jar
  has: [openjdk-21-default-jdk, WORKDIR /app/web, target/quarkus-app]
  files: {pom.xml: <project><modules><module>web</module></modules></project>, web/pom.xml: <project><groupId>io.quarkus</groupId></project>}
ktor:
  start: sh /opt/service/bin/start
  has: [./gradlew installDist, busybox, EXPOSE 8090]
  files: {gradlew: "", build.gradle.kts: 'plugins { id("io.ktor.plugin") }', src/main/kotlin/Application.kt: "embeddedServer(Netty, port = 8090)"}
asp.net:
  start: dotnet /opt/service/Web.dll
  has: [dotnet-9-sdk, aspnet-9-runtime, "http://+:5000", publish ./Web.csproj]
  files:
    Shop.sln: '"Web\Web.csproj"'
    Web/Web.csproj: <Project Sdk="Microsoft.NET.Sdk.Web"><PropertyGroup><TargetFramework>net9.0</TargetFramework></PropertyGroup></Project>
    Web/Program.cs: ""
rails:
  start: bundle exec rails server --binding 0.0.0.0 --port 3000
  has: [ruby-3.3-dev, ruby3.3-bundler, "assets:precompile"]
  files: {Gemfile: "gem 'rails'\ngem 'propshaft'", .ruby-version: 3.3.5, config/application.rb: "Rails::Application"}
laravel:
  start: php -S 0.0.0.0:8000 -t public
  has: [php-8.4-intl, composer install]
  files: {composer.json: '{"require": {"php": "^8.2", "ext-intl": "*", "ext-json": "*", "laravel/framework": "12"}}', public/index.php: ""}
phoenix:
  start: /opt/service/bin/shop start
  has: [elixir-1.18, mix release, PHX_SERVER]
  files: {mix.exs: '[app: :shop, elixir: "~> 1.15", deps: [{:phoenix, "~> 1.7"}]]', lib/shop/application.ex: ""}
