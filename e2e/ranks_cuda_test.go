//go:build cuda

package e2e

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"radish/internal/testutil/gputest"
	"radish/internal/testutil/servetest"
	"radish/internal/testutil/testmodel"
)

const onTwoCards = "--device cuda --tp-size 2 --max-total-tokens 256 --max-running-requests 3 --chunked-prefill-size 13 "

func needTwoCards(t *testing.T) {
	if gputest.IsSimulated(t) {
		gputest.NeedSimulatedH100(t)
	}
	gputest.NeedCards(t, 2)
}

func TestCUDARanksGiveTheSameBitsHoweverARequestRuns(t *testing.T) {
	needTwoCards(t)
	w := &workload{model: testmodel.Tiny(t, "llama"), tokens: 4}
	total := 0
	for i, length := range []int{21, 2, 9} {
		w.prompts = append(w.prompts, servetest.Prompt(i, length))
		total += length - 1
	}
	s := startCUDA(t, w.model, onTwoCards)
	checkAgainstTransformers(t, s, "llama")
	s.Flush()
	w.check(t, s, "cold", 1)
	if cached, _ := w.check(t, s, "warm and batched", 3); cached != total {
		t.Errorf("%d tokens were cached, want %d", cached, total)
	}
	s.Flush()
	w.check(t, s, "cold and batched", 3)
	if off := turnedOff(s); off != "" {
		t.Errorf("the server had to do without %s", off)
	}
}

func TestCUDARanksDraftAndKeepTheirKVInTheHostTier(t *testing.T) {
	if !gputest.WantsAllSizes(t) {
		t.Skip("`make test-ranks-features` runs it")
	}
	needTwoCards(t)
	w := &workload{model: testmodel.Tiny(t, "llama"), tokens: 6, prompts: [][]int32{servetest.Prompt(0, 5), servetest.Prompt(1, 3)}}
	w.check(t, startCUDA(t, w.model, onTwoCards), "without drafts", 1)
	s := startCUDA(t, w.model, onTwoCards+"--speculative-algorithm STANDALONE --speculative-draft-model-path "+w.model)
	w.check(t, s, "with a draft model", 2)
	if s.Metric("radish_drafts_total") == 0 {
		t.Error("nothing was drafted")
	}
	checkHostTier(t, onTwoCards+"--chunked-prefill-size 64")
}

func TestCUDARanksResumeEveryRequestAfterOneFaultsOrHangs(t *testing.T) {
	gputest.NeedSimulatedH100(t)
	gputest.NeedCards(t, 2)
	for effect, cause := range map[string]string{"fault": `rank 1: .*illegal address`, "hang": `rank \d: .*waited 10s`} {
		t.Run(effect, func(t *testing.T) {
			armingFile := filepath.Join(t.TempDir(), "armed")
			t.Setenv("GPUSIM_ARM", armingFile)
			t.Setenv("GPUSIM_FAULTS", "armed+device1+decode="+effect)
			s := startCUDA(t, testmodel.Tiny(t, "llama"), onTwoCards+"--dist-timeout 10")
			open := func() (streams []*servetest.Stream) {
				for seed := range 2 {
					request := servetest.Greedy(servetest.Prompt(seed, 3), 20)
					request["return_logprob"] = true
					streams = append(streams, s.Stream(request))
				}
				return streams
			}
			streams := open()
			if err := os.WriteFile(armingFile, nil, 0o600); err != nil {
				t.Fatal(err)
			}
			s.AwaitLog(cause + `(?s:.*)The scheduler is back`)
			got := []servetest.Generation{streams[0].Finish(), streams[1].Finish()}
			for i, stream := range open() {
				want := stream.Finish()
				if len(want.OutputIDs) != 20 || !reflect.DeepEqual(got[i].Meta.OutputLogprobs, want.Meta.OutputLogprobs) {
					t.Errorf("request %d:\n got %+v\nwant %+v", i, got[i], want)
				}
			}
			if restarts := s.Metric("radish_scheduler_restarts_total"); restarts != 1 {
				t.Errorf("the scheduler was restarted %v times", restarts)
			}
		})
	}
}

func TestCUDARanksSayInOneLineWhatTheHostLacks(t *testing.T) {
	gputest.NeedSimulatedH100(t)
	model := testmodel.Tiny(t, "llama")
	servetest.Binary(t)
	simulator, withoutNCCL := filepath.SplitList(os.Getenv("LD_LIBRARY_PATH"))[0], t.TempDir()
	for _, file := range []string{"libcuda.so.1", "libnvrtc.so.13", "libcublasLt.so.13"} {
		if err := os.Symlink(filepath.Join(simulator, file), filepath.Join(withoutNCCL, file)); err != nil {
			t.Fatal(err)
		}
	}
	const remedy = ".*run `radish install-libraries --nccl`"
	for _, c := range []struct{ name, variable, value, want string }{
		{"one card", "GPUSIM_DEVICES", "1", `--tp-size 2 needs 2 GPUs .*there is no GPU 1`},
		{"no NCCL", "LD_LIBRARY_PATH", withoutNCCL, `NCCL \(libnccl.so\) was not found` + remedy},
		{"an old NCCL", "GPUSIM_NCCL_VERSION", "22105", `NCCL 2.21.5 \(.*\) is too old: Radish needs 2.27.0 or later` + remedy},
	} {
		t.Run(c.name, func(t *testing.T) {
			gputest.NeedCards(t, 2)
			// No copy of NCCL in a Python environment may be found, since it would not run on the simulator.
			for _, name := range []string{"HOME", "XDG_CACHE_HOME", "PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH"} {
				t.Setenv(name, withoutNCCL)
			}
			t.Setenv(c.variable, c.value)
			s := servetest.Launch(t, append([]string{"--model-path", model}, strings.Fields(onTwoCards)...)...)
			s.AwaitLog(c.want)
			if status := s.Wait(); status != 1 || turnedOff(s) != "" {
				t.Errorf("it exited with %d, after trying without %q", status, turnedOff(s))
			}
		})
	}
}
