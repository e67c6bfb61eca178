package run

import (
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"radish/bench/internal/mock"
	"radish/bench/internal/record"
)

func TestTheServerCountsTheLengthThatWasAsked(t *testing.T) {
	for _, flags := range []string{"", "--tokenize-prompt=false", "--apply-chat-template", "--backend sglang-oai", "--backend sglang-oai-chat"} {
		virtual(t, flags, func(t *testing.T) {
			server := timed(&mock.Server{})
			r := valid(t, server, "--random-input-len 1024 --random-output-len 2 --num-prompts 5 "+flags)
			for _, seen := range server.Seen()[1:] {
				if len(seen.Prompt) != 1024 {
					t.Errorf("the server counted %d", len(seen.Prompt))
				}
			}
			if want := (record.Spread{Min: 1024, Mean: 1024, Max: 1024}); *r.Lengths.AskedInput != want || *r.Lengths.ObservedInput != want {
				t.Errorf("asked %v, observed %v", r.Lengths.AskedInput, r.Lengths.ObservedInput)
			}
		})
	}
}

func TestRandomPromptsDifferInTheirFirstToken(t *testing.T) {
	virtual(t, "ids", func(t *testing.T) {
		server := timed(&mock.Server{})
		r := valid(t, server, "--random-input-len 8 --random-output-len 1 --num-prompts 500 --random-range-ratio 0.5 --max-concurrency 4")
		first := map[int32]bool{}
		for _, seen := range server.Seen() {
			first[seen.Prompt[0]] = true
		}
		if l := r.Lengths.ObservedInput; len(first) != 501 || l.Min != 4 || l.Max != 8 {
			t.Errorf("%d first tokens, lengths %v", len(first), l)
		}
	})
}

func TestTheRecordedCommandRepeatsTheRun(t *testing.T) {
	virtual(t, "bare", func(t *testing.T) {
		prompts := func(flags string) (*record.Record, [][]int32) {
			server := timed(&mock.Server{})
			r := valid(t, server, flags)
			var sent [][]int32
			for _, seen := range server.Seen() {
				sent = append(sent, seen.Prompt)
			}
			return r, sent
		}
		first, sent := prompts("--max-concurrency 1 --goodput ttft:500,e2e:900")
		again, resent := prompts(strings.TrimPrefix(first.Command, "radish bench"))
		if !reflect.DeepEqual(sent, resent) || again.Command != first.Command || again.OutputTokens != 16*128 {
			t.Errorf("%s was repeated as %s", first.Command, again.Command)
		}
		if _, other := prompts("--max-concurrency 1"); reflect.DeepEqual(sent, other) {
			t.Error("a run with no seed sent the same prompts")
		}
	})
}

func TestExtraFieldsJoinTheClientsOwn(t *testing.T) {
	virtual(t, "sampling_params", func(t *testing.T) {
		server := timed(&mock.Server{})
		r := valid(t, server, small+`--extra-request-body {"sampling_params":{"top_k":5},"rid":"it's"}`)
		wantText(t, []string{fmt.Sprint(server.Seen()[1].Body)}, "rid:it's sampling_params:map[ignore_eos:true max_new_tokens:9 temperature:0 top_k:5 top_p:1]")
		wantText(t, []string{r.Command}, `'{"sampling_params":{"top_k":5},"rid":"it'\''s"}'`)
	})
}

func TestLaterTurnsHitTheRealReplies(t *testing.T) {
	const flags = "--dataset-name multi-turn --num-prompts 2 --multi-turn-num-turns 3 --multi-turn-question-len 10 --multi-turn-output-len 20 "
	for name, c := range map[string]struct {
		flags    string
		template int
		server   *mock.Server
	}{
		"ids": {"", 0, &mock.Server{}}, "ids in deltas": {"", 0, &mock.Server{Incremental: true}},
		"text": {"--backend sglang-oai", 0, &mock.Server{}}, "chat": {"--backend sglang-oai-chat", 8, &mock.Server{}},
	} {
		virtual(t, name, func(t *testing.T) {
			c.server.PerPromptToken = time.Millisecond
			r := valid(t, timed(c.server), flags+c.flags)
			near(t, "turn 1's hits", r.Turns[0].CachedTokens, 0)
			near(t, "turn 1's TTFT", r.Turns[0].Median, float64(100+1010+c.template))
			near(t, "turn 2's hits", r.Turns[1].CachedTokens, float64(2*(1010+c.template+19)))
			if len(r.Turns) != 3 || *r.Turns[2].Median > 120 {
				t.Errorf("%+v", r.Turns)
			}
		})
	}
}

