package client

import (
	"context"

	"github.com/tidwall/gjson"
)

// Speculates reports whether the server says that it drafts tokens.
func (c *Client) Speculates() bool {
	algorithm, _ := c.Server.Info["speculative_algorithm"].(string)
	return algorithm != ""
}

// AcceptLength is the server's own mean of the tokens that a step gave a request.
func (c *Client) AcceptLength(ctx context.Context) *float64 {
	if v := c.internalState(ctx).Get("avg_spec_accept_length"); v.Type == gjson.Number {
		return &v.Num
	}
	return nil
}

// addDraftCounts fills in the counts of a Radish that drafts.
func (c *Client) addDraftCounts(ctx context.Context, s *Snapshot) {
	if c.Server.Kind == Radish && c.Speculates() {
		state := c.internalState(ctx)
		s.Verifications = int(state.Get("spec_verify_ct").Int())
		s.KeptDrafts = int(state.Get("spec_num_correct_drafts").Int())
	}
}

func (c *Client) internalState(ctx context.Context) gjson.Result {
	body, _, _ := c.get(ctx, "/server_info", c.inference.header()) // A failure leaves the figures unknown.
	return gjson.GetBytes(body, "internal_states.0")
}
