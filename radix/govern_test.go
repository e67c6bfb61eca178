package radix

import (
	"strings"
	"testing"
	"time"
)

// governor is LRU on the device, with a say in the lower tiers.
type governor struct {
	Policy
	host Policy
	// declines is the type of request whose nodes it does not store.
	declines string
}

func (g governor) HostPolicy() Policy { return g.host }

func (g governor) ShouldStore(_ Tier, n *Node, _ time.Duration) bool {
	return g.declines == "" || n.Labels().Type != g.declines
}

type idleMover struct{ restores int }

func (m *idleMover) Offload(_, _ []int32) {}
func (m *idleMover) Restore(_, _ []int32) { m.restores++ }

// cachedAfter serves words on 2 device pages and 4 host pages, and returns what is left of each probe.
// A word's type is its first letter.
func cachedAfter(t *testing.T, policy Policy, words, probes string) (left string, badVictims int64) {
	t.Helper()
	mover := new(idleMover)
	tree := &policyTree{Tree: New(Config{Pages: 2, HostPages: 4, Mover: mover, NewPolicy: func() Policy { return policy }})}
	for word := range strings.FieldsSeq(words) {
		tree.serve(Prompt{IDs: letters(word), Labels: &Labels{Type: word[:1]}}, nil, len(word))
		tree.Restored(mover.restores)
		if err := tree.Check(nil); err != nil {
			t.Fatal(err)
		}
	}
	var found []string
	for probe := range strings.FieldsSeq(probes) {
		var cursor Cursor
		tree.Seek(&cursor, Namespace{}, letters(probe))
		if cursor.Matched() > 0 {
			found = append(found, probe[:cursor.Matched()])
		}
	}
	return strings.Join(found, " "), tree.Counters().BadVictims
}

// namesNothing is a policy with no victim.
type namesNothing struct{}

func (namesNothing) Observe(Event)                     {}
func (namesNothing) Victim(time.Duration) (*Node, int) { return nil, 0 }

func TestAPolicyGovernsTheHostTier(t *testing.T) {
	const four = "aa bb cc dd"
	for _, c := range []struct {
		name, served, want string
		policy             Policy
		badVictims         int64
	}{
		{"no say", four, "bb cc dd", NewLRU(), 0},
		{"a nil host policy", four, "bb cc dd", governor{Policy: NewLRU()}, 0},
		{"the newest goes first", four, "aa cc dd", governor{Policy: NewLRU(), host: newMRU()}, 0},
		{"hits follow a node between tiers", "aa bb aa cc dd", "aa cc dd", governor{Policy: NewLRU(), host: newLFU()}, 0},
		{"one type is declined", four, "aa cc dd", governor{Policy: NewLRU(), declines: "b"}, 0},
		{"a wrong victim costs the oldest", four, "bb cc dd", governor{Policy: NewLRU(), host: namesNothing{}}, 1},
	} {
		left, badVictims := cachedAfter(t, c.policy, c.served, four)
		equal(t, c.name, left, c.want)
		equal(t, c.name+": bad victims", badVictims, c.badVictims)
	}
}

// declinesHeads stores only what lies beyond a prefix's first token.
type declinesHeads struct{ Policy }

func (declinesHeads) ShouldStore(_ Tier, n *Node, _ time.Duration) bool { return n.Depth() > 1 }

func TestANodeFollowsItsContinuationToTheHost(t *testing.T) {
	left, _ := cachedAfter(t, declinesHeads{NewLRU()}, "ab x y z", "ab x y z")
	equal(t, "cached", left, "ab y z")
}

func TestNodesHaveTheLabelsOfTheirLastRequest(t *testing.T) {
	tree := newPolicyTree(t, "lru", "", 16)
	first, second := Labels{Conversation: 7, Turn: 1, Type: "text"}, Labels{Conversation: 7, Turn: 2, Type: "search"}
	tree.serve(Prompt{IDs: letters("abc"), Labels: &first}, nil, 8)
	tree.serve(Prompt{IDs: letters("abd"), Labels: &second}, nil, 8)
	tree.serve(Prompt{IDs: letters("x")}, nil, 8)
	for word, want := range map[string]Labels{"abc": first, "abd": second, "ab": second, "x": {}} {
		var cursor Cursor
		tree.Seek(&cursor, Namespace{}, letters(word))
		equal(t, word, cursor.Node().Labels(), want)
	}
}
