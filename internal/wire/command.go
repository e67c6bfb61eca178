// Package wire defines the messages between the front process and the scheduler process.
//
// Commands flow one way and updates the other, each in order. Every submitted request gets exactly
// one Finish, sent after the scheduler has released all that the request held. Both processes are
// the same binary, so the encoding has no version.
package wire

import "time"

// Command is one message to the scheduler. Its parts take effect in the order of the fields.
type Command struct {
	// Vocabulary precedes the first request with a grammar that a scheduler process receives.
	Vocabulary *Vocabulary
	Submit     []Request
	// Abort names requests to finish early. Ids that are not live are ignored.
	Abort []uint64
	Flush *Flush
	// Inspect, if not zero, asks for an Inspection with this id.
	Inspect uint64
	Disk    *DiskCommand
}

// Vocabulary gives grammars the bytes of each token. Tokens that are not text have none.
type Vocabulary struct{ Tokens [][]byte }

// Flush asks for an empty cache. It succeeds as soon as no request is live, and fails after Timeout.
type Flush struct {
	ID      uint64
	Timeout time.Duration
}

// Request is one choice of one prompt. The scheduler takes ownership of its slices.
type Request struct {
	// ID is unique among live requests.
	ID uint64
	// Call, unless 0, is the same for the requests that one client sent together. They follow each other
	// in a command, and the choices of one prompt have the same slice for it.
	Call   uint64
	Prompt []int32
	// Output holds the tokens generated before a restart, to resume from.
	Output []int32
	// Uncounted keeps the request's prompt out of the cache counters. It is set for choices after the
	// first, and when resuming a request whose admission was already reported.
	Uncounted bool

	// MaxTokens bounds the output, Output included; 0 only prefills. The prompt plus MaxTokens is at
	// most Info.ContextTokens.
	MaxTokens int
	// MinTokens bans StopTokens until the output is this long.
	MinTokens int
	// StopTokens end the request. They include the end-of-sequence ids unless those are ignored.
	StopTokens []int32
	// IgnoreEOS tells admission that the request will really run to MaxTokens.
	IgnoreEOS bool

	Sampling Sampling
	Grammar  *Grammar
	Logprobs Logprobs

	// SaveAt lists, in ascending order, the lengths of prefixes that later prompts are likely to share,
	// such as the system prompt's. A model that forgets saves what it needs to resume there.
	SaveAt []int32

	Namespace Namespace
	// BypassCache keeps the request from reading or writing the cache. The choices of one prompt still share its KV.
	BypassCache bool
	Priority    int
	// Labels is nil if the client gave none.
	Labels *Labels
}

// Labels are the request's conversation, turn and type, as radix.Labels describes them.
type Labels struct {
	Conversation uint64
	Turn         int
	Type         string
}

// Sampling holds a request's sampling parameters. The zero value is greedy with no penalties.
type Sampling struct {
	Temperature float32
	// TopK, TopP, MinP and RepetitionPenalty are each off at 0.
	TopK       int32
	TopP, MinP float32
	// Seed is always set: the front end draws one if the client gave none.
	Seed   uint64
	Choice int
	// Penalties count output tokens only.
	FrequencyPenalty, PresencePenalty, RepetitionPenalty float32
	// Bias names each token at most once.
	Bias []Bias
}

// Bias is added to one token's logit.
type Bias struct {
	Token int32
	Value float32
}

// GrammarWindowBytes bounds the compiled grammars that the scheduler holds for one call. It starts on
// another only while they take less, and the rest of the call waits.
const GrammarWindowBytes = 16 << 20

// Grammar constrains a request's output.
type Grammar struct {
	// Kind and Source are those of a grammar.Spec.
	Kind, Source string
	// Bytes is the memory that it takes once compiled.
	Bytes int
	// After, if not empty, leaves the output free until it has produced these tokens in a row, as at
	// the end of reasoning.
	After []int32
	// OrAfter ends that free part too, and is itself the start of the grammar's text.
	OrAfter []int32
	// Lead, if not empty, must come between After and the grammar's text, unless an escape does. The free
	// part is then not optional: if there are Openers, the output must begin with one.
	Lead []int32
	// Openers, if there are any, make the free part optional: only output that begins with one has it.
	Openers [][]int32
	// Escapes may stand where the grammar's text would begin, as the tag of a tool call does. The rest of
	// the output is then free. After an escape within the first free part, the output may end there.
	// No opener or escape is empty.
	Escapes [][]int32
	// EndTokens may be sampled once the text is complete, and then end the request.
	EndTokens []int32
}

// Logprobs says which scores a request wants.
type Logprobs struct {
	// Output scores each sampled token.
	Output bool
	// PromptFrom, if at least 1, scores the prompt's tokens from this position on. That takes the
	// logits of the position before it, so the cache hit is at most PromptFrom-1.
	PromptFrom int
	// Top and Probes are as in step.Seq.
	Top    int32
	Probes []int32
}

// Namespace separates caches. Requests share KV only if all three fields are equal.
type Namespace struct {
	// Tenant stands for the API key when keys are isolated. It is never the key itself.
	Tenant   string
	Salt     string
	ExtraKey string
}