func TestSharedPrefixesHitOncePerGroup(t *testing.T) {
	const flags = "--dataset-name generated-shared-prefix --gsp-num-groups 3 --gsp-prompts-per-group 10 --gsp-system-prompt-len 50 --gsp-question-len 5 " +
		"--gsp-output-len 1 --max-concurrency 1 --gsp-send-routing-key --seed 1 "
	groups := func(s *mock.Server) (keys []string) {
		for _, seen := range s.Seen()[1:] {
			keys = append(keys, seen.Header.Get("X-SMG-Routing-Key"))
		}
		return keys
	}
	virtual(t, "uniform", func(t *testing.T) {
		server := timed(&mock.Server{})
		near(t, "hits", valid(t, server, flags).CachedTokens, 3*9*50)
		if slices.IsSorted(groups(server)) {
			t.Error("not shuffled")
		}
	})
	virtual(t, "zipf, ordered", func(t *testing.T) {
		server := timed(&mock.Server{})
		valid(t, server, flags+"--gsp-ordered --gsp-group-distribution zipf --gsp-zipf-alpha 2 --gsp-prompts-per-group 100")
		// The first group's share is 1 / (1 + 1/4 + 1/9), or 220 of 300.
		keys := groups(server)
		if first := slices.Index(keys, "1-1"); !slices.IsSorted(keys) || first < 195 || first > 245 {
			t.Errorf("the first group has %d prompts of %v", first, keys)
		}
	})
}

func TestTwoPointTimingNeedsAFlushBeforeEachPoint(t *testing.T) {
	const flags = "--dataset-name long-context --long-context-output-len 11 "
	virtual(t, "cold", func(t *testing.T) {
		r := valid(t, timed(&mock.Server{PerPromptToken: time.Millisecond, ContextTokens: 262144}), flags)
		last := r.LongContext[len(r.LongContext)-1]
		near(t, "length", &last.InputTokens, 200000)
		near(t, "prefill", &last.PrefillMS, 200100)
		near(t, "decode rate", last.DecodeRate, 100)
		near(t, "the stream's decode rate", last.StreamDecodeRate, 100)
		if len(r.Epochs) != 2*len(r.LongContext) {
			t.Errorf("epochs %v", r.Epochs)
		}
	})
	virtual(t, "as-is", func(t *testing.T) {
		r := measure(t, timed(&mock.Server{PerPromptToken: time.Millisecond, ContextTokens: 2000}), flags+"--cache-protocol as-is")
		wantInvalid(t, r, "at 1000 tokens two-point timing gives a decode time of -899 ms")
		if len(r.LongContext) != 1 || r.LongContext[0].DecodeRate != nil {
			t.Errorf("%+v", r.LongContext)
		}
	})
	virtual(t, "a slow second prefill", func(t *testing.T) {
		server := timed(&mock.Server{Intercept: func(n int, _ http.ResponseWriter) bool {
			time.Sleep(time.Duration(n/2) * time.Second)
			return false
		}})
		wantInvalid(t, measure(t, server, flags+"--long-context-lens 500"), "decode time of 1100 ms, and the stream 100 ms")
	})
}

