package grammar

import (
	"flag"
	"math/bits"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"radish/internal/testutil/testtokenizer"
	"radish/tokenizer"
)

var (
	seed   = flag.Uint64("seed", 1, "seed of the property tests")
	rounds = flag.Int("rounds", 1, "multiplies the cases that each property test tries")
)

func newRand(t testing.TB) *rand.Rand {
	t.Logf("-seed %d", *seed)
	return rand.New(rand.NewPCG(*seed, 0))
}

// small has token b for each byte b, then tokens that cross every kind of boundary, a token with no
// bytes, a twin and padding.
var small = sync.OnceValue(func() *Compiler {
	var tokens [][]byte
	for b := range 256 {
		tokens = append(tokens, []byte{byte(b)})
	}
	for piece := range strings.SplitSeq(`",|"}|"]|":|":"|","|", "|": |{"|["|"},{"|"}]}|""|"a"|"a":|a"|ab"|b",|a":1|\"|\",|\\"|\n|\u|\u00|\ud83d|`+
		`\ude00|\ud83d\ude00|d8|dc|[]|{}|[[|]]|}}|},|],|, |: | "| {| [|0,|1,|1]|1}|10|25|00|-1|0.|.5|e1|true|false|null|null,|ue}|ab|abc|aa|mid|`+
		"a.b|.com|://|http|é|éa|日本|😀|a\xc3|\xa9\"|\xa9a|\xe6\x97|\xf0\x9f|\x98\x80|\xed\xa0|\xe0\x80|\n\n|\n  |  |,\n|\",\n|\n}|\r\n||a", "|") {
		tokens = append(tokens, []byte(piece))
	}
	return NewCompiler(tokens, len(tokens)+40)
})

func realTokenizer(tb testing.TB, name string) *tokenizer.Tokenizer {
	tok, err := tokenizer.Load(testtokenizer.Dir(tb, name))
	if err != nil {
		tb.Fatal(err)
	}
	return tok
}

func mustCompile(tb testing.TB, c *Compiler, kind, source string) *Grammar {
	tb.Helper()
	g, err := c.Compile(tb.Context(), Spec{kind, source})
	if err != nil {
		tb.Fatalf("%.500s: %v", source, err)
	}
	return g
}

func readFile(tb testing.TB, path ...string) string {
	data, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		tb.Fatal(err)
	}
	return string(data)
}

// feed gives text to a matcher of the small vocabulary, and reports whether it took all of it.
func feed(m *Matcher, text string) bool {
	for i := range len(text) {
		if !m.Accept(int32(text[i])) {
			return false
		}
	}
	return true
}

func matches(g *Grammar, text string) bool {
	m := g.NewMatcher()
	return feed(m, text) && m.Complete()
}

// allowedTokens fills a dirty mask and lists it.
func allowedTokens(m *Matcher) []int32 {
	mask := make([]uint32, m.compiler.vocabulary.words)
	for i := range mask {
		mask[i] = 0xAAAAAAAA
	}
	m.Fill(mask)
	var tokens []int32
	for i, word := range mask {
		for ; word != 0; word &= word - 1 {
			tokens = append(tokens, int32(32*i+bits.TrailingZeros32(word)))
		}
	}
	return tokens
}

// checkMask holds a mask against Accept, for every token.
func checkMask(t testing.TB, m *Matcher, tokens []int32, text []byte) {
	t.Helper()
	before, closers := m.state, m.closers
	var inCalls callState
	if m.calls != nil {
		inCalls = m.calls.state
	}
	for token := range int32(32 * m.compiler.vocabulary.words) {
		filled := len(tokens) > 0 && tokens[0] == token
		if filled {
			tokens = tokens[1:]
		}
		if m.Accept(token) != filled {
			t.Fatalf("after %q, token %d: Fill says %t and Accept does not", text, token, filled)
		}
		m.state, m.closers = before, closers
		if m.calls != nil {
			m.calls.state = inCalls
		}
	}
}

// sampler writes at random within the masks.
type sampler struct {
	*rand.Rand
	// One mask in checkEvery is held against Accept.
	checkEvery, maxTokens int
}

