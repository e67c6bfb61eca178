package grammar

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"

	"radish/internal/testutil/testtokenizer"
)

func TestOutputForPydanticAndZodSchemasValidates(t *testing.T) {
	paths, _ := filepath.Glob("testdata/schemas/*.json")
	if len(paths) == 0 {
		t.Fatal("no schemas")
	}
	s := sampler{newRand(t), 30, 6000}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			source := readFile(t, path)
			if s.checkSamples(t, mustCompile(t, small(), JSONSchema, source), source, 8**rounds) == 0 {
				t.Error("no sample was finished")
			}
		})
	}
}

func TestRealVocabularies(t *testing.T) {
	for _, name := range []string{testtokenizer.Qwen3, testtokenizer.Llama2} {
		t.Run(name, func(t *testing.T) {
			tok := realTokenizer(t, name)
			c := NewCompiler(tok.Vocabulary(), tok.Size()+100)
			s := sampler{newRand(t), 25, 1000}
			source := readFile(t, "testdata/schemas/pydantic-customer.json")
			g := mustCompile(t, c, JSONSchema, source)
			if s.checkSamples(t, g, source, 2**rounds) == 0 {
				t.Error("no sample was finished")
			}
			for _, broad := range []Spec{
				{JSONSchema, `{"type":"string","pattern":"^[^<>e]+$","maxLength":30}`},
				{JSONSchema, `{"type":"string","pattern":"^\\S+ [a-z]{3,9}x"}`},
				{Regex, `[\p{L} ]{1,30}:`},
				{JSONSchema, `{"type":"string","pattern":"^\\p{L}[\\p{L}\\p{N}]{2,9}\\P{L}+$"}`},
				{Regex, `\w{2,5}.{0,20}\n`},
			} {
				sampler{s.Rand, 1, 4}.sample(t, mustCompile(t, c, broad.Kind, broad.Source))
			}
			m := g.NewMatcher()
			var text []byte
			for i, token := range tok.Encode(strings.TrimSpace(readFile(t, "testdata/documents/pydantic-customer.json")), false) {
				if i%10 == 0 {
					checkMask(t, m, allowedTokens(m), text)
				}
				if text = append(text, tok.TokenBytes(token)...); !m.Accept(token) {
					t.Fatalf("refused the end of %q", text)
				}
			}
			if !m.Complete() {
				t.Error("the document is not complete")
			}
		})
	}
}

// generator makes schemas and documents from so few parts that they often meet.
type generator struct {
	*rand.Rand
	// exact keeps to schemas whose valid documents are all written, in the generator's spelling.
	exact bool
	// conditions adds the keywords that are enforced by narrowing a schema.
	conditions bool
}

func (g generator) pick(choices ...string) string { return choices[g.IntN(len(choices))] }

func (g generator) several(most int, one func() string) string {
	parts := make([]string, 1+g.IntN(most))
	for i := range parts {
		parts[i] = one()
	}
	return strings.Join(parts, ",")
}

func (g generator) number() string {
	return g.pick("0", "1", "2", "3", "10", "12", "-1", "-3", "-10", "0.5", "1.5", "1.25", "-0.5", "-2.75")
}

func (g generator) value(depth int) string {
	switch n := g.IntN(6); {
	case n < 2 && depth > 0:
		var members []string
		for _, key := range []string{"a", "b", "c", "ab"} {
			if g.IntN(2) == 0 {
				members = append(members, fmt.Sprintf("%q: %s", key, g.value(depth-1)))
			}
		}
		return "{" + strings.Join(members, ", ") + "}"
	case n == 2 && depth > 0:
		return "[" + g.pick("", g.several(3, func() string { return g.value(depth - 1) })) + "]"
	case n%2 == 0:
		return g.number()
	}
	return g.pick("null", "true", "false", `""`, `"a"`, `"b"`, `"ab"`, `"abab"`, `"é\n"`, `"ba1"`)
}

