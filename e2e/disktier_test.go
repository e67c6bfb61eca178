package e2e

import (
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"radish/internal/testutil/servetest"
	"radish/internal/testutil/testmodel"
)

// diskFlags waits for every read, since a tiny model often computes sooner.
func diskFlags(model, dir, more string) []string {
	const always = "--enable-hierarchical-cache --hicache-storage-backend file --hicache-storage-prefetch-policy wait_complete "
	return append(strings.Fields(always+more), "--model-path", model, "--hicache-storage-dir", dir)
}

func blockFiles(dir string) (paths []string) {
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		if strings.HasSuffix(path, ".block") {
			paths = append(paths, path)
		}
		return nil
	})
	return paths
}

func storageHits(s *servetest.Server) int {
	return int(s.Metric("sglang:cached_tokens_total", `cache_source="storage"`))
}

// checkRestart returns a server that has answered prompts from the disk, with the bits that another gave them cold.
func checkRestart(t *testing.T, w *workload, dir, flags string, wantHits int) *servetest.Server {
	t.Helper()
	first := servetest.Start(t, diskFlags(w.model, dir, flags)...)
	w.check(t, first, "cold", 1)
	stopServer(t, first)
	first.AwaitLog("The cache has been written to the disk tier")
	second := servetest.Start(t, diskFlags(w.model, dir, flags)...)
	if cached, _ := w.check(t, second, "after a restart", len(w.prompts)); cached != wantHits || storageHits(second) != wantHits {
		t.Errorf("%d tokens were cached, %d of them on the disk, want %d", cached, storageHits(second), wantHits)
	}
	return second
}

func diskWorkload(model string, lengths ...int) *workload {
	w := &workload{model: model, tokens: 3}
	for i, length := range lengths {
		w.prompts = append(w.prompts, servetest.Prompt(i, length))
	}
	return w
}

func TestAPromptComesBackFromTheDiskWithTheSameBits(t *testing.T) {
	for flags, hits := range map[string]int{"": 256 + 511, "--page-size 24 --kv-cache-dtype fp8_e4m3": 240 + 480, "--tp-size 2": 256 + 511} {
		t.Run(flags, func(t *testing.T) {
			checkRestart(t, diskWorkload(testmodel.Tiny(t, "llama"), 435, 512), t.TempDir(), flags, hits)
		})
	}
	t.Run("with a draft model", func(t *testing.T) {
		model := testmodel.Tiny(t, "llama")
		checkRestart(t, diskWorkload(model, 435), t.TempDir(), "--speculative-algorithm STANDALONE --speculative-draft-model-path "+model, 256)
	})
	for name := range strings.FieldsSeq(oneOfEach) {
		t.Run(name, func(t *testing.T) {
			checkRestart(t, diskWorkload(testmodel.Family(t, name).Dir, 435, 512), t.TempDir(), "", 434+511)
		})
	}
}

func TestReplicasShareAFolderAndReportItsHits(t *testing.T) {
	model, dir := testmodel.Tiny(t, "llama"), t.TempDir()
	writer, reader := servetest.Start(t, diskFlags(model, dir, "")...), servetest.Start(t, diskFlags(model, dir, "")...)
	other := servetest.Start(t, diskFlags(model, dir, "--dtype float16")...)
	prompt := servetest.Prompt(1, 600)
	writer.Generate(greedy(prompt, 1))
	servetest.Eventually(t, "the blocks are written", func() bool { return writer.Metric("sglang:backuped_tokens_total") == 512 })
	if cached := other.Generate(greedy(prompt, 1)).Meta.CachedTokens; cached != 0 {
		t.Errorf("a replica that computes in another type hit %d tokens", cached)
	}

	type tiers struct {
		Device, Host, Storage int
		Backend               string `json:"storage_backend"`
	}
	var native struct {
		Meta struct {
			Hits tiers `json:"cached_tokens_details"`
		} `json:"meta_info"`
	}
	if reader.Decode(reader.Post("/generate", greedy(prompt[:300], 1)), &native); native.Meta.Hits != (tiers{0, 0, 256, "file"}) {
		t.Errorf("/generate reports %+v", native.Meta.Hits)
	}
	var completion struct {
		Sglext struct {
			Hits tiers `json:"cached_tokens_details"`
		}
	}
	reader.Decode(reader.Post("/v1/completions", object{"prompt": prompt, "max_tokens": 1, "return_cached_tokens_details": true}), &completion)
	if hits := completion.Sglext.Hits; hits != (tiers{300, 0, 212, "file"}) || reader.Metric("radish_cache_hit_tokens_total", `tier="storage"`) != 256+212 {
		t.Errorf("a prefix in two tiers is reported as %+v", hits)
	}
	if reader.Metric("sglang:hicache_host_total_tokens") != 0 {
		t.Error("the CPU has a host tier that was given no size")
	}

	servetest.Eventually(t, "the other model's blocks are written", func() bool { return len(blockFiles(dir)) == 4 })
	if reply := reader.Flush(); reply.Status != http.StatusOK || len(blockFiles(dir)) != 2 {
		t.Errorf("a flush got %d, and left %d blocks", reply.Status, len(blockFiles(dir)))
	}
	const route = "/hicache/storage-backend/clear"
	if reply := other.Post(route, nil); reply.Status != http.StatusUnauthorized {
		t.Errorf("clearing without the admin key got %d", reply.Status)
	}
	if reply := other.Do(http.MethodPost, route, other.AdminKey, nil); reply.Status != http.StatusOK || len(blockFiles(dir)) != 0 {
		t.Errorf("clearing got %d, and left %d blocks", reply.Status, len(blockFiles(dir)))
	}
	if cached := other.Generate(greedy(prompt, 1)).Meta.CachedTokens; cached != 599 {
		t.Errorf("clearing the disk left %d tokens on the device", cached)
	}
}

