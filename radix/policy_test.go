package radix

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"math/bits"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// policyTree is a tree under a named policy, with a clock that the test moves.
type policyTree struct {
	*Tree
	now time.Duration
	// evicted lists what left, as words.
	evicted []string
}

func newPolicyTree(t *testing.T, name, config string, pages int) *policyTree {
	t.Helper()
	policy, err := NewPolicy(name, []byte(config))
	if err != nil {
		t.Fatal(err)
	}
	p := new(policyTree)
	p.Tree = New(Config{
		Pages: pages, PageSize: 1, NewPolicy: func() Policy { return policy }, Clock: func() time.Duration { return p.now },
		Listeners: []Listener{listenerFunc(func(e Event) {
			if e.Kind == Evict {
				ids := e.Node.AppendIDs(nil)
				p.evicted = append(p.evicted, string(ids[len(ids)-e.Tokens:]))
			}
		})},
	})
	t.Cleanup(func() { equal(t, "bad victims", p.Counters().BadVictims, 0) })
	return p
}

// serve prefills a prompt in chunks, adds an output, and returns the match.
func (p *policyTree) serve(prompt Prompt, output []int32, chunk int) int {
	var cursor Cursor
	p.Seek(&cursor, Namespace{}, prompt.IDs)
	r := p.Acquire(&cursor, prompt)
	for done := cursor.Matched(); done < len(prompt.IDs); {
		done = min(done+chunk, len(prompt.IDs))
		p.Grow(r, done)
		p.Share(r, prompt.IDs[:done])
	}
	ids := slices.Concat(prompt.IDs, output)
	p.Grow(r, len(ids))
	p.Release(r, ids)
	return cursor.Matched()
}

// say serves words a second apart. A word is a prompt, then "+" and an output, then a "!" for each step of priority.
func (p *policyTree) say(words string) {
	for word := range strings.FieldsSeq(words) {
		prompt, output, _ := strings.Cut(strings.TrimRight(word, "!"), "+")
		p.now += time.Second
		p.serve(Prompt{IDs: letters(prompt), Priority: strings.Count(word, "!")}, letters(output), len(prompt))
	}
}

// sequence returns ids that no other seed's begin like.
func sequence(seed, length int) []int32 { return slices.Repeat([]int32{int32(seed)}, length) }

func TestEachPolicyEmptiesACacheInItsOrder(t *testing.T) {
	// Created in the order a b c d, last used in the order b a d c, with 2, 0, 1 and 0 hits.
	const mixed = "a b c a a d c"
	for _, c := range []struct{ policy, config, served, want string }{
		{"lru", "", mixed, "b a d c"},
		{"mru", "", mixed, "c d a b"},
		{"fifo", "", mixed, "a b c d"},
		{"filo", "", mixed, "d c b a"},
		{"lfu", "", mixed, "b d c a"},
		{"slru", "", mixed, "b d a c"},
		{"slru", `{"protected_threshold": 3}`, mixed, "b d c a"},
		{"slru", `{"protected_threshold": 0}`, mixed, "b a d c"},
		{"arc", "", mixed, "b d a c"},
		{"s3fifo", "", mixed, "b d a c"},
		{"s3fifo", "", "a b c b a", "c a b"},
		// The head of a split keeps the hits, and the time of creation.
		{"lfu", "", "abc abc abc x x ad", "d x bc a"},
		{"fifo", "", "abc x ad", "bc x d a"},
		{"priority", "", "a!! b c! d", "b d c a"},
		{"priority", "", "a! a b", "b a"},
		{"priority", "", "ab+x cd+y", "x y ab cd"},
		{"priority", "", "ab+x cd+y abx", "y cd x ab"},
		// Each conversation has two tokens to spare, and loses them only once.
		{"tlru", `{"threshold": 3, "next_prompt_estimate": 1}`, "abcde x mnop", "de x op abc mn"},
		{"tlru", `{"threshold": 2}`, "mnop ab abcd+e", "op e d mn c ab"},
		{"hazard", "", mixed, "b a d c"},
	} {
		tree := newPolicyTree(t, c.policy, c.config, 32)
		tree.say(c.served)
		tree.MakeRoom(32)
		equal(t, c.policy+c.config+" after "+c.served, strings.Join(tree.evicted, " "), c.want)
	}
}

