package e2e

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"radish/internal/testutil/servetest"
	"radish/internal/testutil/testmodel"
)

var (
	speculationModel  = flag.String("speculation.model", "HuggingFaceTB/SmolLM2-1.7B-Instruct", "the model of BenchmarkSpeculation")
	speculationDraft  = flag.String("speculation.draft-model", testmodel.SmolLM2ID, "the draft model of STANDALONE")
	speculationNames  = flag.String("speculation.drafters", "NGRAM,STANDALONE", "the algorithms to measure; NONE is a second plain server, as a control")
	speculationFlags  = flag.String("speculation.flags", "", "more flags for the servers that draft")
	speculationRounds = flag.Int("speculation.rounds", 0, "the turns of each server, best an even number; 0 leaves it to the row")
	speculationTokens = flag.Int("speculation.tokens", 0, "the most output tokens of a request; 0 leaves it to the row")
)

// speculationTurns is what one server did in a row's runs of radish bench.
type speculationTurns struct {
	texts []string
	// These have an entry for each round.
	seconds, decodeSeconds []float64
	tokens, verifications  float64
}

func (turns *speculationTurns) run(b *testing.B, s *servetest.Server, flags string) {
	path := filepath.Join(b.TempDir(), "record")
	args := strings.Fields(fmt.Sprintf("bench --base-url %s --admin-api-key %s --warmup-requests 0 --output-details --disable-tqdm --max-client-lag-ms 60000 %s",
		s.URL, s.AdminKey, flags))
	out, err := exec.Command(servetest.Binary(b), append(args, "--output-file", path)...).CombinedOutput()
	line, _ := os.ReadFile(path)
	var record struct {
		Duration, Completed float64
		Tokens              float64  `json:"total_output_tokens"`
		FirstToken          float64  `json:"mean_ttft_ms"`
		EndToEnd            float64  `json:"mean_e2e_latency_ms"`
		AcceptLength        float64  `json:"accept_length"`
		Texts               []string `json:"generated_texts"`
	}
	if err != nil || json.Unmarshal(line, &record) != nil {
		b.Fatalf("%v\n%s", err, out)
	}
	turns.texts = append(turns.texts, record.Texts...)
	turns.seconds = append(turns.seconds, record.Duration)
	turns.decodeSeconds = append(turns.decodeSeconds, (record.EndToEnd-record.FirstToken)/1000)
	turns.tokens += record.Tokens - record.Completed
	turns.verifications += (record.Tokens - record.Completed) / max(record.AcceptLength, 1)
}

func totalSeconds(rounds []float64) (total float64) {
	for _, seconds := range rounds {
		total += seconds
	}
	return total
}

// reportSpeedUp reports the ratio of two servers' total times. With several rounds it adds the ratio's standard
// error, from how far each round is from it.
func reportSpeedUp(b *testing.B, unit string, plain, drafting []float64) {
	ratio := totalSeconds(plain) / totalSeconds(drafting)
	b.ReportMetric(ratio, unit)
	var squares float64
	for i := range plain {
		residual := plain[i] - ratio*drafting[i]
		squares += residual * residual
	}
	if rounds := float64(len(plain)); rounds > 1 {
		b.ReportMetric(math.Sqrt(squares*rounds/(rounds-1))/totalSeconds(drafting), unit+"-error")
	}
}

// BenchmarkSpeculation sets each drafter beside the same server without one, and fails if a reply differs.
//
// A machine's speed drifts, so all the servers stay loaded and take short turns, each of which begins with a flush.
// The plain server's turn comes between two drafters', and each round reverses the order of the one before.
func BenchmarkSpeculation(b *testing.B) {
	const plain = "plain"
	drafters := strings.Split(*speculationNames, ",")
	order := slices.Insert(slices.Clone(drafters), len(drafters)/2, plain)
	servers := map[string]*servetest.Server{}
	for _, name := range order {
		flags := "--max-total-tokens 8192"
		if name != plain {
			flags += " " + *speculationFlags + " --speculative-algorithm " + name
		}
		if name == "STANDALONE" {
			flags += " --speculative-draft-model-path " + *speculationDraft
		}
		servers[name] = servetest.Start(b, append([]string{"--model-path", *speculationModel}, strings.Fields(flags)...)...)
		servers[name].Generate(greedy(servetest.Prompt(1, 8), 2))
	}

	// The rows whose targets are near 1 have the most rounds.
	for _, row := range []struct {
		name, dataset           string
		streams, rounds, tokens int
	}{
		{"questions", "natural-questions", 1, 6, 48},
		{"edits", "natural-edits", 1, 2, 96},
		{"32-streams", "natural-questions", 32, 4, 12},
	} {
		b.Run(row.name, func(b *testing.B) {
			turns := map[string]*speculationTurns{}
			for _, name := range order {
				turns[name] = &speculationTurns{}
			}
			for round := range cmp.Or(*speculationRounds, row.rounds) {
				flags := fmt.Sprintf("--dataset-name %s --num-prompts %d --natural-output-len %d --seed %d",
					row.dataset, row.streams, cmp.Or(*speculationTokens, row.tokens), round+1)
				for _, name := range order {
					turns[name].run(b, servers[name], flags)
				}
				slices.Reverse(order)
			}

			want := turns[plain]
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(want.tokens/totalSeconds(want.seconds), "plain-tokens/s")
			b.Logf("the plain server's turns took %.2f s", want.seconds)
			for _, name := range drafters {
				got := turns[name]
				if !slices.Equal(got.texts, want.texts) {
					b.Errorf("%s changed the replies:\n got %q\nwant %q", name, got.texts, want.texts)
				}
				b.Logf("%s's turns took %.2f s", name, got.seconds)
				b.ReportMetric(got.tokens/got.verifications, name+"-tokens/verification")
				reportSpeedUp(b, name+"-speed-up", want.seconds, got.seconds)
				reportSpeedUp(b, name+"-decode-speed-up", want.decodeSeconds, got.decodeSeconds)
			}
		})
	}
}
