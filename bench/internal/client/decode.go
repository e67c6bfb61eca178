package client

import (
	"cmp"
	"fmt"
	"time"

	"github.com/tidwall/gjson"
)

// decoder folds one reply's events into its result.
type decoder struct {
	result *Result
	route  string

	text []byte
	// tokens counts those that Chunks holds.
	tokens int
	// cumulative is set once /generate is seen to repeat the whole reply in each event, and
	// incremental once it is seen not to.
	cumulative, incremental bool
	// finished means a finish reason, and done the [DONE] event.
	finished, done bool
}

func (d *decoder) event(data []byte, after time.Duration) error {
	if d.skim(data, after) {
		return nil
	}
	if !gjson.ValidBytes(data) {
		return fmt.Errorf("the server sent malformed JSON: %s", oneLine(string(data)))
	}
	var e event
	gjson.ParseBytes(data).ForEach(e.set)
	switch {
	case e.failed:
		return fmt.Errorf("the server sent an error: %s", errorMessage(data))
	case d.route == GenerateRoute:
		return d.generateEvent(&e, after)
	}
	return d.openAIEvent(&e, after)
}

// event holds the top-level fields of either dialect.
type event struct {
	text, outputIDs, meta, choices, usage, sglext gjson.Result
	failed                                        bool
}

func (e *event) set(key, value gjson.Result) bool {
	switch key.Str {
	case "text":
		e.text = value
	case "output_ids":
		e.outputIDs = value
	case "meta_info":
		e.meta = value
	case "choices":
		e.choices = value
	case "usage":
		e.usage = value
	case "sglext":
		e.sglext = value
	case "error":
		e.failed = e.failed || value.Type != gjson.Null
	case "object":
		e.failed = e.failed || value.Str == "error"
	}
	return true
}

// advance notes a running count of tokens.
func (d *decoder) advance(total int, after time.Duration) {
	if total > d.tokens {
		d.result.Chunks = append(d.result.Chunks, Chunk{After: after, Tokens: int32(total - d.tokens)})
		d.result.counted, d.tokens = true, total
	}
}

func (d *decoder) generateEvent(e *event, after time.Duration) error {
	r := d.result
	var finish gjson.Result
	e.meta.ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "finish_reason":
			finish = value
		case "prompt_tokens":
			r.PromptTokens = integer(value)
		case "completion_tokens":
			r.OutputTokens = integer(value)
		case "cached_tokens":
			r.CachedTokens = integer(value)
		case "cached_tokens_details":
			r.readTiers(value)
		case "num_retractions":
			r.Retractions = integer(value)
		}
		return true
	})
	if finish.Get("type").Str == "abort" {
		return fmt.Errorf("the server aborted the request: %s", oneLine(finish.Get("message").Str))
	}
	d.finished = d.finished || finish.Type != gjson.Null
	if r.OutputTokens == nil {
		return fmt.Errorf("a %s reply has no meta_info.completion_tokens: is --backend right for this server?", GenerateRoute)
	}

	var ids []int32
	e.outputIDs.ForEach(func(_, id gjson.Result) bool {
		ids = append(ids, int32(id.Int()))
		return true
	})
	total := *r.OutputTokens
	if d.tokens > 0 && !d.cumulative && !d.incremental {
		d.incremental = e.outputIDs.Exists() && len(ids) < total
		d.cumulative = !d.incremental
	}
	if !d.incremental {
		d.text, r.OutputIDs = d.text[:0], nil
	}
	d.text, r.OutputIDs = append(d.text, e.text.Str...), append(r.OutputIDs, ids...)
	d.advance(total, after)
	return nil
}

// readTiers takes cached_tokens_details.
func (r *Result) readTiers(tiers gjson.Result) {
	r.HostTokens = integer(tiers.Get("host"))
	r.StorageTokens = integer(tiers.Get("storage"))
	r.StorageBackend = tiers.Get("storage_backend").Str
}

func (d *decoder) openAIEvent(e *event, after time.Duration) error {
	r := d.result
	var running *int
	e.usage.ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "prompt_tokens":
			r.PromptTokens = integer(value)
		case "completion_tokens":
			running = integer(value)
			r.OutputTokens = running
		case "prompt_tokens_details":
			r.CachedTokens = cmp.Or(integer(value.Get("cached_tokens")), r.CachedTokens)
		}
		return true
	})
	if tiers := e.sglext.Get("cached_tokens_details"); tiers.IsObject() {
		r.readTiers(tiers)
		r.CachedTokens = new(int(tiers.Get("device").Int() + tiers.Get("host").Int() + tiers.Get("storage").Int()))
	}

	choice := e.choices.Get("0")
	if !choice.Exists() {
		return nil
	}
	size, finish := d.choice(choice)
	if finish == "abort" || finish == "error" {
		return fmt.Errorf("the reply ended with the finish reason %q", finish)
	}
	d.finished = d.finished || finish != ""
	// A count that first comes with the last chunk is a total, which Spread deals with.
	if running != nil && (r.counted || len(r.Chunks) == 0) && (*running > 0 || size == 0) {
		d.advance(*running, after)
	} else if size > 0 {
		r.Chunks = append(r.Chunks, Chunk{After: after, Tokens: 1, bytes: int32(size)})
		d.tokens++
	}
	return nil
}

// choice keeps a choice's text and returns the size of all that was generated, reasoning and tool
// calls included. A chunk that only names the role has size 0.
func (d *decoder) choice(choice gjson.Result) (size int, finish string) {
	var visit func(key, value gjson.Result) bool
	visit = func(key, value gjson.Result) bool {
		switch key.Str {
		case "delta", "message":
			value.ForEach(visit)
		case "text", "content":
			d.text = append(d.text, value.Str...)
			size += len(value.Str)
		case "reasoning_content", "reasoning":
			size += len(value.Str)
		case "tool_calls":
			for _, call := range value.Array() {
				size += len(call.Get("function.name").Str) + len(call.Get("function.arguments").Str)
			}
		case "finish_reason":
			finish = value.Str
		}
		return true
	}
	choice.ForEach(visit)
	return size, finish
}
