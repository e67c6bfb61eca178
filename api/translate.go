package api

import (
	"encoding/json/jsontext"
	"slices"
	"strings"
)

// This file has what /v1/responses and /v1/messages share. Each is translated into a ChatRequest, and so gets
// the prompt that the same conversation gets on the chat route. Messages keep their order, and each
// depends only on what was sent before it, so a longer conversation begins as the shorter one did.

// borrowedFields lists the chat fields that the other conversation routes take too, under the same names.
func (in *chatInput) borrowedFields(more ...string) fields {
	return in.fields().only(append(more,
		"model", "stream", "temperature", "top_p", "top_k", "min_p", "seed", "min_tokens", "ignore_eos",
		"frequency_penalty", "presence_penalty", "repetition_penalty", "logit_bias", "chat_template_kwargs",
		"session_id", "rid", "priority", "cache_salt", "extra_key", "bypass_cache",
		"return_cache_miss", "return_cached_tokens_details", "return_spec_tokens_details")...)
}

// finishTranslated completes a request whose conversation another route has filled in.
func (in *chatInput) finishTranslated(d *decoder) error {
	in.request.SeparateReasoning = true
	in.request.StreamReasoning = true
	in.openAI.sampling.N = 1 // The server's default may be more, and these routes have no list of choices.
	return in.finish(d)
}

// turns collects the messages that a list of items or blocks amounts to.
type turns struct {
	messages []Message
	marks    []CacheMark
	// pieces counts the parts and calls of all messages.
	pieces int
}

func (t *turns) start(role string) *Message {
	t.messages = append(t.messages, Message{Role: role})
	return &t.messages[len(t.messages)-1]
}

// markEnd puts a cache mark after what has been added so far.
func (t *turns) markEnd() {
	if last := len(t.messages) - 1; last >= 0 {
		t.marks = append(t.marks, CacheMark{Message: last, Parts: len(t.messages[last].Content)})
		t.marks = t.marks[max(len(t.marks)-maxCacheMarks, 0):]
	}
}

// count adds parts or calls to the total, and checks the limits on a whole conversation.
func (t *turns) count(d *decoder, pieces int) error {
	t.pieces += pieces
	if len(t.messages) > maxMessages || t.pieces > maxAllContentParts {
		return d.invalid("is past the limit of %d messages, with %d parts and calls in all", maxMessages, maxAllContentParts)
	}
	return nil
}

// billingHeader begins a line that Claude Code puts first in its system prompt. It changes with every request,
// so nothing after it would ever hit the cache.
const billingHeader = "x-anthropic-billing-header:"

// withoutBillingHeader returns a part of a system prompt without that line, and false if the line was all of it.
func withoutBillingHeader(text string) (string, bool) {
	if !strings.HasPrefix(text, billingHeader) {
		return text, true
	}
	_, rest, _ := strings.Cut(text, "\n")
	rest = strings.TrimLeft(rest, "\r\n")
	return rest, rest != ""
}

// systemContent applies withoutBillingHeader to each part.
func systemContent(parts []string) []string {
	kept := parts[:0]
	for _, part := range parts {
		if text, remains := withoutBillingHeader(part); remains {
			kept = append(kept, text)
		}
	}
	return kept
}

// functionTool writes a tool in the chat route's form, which is the one that templates know.
func functionTool(d *decoder, t Tool, description string) (Tool, error) {
	text := appendQuoted([]byte(`{"type":"function","function":{"name":`), t.Name)
	if description != "" {
		text = appendQuoted(append(text, `,"description":`...), description)
	}
	if t.Parameters != "" {
		text = slices.Concat(text, []byte(`,"parameters":`), []byte(t.Parameters))
	}
	if t.Strict {
		text = append(text, `,"strict":true`...)
	}
	t.JSON = string(append(text, "}}"...))
	if len(t.JSON) > maxDocumentBytes {
		return t, d.invalid("may be at most %d bytes long", maxDocumentBytes)
	}
	return t, nil
}

func appendQuoted(b []byte, text string) []byte {
	b, _ = jsontext.AppendQuote(b, text) // It only objects to invalid UTF-8, which it replaces.
	return b
}

const hostedTools = "Radish runs no tools itself, and knows only those that the request describes"
