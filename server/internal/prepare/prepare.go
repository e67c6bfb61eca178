// Package prepare turns a decoded request into the scheduler's requests. It makes every check that
// needs the model: the chat template, the vocabulary, the context length and the grammar.
//
// An HTTP request has one or more prompts, and each prompt has one or more choices: the n replies that
// are sampled from it. The scheduler gets one request for each choice.
package prepare

import (
	"context"
	"fmt"
	"slices"

	"radish/api"
	"radish/internal/chat"
	"radish/internal/ordered"
	"radish/internal/wire"
	"radish/server/internal/budget"
	"radish/server/internal/reply"
	"radish/tokenizer"
)

// Settings are the server's part in preparing a request.
type Settings struct {
	Tokenizer *tokenizer.Tokenizer
	// EOS lists the ids that end a reply.
	EOS     []int32
	Formats reply.Formats
	// TemplateKwargs holds the template variables that a request may override.
	TemplateKwargs ordered.Value
	// AutoTruncate cuts what exceeds the context, rather than refusing it.
	AutoTruncate bool
}

// Preparer prepares requests for one model. It is safe for concurrent use.
type Preparer struct {
	Settings
	vocab         int
	contextTokens int
	lanes         int
	// longestToken is the most bytes of text that one token can stand for.
	longestToken int
	// embeddingSize is 0 for a model that generates.
	embeddingSize int
	// forgets says that the model can resume a prompt only where it saved its state.
	forgets bool
	// keepsSystem has the result of keepsSystemInPlace for each of the model's templates.
	keepsSystem map[*chat.Template]bool
	// effortLevels has the result of levelsOf for each.
	effortLevels map[*chat.Template][]string
}

// New returns a preparer for a scheduler with the given limits.
func New(settings Settings, info wire.Info) *Preparer {
	p := &Preparer{
		Settings: settings, vocab: info.Vocab, contextTokens: info.ContextTokens, lanes: info.MaxRunning, longestToken: 1,
		embeddingSize: info.EmbeddingSize, forgets: info.Caches.Forgets(),
		keepsSystem: map[*chat.Template]bool{}, effortLevels: map[*chat.Template][]string{},
	}
	for _, withTools := range []bool{false, true} {
		if template, err := settings.Tokenizer.Template(withTools); err == nil {
			if _, isProbed := p.keepsSystem[template]; isProbed {
				continue
			}
			p.keepsSystem[template] = keepsSystemInPlace(template)
			p.effortLevels[template] = levelsOf(template)
		}
	}
	for id := range int32(settings.Tokenizer.Size()) {
		p.longestToken = max(p.longestToken, len(settings.Tokenizer.TokenBytes(id)))
	}
	modelLacks := func(id int32) bool { return id < 0 || int(id) >= info.Vocab }
	// Early copies of some models do not list the token that ends their calls.
	var callsEnd []int32
	if id, ok := p.tokenID(settings.Formats.CallsEndToken()); ok {
		callsEnd = []int32{id}
	}
	p.EOS = slices.DeleteFunc(sortedSet(settings.EOS, callsEnd), modelLacks)
	return p
}

// sortedSet returns the distinct ids of the lists in ascending order.
func sortedSet(lists ...[]int32) []int32 {
	ids := slices.Concat(lists...)
	slices.Sort(ids)
	return slices.Compact(ids)
}

// Batch is all that one HTTP request asks of the scheduler.
type Batch struct {
	Prompts []*Prompt
	// Requests holds the choices of each prompt in turn.
	Requests []wire.Request
	// Warnings names what the request asks for and does not get, the decoder's warnings included.
	Warnings []string
	// PrepaidBytes is how much of the output the caller's account has been charged for already.
	PrepaidBytes int
}

// Caller is the client whose request is being prepared.
type Caller struct {
	Tenant string
	// Labels are those of the request's headers.
	Labels api.Labels
	// Account is charged for each stage. It is left with what the batch holds in both processes. By then
	// the batch refers to nothing of the request but its items, which have lost their bulk.
	Account *budget.Account
	// Yield, unless nil, is called between the prompts of a batch, to let other callers' work go first.
	Yield func() error
}