// strayAndReturn accepts a few tokens, as drafts that are then rejected. The text's validity shows whether they left a trace.
func (s sampler) strayAndReturn(m *Matcher, tokens []int32) {
	defer m.Restore(m.Save())
	for drafts := 0; drafts < 2 && len(tokens) > 0; drafts++ {
		m.Accept(tokens[s.IntN(len(tokens))])
		tokens = allowedTokens(m)
	}
}

// sample fails at a dead end, and reports false if the text did not end in time.
func (s sampler) sample(t testing.TB, g *Grammar) (string, bool) {
	t.Helper()
	m, spelling := g.NewMatcher(), g.compiler.vocabulary.tokens
	var text []byte
	// Left to chance, few texts would ever end. haste is how often to prefer punctuation.
	haste := s.Float64() * 0.5
	for step := range s.maxTokens {
		tokens := allowedTokens(m)
		if s.IntN(s.checkEvery) == 0 {
			checkMask(t, m, tokens, text)
		}
		if m.Complete() && (len(tokens) == 0 || s.IntN(4) == 0) {
			if !utf8.Valid(text) {
				t.Fatalf("%q is not UTF-8", text)
			}
			return string(text), true
		} else if len(tokens) == 0 {
			t.Fatalf("dead end after %q", text)
		}
		token := tokens[s.IntN(len(tokens))]
		wanted := ""
		if chance := s.Float64(); chance < haste+float64(step)/float64(s.maxTokens) {
			wanted = `"}]`
		} else if chance < 0.8 {
			wanted = `"}],:{[@.abz019`
		}
		var preferred []int32
		for _, candidate := range tokens {
			if b := spelling[candidate]; len(b) <= 3 && strings.IndexByte(wanted, b[len(b)-1]) >= 0 {
				preferred = append(preferred, candidate)
			}
		}
		if len(preferred) > 0 {
			token = preferred[s.IntN(len(preferred))]
		}
		if s.IntN(s.checkEvery) == 0 {
			s.strayAndReturn(m, tokens)
		}
		if text = append(text, spelling[token]...); !m.Accept(token) {
			t.Fatalf("Accept refused the end of %q, which Fill allowed", text)
		}
	}
	return string(text), false
}

// backtracker is the validator's engine for patterns that Go's regexp does not read.
type backtracker struct{ *regexp2.Regexp }

func (b backtracker) MatchString(s string) bool {
	ok, err := b.Regexp.MatchString(s)
	return ok && err == nil
}

// Neither engine knows the emoji properties, so they get a rough superset.
var emojiProperty = strings.NewReplacer(`\p{Extended_Pictographic}|\p{Emoji_Component}`, "[#*0-9©-\U000E007F]",
	`\p{Extended_Pictographic}`, "©-\U0001FFFF", `\p{Emoji_Component}`, "#*0-9\u200d-\U000E007F", `\p{Regional_Indicator}`, "")

func referenceRegexp(source string) (jsonschema.Regexp, error) {
	source = emojiProperty.Replace(source)
	if re, err := regexp.Compile(source); err == nil {
		return re, nil
	}
	re, err := regexp2.Compile(source, regexp2.RE2)
	return backtracker{re}, err
}

// newValidator returns an independent judge of documents, which asserts formats and fetches nothing.
func newValidator(source string) (func(document string) error, error) {
	parsed, err := jsonschema.UnmarshalJSON(strings.NewReader(source))
	if err != nil {
		return nil, err
	}
	const address = "test:///schema"
	c := jsonschema.NewCompiler()
	c.AssertFormat()
	c.UseLoader(jsonschema.SchemeURLLoader{})
	c.UseRegexpEngine(referenceRegexp)
	if err := c.AddResource(address, parsed); err != nil {
		return nil, err
	}
	compiled, err := c.Compile(address)
	return func(document string) error {
		value, err := jsonschema.UnmarshalJSON(strings.NewReader(document))
		if err != nil {
			return err
		}
		return compiled.Validate(value)
	}, err
}

// checkSamples validates n samples of a schema, and returns how many were finished.
func (s sampler) checkSamples(t testing.TB, g *Grammar, source string, n int) (finished int) {
	t.Helper()
	validate, err := newValidator(source)
	if err != nil {
		t.Fatalf("%s: %v", source, err)
	}
	for range n {
		if text, ok := s.sample(t, g); ok {
			if finished++; validate(text) != nil {
				t.Fatalf("under %s\n%s\nis invalid: %v", source, text, validate(text))
			}
		}
	}
	return finished
}
