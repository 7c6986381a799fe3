//! Sends one request over a provider's chat API.

use genai::adapter::AdapterKind;
use genai::chat::{ChatOptions, ChatRequest, ChatResponseFormat, JsonSpec};
use genai::resolver::{AuthData, Endpoint, ProviderConfig};
use genai::{ModelIden, webc};

use super::http::create_client;
use super::ollama_host::resolve_address;
use crate::config::Provider;
use crate::config::agent::{TokenCounts, Usage};
use crate::infra::http::format_error_chain;
use crate::infra::llm::request::{LlmError, LlmRequest, LlmResponse};
use crate::infra::process::{Process, ProcessSpawner};

/// A model and its endpoint. It contains an API key, so it does not implement `Debug`.
#[derive(Clone)]
pub(crate) struct ChatEndpoint {
    pub provider: Provider,
    pub name: String,
    /// The model name recorded in responses.
    pub label: String,
    pub endpoint: Option<String>,
    pub key: Option<String>,
}

pub(crate) struct ChatClient {
    target: ChatEndpoint,
    client: genai::Client,
    /// The local server, if cantata started one. It is terminated when the client is dropped.
    server: Option<Process>,
}

impl ChatEndpoint {
    pub(crate) fn from_config(
        host: &ProcessSpawner,
        provider: Provider,
        name: &str,
        endpoint: Option<&str>,
    ) -> Result<Self, LlmError> {
        let (adapter, key_variable) = get_adapter(provider);
        let key = key_variable.and_then(|name| host.get_variable(name));
        if let (Some(key_variable), None, None) = (key_variable, key, endpoint) {
            return Err(LlmError::new_unavailable(format!(
                "set {key_variable} to your key for {adapter}"
            )));
        }
        let endpoint = match (endpoint, provider) {
            (None, Provider::Ollama) => Some(resolve_address(host)),
            _ => endpoint.map(str::to_owned),
        };
        Ok(Self {
            provider,
            name: name.to_owned(),
            label: format!("{}/{name}", adapter.as_lower_str()),
            endpoint: endpoint.map(|address| format!("{}/", address.trim_end_matches('/'))),
            key: key.map(str::to_owned),
        })
    }
}

impl ChatClient {
    pub(crate) fn new(target: ChatEndpoint, server: Option<Process>) -> Result<Self, LlmError> {
        let provider_config = ProviderConfig {
            endpoint: target.endpoint.clone().map(Endpoint::from_owned),
            auth: Some(AuthData::from_single(
                target.key.as_deref().unwrap_or("none"),
            )),
        };
        let client = genai::Client::builder()
            .with_reqwest(create_client(target.endpoint.as_deref())?)
            .append_provider_config(get_adapter(target.provider).0, provider_config)
            .build()
            .map_err(LlmError::new_unavailable)?;
        Ok(Self {
            target,
            client,
            server,
        })
    }

    pub(crate) async fn send_request(&self, request: &LlmRequest) -> Result<LlmResponse, LlmError> {
        let ChatEndpoint {
            provider,
            name,
            label,
            ..
        } = &self.target;
        let (prompt, format) = match provider {
            // Some Groq models do not accept a schema, and genai passes none to Ollama.
            Provider::Groq | Provider::Ollama => (
                request.build_prompt_with_schema(),
                ChatResponseFormat::JsonMode,
            ),
            _ => (
                request.prompt.clone(),
                JsonSpec::new("answer", request.schema.clone()).into(),
            ),
        };
        let mut options = ChatOptions::default()
            .with_max_tokens(request.max_tokens)
            .with_response_format(format);
        // Some hosted models reject the temperature parameter.
        if self.server.is_some() || *provider == Provider::Ollama {
            options = options.with_temperature(0.0);
        }
        let model = ModelIden::new(get_adapter(*provider).0, name.clone());
        let response = self
            .client
            .exec_chat(model, ChatRequest::from_user(prompt), Some(&options))
            .await
            .map_err(|error| LlmError::new_failed(label, self.format_error(&error)))?;
        if response
            .stop_reason
            .as_ref()
            .is_some_and(|reason| reason.is_max_tokens())
        {
            let cause = format!("it was truncated at {} tokens", request.max_tokens);
            return Err(LlmError::new_invalid(label, cause));
        }
        let to_token_count = |tokens: Option<i32>| tokens.unwrap_or_default().unsigned_abs().into();
        let tokens = TokenCounts {
            input: to_token_count(response.usage.prompt_tokens),
            cached: 0,
            output: to_token_count(response.usage.completion_tokens),
        };
        let is_free = self.server.is_some() || *provider == Provider::Ollama;
        Ok(LlmResponse {
            usage: Usage {
                usd: 0.0,
                tokens,
                unpriced: !is_free,
            },
            ..LlmResponse::parse(label, &response.texts().concat())?
        })
    }

    /// Formats `error` with the API key redacted, since a provider may echo a rejected key.
    fn format_error(&self, error: &genai::Error) -> String {
        let cause = match error {
            genai::Error::WebModelCall { webc_error, .. } => match webc_error {
                webc::Error::ResponseFailedStatus { status, body, .. } => {
                    format!("{status}: {body}")
                }
                webc::Error::Reqwest(error) => format_error_chain(error),
                error => error.to_string(),
            },
            error => error.to_string(),
        };
        match &self.target.key {
            Some(key) => cause.replace(key, "[key]"),
            None => cause,
        }
    }
}

/// Returns the adapter of `provider`, and the environment variable for its API key.
fn get_adapter(provider: Provider) -> (AdapterKind, Option<&'static str>) {
    match provider {
        Provider::Anthropic => (AdapterKind::Anthropic, Some("ANTHROPIC_API_KEY")),
        Provider::OpenAi => (AdapterKind::OpenAI, Some("OPENAI_API_KEY")),
        Provider::Gemini => (AdapterKind::Gemini, Some("GEMINI_API_KEY")),
        Provider::Xai => (AdapterKind::Xai, Some("XAI_API_KEY")),
        Provider::Groq => (AdapterKind::Groq, Some("GROQ_API_KEY")),
        Provider::Ollama => (AdapterKind::Ollama, None),
    }
}
