package api

import (
	"cmp"
	"slices"
)

// ChatRequest is a request to /v1/chat/completions. It has one item, whose prompt is empty unless
// the request gave input_ids to use in place of the rendered conversation.
type ChatRequest struct {
	OpenAI
	Conversation

	// SeparateReasoning takes the reasoning out of the answer's text.
	SeparateReasoning bool
	// StreamReasoning sends it as it comes, and not in one piece when it ends.
	StreamReasoning bool
	// HideReasoning leaves it out of the reply.
	HideReasoning bool

	ReturnPromptTokenIDs bool
	ReturnMetaInfo       bool
}

// DecodeChat reads the body of a request to /v1/chat/completions.
func DecodeChat(body []byte, defaults Sampling) (*ChatRequest, error) {
	in := chatInput{request: ChatRequest{SeparateReasoning: true, StreamReasoning: true}}
	in.openAI.sampling.Sampling = defaults
	warnings, err := decode(body, in.fields(), in.finish)
	if err != nil {
		return nil, err
	}
	in.request.Warnings = warnings
	return &in.request, nil
}

// chatInput is a ChatRequest while it is being read.
type chatInput struct {
	request      ChatRequest
	openAI       openAIInput
	conversation conversationInput

	prompt   Prompt
	logprobs Logprobs
	bestOf   int
}

// separatesReasoning reads llama.cpp's reasoning_format.
var separatesReasoning = mapped(enum("none", "auto", "deepseek"), func(format string) bool { return format != "none" })

func (in *chatInput) fields() fields {
	r := &in.request
	own := fields{
		bind("input_ids", &in.prompt, idsPrompt),
		bind("logprobs", &in.logprobs.Output, boolean),
		bind("top_logprobs", &in.logprobs.Top, topCount),
		bind("best_of", &in.bestOf, integer(0, maxSamples)),
		bind("separate_reasoning", &r.SeparateReasoning, boolean),
		bind("reasoning_format", &r.SeparateReasoning, separatesReasoning).aliasOf("separate_reasoning"),
		bind("stream_reasoning", &r.StreamReasoning, boolean),
		bind("include_reasoning", &r.HideReasoning, negated),
		bind("return_prompt_token_ids", &r.ReturnPromptTokenIDs, boolean),
		bind("return_meta_info", &r.ReturnMetaInfo, boolean),
	}
	return slices.Concat(in.conversation.fields(), own, in.openAI.fields(1), refusedInChat)
}

var refusedInChat = slices.Concat(
	unsupported("use return_token_ids", "return_input_ids_in_sglext", "return_output_ids_in_sglext"),
	unsupported("a reply holds only the new text", "echo"),
)

func (in *chatInput) finish(d *decoder) error {
	if len(in.conversation.Messages) == 0 && in.prompt.IDs == nil {
		return Invalid(in.conversation.MessagesField(), "must hold at least one message")
	}
	if err := in.conversation.finish(); err != nil {
		return err
	}
	if !in.logprobs.Output && in.logprobs.Top > 0 {
		d.warn("top_logprobs is ignored: it needs logprobs to be true")
		in.logprobs.Top = 0
	}
	in.prompt.Field = cmp.Or(in.prompt.Field, in.conversation.MessagesField())
	in.openAI.generation.Labels.Turn = turnOf(in.conversation.Messages)
	if err := in.openAI.finish(d, batch[Prompt]{values: []Prompt{in.prompt}}, in.logprobs); err != nil {
		return err
	}

	r := &in.request
	r.OpenAI = in.openAI.request
	r.Conversation = in.conversation.Conversation
	r.SeparateReasoning = r.SeparateReasoning || r.HideReasoning
	sampling := &r.Items[0].Sampling
	switch {
	case in.bestOf > sampling.N:
		return Invalid("best_of", "is not supported above n: only /v1/completions ranks its choices")
	case r.ToolChoice == ToolsRequired && sampling.Constraint.Source != "":
		return Invalid("tool_choice", "cannot force a call while %s constrains the output", sampling.Constraint.Field)
	}
	return nil
}
