package e2e

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"radish/internal/testutil/faultyfs"
	"radish/internal/testutil/servetest"
	"radish/internal/testutil/testmodel"
)

const diskBenchModel = "HuggingFaceTB/SmolLM2-360M-Instruct"

// startWithDisk leaves every other flag at its default.
func startWithDisk(b *testing.B, model, dir string) *servetest.Server {
	return servetest.Start(b, "--model-path", model, "--enable-hierarchical-cache", "--hicache-storage-backend", "file", "--hicache-storage-dir", dir)
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// dropFromFileCache makes the next read of each block go to the disk.
func dropFromFileCache(b *testing.B, dir string) {
	for _, path := range blockFiles(dir) {
		file, err := os.Open(path)
		if err != nil {
			b.Fatal(err)
		}
		if err := file.Sync(); err != nil {
			b.Fatal(err)
		}
		if err := unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED); err != nil {
			b.Fatal(err)
		}
		file.Close()
	}
}

// A prompt that ends with a block computes one token after a restart. The worst case computes the whole last block.
func BenchmarkDiskFirstToken(b *testing.B) {
	model, dir := testmodel.Download(b, diskBenchModel), b.TempDir()
	prompt := servetest.Prompt(1, 4096)
	firstToken := func(ids []int32, wantCached int) float64 {
		s := startWithDisk(b, model, dir)
		defer stopServer(b, s)
		began := time.Now()
		if cached := s.Generate(greedy(ids, 1)).Meta.CachedTokens; cached != wantCached {
			b.Fatalf("%d tokens were cached, want %d", cached, wantCached)
		}
		return time.Since(began).Seconds()
	}
	cold := firstToken(prompt, 0)
	var fromDisk, fromFileCache []float64
	for range 3 {
		dropFromFileCache(b, dir)
		fromDisk = append(fromDisk, firstToken(prompt, 4095))
		fromFileCache = append(fromFileCache, firstToken(prompt, 4095))
	}
	dropFromFileCache(b, dir)
	worst := firstToken(append(prompt[:4095:4095], 7), 3840)
	b.ReportMetric(cold, "cold-s")
	b.ReportMetric(median(fromDisk), "disk-s")
	b.ReportMetric(median(fromFileCache), "file-cache-s")
	b.ReportMetric(worst, "disk-less-a-block-s")
	b.ReportMetric(cold/median(fromDisk), "times-sooner")
}

// Four streams decode while their prompts' blocks are written. Two servers take turns, one of them with no
// disk tier. The prompts stay in the pool and are cleared from the disk, so that no round needs a prefill.
func BenchmarkDiskWrites(b *testing.B) {
	const rounds, streams, promptTokens, outputTokens = 21, 4, 512, 64
	model := testmodel.Download(b, diskBenchModel)
	without, with := servetest.Start(b, "--model-path", model), startWithDisk(b, model, b.TempDir())
	generate := func(s *servetest.Server, tokens int) (milliseconds float64) {
		var prompts [][]int32
		for stream := range streams {
			prompts = append(prompts, servetest.Prompt(stream, promptTokens))
		}
		request := greedy(nil, tokens)
		request["input_ids"] = prompts
		began := time.Now()
		if reply := s.Post("/generate", request); reply.Status != http.StatusOK {
			b.Fatal(reply.Body)
		}
		return 1000 * time.Since(began).Seconds()
	}
	perToken := map[*servetest.Server][]float64{}
	var costs []float64
	for round := range rounds {
		for turn := range 2 {
			s := []*servetest.Server{without, with}[(round+turn)%2]
			if s == with {
				s.Do(http.MethodPost, "/hicache/storage-backend/clear", s.AdminKey, nil)
			}
			generate(s, 1) // The writes begin as this ends.
			perToken[s] = append(perToken[s], generate(s, outputTokens)/outputTokens)
		}
		costs = append(costs, 100*(perToken[with][round]/perToken[without][round]-1))
	}
	if written := with.Metric("sglang:backuped_tokens_total"); written != rounds*streams*promptTokens {
		b.Fatalf("%v tokens were written", written)
	}
	slices.Sort(costs)
	b.ReportMetric(median(perToken[without]), "without-ms/token")
	b.ReportMetric(median(perToken[with]), "with-ms/token")
	b.ReportMetric(median(costs), "cost-%")
	b.ReportMetric(costs[rounds/4], "lower-quartile-%")
	b.ReportMetric(costs[rounds*3/4], "upper-quartile-%")
}

// The blocks are files of one byte that take no space, since a start never opens them.
func BenchmarkDiskMillionBlocks(b *testing.B) {
	const blocks = 1_000_000
	model, dir := testmodel.Download(b, diskBenchModel), faultyfs.MemoryDir(b)
	measure := func(wantBlocks float64) (ready, counted time.Duration, residentMB float64) {
		began := time.Now()
		s := startWithDisk(b, model, dir)
		defer stopServer(b, s)
		ready = time.Since(began)
		servetest.Eventually(b, "the folder is counted", func() bool {
			time.Sleep(50 * time.Millisecond)
			return s.Metric("radish_disk_max_bytes") > 0 && s.Metric("radish_disk_used_bytes") == wantBlocks*4096
		})
		counted = time.Since(began)
		process, _ := procfs.NewProc(s.SchedulerPid())
		status, err := process.NewStatus()
		if err != nil {
			b.Fatal(err)
		}
		return ready, counted, float64(status.VmHWM) / 1e6
	}
	firstReady, _, _ := measure(0)
	emptyReady, _, emptyMB := measure(0)
	for i := range blocks {
		hash := sha256.Sum256(fmt.Append(nil, i))
		shard := filepath.Join(dir, "radish-blocks", strings.Repeat("a", 32), fmt.Sprintf("%02x", hash[0]))
		path := filepath.Join(shard, fmt.Sprintf("%x-%d.block", hash, 1+i%16))
		if unix.Mknod(path, unix.S_IFREG|0o600, 0) != nil {
			_ = os.MkdirAll(shard, 0o700)
			_ = unix.Mknod(path, unix.S_IFREG|0o600, 0)
		}
		if err := os.Truncate(path, 1); err != nil {
			b.Fatal(err)
		}
	}
	ready, counted, fullMB := measure(blocks)
	b.ReportMetric(firstReady.Seconds(), "ready-hashing-weights-s")
	b.ReportMetric(emptyReady.Seconds(), "ready-empty-s")
	b.ReportMetric(ready.Seconds(), "ready-s")
	b.ReportMetric(counted.Seconds(), "counted-s")
	b.ReportMetric(fullMB-emptyMB, "more-peak-MB")
}