// configs holds what the policies that need a config get.
var configs = map[string]string{"tlru": `{"threshold": 8}`}

func TestEveryPolicyTrimsATailWhenLessThanALeafIsNeeded(t *testing.T) {
	for _, name := range Policies() {
		tree := newPolicyTree(t, name, configs[name], 20)
		tree.say("abcdefghijklmnopqrst xyz")
		equal(t, name, strings.Join(tree.evicted, " "), "rst")
	}
}

func TestAFrequentPromptOutlastsOneOffsOnlyWherePoliciesCountHits(t *testing.T) {
	const length = 200
	for name, want := range map[string]int{"lru": 0, "lfu": length, "slru": length, "s3fifo": length, "arc": length} {
		for _, chunk := range []int{16, length} {
			tree := newPolicyTree(t, name, "", 4*length)
			frequent := Prompt{IDs: sequence(0, length)}
			for range 5 {
				tree.serve(frequent, nil, chunk)
			}
			tree.serve(Prompt{IDs: frequent.IDs, Repeat: true}, nil, chunk)
			// This splits a node, whatever the chunks.
			const shared = 70
			tree.serve(Prompt{IDs: append(sequence(0, shared), 1)}, nil, chunk)
			var cursor Cursor
			tree.Seek(&cursor, Namespace{}, frequent.IDs)
			for n := cursor.Node(); n.Parent() != nil; n = n.Parent() {
				equal(t, name+": hits", n.Hits(), map[bool]int{true: 5, false: 4}[n.Depth() <= shared])
			}
			for seed := 1; seed <= 10; seed++ {
				tree.serve(Prompt{IDs: sequence(seed, length)}, nil, chunk)
			}
			equal(t, name+": match", tree.serve(frequent, nil, chunk), want)
		}
	}
}

func TestS3FIFOKeepsWhatReturnsSoonAfterItsEviction(t *testing.T) {
	const length, room = 128, 10
	for between, want := range map[int]int{room + 2: length, 3 * room: 0} {
		tree, seed := newPolicyTree(t, "s3fifo", "", room*length), 0
		visitAfter := func(oneOffs int) int {
			for range oneOffs {
				seed++
				serveWhole(tree.Tree, sequence(seed, length))
			}
			return serveWhole(tree.Tree, sequence(0, length))
		}
		visitAfter(0)
		equal(t, "match of the second visit", visitAfter(between), 0)
		equal(t, "match of the third visit", visitAfter(5*room), want)
		if ghosts := len(tree.policy.(*s3fifo).ghosts); ghosts > (room+1)*length/s3GhostTokens {
			t.Errorf("%d ghosts", ghosts)
		}
	}
}

func visits(t *testing.T, policy Policy) int64 {
	switch p := policy.(type) {
	case *ranked:
		return p.others.visits
	case *tlru:
		return p.leaves.visits
	case *s3fifo:
		return p.small.leaves.visits + p.main.leaves.visits
	case *arc:
		return p.recent.leaves.visits + p.frequent.leaves.visits
	case *hazard:
		return p.byValue.visits + p.byExpiry.visits
	}
	t.Fatalf("the queues of %T are unknown", policy)
	return 0
}

