package render

import (
	"slices"

	"radish/server/internal/detok"
)

// appendSpeculation writes a choice's figures of speculative decoding as members of an open object.
func appendSpeculation(b []byte, c *detok.Choice) []byte {
	s := &c.Speculation
	length := 0.0
	if s.Verifications > 0 {
		length = float64(len(c.IDs)) / float64(s.Verifications)
	}
	b = appendInt(b, `"spec_verify_ct":`, s.Verifications)
	b = appendFloat(b, `,"spec_accept_length":`, length, 64)
	b = appendInt(b, `,"spec_num_proposed_drafts":`, s.Drafts)
	b = appendInt(b, `,"spec_num_correct_drafts":`, s.KeptDrafts)
	b = appendFloat(b, `,"spec_accept_rate":`, float64(s.KeptDrafts)/float64(max(s.Drafts, 1)), 64)
	b = append(b, `,"spec_correct_drafts_histogram":[`...)
	for _, count := range s.ByKeptDrafts {
		b = appendInt(comma(b), "", count)
	}
	return append(b, ']')
}

// appendSpeculationDetails writes sglext's member: one choice's figures, or a list with those of each.
// It writes nothing if no choice had a verification.
func (e *Envelope) appendSpeculationDetails(b []byte, prompts []*detok.Prompt) []byte {
	choices := allChoices(prompts)
	if !slices.ContainsFunc(choices, func(c *detok.Choice) bool { return c.Speculation.Verifications > 0 }) {
		return b
	}
	b = append(b, `,"spec_tokens_details":`...)
	return appendOneOrAll(e.Out, b, len(choices), len(choices) > 1, func(b []byte, i int) []byte {
		return append(appendSpeculation(append(b, '{'), choices[i]), '}')
	})
}