func TestBlocksFollowTheKeyAndTheWeights(t *testing.T) {
	model, dir := testmodel.Tiny(t, "llama"), t.TempDir()
	hits := func(flags string, keys ...string) (cached []int) {
		s := servetest.Start(t, diskFlags(model, dir, "--isolate-api-keys "+flags)...)
		for _, key := range keys {
			var g servetest.Generation
			s.Decode(s.Do(http.MethodPost, "/generate", key, greedy(servetest.Prompt(1, 300), 1)), &g)
			cached = append(cached, g.Meta.CachedTokens)
		}
		stopServer(t, s)
		return cached
	}
	hits("--api-key alice", "alice")
	if got := hits("--api-key bob --api-key alice", "bob", "alice"); !slices.Equal(got, []int{0, 256}) {
		t.Errorf("with the keys in another order, the hits are %v", got)
	}
	testmodel.EditTensors(t, model, func(tensors map[string]*testmodel.Stored) {
		tensors["model.layers.0.mlp.down_proj.weight"].Data[0] ^= 1
	})
	if got := hits("--api-key alice", "alice"); got[0] != 0 {
		t.Errorf("with one bit of the weights changed, %d tokens hit", got[0])
	}
}

func TestKillsAndDamageCostOnlyMisses(t *testing.T) {
	w, dir := diskWorkload(testmodel.Tiny(t, "llama"), 800, 800, 800, 800), t.TempDir()
	w.check(t, servetest.Start(t, "--model-path", w.model), "without a disk tier", 1)
	// Each server is killed as soon as it has written a block, while it has more to write.
	for range 3 {
		had := len(blockFiles(dir))
		s := servetest.Start(t, diskFlags(w.model, dir, "")...)
		var clients sync.WaitGroup
		for i := range w.prompts {
			clients.Go(func() { s.Try(w.request(i)) })
		}
		servetest.Eventually(t, "a block is written", func() bool { return len(blockFiles(dir)) > min(had, 11) })
		kill(t, -s.Pid(), syscall.SIGKILL)
		clients.Wait()
	}
	s := servetest.Start(t, diskFlags(w.model, dir, "")...)
	if cached, _ := w.check(t, s, "after kills", 1); cached == 0 {
		t.Error("nothing outlived the kills")
	}
	stopServer(t, s)

	for _, path := range blockFiles(dir) {
		if data, err := os.ReadFile(path); err == nil && strings.HasSuffix(path, "-2.block") {
			data[len(data)/2] ^= 1
			_ = os.WriteFile(path, data, 0o600)
		}
	}
	s = servetest.Start(t, diskFlags(w.model, dir, "")...)
	if cached, _ := w.check(t, s, "with each second block damaged", 1); cached != 4*256 || s.Metric("radish_disk_faults_total", `kind="damaged"`) != 4 {
		t.Errorf("%d tokens were cached", cached)
	}
	s.AwaitLog("is damaged")
	servetest.Eventually(t, "the blocks are written again", func() bool { return len(blockFiles(dir)) == 12 })
	kill(t, s.SchedulerPid(), syscall.SIGKILL)
	s.AwaitLog("The scheduler is back")
	if cached, _ := w.check(t, s, "after a crash of the scheduler", 1); cached != 4*768 {
		t.Errorf("%d tokens were cached", cached)
	}
}

func TestAnUnusableFolderEndsTheStart(t *testing.T) {
	model := testmodel.Tiny(t, "llama")
	s := servetest.Launch(t, diskFlags(model, filepath.Join(model, "config.json"), "")...)
	if code := s.Wait(); code == 0 || !strings.Contains(s.Log(), "the disk tier cannot use the folder") || !strings.Contains(s.Log(), "not a directory") {
		t.Errorf("it exited with %d", code)
	}
}