func TestATraceSharesWhatItsIDsSay(t *testing.T) {
	const lines = `{"timestamp":0,"input_length":1100,"output_length":1,"hash_ids":[9007199254740992,2,3]}
{"timestamp":1000,"input_length":1030,"output_length":0,"hash_ids":[9007199254740992,2,4]}
{"timestamp":2000,"input_length":512,"output_length":1,"hash_ids":[9007199254740993]}
{"timestamp":3000,"input_length":2048,"output_length":1,"hash_ids":[5,6,7,8]}`
	virtual(t, "whole", func(t *testing.T) {
		r := valid(t, timed(&mock.Server{ContextTokens: 2000}), "--dataset-name mooncake --dataset-path "+file(t, lines))
		near(t, "hits", r.CachedTokens, 1024)
		near(t, "input", &r.InputTokens, 1100+1030+512)
		near(t, "duration", &r.Duration, 2.1)
		wantText(t, r.Notices, "1 of the trace's requests do not fit")
	})
	virtual(t, "scaled down, two rounds", func(t *testing.T) {
		r := valid(t, timed(&mock.Server{}), "--dataset-name mooncake --mooncake-block-tokens 16 --mooncake-num-rounds 2 --dataset-path "+file(t, lines))
		near(t, "first rounds' hits", r.Turns[0].CachedTokens, 31)
		near(t, "requests", &r.Completed, 8)
	})
	virtual(t, "conversation files", func(t *testing.T) {
		const conversation = `{"block_size":64,"hash_id_scope":"local","requests":[{"t":0,"type":"n","in":130,"out":1,"hash_ids":[1,2]},` +
			`{"t":5,"type":"s","in":200,"out":1,"hash_ids":[1,2,3]}]}` + "\n"
		server := timed(&mock.Server{})
		r := valid(t, server, "--dataset-name mooncake --warmup-requests 0 --mooncake-conversation-gap 2s --dataset-path "+file(t, conversation+conversation))
		near(t, "hits", r.CachedTokens, 2*128)
		near(t, "duration", &r.Duration, 7.1)
		seen := server.Seen()
		session := func(i int) string { return seen[i].Header.Get("X-Session-Id") }
		if last := seen[3].Header; session(0) != session(2) || session(0) == session(1) || last.Get("X-Radish-Turn") != "2" || last.Get("X-Radish-Request-Type") != "s" {
			t.Errorf("the sessions are %q, %q and %q, and the last headers %v", session(0), session(1), session(2), last)
		}
	})
}

func TestDataFiles(t *testing.T) {
	const shareGPT = `[{"conversations":[{"from":"human","value":"one two three"},{"from":"gpt","value":"a b c d"}]},
{"conversations":[]}, {"conversations":[{"value":"short"},{"value":"a b"}]}]`
	const jsonl = "\ufeff" + `{"prompt":"one two","output_len":3.0}` + "\r\n\r\n" +
		`{"messages":[{"role":"user","content":[{"type":"text","text":"three"}]},{"role":"assistant","content":"a b"}]}` + "\r\n" +
		`{"input_ids":[7,8,9],"max_tokens":1}`
	virtual(t, "sharegpt", func(t *testing.T) {
		r := valid(t, timed(&mock.Server{}), "--dataset-path "+file(t, shareGPT))
		near(t, "input", &r.InputTokens, 3)
		near(t, "output", &r.OutputTokens, 4)
		wantText(t, r.Notices, "skipped 2 entries")
	})
	virtual(t, "jsonl", func(t *testing.T) {
		r := valid(t, timed(&mock.Server{}), "--dataset-name jsonl --cache-protocol warm --dataset-path "+file(t, jsonl))
		near(t, "input", &r.InputTokens, 2+6+3)
		near(t, "output", &r.OutputTokens, 3+2+1)
	})
	virtual(t, "malformed", func(t *testing.T) {
		server := timed(&mock.Server{})
		for _, c := range []struct{ dataset, text, want string }{
			{"jsonl", `{"prompt":"a"}` + "\n\n" + `{"prompt":`, "line 3: not valid JSON"},
			{"jsonl", `{"prompt":["a"]}`, `line 1: field "prompt" cannot be a JSON array`},
			{"jsonl", `{"question":"a"}`, "line 1: no prompt"},
			{"sharegpt", "[\n{\"conversations\":[{}]}]", "line 2: a message has no text"},
			{"sharegpt", "", "is empty"},
			{"sharegpt", `[{"conversations":[]}]`, "has no usable prompt"},
			{"jsonl", `{"prompt":"a","max_tokens":1.5}`, "line 1: the output length"},
			{"accuracy", `{"question":"a","answer":"none"}`, `line 1: field "answer" must end in a number`},
			{"accuracy", `{"question":"a","answer":3}`, "leaves no question after 5 examples"},
			{"accuracy", "\n", "is empty"},
			{"jsonl", "{\"prompt\":\"a\"}\n{\"prompt\":\"caf\xe9\"}", "line 2: the text is not UTF-8"},
			{"mooncake", `{"timestamp":0}`, `line 1: field "input_length" is missing`},
		} {
			wantError(t, server, "--dataset-name "+c.dataset+" --dataset-path "+file(t, c.text), c.want)
		}
		if len(server.Seen()) > 0 {
			t.Error("requests were sent")
		}
	})
}

