package detok

import "radish/server/internal/link"

// Speculation counts a choice's steps after its first token, on a server that drafts.
type Speculation struct {
	Verifications, Drafts, KeptDrafts int
	// ByKeptDrafts counts the verifications that kept 0 drafts, 1, and so on up to the most that any did.
	ByKeptDrafts []int
}

// countVerifications counts the steps whose tokens the choice has taken. What came after a stop string is left out.
func (c *Choice) countVerifications(verifications []link.Verification) {
	for _, verification := range verifications {
		s := &c.Speculation
		uncounted := len(c.IDs) - 1 - s.Verifications - s.KeptDrafts
		if uncounted <= 0 {
			return
		}
		kept := min(int(verification.KeptDrafts), uncounted-1)
		s.Verifications++
		s.Drafts += int(verification.Drafts)
		s.KeptDrafts += kept
		for len(s.ByKeptDrafts) <= kept {
			s.ByKeptDrafts = append(s.ByKeptDrafts, 0)
		}
		s.ByKeptDrafts[kept]++
	}
}
