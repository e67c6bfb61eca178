package prepare

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"

	"radish/api"
	"radish/internal/grammar"
	"radish/internal/wire"
	"radish/server/internal/reply"
)

// Limits on the work of a whole request. A short body can ask for much, since the shared parameters
// apply to each choice of each prompt. What the request holds is counted in memory.go.
const (
	// maxExpandedBytes bounds the prompts, grammars, biases and stops of all choices together.
	maxExpandedBytes = 128 << 20
	// stopRegexBytes is about the most that matching stop patterns takes for one choice.
	stopRegexBytes = 128 << 10
	// maxPromptScores bounds the logprobs of prompt tokens and their alternatives.
	maxPromptScores = 1 << 23
	// maxOutputScores does so for the output, as if every choice ran to its maximum.
	maxOutputScores = 1 << 25
)

// greedyBelow is the temperature under which sampling is greedy.
const greedyBelow = 1e-6

// builder collects the Batch of one HTTP request.
type builder struct {
	*Preparer
	Batch
	// ctx ends when the client leaves.
	ctx        context.Context
	generation *api.Generation
	Caller
	// labels are the same for all requests of the batch.
	labels *wire.Labels
	// ranksChoices asks for output logprobs even if the client did not, to find the best choices.
	ranksChoices bool

	// These are the totals so far, for the limits on a whole request.
	expandedBytes int
	promptScores  int
	outputScores  int

	// callsKind is the kind of grammar that the constraint has, if it forces calls.
	callsKind string
	// grammarBytes has the compiled size of each constraint that has been checked.
	grammarBytes map[grammar.Spec]int
	// biases is the map from which the latest request's were made.
	biases map[int32]float64
	held   holdings
}

// newBuilder charges the account for the decoded request, in place of its body. otherBytes is what the
// request holds outside its items.
func (p *Preparer) newBuilder(ctx context.Context, generation *api.Generation, caller Caller, otherBytes int) (*builder, error) {
	b := &builder{Preparer: p, ctx: ctx, generation: generation, Caller: caller, labels: caller.joinLabels(generation.Labels)}
	b.Warnings = slices.Clip(generation.Warnings)
	b.held.lanesLeft = p.lanes
	return b, cmp.Or(ctx.Err(), b.Account.Resize(itemsBytes(generation.Items)+otherBytes))
}

// finish returns a batch that does not keep the builder, and leaves the account with what the batch holds.
func (b *builder) finish() (*Batch, error) {
	batch := b.Batch
	return &batch, b.settle(&batch)
}

// warn adds a warning, unless another prompt of the batch has caused the same one.
func (b *builder) warn(format string, args ...any) {
	warning := fmt.Sprintf(format, args...)
	if !slices.Contains(b.Warnings, warning) {
		b.Warnings = append(b.Warnings, warning)
	}
}

