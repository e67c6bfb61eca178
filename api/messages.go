package api

import (
	"math"
	"slices"
)

// DecodeMessages reads the body of a request to Anthropic's /v1/messages.
func DecodeMessages(body []byte, defaults Sampling) (*ChatRequest, error) {
	var in messagesInput
	in.chat.openAI.sampling.Sampling = defaults
	return in.decode(body, in.generationFields())
}

// DecodeCountTokens reads the body of a request to /v1/messages/count_tokens.
func DecodeCountTokens(body []byte) (*TokenizeRequest, error) {
	var in messagesInput
	in.chat.openAI.sampling.Sampling = DefaultSampling()
	request, err := in.decode(body, in.countingFields())
	if err != nil {
		return nil, err
	}
	return &TokenizeRequest{Conversation: request.Conversation, Warnings: request.Warnings}, nil
}

// messagesInput is a request in Anthropic's form while it is being read.
type messagesInput struct {
	chat chatInput

	system   []contentBlock
	turns    turns
	tools    []anthropicTool
	choice   anthropicChoice
	thinking string
	// marksEnd says that the request itself has a cache_control, which stands for one on its last block.
	marksEnd bool
}

func (in *messagesInput) decode(body []byte, fields fields) (*ChatRequest, error) {
	warnings, err := decode(body, fields, in.finish)
	if err != nil {
		return nil, err
	}
	in.chat.request.Warnings = warnings
	return &in.chat.request, nil
}

// generationFields leaves MaxTokensField empty, so that the maximum shrinks to what fits. Anthropic's clients
// must give one, and choose it without knowing the context.
func (in *messagesInput) generationFields() fields {
	maxTokens := bind("max_tokens", &in.chat.openAI.sampling.MaxTokens, integer(0, math.MaxInt32))
	return append(in.fields(), maxTokens.required())
}

func (in *messagesInput) countingFields() fields {
	return append(in.fields(), ignored("max_tokens")...)
}

func (in *messagesInput) fields() fields {
	sampling := &in.chat.openAI.sampling
	thinking := slices.Concat(
		fields{bind("type", &in.thinking, enum("enabled", "adaptive", "between_tools", "disabled")).required()},
		notApplied("only max_tokens limits thinking", "budget_tokens"),
	)
	output := fields{
		bind("effort", &in.chat.conversation.ReasoningEffort, effortLevel),
		sampling.constraints.field("format", outputFormat),
	}
	own := fields{
		bind("messages", &in.turns, folded(anthropicMessage, maxMessages, (*turns).addBlocks)).required(),
		bind("system", &in.system, blocksOrText(systemBlock)),
		bind("tools", &in.tools, list(anthropicToolRule, maxTools)),
		nested("tool_choice",
			bind("type", &in.choice.kind, enum("auto", "any", "tool", "none")).required(),
			bind("name", &in.choice.name, functionName),
			bind("disable_parallel_tool_use", &in.chat.conversation.parallel, optional(negated)),
		),
		bind("stop_sequences", &sampling.Stop, stops(maxStopBytes)),
		nested("thinking", thinking...),
		nested("output_config", append(output, warnOfOthers...)...),
		sampling.constraints.field("output_format", outputFormat),
		cacheControl(&in.marksEnd),
	}
	metadata := anthropicMetadata(&in.chat.openAI.generation.Labels.CacheKey)
	return slices.Concat(own, metadata, in.chat.borrowedFields(), unusedMessagesFields, warnOfOthers)
}

var unusedMessagesFields = slices.Concat(
	unsupported("Radish runs no tools itself", "mcp_servers", "container"),
	notApplied("Radish never edits a conversation", "context_management"),
	inspected([]string{"thread"}, "Refused unless null.", refuseThread),
	ignored("service_tier", "speed", "inference_geo"),
)

// threadUnsupported is the code at which Anthropic's SDKs go back to sending the whole conversation.
const threadUnsupported = "thread_unsupported_request"

// refuseThread refuses even the first turn, since after it the client would send only what is new.
func refuseThread(*decoder, []byte) error {
	refusal := Invalid("thread", "is not supported: send the whole conversation, and the cache reuses its prefix")
	refusal.Code = threadUnsupported
	return refusal
}

var outputFormat = object(func(c *Constraint) fields {
	return fields{
		bind("type", new(string), enum("json_schema")).required(),
		bind("schema", &c.Source, document(maxDocumentBytes)).required(),
	}
})

// cacheControl takes any object. Its kind and lifetime mean nothing to a cache that keeps every prefix that it can.
func cacheControl(isMarked *bool) field {
	return nested("cache_control").then(func(*decoder) { *isMarked = true })
}

type anthropicChoice struct{ kind, name string }

func (c anthropicChoice) translate() (*toolChoiceInput, error) {
	switch c.kind {
	case "tool":
		if c.name == "" {
			return nil, Invalid("tool_choice.name", "is required when the type is tool")
		}
		return forcedChoice(c.name), nil
	case "any":
		return &toolChoiceInput{field: "tool_choice", mode: "required"}, nil
	case "none":
		return &toolChoiceInput{mode: "none"}, nil
	}
	return &toolChoiceInput{mode: "auto"}, nil
}

type anthropicTool struct {
	Tool
	kind, description string
	isMarked          bool
}

var anthropicTools = union[anthropicTool]{
	kind:    func(t *anthropicTool) *string { return &t.kind },
	untyped: "custom",
	refusal: hostedTools,
	variants: map[string]func(*anthropicTool) fields{"custom": func(t *anthropicTool) fields {
		return fields{
			bind("name", &t.Name, functionName).required(),
			bind("description", &t.description, text(maxDocumentBytes)),
			bind("input_schema", &t.Parameters, document(maxDocumentBytes)).then(func(d *decoder) { t.SchemaField = d.field() }),
			bind("strict", &t.Strict, boolean),
			cacheControl(&t.isMarked),
			notApplied("put examples in the description", "input_examples")[0],
		}
	}},
}

var anthropicToolRule = convert(anthropicTools.rule(), func(d *decoder, t anthropicTool) (_ anthropicTool, err error) {
	t.Tool, err = functionTool(d, t.Tool, t.description)
	return t, err
})

func (in *messagesInput) finish(d *decoder) (err error) {
	conversation := &in.chat.conversation
	if len(in.turns.messages) == 0 {
		return Invalid("messages", "must hold at least one message")
	}
	if in.marksEnd {
		in.turns.markEnd()
	}
	var system turns
	if err := system.addBlocks(d, blockMessage{role: "system", blocks: in.system}); err != nil {
		return err
	}
	conversation.Messages = slices.Concat(system.messages, in.turns.messages)
	conversation.CacheMarks = system.marks
	for _, mark := range in.turns.marks {
		mark.Message += len(system.messages)
		conversation.CacheMarks = append(conversation.CacheMarks, mark)
	}
	// As on Anthropic, a last message from the assistant is the start of the reply.
	last := &conversation.Messages[len(conversation.Messages)-1]
	conversation.ContinueFinalMessage = len(last.Content) > 0 && len(last.ToolCalls) == 0

	for i, tool := range in.tools {
		conversation.Tools = append(conversation.Tools, tool.Tool)
		if tool.isMarked {
			conversation.MarkedTools = i + 1
		}
	}
	if conversation.choice, err = in.choice.translate(); err != nil {
		return err
	}
	conversation.Thinking = in.thinking != "" && in.thinking != "disabled"
	if in.thinking == "disabled" {
		conversation.ReasoningEffort = "none"
	}
	return in.chat.finishTranslated(d)
}
