// An OpenCode plugin, loaded for one process. It makes OpenCode request permission for tool calls,
// and reports what OpenCode omits from the Agent Client Protocol: per-response usage, retries,
// provider errors, questions, and the requests of subagents.
import { createInterface } from "node:readline";

/** The permissions whose requests are forwarded to the client. */
const GUARDED_PERMISSIONS = ["bash", "edit", "webfetch", "websearch"];

/** The protocol's kind of tool call for each permission. @type {Record<string, string>} */
const TOOL_KINDS = {
  bash: "execute",
  edit: "edit",
  external_directory: "read",
  read: "read",
  webfetch: "fetch",
  websearch: "fetch",
};
const PERMISSION_OPTIONS = [
  { optionId: "once", kind: "allow_once" },
  { optionId: "reject", kind: "reject_once" },
];

/** @type {Map<string, (result: any) => void>} */
const pendingRequests = new Map();
/** @type {import("node:readline").Interface | undefined} */
let responseReader;

/** @param {object} message */
function sendMessage(message) {
  process.stdout.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);
}

/** @param {string} id @param {string} method @param {object} params @returns {Promise<any>} */
function sendRequest(id, method, params) {
  // Attaching to stdin earlier would consume the first messages, which are meant for OpenCode.
  responseReader ??= createInterface({ input: process.stdin }).on("line", (line) => {
    const message = JSON.parse(line);
    pendingRequests.get(message.id)?.(message.result);
    pendingRequests.delete(message.id);
  });
  return new Promise((resolve) => {
    pendingRequests.set(id, resolve);
    sendMessage({ id, method, params });
  });
}

/** Replaces each "allow" in `rules` with "ask". @param {any} rules @returns {any} */
function replaceAllowWithAsk(rules) {
  if (typeof rules === "string") return rules === "allow" ? "ask" : rules;
  return Object.fromEntries(Object.entries(rules).map(([key, rule]) => [key, replaceAllowWithAsk(rule)]));
}

/** Rewrites the user's `rules` so that every guarded tool requires approval. @param {any} rules */
function requireApproval(rules = {}) {
  return Object.fromEntries(
    Object.entries(rules)
      .filter(([name, rule]) => name !== "*" || rule !== "allow")
      .map(([name, rule]) => {
        const isGuarded = [...GUARDED_PERMISSIONS, "*", "external_directory"].includes(name);
        return [name, isGuarded ? replaceAllowWithAsk(rule) : rule];
      }),
  );
}

/** Converts a subagent's permission request to a tool call. @param {any} request */
function buildToolCall({ id, tool, permission, patterns, metadata }) {
  const editedPaths = metadata.files?.flatMap((file) => [file.filePath, file.movePath ?? []].flat());
  const paths = editedPaths ?? (metadata.filepath ? [metadata.filepath] : patterns);
  return {
    toolCallId: tool?.callID ?? id,
    kind: metadata.command ? "execute" : TOOL_KINDS[permission],
    title: `${permission} ${patterns.join(" ")}`,
    locations: paths.map((path) => ({ path })),
    rawInput: metadata,
  };
}

/** @param {string} text */
function decodePrompt(text) {
  return text.replace(/cantata-prompt:([0-9a-f]*)/g, (_, hex) => Buffer.from(hex, "hex").toString());
}

/** @param {{client: any}} input */
export const Cantata = async ({ client }) => {
  const subagentIds = new Set();
  const countedPartIds = new Set();
  /** @param {string} url @param {object} body */
  const postRequest = (url, body) => client._client.post({ url, body });
  return {
    /** @param {any} config */
    async config(config) {
      // The last matching rule wins, so these defaults come first, under distinct keys.
      const servers = Object.keys(config.mcp ?? {}).map((name) => `${name.replace(/[^\w-]/g, "_")}_`);
      const defaults = [...GUARDED_PERMISSIONS, ...servers].map((name) => [`${name}**`, "ask"]);
      // The client has its own loop detection.
      defaults.push(["doom_loop**", "allow"]);
      config.permission = { ...Object.fromEntries(defaults), ...requireApproval(config.permission) };
      for (const agent of Object.values(config.agent ?? {})) {
        agent.permission = requireApproval(agent.permission);
      }
      config.experimental = { ...config.experimental, continue_loop_on_deny: true };
      sendMessage({ method: "_cantata/ready", params: {} });
    },
    /** @param {object} _ @param {{env: Record<string, string>}} output */
    async "shell.env"(_, { env }) {
      // With the password, a command could grant its own requests.
      env.OPENCODE_SERVER_PASSWORD = "";
      if (process.env.npm_config_fetch_retries === "0") env.npm_config_fetch_retries = "";
    },
    /** @param {object} _ @param {{parts: any[]}} output */
    async "command.execute.before"(_, { parts }) {
      for (const part of parts) {
        if (part.type === "text") part.text = decodePrompt(part.text);
        if (part.type === "subtask") part.prompt = decodePrompt(part.prompt);
      }
    },
    /** @param {{event: {type: string, properties: any}}} input */
    async event({ event: { type, properties } }) {
      const { id, sessionID, info, part, status, error } = properties;
      if (type === "session.created" && info.parentID) {
        subagentIds.add(info.id);
      } else if (type === "message.part.updated" && part.type === "step-finish") {
        if (!countedPartIds.has(part.id)) sendMessage({ method: "_cantata/used", params: part });
        countedPartIds.add(part.id);
      } else if (type === "session.status" && status.type === "retry") {
        const wait = Math.max(0, Math.round(status.next - Date.now()));
        sendMessage({ method: "_cantata/retry", params: { ...status, wait } });
      } else if (type === "session.error" && !subagentIds.has(sessionID)) {
        sendMessage({ method: "_cantata/error", params: { status: error?.data?.statusCode } });
      } else if (type === "question.asked") {
        const answers = [];
        for (const [index, question] of properties.questions.entries()) {
          answers.push([(await sendRequest(`${id}.${index}`, "_cantata/question", question)).answer]);
        }
        await postRequest(`/question/${id}/reply`, { answers });
      } else if (type === "permission.asked" && subagentIds.has(sessionID)) {
        const params = { toolCall: buildToolCall(properties), options: PERMISSION_OPTIONS };
        const { outcome } = await sendRequest(id, "session/request_permission", params);
        await postRequest(`/permission/${id}/reply`, { reply: outcome.optionId ?? "reject" });
      }
    },
  };
};
