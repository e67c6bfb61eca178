package render

import (
	"radish/api"
	"radish/internal/wire"
	"radish/server/internal/detok"
	"radish/server/internal/reply"
	"radish/tokenizer"
)

// Envelope is what surrounds the choices on the OpenAI routes.
type Envelope struct {
	Out       *Sink
	Request   *api.OpenAI
	Tokenizer *tokenizer.Tokenizer
	ID        string
	Model     string
	Created   int64
	// IncludeUsage ends a stream with a chunk of totals.
	IncludeUsage bool
}

// head returns the start of a reply or of each chunk, up to the first choice.
func (e *Envelope) head(wholeObject, chunkObject string) []byte {
	var b []byte
	object := wholeObject
	if e.Request.Stream {
		b = append(b, eventStart...)
		object = chunkObject
	}
	b = appendString(b, `{"id":`, e.ID)
	b = appendString(b, `,"object":`, object)
	b = appendInt(b, `,"created":`, e.Created)
	b = appendString(b, `,"model":`, e.Model)
	return append(b, `,"choices":[`...)
}

// closeWhole ends an unstreamed reply after its last choice.
func (e *Envelope) closeWhole(b []byte, prompts []*detok.Prompt) []byte {
	b = append(b, ']')
	b = totalUsage(prompts).appendTo(b)
	// SGLang has weight_versions inside metadata, but OpenAI's clients allow only strings there.
	b = append(b, `,"metadata":{"weight_version":"default"}`...)
	b = appendWeightVersions(b, len(prompts[0].Choices[0].IDs))
	b = e.appendExtension(b, prompts)
	return append(b, '}')
}

// closeChunk ends a chunk after its choice.
func (e *Envelope) closeChunk(b []byte, c *detok.Choice) []byte {
	b = e.closeChunkChoices(b, c)
	return e.Out.spill(append(b, "}"+eventEnd...))
}

// closeLastChunk ends the last chunk that has a choice, which carries sglext. SGLang gives that a chunk of
// its own, but its benchmark client fails on a chunk without choices.
func (e *Envelope) closeLastChunk(b []byte, c *detok.Choice, prompts []*detok.Prompt) []byte {
	b = e.closeChunkChoices(b, c)
	b = e.appendExtension(b, prompts)
	return append(b, "}"+eventEnd...)
}

// closeChunkChoices ends a chunk's list of choices, and writes its usage.
func (e *Envelope) closeChunkChoices(b []byte, c *detok.Choice) []byte {
	b = append(b, ']')
	if !e.Request.ContinuousUsage {
		return append(b, `,"usage":null`...)
	}
	soFar := usage{
		prompt:     len(c.Prompt.IDs),
		cached:     c.Prompt.Cache.CachedTokens,
		completion: len(c.IDs),
		reasoning:  c.ReasoningTokens(),
	}
	return soFar.appendTo(b)
}

func (e *Envelope) appendUsageChunk(b, head []byte, prompts []*detok.Prompt) []byte {
	if !e.IncludeUsage {
		return b
	}
	b = append(b, head...)
	b = append(b, ']')
	b = totalUsage(prompts).appendTo(b)
	return append(b, "}"+eventEnd...)
}

// appendExtension writes sglext, SGLang's object for its own additions, if the request asked for any of it.
func (e *Envelope) appendExtension(b []byte, prompts []*detok.Prompt) []byte {
	if !e.Request.ReturnCachedTokensDetails && !e.Request.ReturnCacheMiss && !e.Request.ReturnSpecTokensDetails {
		return b
	}
	b = appendCacheMiss(b, `,"sglext":{"cache_miss":`, prompts[0].Cache)
	if e.Request.Batch {
		b = append(b, `,"cache_misses":[`...)
		b = e.Out.appendItems(b, len(prompts), func(b []byte, i int) []byte { return appendCacheMiss(comma(b), "", prompts[i].Cache) })
		b = append(b, ']')
	}
	if e.Request.ReturnSpecTokensDetails {
		b = e.appendSpeculationDetails(b, prompts)
	}
	if e.Request.ReturnCachedTokensDetails {
		var total wire.Admission
		for _, prompt := range prompts {
			total.CachedTokens += prompt.Cache.CachedTokens
			total.HostTokens += prompt.Cache.HostTokens
			total.DiskTokens += prompt.Cache.DiskTokens
			total.HasDisk = total.HasDisk || prompt.Cache.HasDisk
		}
		b = appendCacheDetails(b, `,"cached_tokens_details":`, total)
	}
	return append(b, '}')
}

// usage holds counts of tokens.
type usage struct{ prompt, cached, completion, reasoning int }

// totalUsage counts each prompt once, however many choices it has.
func totalUsage(prompts []*detok.Prompt) (u usage) {
	for _, prompt := range prompts {
		u.prompt += len(prompt.IDs)
		u.cached += prompt.Cache.CachedTokens
		for _, c := range prompt.Choices {
			u.completion += len(c.IDs)
			u.reasoning += c.ReasoningTokens()
		}
	}
	return u
}

// appendTo gives the reasoning tokens both where SGLang has them and where OpenAI does.
func (u usage) appendTo(b []byte) []byte {
	b = appendInt(b, `,"usage":{"prompt_tokens":`, u.prompt)
	b = appendInt(b, `,"completion_tokens":`, u.completion)
	b = appendInt(b, `,"total_tokens":`, u.prompt+u.completion)
	b = appendInt(b, `,"reasoning_tokens":`, u.reasoning)
	b = appendInt(b, `,"prompt_tokens_details":{"cached_tokens":`, u.cached)
	b = appendInt(b, `},"completion_tokens_details":{"reasoning_tokens":`, u.reasoning)
	return append(b, "}}"...)
}

const (
	noLogprobs = `,"logprobs":null`
	// unfinished ends the object of a choice that is not done.
	unfinished = `,"finish_reason":null,"matched_stop":null}`
)

// appendFinish ends the object of a choice that is done.
func appendFinish(b []byte, reason reply.FinishReason, c *detok.Choice) []byte {
	b = appendString(b, `,"finish_reason":`, string(reason))
	b = appendMatched(b, `,"matched_stop":`, c)
	return append(b, '}')
}