// Prompt is one prompt, with what is needed to read its choices' tokens.
type Prompt struct {
	Item *api.Item
	IDs  []int32
	// The prompt's choices are Batch.Requests[First : First+Choices].
	First     int
	Choices   int
	MaxTokens int
	Seed      uint64
	// saveAt is wire.Request.SaveAt.
	saveAt []int32
	// ScoredTokens is how many scores the prompt gets. Only its first choice asks for them.
	ScoredTokens int

	// StopTokens are all the tokens that end a choice, in ascending order.
	StopTokens []int32
	// Stops is nil if there are no stop strings or patterns.
	Stops       *reply.Stops
	SkipSpecial bool
	// Parse is nil if the output holds neither reasoning nor tool calls.
	Parse *reply.Options

	// Echo is the text that precedes each choice's own.
	Echo string
	// Offsets is nil unless the reply gives the position of each token in the text.
	Offsets *Offsets
}

// Generate prepares a request to /generate.
func (p *Preparer) Generate(ctx context.Context, request *api.GenerateRequest, caller Caller) (*Batch, error) {
	if request.RequireReasoning && p.Formats.Reasoning == "" {
		return nil, api.Invalid("require_reasoning", "needs a server started with --reasoning-parser")
	}
	b, err := p.newBuilder(ctx, &request.Generation, caller, 0)
	if err != nil {
		return nil, err
	}
	return b.addAll(func(item *api.Item) (*Prompt, error) {
		prompt, err := b.encode(item)
		if err == nil && request.RequireReasoning {
			prompt.Parse = &reply.Options{Formats: p.Formats, Start: reply.CertainReasoning, InlineReasoning: true}
		}
		return prompt, err
	})
}

// Completion prepares a request to /v1/completions.
func (p *Preparer) Completion(ctx context.Context, request *api.CompletionRequest, caller Caller) (*Batch, error) {
	b, err := p.newBuilder(ctx, &request.Generation, caller, len(request.Suffix))
	if err != nil {
		return nil, err
	}
	b.ranksChoices = request.BestOf > request.Items[0].Sampling.N
	return b.addAll(func(item *api.Item) (*Prompt, error) {
		prompt, err := b.encodeCompletion(request, item)
		if err == nil {
			prompt.Choices = request.BestOf
		}
		return prompt, err
	})
}

func (b *builder) encodeCompletion(request *api.CompletionRequest, item *api.Item) (prompt *Prompt, err error) {
	text := item.Prompt.Text
	if request.Suffix != "" {
		if item.Prompt.Text, err = b.fillInMiddle(text, request.Suffix); err != nil {
			return nil, err
		}
	}
	if prompt, err = b.encode(item); err != nil {
		return nil, err
	}
	if !request.Echo && !item.Logprobs.Output {
		return prompt, nil
	}

	// A prompt has no text if it came as ids, or if it was truncated.
	if item.Prompt.Text == "" {
		if err := b.Account.Take(b.decodingBytes(prompt.IDs)); err != nil {
			return nil, err
		}
		text = b.Tokenizer.Decode(prompt.IDs, prompt.SkipSpecial)
	}
	if request.Echo {
		prompt.Echo = text
	}
	if item.Logprobs.Output {
		prompt.Offsets = b.offsets(prompt, text)
	}
	return prompt, nil
}

// fillInMiddle writes the prompt that asks a code model for the text between two others.
func (p *Preparer) fillInMiddle(prefix, suffix string) (string, error) {
	for _, spelling := range []string{"<|fim_%s|>", "<fim_%s>"} {
		marker := func(part string) string { return fmt.Sprintf(spelling, part) }
		if _, ok := p.Tokenizer.TokenID(marker("middle")); ok {
			return marker("prefix") + prefix + marker("suffix") + suffix + marker("middle"), nil
		}
	}
	return "", api.Invalid("suffix", "is not supported by this model, which has no fill-in-the-middle tokens")
}
