package engine

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"radish/internal/compute/diskcache"
	"radish/internal/model/checkpoint"
	"radish/internal/version"
)

// terms returns all that the nodes of a group must agree on, by the names that an error gives it.
func (s *starter) terms() (map[string]string, error) {
	terms := s.options.settings()
	var err error
	terms["the release"], err = release()
	if err != nil {
		return nil, err
	}
	contents := identity{digests: diskcache.New(s.options.digestDir())}
	contents.addModel("the model's", s.options.Dir, s.files)
	if dir := s.options.Speculation.DraftDir; dir != "" {
		var files *checkpoint.Checkpoint
		if s.files != nil {
			files, err = checkpoint.Open(dir)
			if err != nil {
				return nil, fmt.Errorf("cannot use the draft model: %s", draftFlags.Replace(err.Error()))
			}
			defer files.Close()
		}
		contents.addModel("the draft model's", dir, files)
	}
	lines, err := contents.lines()
	if err != nil {
		return nil, fmt.Errorf("cannot hash the model's files: %w", err)
	}
	for _, line := range lines {
		name, digest, _ := strings.Cut(line, ": ")
		terms["the digest of "+name] = shortDigest(digest)
	}
	return terms, nil
}

// shortDigest keeps 64 bits, which tell two files apart and fit in a line.
func shortDigest(digest string) string { return digest[:min(len(digest), 16)] }

// settings has every option that is not a machine's own affair, such as a path or the choice of cards. A node
// only follows the head's sizes, but a flag that it would silently ignore is a mistake too.
func (o Options) settings() map[string]string {
	settings := map[string]string{}
	for flag, value := range map[string]any{
		"dtype":                                cmp.Or(string(dtypes[o.DType]), "auto"),
		"quantization":                         o.Quantization,
		"kv-cache-dtype":                       o.KVCacheDType,
		"load-format dummy":                    o.LoadFormat == "dummy",
		"is-embedding":                         o.IsEmbedding,
		"disable-hybrid-swa-memory":            o.DisableWindowSlots,
		"allow-nondeterministic":               o.AllowNondeterministic,
		"disable-cuda-graph":                   o.DisableGraphs,
		"disable-cublaslt":                     o.DisableCublasLt,
		"mem-fraction-static":                  o.MemFraction,
		"max-total-tokens":                     o.MaxTotalTokens,
		"max-running-requests":                 o.MaxRunning,
		"chunked-prefill-size":                 o.ChunkTokens,
		"context-length":                       o.ContextTokens,
		"page-size":                            o.PageSize,
		"enable-hierarchical-cache":            o.HostTier,
		"hicache-ratio":                        o.HostRatio,
		"hicache-size":                         o.HostSizeGB,
		"speculative-algorithm":                o.Speculation.Algorithm,
		"speculative-draft-model-quantization": o.Speculation.DraftQuantization,
		"speculative-num-draft-tokens":         o.Speculation.maxDrafts() + 1,
		"tp-size":                              o.Parallelism.Size().Ranks,
		"ep-size":                              o.Parallelism.Size().ExpertRanks,
		"dist-timeout":                         o.Parallelism.timeout(),
		"nnodes":                               o.Nodes.Count,
	} {
		settings["--"+flag] = fmt.Sprint(value)
	}
	return settings
}

// release names this program's code. A build whose name does not say what is in it is known by its bytes.
func release() (string, error) {
	name := version.Version
	if name != "devel" && name != "unknown" && !strings.HasSuffix(name, "-dirty") {
		return name, nil
	}
	binary, err := os.ReadFile("/proc/self/exe") // The file at its path may have been replaced.
	if err != nil {
		return "", fmt.Errorf("cannot read this program, to compare it with the other nodes': %w", err)
	}
	return name + ", build " + shortDigest(fmt.Sprintf("%x", sha256.Sum256(binary))), nil
}

// digestDir returns the folder that remembers the digests of weights, or "" if there is none. Without
// a disk tier it is beside the compiled kernels, which a deployment already keeps.
func (o Options) digestDir() string {
	if o.DigestDir != "" {
		return o.DigestDir
	}
	if kernelCache := os.Getenv("RADISH_KERNEL_CACHE"); kernelCache != "" {
		return filepath.Join(kernelCache, "digests")
	}
	base, err := os.UserCacheDir()
	if err != nil {
		return ""
	}
	return filepath.Join(base, "radish", "digests")
}
