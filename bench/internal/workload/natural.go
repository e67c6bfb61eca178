package workload

import (
	_ "embed" // The prompts are part of the binary.
	"errors"
	"fmt"
	"strings"

	"radish/bench/internal/client"
)

// The natural workloads have prompts such as people send, so that a drafter does as it would in use.
// A language model wrote them. A line of %% ends each.
var (
	//go:embed natural/questions.txt
	naturalQuestions string
	//go:embed natural/edits.txt
	naturalEdits string
)

// IsNatural reports whether the prompts are the built-in ones.
func (o Options) IsNatural() bool { return naturalPrompts(o.Dataset) != nil }

// IsMadeUp reports whether the prompts are random tokens.
func (o Options) IsMadeUp() bool { return o.Dataset == Mooncake || !o.needsFile() && !o.IsNatural() }

func naturalPrompts(dataset string) []string {
	text := map[string]string{
		Natural: naturalQuestions + naturalEdits, NaturalQuestions: naturalQuestions, NaturalEdits: naturalEdits,
	}[dataset]
	if text == "" {
		return nil
	}
	const end = "\n%%\n"
	return strings.Split(strings.TrimSuffix(text, end), end)
}

// natural samples the built-in prompts without repeats. A reply ends where the model ends it, since
// what follows the end of a reply is seldom natural.
func (b *builder) natural() ([]Conversation, error) {
	prompts := naturalPrompts(b.Dataset)
	var conversations []Conversation
	for _, i := range b.rng.Perm(len(prompts)) {
		prompt, tokens, err := b.chatPrompt([]client.Message{{Role: "user", Content: prompts[i]}})
		if err != nil {
			return nil, fmt.Errorf("applying the chat template: %w", err)
		}
		if b.fits(tokens + b.NaturalOutput) {
			turn := Turn{Prompt: prompt, OutputTokens: b.NaturalOutput, Natural: true, InputTokens: tokens}
			conversations = append(conversations, Conversation{Turns: []Turn{turn}})
		}
		if len(conversations) == b.Prompts {
			return conversations, nil
		}
	}
	if len(conversations) == 0 {
		return nil, errors.New("no natural prompt fits the server's context with its reply: lower --natural-output-len")
	}
	b.notice("the workload has only %d prompts that fit the context; none is sent twice", len(conversations))
	return conversations, nil
}
