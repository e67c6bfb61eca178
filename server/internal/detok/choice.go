package detok

import (
	"slices"
	"time"
	"unicode/utf8"

	"radish/internal/step"
	"radish/internal/wire"
	"radish/server/internal/link"
	"radish/server/internal/reply"
	"radish/tokenizer"
)

// End says why a choice's output ended.
type End struct {
	// Reason is stop, length or abort. It is empty until the output has ended.
	Reason reply.FinishReason
	// StopText is the stop string that ended it. If a stop has none, the choice's last token caused it.
	StopText string
}

// Choice is all that one choice has produced so far. An EventReader gives its text and calls.
type Choice struct {
	// Index is the choice's place in the whole request.
	Index  int
	Prompt *Prompt

	// IDs includes a stop token.
	IDs []int32
	// Scores has an entry for each id, if logprobs were asked for.
	Scores []step.Score
	// TextOffsets has an entry for each id, if the prompt has Offsets.
	TextOffsets []int

	// Embedding is the hidden state that an embedding model gives in place of all that.
	Embedding []float32

	End End
	// Done says that the scheduler has released the choice. Only then may its End be reported.
	Done        bool
	Retractions int
	Speculation Speculation
	QueueTime   time.Duration
	// Each time is zero until the news of it has reached the front end.
	Admitted   time.Time
	FirstToken time.Time
	Finished   time.Time

	// A token's text passes through these in order. The last two may be nil.
	decoder *tokenizer.Decoder
	stops   *reply.StopScanner
	parser  *reply.Parser

	parts     []*part
	madeCalls bool

	// piece is scratch space for one token's text.
	piece []byte
	// characters counts those decoded so far, if the prompt has Offsets.
	characters int
	// sentTokens is the number of ids when ShouldSend last said yes, and sentEnd says that the choice was done then.
	sentTokens int
	sentEnd    bool
}

// ReasoningTokens counts the tokens of the reasoning and its tags.
func (c *Choice) ReasoningTokens() int {
	if c.parser == nil {
		return 0
	}
	return c.parser.ReasoningTokens()
}

// Apply takes in the scheduler's news. It reports whether a stop string has just ended the output,
// which the scheduler cannot know: the caller must then abort the choice.
func (c *Choice) Apply(event *link.Event) (stopped bool) {
	if admission := event.Admission; admission != nil {
		c.Admitted = time.Now()
		c.QueueTime = admission.QueueTime
		if c.Index == c.Prompt.First {
			c.Prompt.Cache = *admission
		}
	}
	c.Retractions += event.Retractions
	if prompt := c.Prompt; len(event.PromptScores) > 0 {
		prompt.Scores = slices.Grow(prompt.Scores, prompt.ScoredTokens-len(prompt.Scores))
		prompt.Scores = append(prompt.Scores, event.PromptScores...)
	}
	if len(c.IDs) == 0 && len(event.Tokens) > 0 {
		c.FirstToken = time.Now()
	}
	for i := 0; i < len(event.Tokens) && c.End.Reason == ""; i++ {
		if i < len(event.Scores) {
			c.Scores = append(c.Scores, event.Scores[i])
		}
		c.addToken(event.Tokens[i])
		stopped = c.End.StopText != ""
	}
	c.countVerifications(event.Verifications)
	if event.Finish == nil {
		return stopped
	}

	c.Embedding = event.Embedding
	c.Done = true
	c.Finished = time.Now()
	switch {
	case c.End.Reason != "": // A stop token or a stop string has ended it already.
	case event.Finish.Reason == wire.FinishLength:
		c.end(reply.FinishLength)
	default:
		c.end(reply.FinishAbort)
	}
	return stopped
}

// ShouldSend reports whether a stream should send the choice's progress now, and assumes that it then does.
// The first token and the end are always sent; other tokens wait for the stream's interval. A choice that
// is ahead of its prompt's scores waits for them, since its first event lists them.
func (c *Choice) ShouldSend() bool {
	if c.sentEnd || !c.Prompt.IsScored() {
		return false
	}
	waiting := len(c.IDs) - c.sentTokens
	needed := c.Prompt.Item.Sampling.StreamInterval
	if c.sentTokens == 0 {
		needed = 1
	}
	if !c.Done && waiting < max(needed, 1) {
		return false
	}
	c.sentTokens = len(c.IDs)
	c.sentEnd = c.Done
	return true
}

func (c *Choice) addToken(id int32) {
	c.IDs = append(c.IDs, id)
	_, isStopToken := slices.BinarySearch(c.Prompt.StopTokens, id)
	c.piece = c.piece[:0]
	if !isStopToken || c.Prompt.Item.Sampling.NoStopTrim {
		c.piece = c.decoder.Append(c.piece, id)
		c.scanForStops(c.piece)
	}
	if offsets := c.Prompt.Offsets; offsets != nil {
		c.TextOffsets = append(c.TextOffsets, offsets.Output+c.characters)
		c.characters += utf8.RuneCount(c.piece)
	}
	if c.parser != nil {
		c.parser.CountToken()
	}
	if isStopToken || c.End.StopText != "" {
		c.end(reply.FinishStop)
	}
}

// scanForStops passes on the text that is sure to precede any stop string.
func (c *Choice) scanForStops(piece []byte) {
	// Within the minimum length nothing may stop the output.
	mayStop := c.stops != nil && len(c.IDs) > c.Prompt.Item.Sampling.MinTokens
	if !mayStop {
		c.parse(string(piece))
		return
	}
	text, stopped := c.stops.Push(string(piece))
	if stopped {
		c.End.StopText = c.stops.Matched()
	}
	c.parse(text)
}

// parse records the events that a piece of text gives.
func (c *Choice) parse(text string) {
	if c.parser == nil {
		c.record(reply.Event{Kind: reply.Text, Text: text})
		return
	}
	for _, event := range c.parser.Push(text) {
		c.record(event)
	}
}

// end releases all the text that was held back in case more followed.
func (c *Choice) end(reason reply.FinishReason) {
	if c.End.StopText == "" {
		c.piece = c.decoder.Flush(c.piece[:0])
		if len(c.piece) > 0 {
			c.scanForStops(c.piece)
		}
	}
	if c.End.StopText != "" {
		reason = reply.FinishStop
	} else if c.stops != nil {
		c.parse(c.stops.Flush())
	}
	if c.parser != nil {
		for _, event := range c.parser.Finish() {
			c.record(event)
		}
	}
	c.End.Reason = reason
}
