package e2e

import (
	"encoding/json"
	"flag"
	"fmt"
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
	speculationNames  = flag.String("speculation.drafters", "NGRAM,STANDALONE", "the algorithms to measure")
	speculationFlags  = flag.String("speculation.flags", "", "more flags for the servers that draft")
	speculationRounds = flag.Int("speculation.prompts", 3, "prompts for one stream")
	speculationTokens = flag.Int("speculation.tokens", 96, "the most output tokens of one stream; 32 streams get a third")
)

// speculationTotals sums runs of radish bench.
type speculationTotals struct {
	texts                  []string
	seconds, decodeSeconds float64
	tokens, verifications  float64
}

func (total *speculationTotals) run(b *testing.B, s *servetest.Server, flags string) {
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
	total.texts = append(total.texts, record.Texts...)
	total.seconds += record.Duration
	total.decodeSeconds += (record.EndToEnd - record.FirstToken) / 1000
	total.tokens += record.Tokens - record.Completed
	total.verifications += (record.Tokens - record.Completed) / max(record.AcceptLength, 1)
}

// BenchmarkSpeculation sets each drafter beside the same server without one, and fails if a reply differs.
// The servers take turns at each prompt, since a machine's speed drifts. Every run begins with a flush.
func BenchmarkSpeculation(b *testing.B) {
	start := func(flags string) *servetest.Server {
		s := servetest.Start(b, append([]string{"--model-path", *speculationModel, "--max-total-tokens", "8192"}, strings.Fields(flags)...)...)
		s.Generate(greedy(servetest.Prompt(1, 8), 2))
		return s
	}
	drafters := strings.Split(*speculationNames, ",")
	servers := []*servetest.Server{start("")}
	for _, name := range drafters {
		flags := *speculationFlags + " --speculative-algorithm " + name
		if name == "STANDALONE" {
			flags += " --speculative-draft-model-path " + *speculationDraft
		}
		servers = append(servers, start(flags))
	}

	for _, row := range []struct {
		name, dataset           string
		streams, rounds, tokens int
	}{
		{"questions", "natural-questions", 1, *speculationRounds, *speculationTokens},
		{"edits", "natural-edits", 1, *speculationRounds, *speculationTokens},
		{"32-streams", "natural-questions", 32, 1, *speculationTokens / 3},
	} {
		b.Run(row.name, func(b *testing.B) {
			totals := make([]speculationTotals, len(servers))
			for seed := range row.rounds {
				for i, s := range servers {
					totals[i].run(b, s, fmt.Sprintf("--dataset-name %s --num-prompts %d --natural-output-len %d --seed %d", row.dataset, row.streams, row.tokens, seed+1))
				}
			}
			plain := totals[0]
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(plain.tokens/plain.seconds, "plain-tokens/s")
			for i, name := range drafters {
				total := totals[i+1]
				if !slices.Equal(total.texts, plain.texts) {
					b.Errorf("%s changed the replies:\n got %q\nwant %q", name, total.texts, plain.texts)
				}
				b.ReportMetric(total.tokens/total.verifications, name+"-tokens/verification")
				b.ReportMetric(plain.seconds/total.seconds, name+"-speed-up")
				b.ReportMetric(plain.decodeSeconds/total.decodeSeconds, name+"-decode-speed-up")
			}
		})
	}
}