func (g generator) schema(depth int) string {
	sub := func() string { return g.schema(depth - 1) }
	count := func() string { return g.pick("0", "1", "2", "3") }
	var keywords []string
	maybe := func(oneIn int, key string, value func() string) {
		if g.IntN(oneIn) == 0 {
			keywords = append(keywords, fmt.Sprintf("%q:%s", key, value()))
		}
	}
	among := func(choices ...string) func() string { return func() string { return g.pick(choices...) } }
	list := func() string { return "[" + g.several(3, sub) + "]" }
	switch kind := g.IntN(4 + 7*min(depth, 1)); kind {
	case 0:
		return g.pick("true", "false", "{}", `{"type":"null"}`, `{"type":["boolean","string"]}`, `{"type":"array","items":{"$ref":"#"}}`)
	case 1:
		maybe(1, "type", among(`"integer"`, `"number"`, `["number","null"]`))
		maybe(2, g.pick("minimum", "exclusiveMinimum"), g.number)
		maybe(2, g.pick("maximum", "exclusiveMaximum"), g.number)
		maybe(4, "multipleOf", among("2", "3", "0.5", "0.75"))
	case 2:
		maybe(1, "type", among(`"string"`))
		maybe(2, "minLength", count)
		maybe(2, "maxLength", count)
		maybe(2, "pattern", among(`"a"`, `"^a"`, `"b$"`, `"^(ab)*$"`, `"^[ab]{1,2}$"`, `"^[^a]+$"`, `"^a[ab]*$"`, `"\\d|é"`))
	case 3:
		maybe(1, "enum", func() string { return "[" + g.value(0) + "]" })
		if !g.exact {
			keywords[0] = `"enum":[` + g.value(2) + `,"c",7]`
		}
	case 4, 5:
		maybe(1, "type", among(`"array"`, `["array","string"]`))
		maybe(2, "items", sub)
		maybe(3, "prefixItems", list)
		maybe(3, "minItems", count)
		maybe(3, "maxItems", count)
		if g.conditions || !g.exact {
			maybe(3, "uniqueItems", among("true"))
		} else if len(keywords) == 1 {
			maybe(1, "uniqueItems", among(`true,"items":{"type":"string"}`, `true,"items":{"type":["integer","null"]}`, `true,"items":{"enum":[1,"a"]}`))
		}
		if g.conditions {
			maybe(4, "contains", sub)
			maybe(4, g.pick("minContains", "maxContains"), count)
			maybe(8, "unevaluatedItems", sub)
		}
	case 6, 7, 8:
		maybe(1, "type", among(`"object"`))
		oneIn := 2
		if g.exact {
			oneIn = 1
		}
		maybe(oneIn, "additionalProperties", func() string { return g.pick("false", "true", sub()) })
		maybe(oneIn, "properties", func() string { return fmt.Sprintf(`{"a":%s,"b":%s}`, sub(), sub()) })
		maybe(2, "required", among(`["a"]`, `["b"]`, `["a","b"]`, `["c"]`))
		maybe(5, "minProperties", count)
		maybe(5, "maxProperties", count)
		maybe(6, "patternProperties", func() string { return fmt.Sprintf(`{"^a":%s,"b$":%s}`, sub(), sub()) })
		maybe(6, "propertyNames", among(`{"maxLength":1}`, `{"pattern":"^[ab]+$"}`, `{"enum":["a","b","c"]}`))
		if g.conditions {
			maybe(4, "dependentRequired", among(`{"a":["b"]}`, `{"b":["a"],"c":["a"]}`, `{"a":["b","c"],"b":["a"]}`))
			maybe(4, "dependentSchemas", func() string { return fmt.Sprintf(`{%s:%s}`, g.pick(`"a"`, `"c"`), sub()) })
			maybe(4, "oneOf", among(`[{"required":["a"]},{"required":["b"]}]`, `[{"required":["a","b"]},{"required":["c"]},{"maxProperties":1}]`))
			maybe(8, "unevaluatedProperties", sub)
		}
	default:
		if g.conditions {
			maybe(1, g.pick("anyOf", "oneOf", "oneOf", "allOf"), list)
		} else {
			maybe(1, g.pick("anyOf", "allOf"), list)
		}
	}
	if g.conditions && depth > 0 {
		maybe(6, "not", sub)
		maybe(5, "if", func() string { return sub() + g.pick(`,"then":`, `,"else":`, `,"then":`+sub()+`,"else":`) + sub() })
	}
	return "{" + strings.Join(keywords, ",") + "}"
}

func TestOutputForRandomSchemasValidates(t *testing.T) {
	gen := generator{Rand: newRand(t)}
	finished := 0
	for i := range 750 * *rounds {
		gen.conditions = i%3 > 0
		source := gen.schema(3)
		if g, err := small().Compile(t.Context(), Spec{JSONSchema, source}); err == nil {
			finished += sampler{gen.Rand, 10, 150}.checkSamples(t, g, source, 6)
		}
	}
	if finished < 1500 {
		t.Errorf("only %d samples were finished", finished)
	}
}

func TestNegativeZeroIsNoWayAroundAnExcludedZero(t *testing.T) {
	for _, source := range []string{`{"type":"number","not":{"maximum":1.25}}`, `{"type":"number","not":{"const":0}}`} {
		g := mustCompile(t, small(), JSONSchema, source)
		for text, want := range map[string]bool{"-0": false, "-0.00": false, "0": false, "2": true} {
			if matches(g, text) != want {
				t.Errorf("under %s, %s is accepted: %t", source, text, !want)
			}
		}
	}
	if !matches(mustCompile(t, small(), JSONSchema, `{"type":"number","not":{"const":0}}`), "-0.01") {
		t.Error("-0.01 is taken for zero")
	}
}

