package api

import (
	"cmp"
	"encoding/json"
	"slices"
)

// ResponsesRequest is a request to /v1/responses.
type ResponsesRequest struct {
	// ChatRequest's messages are the instructions, if there are any, and then the input.
	ChatRequest
	Settings ResponseSettings
	// ToolOrigins says, for each name that the model sees, how the client knows that tool.
	ToolOrigins map[string]ToolOrigin
	// Store is nil if the request does not say whether to keep the response.
	Store *bool
	// OpaqueReasoning asks for each reasoning item's encrypted_content.
	OpaqueReasoning bool
}

// ResponseSettings is what a response repeats of its request.
type ResponseSettings struct {
	Instructions       *string           `json:"instructions"`
	MaxOutputTokens    *int              `json:"max_output_tokens"`
	Metadata           map[string]string `json:"metadata"`
	ParallelToolCalls  bool              `json:"parallel_tool_calls"`
	PreviousResponseID *string           `json:"previous_response_id"`
	PromptCacheKey     *string           `json:"prompt_cache_key"`
	Reasoning          struct {
		Effort *string `json:"effort"`
	} `json:"reasoning"`
	Store       bool    `json:"store"`
	Temperature float64 `json:"temperature"`
	Text        struct {
		Format textFormat `json:"format"`
	} `json:"text"`
	ToolChoice any            `json:"tool_choice"`
	Tools      []responseTool `json:"tools"`
	TopP       float64        `json:"top_p"`
}

// History returns the messages that a later request continues: all but the instructions.
func (r *ResponsesRequest) History() []Message {
	if r.hasInstructions() {
		return r.Messages[1:]
	}
	return r.Messages
}

func (r *ResponsesRequest) hasInstructions() bool {
	return r.Settings.Instructions != nil && *r.Settings.Instructions != ""
}

// DecodeResponses reads the body of a request to /v1/responses. It asks recall for the conversation that
// previous_response_id names, and does not change that.
func DecodeResponses(body []byte, defaults Sampling, recall func(id string) ([]Message, error)) (*ResponsesRequest, error) {
	in := responsesInput{recall: recall}
	in.chat.openAI.sampling.Sampling = defaults
	warnings, err := decode(body, in.fields(), in.finish)
	if err != nil {
		return nil, err
	}
	in.request.Warnings = warnings
	return &in.request, nil
}

// responsesInput is a ResponsesRequest while it is being read.
type responsesInput struct {
	request ResponsesRequest
	chat    chatInput
	recall  func(id string) ([]Message, error)

	input   turns
	tools   responseTools
	choice  *responseChoice
	include []string
}

func (in *responsesInput) fields() fields {
	s := &in.request.Settings
	reasoning := slices.Concat(
		fields{bind("effort", &s.Reasoning.Effort, optional(effortLevel))},
		// The reasoning itself is returned, so it needs no summary.
		ignored("summary", "generate_summary", "context"),
		warnOfOthers,
	)
	textOptions := slices.Concat(
		fields{bind("format", &s.Text.Format, textFormats.rule())},
		notApplied("ask for the length that you want in the prompt", "verbosity"),
		warnOfOthers,
	)
	own := fields{
		bind("input", &in.input, responseInput),
		bind("instructions", &s.Instructions, optional(text(maxTextBytes))),
		bind("previous_response_id", &s.PreviousResponseID, optional(name)),
		bind("store", &in.request.Store, optional(boolean)),
		bind("max_output_tokens", &s.MaxOutputTokens, optional(integer(1, AllThatFits))),
		bind("tools", &in.tools, folded(responseToolRule, maxTools, (*responseTools).add)),
		bind("tool_choice", &in.choice, optional(responseChoiceRule)),
		nested("reasoning", reasoning...),
		nested("text", textOptions...),
		bind("include", &in.include, list(includable, maxMetadata)),
		bind("metadata", &s.Metadata, metadata),
		bind("prompt_cache_key", &s.PromptCacheKey, optional(name)).then(func(*decoder) {
			in.chat.openAI.generation.Labels.CacheKey = *s.PromptCacheKey
		}),
		bind("truncation", new(string), truncation),
	}
	return slices.Concat(own, in.chat.borrowedFields("parallel_tool_calls", "stop"), unusedResponsesFields, warnOfOthers)
}

const noResponseLogprobs = "logprobs are returned on /v1/chat/completions"

var unusedResponsesFields = slices.Concat(
	unsupported("a response is made while its request is open", "background"),
	unsupported("send the whole conversation, or use previous_response_id", "conversation"),
	unsupported("Radish stores no prompts", "prompt"),
	unsupported("Radish has no moderation model", "moderation"),
	unsupportedUnless(equalTo(0), noResponseLogprobs, "top_logprobs"),
	notApplied("Radish never edits a conversation", "context_management"),
	// max_tool_calls limits only hosted tools.
	ignored("user", "safety_identifier", "service_tier", "stream_options", "max_tool_calls", "client_metadata",
		"prompt_cache_options", "prompt_cache_retention"),
)

