package radix

import (
	"strings"
	"testing"
)

// The counts are those of libCacheSim 0.3.5, which tools/arc_reference.py prints for the same requests.
func TestARCEqualsLibCacheSimOnPromptsOfOneBlock(t *testing.T) {
	for capacity, want := range map[int]int{2: 1675, 10: 4529, 30: 9011, 100: 12715, 300: 14779} {
		tree := New(Config{Pages: capacity, TokensPerID: 512, NewPolicy: newARC})
		hits, state := 0, int64(1)
		for i := range int64(20_000) {
			state = state * 48271 % 2147483647
			draw := state % 400
			block := 1000 + i/4 + draw%40
			if i/1000%2 == 0 {
				block = draw * draw * draw / 160_000
			}
			hits += serveWhole(tree, []int32{int32(block)})
		}
		equal(t, "hits", hits, want)
		equal(t, "bad victims", tree.Counters().BadVictims, 0)
	}
}

func TestARCKeepsTheHeadOfAPromptThatReturnedLongerThanItsNewTail(t *testing.T) {
	block := func(letter string) string { return strings.Repeat(letter, arcGhostTokens) }
	tree := newPolicyTree(t, "arc", "", 4*arcGhostTokens)
	// z is frequent, so a leaves a ghost. It returns with a new tail b, in one node.
	tree.say(strings.Join([]string{block("z"), block("z"), block("a"), block("c"), block("d"), block("e"), block("a") + block("b")}, " "))
	tree.say(block("f") + " " + block("g") + " " + block("h"))
	equal(t, "match", tree.serve(Prompt{IDs: letters(block("a") + block("b"))}, nil, 2*arcGhostTokens), arcGhostTokens)
}