func TestAccuracyIsExactMatchOnTheFinalNumber(t *testing.T) {
	const problems = `{"question":"example","answer":"1 + 1 = 2\n#### 2"}
{"question":"A","answer":"#### 1,200"}
{"question":"B","answer":"#### -3"}
{"question":"C","answer":"#### 7"}
{"question":"D","answer":"#### 8"}`
	replies := map[string]string{"A": "so $1200.00. Question: 5", "B": "#### -3 not 4", "C": "7 or rather 70", "D": "no idea"}
	virtual(t, "chat", func(t *testing.T) {
		server := timed(&mock.Server{Reply: func(prompt string) string {
			_, question, found := strings.Cut(prompt, "Question: example\nAnswer: 1 + 1 = 2\n#### 2\n\nQuestion: ")
			if !found {
				return "warm-up"
			}
			return replies[question[:1]]
		}})
		r := valid(t, server, "--backend sglang-oai-chat --dataset-name accuracy --accuracy-num-shots 1 --dataset-path "+file(t, problems))
		if want := (record.Accuracy{Shots: 1, Questions: 4, Correct: 2, NoNumber: 1, Score: 0.5}); *r.Accuracy != want {
			t.Errorf("got %+v", r.Accuracy)
		}
		if body := server.Seen()[1].Body; body["ignore_eos"] != nil || body["stop"] == nil {
			t.Errorf("sent %v", body)
		}
	})
}

func TestBadFlagsAreNamed(t *testing.T) {
	virtual(t, "flags", func(t *testing.T) {
		for flags, want := range map[string]string{
			"--num-prompts 0":                      "--num-prompts must be from 1",
			"--num-prompts 9000000":                "too many to hold in memory",
			"--request-rate 0":                     "--request-rate must be positive",
			"--request-rate nan":                   "--request-rate must be positive",
			"--max-concurrency -1":                 "--max-concurrency must be",
			"--backend trt":                        `unknown --backend "trt"`,
			"--dataset-name image":                 `unknown --dataset-name "image"`,
			"--dataset-name sharegpt":              "needs a file in --dataset-path",
			"--dataset-path /no/such/file":         "no such file",
			"--cache-protocol hot":                 `unknown --cache-protocol "hot"`,
			"--primed-share 2":                     "--primed-share must be",
			"--flush-cache --cache-protocol as-is": "contradicts",
			"--goodput ttft":                       "want ttft, tpot or e2e",
			"--extra-request-body [1]":             "must be a JSON object",
			"--header novalue":                     "must be NAME=VALUE",
			"--base-url http://u:p@mock.invalid":   "may hold no user name",
			"stray":                                `unexpected argument "stray"`,
			"--random-input-len 4000":              "5024 tokens, input and output, does not fit the server's context of 4096",
		} {
			wantError(t, timed(&mock.Server{ContextTokens: 4096}), flags, want)
		}
	})
}