// add appends a prompt and its choices to the batch.
func (b *builder) add(prompt *Prompt) (err error) {
	item := prompt.Item
	s := &item.Sampling
	if err := b.checkTotalSize(prompt); err != nil {
		return err
	}
	if err := b.checkTotalScores(prompt); err != nil {
		return err
	}
	prompt.First = len(b.Requests)
	prompt.Seed = rand.Uint64()
	if s.Seed != nil {
		prompt.Seed = *s.Seed
	}

	request := wire.Request{
		Prompt:      prompt.IDs,
		MaxTokens:   prompt.MaxTokens,
		MinTokens:   min(s.MinTokens, prompt.MaxTokens),
		SaveAt:      prompt.saveAt,
		Namespace:   wire.Namespace{Tenant: b.Tenant, Salt: item.CacheSalt, ExtraKey: item.ExtraKey},
		BypassCache: b.generation.BypassCache,
		Priority:    b.generation.Priority,
		Labels:      b.labels,
	}
	if request.Sampling, err = b.sampling(s, prompt.Seed); err != nil {
		return err
	}
	if request.Logprobs, err = b.logprobs(prompt); err != nil {
		return err
	}
	if request.Grammar, err = b.grammar(prompt); err != nil {
		return err
	}
	// A finished grammar allows nothing but the end of the sequence, so that cannot be ignored.
	request.IgnoreEOS = s.IgnoreEOS && request.Grammar == nil
	if err := b.setStops(prompt); err != nil {
		return err
	}
	request.StopTokens = prompt.StopTokens
	if from := request.Logprobs.PromptFrom; from > 0 {
		prompt.ScoredTokens = len(prompt.IDs) - from
	}
	if err := b.charge(prompt, &request); err != nil {
		return err
	}

	for choice := range prompt.Choices {
		request.Sampling.Choice = choice
		request.Uncounted = choice > 0
		b.Requests = append(b.Requests, request)
		// The first choice's prompt scores serve all, so the others can read the prompt's KV and need not compute it.
		request.Logprobs.PromptFrom = 0
	}
	b.Prompts = append(b.Prompts, prompt)

	// What has been turned into ids and biases is not needed again.
	item.Prompt.Text = ""
	item.Prompt.IDs = nil
	s.LogitBias = nil
	s.Constraint.Source = ""
	if b.Yield != nil && len(b.Prompts) < len(b.generation.Items) {
		return b.Yield()
	}
	return b.ctx.Err()
}

// previous returns the latest request, or an empty one.
func (b *builder) previous() *wire.Request {
	if len(b.Requests) == 0 {
		return &wire.Request{}
	}
	return &b.Requests[len(b.Requests)-1]
}

// checkTotalSize counts a prompt's choices against maxExpandedBytes.
func (b *builder) checkTotalSize(prompt *Prompt) error {
	s := &prompt.Item.Sampling
	ids := len(prompt.IDs) + len(s.StopTokenIDs) + len(prompt.Item.Logprobs.TokenIDs)
	size := 4*ids + 8*len(s.LogitBias) + len(s.Constraint.Source) + len(prompt.Echo)
	for _, stop := range s.Stop {
		size += 8 * len(stop)
	}
	if len(s.StopRegex) > 0 {
		size += stopRegexBytes
	}
	b.expandedBytes += size * prompt.Choices
	if b.expandedBytes > maxExpandedBytes {
		return api.Invalid("n", "times the prompts and their parameters may come to at most %d bytes: send smaller batches", maxExpandedBytes)
	}
	return nil
}

// checkTotalScores counts a prompt's choices against maxPromptScores and maxOutputScores.
func (b *builder) checkTotalScores(prompt *Prompt) error {
	item := prompt.Item
	asked := &item.Logprobs
	perPosition := prompt.Choices * (1 + asked.Top + len(asked.TokenIDs))
	if asked.Prompt {
		b.promptScores += perPosition * max(len(prompt.IDs)-asked.PromptStart, 0)
	}
	if asked.Output {
		b.outputScores += perPosition * prompt.MaxTokens
	}
	switch {
	case b.promptScores > maxPromptScores:
		return api.Invalid(item.Prompt.Field, "may have at most %d logprobs in one request, alternatives included", maxPromptScores)
	case b.outputScores > maxOutputScores:
		return api.Invalid(cmp.Or(item.Sampling.MaxTokensField, "max_tokens"),
			"must be lower: one request may ask for at most %d output logprobs, alternatives included", maxOutputScores)
	}
	return nil
}

