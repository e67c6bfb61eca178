// Package openapi describes the server's routes and their replies. Tests hold the description
// against the real router and against real replies, so a new route or member belongs here too.
package openapi

import (
	"maps"
	"strings"

	"radish/internal/version"
)

// access says which key a route takes.
type access uint8

const (
	inferenceKey access = iota
	noKey
	adminKey
)

// route describes the operations that share a handler.
type route struct {
	// methods and paths are separated by spaces.
	methods, paths string
	summary        string
	access         access
	// request names the body's schema, if there is a body.
	request    string
	parameters []object
	// content maps each media type of a successful reply to its schema.
	content object
	// epoch says that the reply has the cache epoch's header.
	epoch bool
	// warns says that it may have warning headers.
	warns bool
	// other describes the statuses that do not come with an Error.
	other object
	// anthropic says that errors have Anthropic's form.
	anthropic bool
}

const (
	jsonType   = "application/json"
	eventsType = "text/event-stream"
	textType   = "text/plain"
)

func generationRoute(methods, path, summary, request string, whole, event object) route {
	return route{
		methods: methods, paths: path, summary: summary, request: request, epoch: true, warns: true,
		content: object{jsonType: whole, eventsType: object{
			"description": "The data of each event, until one whose data is [DONE].",
			"anyOf":       []object{event, ref("ErrorEvent")},
		}},
	}
}

// namedEvents describes a route whose reply may be a stream in which each event has a name.
func namedEvents(whole, event string) object {
	return object{jsonType: ref(whole), eventsType: object{
		"description": "The data of each event. The event's name is its type.",
		"allOf":       []object{ref(event)},
	}}
}

func parameter(in, name, description string, schema object) object {
	return object{"in": in, "name": name, "description": description, "schema": schema, "required": in == "path"}
}

func routes() []route {
	named := func(name string) object { return object{jsonType: ref(name)} }
	unavailable := object{"503": object{"description": "The server is loading, stalled or shutting down."}}
	responseID := []object{parameter("path", "id", "The id of a response to the same key, on a server with --enable-response-store.", text)}
	return []route{
		generationRoute("post", "/v1/chat/completions", "Continue a conversation", "ChatRequest", ref("ChatCompletion"), ref("ChatChunk")),
		generationRoute("post", "/v1/completions", "Continue prompts", "CompletionRequest", ref("Completion"), ref("CompletionChunk")),
		generationRoute("post put", "/generate", "Continue prompts, in SGLang's form", "GenerateRequest",
			either(ref("Generation"), listOf(ref("Generation"))), ref("Generation")),
		{
			methods: "post", paths: "/v1/responses", summary: "Continue a conversation, in the form of OpenAI's Responses",
			request: "ResponsesRequest", content: namedEvents("Response", "ResponseEvent"), epoch: true, warns: true,
		},
		{methods: "get", paths: "/v1/responses/{id}", summary: "Show a stored response", content: named("Response"), parameters: responseID},
		{methods: "delete", paths: "/v1/responses/{id}", summary: "Delete a stored response", content: named("DeletedResponse"), parameters: responseID},
		{
			methods: "post", paths: "/v1/messages", summary: "Continue a conversation, in Anthropic's form",
			request: "MessagesRequest", content: namedEvents("Message", "MessageEvent"), epoch: true, warns: true, anthropic: true,
		},
		{
			methods: "post", paths: "/v1/messages/count_tokens", summary: "Count the tokens of a conversation in Anthropic's form",
			request: "CountTokensRequest", content: named("TokenCount"), warns: true, anthropic: true,
		},
		{
			methods: "post", paths: "/v1/embeddings", summary: "Embed texts, on a server with --is-embedding",
			request: "EmbeddingRequest", content: named("Embeddings"), epoch: true, warns: true,
		},
		{methods: "post", paths: "/abort_request", summary: "End a request, or with the admin key all of them", request: "AbortRequest"},
		{
			methods: "post", paths: "/tokenize /v1/tokenize", summary: "Turn text or a conversation into ids",
			request: "TokenizeRequest", content: named("Tokenized"), warns: true,
		},
		{
			methods: "post", paths: "/detokenize /v1/detokenize", summary: "Turn ids into text",
			request: "DetokenizeRequest", content: named("Detokenized"), warns: true,
		},
		{methods: "get", paths: "/v1/models", summary: "List the served model", content: named("ModelList")},
		{
			methods: "get", paths: "/v1/models/{name}", summary: "Show the served model", content: named("Model"),
			parameters: []object{parameter("path", "name", "The served name, which may hold slashes.", text)},
		},
		{methods: "get", paths: "/openapi.json", summary: "Show this description", content: object{jsonType: object{"type": "object"}}},

		{methods: "get head", paths: "/health /health_generate", summary: "Say whether the server is alive", access: noKey, other: unavailable},
		{methods: "get head", paths: "/ready", summary: "Say whether the server takes requests", access: noKey, other: unavailable},
		{methods: "get", paths: "/metrics", summary: "Export Prometheus metrics", access: noKey, content: object{textType: text}},
		{methods: "get head", paths: "/", summary: "Say that the server is running", content: object{jsonType: text}},
		{methods: "get", paths: "/ping", summary: "Answer with an empty body"},
		{methods: "get", paths: "/model_info /get_model_info", summary: "Describe the model", content: named("ModelInfo")},
		{methods: "get", paths: "/server_info /get_server_info", summary: "Show the server's settings", content: named("ServerInfo"), epoch: true},
		{methods: "get", paths: "/get_load", summary: "Show the load to SGLang's router", content: named("RouterLoad")},
		{
			methods: "get", paths: "/v1/loads", summary: "Show the load", content: object{jsonType: ref("Loads"), textType: text},
			parameters: []object{
				parameter("query", "include", "A comma-separated list of core, memory, spec, lora, disagg, queues and all.", text),
				parameter("query", "dp_rank", "Only rank 0 exists.", integer),
				parameter("query", "format", "The reply's form.", oneOf("json", "prometheus")),
			},
		},

		{methods: "get", paths: "/cache_info", summary: "Show the cache's state", access: adminKey, content: named("CacheInfo"), epoch: true},
		{
			methods: "get post", paths: "/flush_cache", summary: "Empty the cache", access: adminKey, content: object{textType: text}, epoch: true,
			parameters: []object{parameter("query", "timeout", "Seconds to wait for the server to be idle.", object{"type": "number", "minimum": 0})},
			other: object{
				"400": response("The server was not idle in time, or the timeout is invalid.", object{textType: text, jsonType: ref("Error")}),
				"500": response("The disk tier could not be emptied.", object{jsonType: ref("Error")}),
			},
		},
		{
			methods: "post", paths: "/hicache/storage-backend/clear", summary: "Delete this model's blocks from the disk tier", access: adminKey,
			content: object{textType: text}, epoch: true,
			other: object{
				"400": response("The server has no disk tier.", object{jsonType: ref("Error")}),
				"500": response("The disk tier could not be emptied.", object{jsonType: ref("Error")}),
			},
		},
	}
}

