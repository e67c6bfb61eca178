package ngram

import (
	"slices"
	"strings"
	"testing"

	"radish/internal/wire"
)

// guess gives a text to the index letter by letter, as a reply is, and returns the last guess.
func guess(x *Index, t *Text, text string) (string, int) {
	var ids, guessed []int32
	var matched int
	for _, letter := range text {
		ids = append(ids, letter)
		x.BeginStep()
		guessed, matched = x.Guess(nil, t, ids, 4)
	}
	return string(guessed), matched
}

func TestATextDraftsFromItself(t *testing.T) {
	for _, c := range []struct {
		name, text, want string
		matched          int
	}{
		{"nothing repeats", "abcdef", "", 0},
		{"the latest of equal matches", "a1234a5678a", "5678", 1},
		{"the longer match", "wxyz1234 yz5678 wxyz", "1234", 4},
		{"a repetition", "-abab", "abab", 2},
		{"a copy goes on after a replacement", "abcdefg 1234 5678|abcdefG ", "1234", 1},
		{"a copy goes on after an insertion", "abcdef-1234-5678|abcdefXY-", "1234", 1},
	} {
		x := New(100, 1)
		text := x.Open(wire.Namespace{}, true)
		if got, matched := guess(x, &text, c.text); got != c.want || matched != c.matched {
			t.Errorf("%s: got %q after a match of %d, want %q after %d", c.name, got, matched, c.want, c.matched)
		}
	}
}

func remember(x *Index, namespace wire.Namespace, isPrivate bool, text string) {
	opened := x.Open(namespace, isPrivate)
	x.Remember(&opened, []int32(text))
}

func guessIn(x *Index, namespace wire.Namespace, isPrivate bool, text string) string {
	opened := x.Open(namespace, isPrivate)
	got, _ := guess(x, &opened, text)
	return got
}

func TestOnlyItsNamespaceReadsAnEarlierText(t *testing.T) {
	ours := wire.Namespace{Tenant: "a", Salt: "b"}
	// In a table of one entry every run collides with every other.
	for _, entries := range []int{1 << 16, 1} {
		x := New(100, 1)
		x.table = make([]uint32, entries)
		remember(x, ours, false, "pin:7")
		remember(x, ours, true, "key:9")
		for _, other := range []wire.Namespace{{}, {Tenant: "ab"}, {Tenant: "a", ExtraKey: "b"}} {
			opened := x.Open(other, false)
			if rest, _ := x.findInEarlier(&opened, []int32("pin:")); rest != nil {
				t.Errorf("%+v read %q", other, string(rest))
			}
		}
		opened := x.Open(ours, false)
		if rest, _ := x.findInEarlier(&opened, []int32("pin:")); string(rest) != "7" {
			t.Errorf("its own namespace read %q", string(rest))
		}
		if got := guessIn(x, ours, true, "pin:") + guessIn(x, ours, false, "key:"); got != "" {
			t.Errorf("%q passed from or to a private text", got)
		}
	}
}

func TestTheOldestTextsAreForgotten(t *testing.T) {
	var space wire.Namespace
	x := New(2*(overheadTokens+6), 1)
	x.end = 1<<32 - 9 // The table's positions wrap round.
	for _, text := range []string{"abcdef", "ghijkl", "mnopqr"} {
		remember(x, space, false, text)
	}
	read := func() []string {
		return []string{guessIn(x, space, false, "ab"), guessIn(x, space, false, "gh"), guessIn(x, space, false, "mn")}
	}
	if got := read(); !slices.Equal(got, []string{"", "ijkl", "opqr"}) {
		t.Errorf("got %q", got)
	}
	remember(x, space, false, strings.Repeat("-", 1000)+"stuvwx")
	if got := guessIn(x, space, false, "st"); got != "uvwx" || x.heldTokens > x.capacity || len(x.earlier) != 1 {
		t.Errorf("after a long text the guess is %q, and %d texts take %d tokens", got, len(x.earlier), x.heldTokens)
	}
	x.Clear()
	if got := guessIn(x, space, false, "st"); got != "" {
		t.Errorf("after Clear the guess is %q", got)
	}
}

func TestALongPromptIsIndexedOverSeveralSteps(t *testing.T) {
	x := New(DefaultCapacity, 1)
	ids := make([]int32, 3*stepTokens)
	for i := range ids {
		ids[i] = int32(i)
	}
	const source = 2*stepTokens + 500
	ids = append(ids, ids[source:source+8]...)
	text := x.Open(wire.Namespace{}, false)
	for _, want := range [][]int32{nil, nil, {source + 8, source + 9}} {
		x.BeginStep()
		if got, _ := x.Guess(nil, &text, ids, 2); !slices.Equal(got, want) {
			t.Errorf("with %d tokens indexed the guess is %v, want %v", text.indexed, got, want)
		}
	}
}