func (b *builder) sampling(s *api.Sampling, seed uint64) (wire.Sampling, error) {
	out := wire.Sampling{
		Seed: seed, FrequencyPenalty: float32(s.FrequencyPenalty), PresencePenalty: float32(s.PresencePenalty),
	}
	if s.RepetitionPenalty != 1 {
		out.RepetitionPenalty = float32(s.RepetitionPenalty)
	}
	// A top_p of 0 keeps only the best token.
	if s.Temperature >= greedyBelow && float32(s.TopP) > 0 {
		out.Temperature = float32(s.Temperature)
		out.MinP = float32(s.MinP)
		if s.TopP < 1 {
			out.TopP = float32(s.TopP)
		}
		if s.TopK > 0 && s.TopK < b.vocab {
			out.TopK = int32(s.TopK)
		}
	}
	previousBiases := b.biases
	b.biases = s.LogitBias
	if len(s.LogitBias) == 0 {
		return out, nil
	}
	if sameMap(s.LogitBias, previousBiases) {
		out.Bias = b.previous().Sampling.Bias
		return out, nil
	}
	out.Bias = make([]wire.Bias, 0, len(s.LogitBias))
	for token, value := range s.LogitBias {
		out.Bias = append(out.Bias, wire.Bias{Token: token, Value: float32(value)})
	}
	slices.SortFunc(out.Bias, func(x, y wire.Bias) int { return cmp.Compare(x.Token, y.Token) })
	highestToken := out.Bias[len(out.Bias)-1].Token
	return out, CheckIDs("logit_bias", []int32{highestToken}, b.vocab)
}

func (b *builder) logprobs(prompt *Prompt) (wire.Logprobs, error) {
	asked := &prompt.Item.Logprobs
	length := len(prompt.IDs)
	out := wire.Logprobs{Output: asked.Output || b.ranksChoices, Top: int32(min(asked.Top, b.vocab)), Probes: asked.TokenIDs}
	if asked.PromptStart > length {
		return out, api.Invalid("logprob_start_len", "is %d, but the prompt has only %d tokens", asked.PromptStart, length)
	}
	// The first position asked for is listed without a logprob.
	if asked.Prompt && asked.PromptStart+1 < length {
		out.PromptFrom = asked.PromptStart + 1
	}
	return out, CheckIDs("token_ids_logprob", asked.TokenIDs, b.vocab)
}

// setStops fills in a prompt's StopTokens and Stops.
func (b *builder) setStops(prompt *Prompt) (err error) {
	s := &prompt.Item.Sampling
	if err := CheckIDs("stop_token_ids", s.StopTokenIDs, b.vocab); err != nil {
		return err
	}
	hasTextStops := len(s.Stop) > 0 || len(s.StopRegex) > 0
	// A constraint outranks the request's stops, so that output which ends with "stop" always satisfies it.
	if s.Constraint.Source != "" {
		prompt.StopTokens = b.EOS
		if hasTextStops || len(s.StopTokenIDs) > 0 || s.IgnoreEOS {
			b.warn("stop, stop_regex, stop_token_ids and ignore_eos are ignored: the output is constrained, and ends when it is complete")
		}
		return nil
	}
	// As in SGLang, ignore_eos covers the request's own stop tokens too.
	if !s.IgnoreEOS {
		prompt.StopTokens = sortedSet(b.EOS, s.StopTokenIDs)
		if previous := b.previous().StopTokens; slices.Equal(prompt.StopTokens, previous) {
			prompt.StopTokens = previous
		}
	}
	if !hasTextStops {
		return nil
	}

	// The prompts of a batch mostly have the same stops, which are then compiled once.
	if len(b.Prompts) > 0 {
		previous := b.Prompts[len(b.Prompts)-1]
		theirs := &previous.Item.Sampling
		if previous.Stops != nil && slices.Equal(theirs.Stop, s.Stop) && slices.Equal(theirs.StopRegex, s.StopRegex) {
			prompt.Stops = previous.Stops
			return nil
		}
	}
	if prompt.Stops, err = reply.NewStops(s.Stop, s.StopRegex); err != nil {
		// Only a pattern can be at fault, and the message names its field.
		return &api.Error{Status: http.StatusBadRequest, Param: "stop_regex", Message: err.Error()}
	}
	return nil
}

// addAll encodes and adds each of the request's items in turn, and finishes the batch.
func (b *builder) addAll(encode func(*api.Item) (*Prompt, error)) (*Batch, error) {
	for i := range b.generation.Items {
		prompt, err := encode(&b.generation.Items[i])
		if err != nil {
			return nil, err
		}
		if err := b.add(prompt); err != nil {
			return nil, err
		}
	}
	return b.finish()
}