func TestAcceptanceEqualsValidity(t *testing.T) {
	gen := generator{Rand: newRand(t), exact: true}
	valid := 0
	for range 500 * *rounds {
		source := gen.schema(2)
		if strings.Contains(source, "patternProperties") && strings.Contains(source, `Of"`) {
			continue // so many families of keys at once can pass maxCost
		}
		g, err := small().Compile(t.Context(), Spec{JSONSchema, source})
		if err != nil && !strings.Contains(err.Error(), "matches no value") {
			continue
		}
		validate, problem := newValidator(source)
		if problem != nil {
			t.Fatal(problem)
		}
		for range 60 {
			document := gen.value(2)
			verdict := validate(document)
			if (err == nil && matches(g, document)) != (verdict == nil) {
				t.Fatalf("under %s (error: %v)\nthe grammar and the validator differ on %s: %v", source, err, document, verdict)
			} else if verdict == nil {
				valid++
			}
		}
	}
	if valid < 2000 {
		t.Errorf("only %d documents were valid", valid)
	}
}

// Narrowing may leave valid documents out, but only a few, and it hardly ever leaves none.
func TestNarrowedSchemasKeepMostValidDocuments(t *testing.T) {
	gen := generator{Rand: newRand(t), exact: true, conditions: true}
	var valid, kept, satisfiable, emptied int
	for range 500 * *rounds {
		source := gen.schema(2)
		g, err := small().Compile(t.Context(), Spec{JSONSchema, source})
		if err != nil && !strings.Contains(err.Error(), "matches no value") {
			continue
		}
		validate, problem := newValidator(source)
		if problem != nil {
			t.Fatal(problem)
		}
		validBefore := valid
		for range 60 {
			document := gen.value(2)
			verdict, accepted := validate(document), err == nil && matches(g, document)
			if accepted && verdict != nil {
				t.Fatalf("under %s\nthe grammar accepts %s: %v", source, document, verdict)
			}
			if verdict == nil {
				valid++
			}
			if accepted {
				kept++
			}
		}
		if valid > validBefore {
			satisfiable++
			if err != nil {
				emptied++
				t.Logf("%s has valid documents: %v", source, err)
			}
		}
	}
	t.Logf("%d of %d valid documents are kept; %d of %d satisfiable schemas are left empty", kept, valid, emptied, satisfiable)
	if valid < 2000 || 100*kept < 90*valid || 100*emptied > satisfiable {
		t.Error("want 2,000 valid documents, 90% of them kept, and at most 1% of the schemas left empty")
	}
}

func (g generator) regex(depth int, lookahead bool) string {
	sub := func() string { return g.regex(depth-1, lookahead) }
	switch n := g.IntN(8); {
	case depth == 0 || n == 0:
		if lookahead {
			// The backtracking engine has its own ideas of words and of the last line.
			return g.pick("a", "b", "é", ".", "[^a]", `\d`, "^", `\z`, "")
		}
		return g.pick("a", "b", "é", "😀", ".", "[^a]", `\w`, `\d`, `\s`, `"`, `\n`, "(?i:A)", `\pL`, `[^\pL]`, `[~-é]`, "^", "$", `\b`, `\B`, "(?m:^)", "(?m:$)", "")
	case n < 4:
		return sub() + sub()
	case n == 4:
		return "(" + sub() + "|" + sub() + ")"
	case n == 5 && lookahead:
		return g.pick("(?=", "(?!") + sub() + ")" + sub()
	}
	return "(?:" + sub() + ")" + g.pick("*", "+", "?", "{2}", "{0,2}", "{2,}", "*?")
}

func TestRegexAgreesWithOtherEngines(t *testing.T) {
	gen := generator{Rand: newRand(t)}
	matched := 0
	for i := range 600 * *rounds {
		source := gen.regex(4, i%2 == 0)
		reference, err := referenceRegexp(`\A(?:` + source + `)\z`)
		if err != nil {
			t.Fatal(err)
		}
		g, err := small().Compile(t.Context(), Spec{Regex, source})
		if err != nil && !strings.Contains(err.Error(), "matches no text") {
			continue
		}
		for range 40 {
			text := ""
			for range gen.IntN(5) {
				text += gen.pick("a", "a", "b", "A", "é", "😀", "1", " ", "\n", `"`)
			}
			want := reference.MatchString(text)
			if (err == nil && matches(g, text)) != want {
				t.Fatalf("%s on %q: the other engine says %t", source, text, want)
			} else if want {
				matched++
			}
		}
		for n := 0; n < 4 && err == nil; n++ {
			if text, ok := (sampler{gen.Rand, 4, 12}).sample(t, g); ok && !reference.MatchString(text) {
				t.Fatalf("%s wrote %q", source, text)
			}
		}
	}
	if matched < 2000 {
		t.Errorf("only %d texts matched", matched)
	}
}