func TestNoPolicyVisitsEveryLeafToEvictOne(t *testing.T) {
	const prompts, leaves, length = 50_000, 20_000, hazardBlockTokens
	// A heap's operation compares two places on each level, and a request takes a few operations.
	operation := int64(2 * bits.Len(leaves))
	for _, name := range Policies() {
		tree := newPolicyTree(t, name, configs[name], leaves*length)
		var total, worst int64
		for i := range prompts {
			if tree.now += time.Millisecond; i == prompts-1000 {
				tree.now += time.Hour // Whatever a policy knew of its leaves is now out of date.
			}
			serveWhole(tree.Tree, sequence(i, length))
			after := visits(t, tree.policy)
			total, worst = after, max(worst, after-total)
		}
		equal(t, name+": evicted pages", tree.Counters().EvictedPages, (prompts-leaves)*length)
		if total > 30*operation*prompts || worst > leaves/4 {
			t.Errorf("%s visited %d leaves a request, and at worst %d, of %d", name, total/prompts, worst, leaves)
		}
	}
}

func TestBadNamesAndConfigsAreExplained(t *testing.T) {
	for _, c := range []struct{ policy, config, want string }{
		{"LRU", "", `unknown eviction policy "LRU": choose one of arc, fifo, filo, hazard, lfu, lru, mru, priority, s3fifo, slru, tlru`},
		{"lru", `{"size": 1}`, `policy lru: it has no parameters, but its config sets "size"`},
		{"hazard", `[]`, "must be a JSON object"},
		{"slru", `{"protected_threshold": 2} x`, "must be a JSON object"},
		{"slru", `{"threshold": 2}`, `no parameter "threshold", only protected_threshold`},
		{"slru", `{"protected_threshold": 1.5}`, "protected_threshold must be a whole number, not 1.5"},
		{"slru", `{"protected_threshold": null}`, "protected_threshold must be a whole number, not null"},
		{"slru", `{"protected_threshold": -1}`, "cannot be negative"},
		{"s3fifo", `{"small_ratio": "0.2"}`, `small_ratio must be a number, not "0.2"`},
		{"s3fifo", `{"small_ratio": 1}`, "between 0 and 1"},
		{"tlru", "", "next_prompt_estimate < threshold"},
		{"tlru", `{"threshold": 5, "next_prompt_estimate": 5}`, "they are 5 and 5"},
	} {
		if _, err := NewPolicy(c.policy, []byte(c.config)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s %s: got %v, want %q", c.policy, c.config, err, c.want)
		}
	}
}

func TestRegisterRefusesWhatCouldNotBeChosen(t *testing.T) {
	for name, factory := range map[string]Factory{"lru": newSLRU, "": newSLRU, "a,b": newSLRU, "nothing": nil} {
		func() {
			defer func() {
				if recover() == nil {
					t.Errorf("%q was registered", name)
				}
			}()
			Register(name, factory)
		}()
	}
}

func TestBuiltInPoliciesUseOnlyWhatAnyPolicyCan(t *testing.T) {
	fileSet := token.NewFileSet()
	paths, _ := filepath.Glob("*.go")
	var files []*ast.File
	for _, path := range slices.DeleteFunc(paths, func(path string) bool { return strings.HasSuffix(path, "_test.go") }) {
		file, err := parser.ParseFile(fileSet, path, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		files = append(files, file)
	}
	// Imports stay unresolved, which does not hide the package's own names.
	info := &types.Info{Uses: map[*ast.Ident]types.Object{}}
	_, _ = (&types.Config{Error: func(error) {}}).Check("radix", fileSet, files, info)
	inPolicy := func(at token.Pos) bool {
		path := fileSet.Position(at).Filename
		return strings.HasPrefix(path, "policy_") || path == "rank.go"
	}
	public := 0
	for use, object := range info.Uses {
		switch {
		case !inPolicy(use.Pos()) || object.Pkg() == nil || inPolicy(object.Pos()):
		case object.Exported():
			public++
		default:
			t.Errorf("%s uses %s", fileSet.Position(use.Pos()), object.Name())
		}
	}
	if public < 100 {
		t.Errorf("only %d uses of the interface were found", public)
	}
}