// includable takes any name but that of logprobs. The others add to hosted tools' items, of which there are none.
var includable = convert(name, func(d *decoder, value string) (string, error) {
	if value == "message.output_text.logprobs" {
		return "", d.invalid("is not supported: %s", noResponseLogprobs)
	}
	return value, nil
})

var truncation = convert(enum("auto", "disabled"), func(d *decoder, mode string) (string, error) {
	if mode == "auto" {
		d.warn("truncation is ignored: a conversation that exceeds the context is refused")
	}
	return mode, nil
})

var metadata = rule[map[string]string]{
	schema: func() schema { return schema{"type": "object", "additionalProperties": name.schema()} },
	read: func(d *decoder) (map[string]string, error) {
		pairs := map[string]string{}
		err := d.members(func(key string) (err error) {
			if len(pairs) == maxMetadata || len(key) > maxNameBytes {
				return d.invalid("is past the limit of %d keys of %d bytes", maxMetadata, maxNameBytes)
			}
			pairs[key], err = name.read(d)
			return err
		})
		return pairs, err
	},
}

// textFormat is text.format, in a request and in its response.
type textFormat struct {
	Type   string          `json:"type"`
	Name   *string         `json:"name,omitempty"`
	Schema json.RawMessage `json:"schema,omitempty"`
	Strict *bool           `json:"strict,omitempty"`
}

// rawDocument is a document that a reply repeats.
var rawDocument = mapped(document(maxDocumentBytes), func(text string) json.RawMessage { return json.RawMessage(text) })

var textFormats = union[textFormat]{
	kind:    func(f *textFormat) *string { return &f.Type },
	refusal: "Radish has no such format",
	variants: map[string]func(*textFormat) fields{
		"text":        func(*textFormat) fields { return nil },
		"json_object": func(*textFormat) fields { return nil },
		"json_schema": func(f *textFormat) fields {
			f.Name = new("")
			return fields{
				bind("name", &f.Name, optional(name)),
				bind("schema", &f.Schema, rawDocument).required(),
				bind("strict", &f.Strict, optional(boolean)),
			}
		},
	},
}

func (in *responsesInput) finish(d *decoder) error {
	r := &in.request
	s := &r.Settings
	conversation := &in.chat.conversation
	conversation.givenAsInput = true
	if err := in.joinMessages(); err != nil {
		return err
	}
	conversation.Tools = in.tools.shown
	s.ToolChoice = "auto"
	if in.choice != nil {
		conversation.choice = in.choice.translate()
		s.ToolChoice = in.choice.repeated()
	}
	if s.Reasoning.Effort != nil {
		conversation.ReasoningEffort = *s.Reasoning.Effort
	}

	sampling := &in.chat.openAI.sampling
	if s.MaxOutputTokens != nil {
		sampling.MaxTokens = *s.MaxOutputTokens
		sampling.MaxTokensField = "max_output_tokens"
	}
	format := &s.Text.Format
	format.Type = cmp.Or(format.Type, "text")
	if format.Type != "text" {
		sampling.constraints = constraintsInput{{Source: cmp.Or(string(format.Schema), anyObject), Field: "text.format"}}
	}
	if err := in.chat.finishTranslated(d); err != nil {
		return err
	}

	r.ChatRequest = in.chat.request
	r.ToolOrigins = in.tools.origins
	r.OpaqueReasoning = slices.Contains(in.include, "reasoning.encrypted_content")
	s.Tools = append([]responseTool{}, in.tools.given...)
	s.ParallelToolCalls = conversation.parallel == nil || *conversation.parallel
	s.Temperature = sampling.Temperature
	s.TopP = sampling.TopP
	return nil
}

// joinMessages puts the instructions, the previous response's conversation and the input in a row.
func (in *responsesInput) joinMessages() (err error) {
	s := &in.request.Settings
	var instructions, earlier []Message
	if s.PreviousResponseID != nil && *s.PreviousResponseID != "" {
		if earlier, err = in.recall(*s.PreviousResponseID); err != nil {
			return err
		}
	}
	if in.request.hasInstructions() {
		instructions = []Message{{Role: "system", Content: systemContent([]string{*s.Instructions})}}
	}
	messages := slices.Concat(instructions, earlier, in.input.messages)
	if len(messages) > maxMessages {
		return Invalid("input", "and the previous responses may come to at most %d messages", maxMessages)
	}
	in.chat.conversation.Messages = messages
	return nil
}