func response(description string, content object) object {
	reply := object{"description": description}
	if content != nil {
		media := object{}
		for kind, schema := range content {
			media[kind] = object{"schema": schema}
		}
		reply["content"] = media
	}
	return reply
}

func (r *route) operation(method, path string, names Headers) object {
	success := response("Success.", r.content)
	if method == "head" {
		success = response("Success.", nil)
	}
	headers := object{}
	if r.epoch {
		headers[names.Epoch] = object{"description": "Changes whenever the cache is emptied.", "required": true, "schema": text}
	}
	if r.warns {
		headers[names.Warning] = object{"description": "One for each thing that the request asked for and did not get.", "schema": text}
	}
	if len(headers) > 0 {
		success["headers"] = headers
	}
	failure, unauthorized := ref("Error"), ref("Unauthorized")
	if r.anthropic {
		failure, unauthorized = ref("AnthropicError"), ref("AnthropicError")
	}
	responses := object{"200": success, "default": response("The request was refused or failed.", object{jsonType: failure})}
	maps.Copy(responses, r.other)
	operation := object{
		"operationId": method + strings.NewReplacer("/", "_", ".", "_", "{", "", "}", "").Replace(path),
		"summary":     r.summary, "responses": responses,
		// An empty requirement stands for a server without --api-key.
		"security": map[access][]object{
			noKey:        {},
			inferenceKey: {{"apiKey": []string{}}, {"apiKeyHeader": []string{}}, {"adminKey": []string{}}, {}},
			adminKey:     {{"adminKey": []string{}}},
		}[r.access],
	}
	if r.access != noKey {
		responses["401"] = response("The key is missing or wrong.", object{jsonType: unauthorized})
	}
	if r.parameters != nil {
		operation["parameters"] = r.parameters
	}
	if r.request != "" {
		operation["requestBody"] = object{"required": true, "content": object{jsonType: object{"schema": ref(r.request)}}}
	}
	return operation
}

// Headers holds the names of Radish's own reply headers.
type Headers struct{ Epoch, Warning string }

// Document returns the description, given the schemas of the request bodies.
func Document(headers Headers, requests map[string]any) map[string]any {
	paths := map[string]object{}
	for _, r := range routes() {
		for path := range strings.FieldsSeq(r.paths) {
			if paths[path] == nil {
				paths[path] = object{}
			}
			for method := range strings.FieldsSeq(r.methods) {
				paths[path][method] = r.operation(method, path, headers)
			}
		}
	}
	schemas := generationSchemas()
	maps.Copy(schemas, informationSchemas())
	maps.Copy(schemas, responsesSchemas())
	maps.Copy(schemas, messagesSchemas())
	maps.Copy(schemas, requests)
	bearer := func(description string) object {
		return object{"type": "http", "scheme": "bearer", "description": description}
	}
	return object{
		"openapi": "3.1.0",
		"info": object{
			"title": "Radish", "version": version.Version,
			"description": "An LLM inference server with OpenAI's, Anthropic's and SGLang's routes. A maxLength counts bytes of UTF-8.",
		},
		"paths": paths,
		"components": object{
			"schemas": schemas,
			"securitySchemes": object{
				"apiKey":       bearer("A value of --api-key."),
				"apiKeyHeader": object{"type": "apiKey", "in": "header", "name": "x-api-key", "description": "The same, as Anthropic's clients send it."},
				"adminKey":     bearer("The value of --admin-api-key."),
			},
		},
	}
}
