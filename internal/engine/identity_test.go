package engine

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"radish/internal/compute"
	"radish/internal/compute/kernelcheck"
	"radish/internal/step"
	"radish/internal/testutil/testmodel"
)

var recordArithmetic = flag.Bool("record-arithmetic", false, "add what is missing to "+arithmeticFile)

const arithmeticFile = "testdata/arithmetic.json"

func identified(t *testing.T, options Options) Options {
	options.Device, options.Threads, options.MaxRunning = "cpu", 1, 1
	options.DiskTier, options.DigestDir = true, t.TempDir()
	return options
}

func TestTheIdentityChangesWithTheArithmeticAndWithNothingElse(t *testing.T) {
	dir := testmodel.Tiny(t, "llama")
	identity := func(options Options) string {
		options.Dir = dir
		e, err := Open(identified(t, options), nil)
		if err != nil {
			t.Fatal(err)
		}
		defer e.Close()
		return strings.Join(e.Identity, "\n")
	}
	plain := identity(Options{})
	dir = testmodel.Tiny(t, "llama")
	if other := identity(Options{MaxTotalTokens: 300, ChunkTokens: 32, ContextTokens: 100, HostTier: true, HostRatio: 1}); other != plain {
		t.Errorf("a copy of the model with other sizes is\n%s\nand not\n%s", other, plain)
	}
	seen := []string{plain}
	expectNew := func(what string, options Options) {
		found := identity(options)
		if slices.Contains(seen, found) {
			t.Errorf("%s leaves the identity as it was", what)
		}
		seen = append(seen, found)
	}
	for _, options := range []Options{
		{DType: "float16"}, {Quantization: "int8"}, {Quantization: "int4"}, {KVCacheDType: "fp8_e4m3"}, {CPUFloat32: true},
		{LoadFormat: "dummy"}, {Parallelism: Parallelism{Ranks: 2}},
	} {
		expectNew(fmt.Sprintf("%+v", options), options)
	}
	testmodel.EditConfig(t, dir, map[string]any{"rms_norm_eps": 1e-3})
	expectNew("a change of the config", Options{})

	draftDir := testmodel.Tiny(t, "llama")
	drafting := Options{LoadFormat: "dummy", Speculation: Speculation{Algorithm: Standalone, DraftDir: draftDir}}
	expectNew("a draft model", drafting)
	testmodel.EditConfig(t, draftDir, map[string]any{"rms_norm_eps": 1e-3})
	expectNew("a change of the draft model's config", drafting)
}

// slotDigest hashes all that a prompt leaves in the slots, and returns the name of the arithmetic that gave it.
func slotDigest(t *testing.T, options Options) (arithmetic, digest string) {
	const rows = 40
	e, err := Open(identified(t, options), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer e.Close()
	slots := compute.FixedSlots{Caches: e.Info.Caches, Tokens: rows, States: 1}
	batch := &step.Batch{Seqs: []step.Seq{{Rows: rows, Sample: true}}}
	for i := range int32(rows) {
		batch.Tokens = append(batch.Tokens, (7*i+3)%int32(e.Info.Vocab))
		batch.Seqs[0].Slots = append(batch.Seqs[0].Slots, i)
	}
	slots.Complete(batch)
	_, err = kernelcheck.Step(e.running, batch, nil)
	hash := sha256.New()
	data := make([]byte, e.running.HostSlotBytes())
	for slot := int32(0); err == nil && int(slot) < slots.PoolSlots(); slot++ {
		if err = e.running.Offload([]int32{slot}, []int32{0}); err == nil {
			err = e.running.ReadHostSlots(data, 0)
		}
		hash.Write(data)
	}
	if err != nil {
		t.Fatal(err)
	}
	return strings.Join(e.running.Arithmetic(), ", "), fmt.Sprintf("%x", hash.Sum(nil)[:8])
}

// The digests are this code's own, so they say nothing of whether it is right. They say when it has changed.
// A processor whose own kernels have no record takes the portable ones.
func TestTheArithmeticChangesOnlyWithItsVersion(t *testing.T) {
	cases := map[string]Options{}
	for _, name := range testmodel.FamilyNames() {
		cases[name] = Options{Dir: testmodel.Family(t, name).Dir}
	}
	for _, name := range testmodel.QuantisedNames() {
		cases["quantised "+name] = Options{Dir: testmodel.Quantised(t, name).Dir}
	}
	for _, name := range testmodel.Names() {
		cases["tiny "+name] = Options{Dir: testmodel.Tiny(t, name)}
	}
	llama := cases["tiny llama"].Dir
	for _, rounding := range []string{"fp8", "int8", "int4"} {
		cases["rounded to "+rounding] = Options{Dir: llama, Quantization: rounding}
	}
	cases["float16"] = Options{Dir: llama, DType: "float16"}
	cases["FP8 KV"] = Options{Dir: llama, KVCacheDType: "fp8_e4m3"}
	cases["dummy"] = Options{Dir: llama, LoadFormat: "dummy"}

	var record struct {
		Version int
		// Digests is by arithmetic, and then by case.
		Digests map[string]map[string]string
	}
	data, _ := os.ReadFile(arithmeticFile)
	if json.Unmarshal(data, &record) != nil || record.Version != arithmeticVersion {
		if !*recordArithmetic {
			t.Fatalf("%s is not of version %d: run this test with -record-arithmetic", arithmeticFile, arithmeticVersion)
		}
		record.Version, record.Digests = arithmeticVersion, map[string]map[string]string{}
	}
	var arithmetic, digest string
	for name, options := range cases {
		arithmetic, digest = slotDigest(t, options)
		if record.Digests[arithmetic] == nil {
			if !*recordArithmetic {
				if isPortable(arithmetic) {
					t.Skipf("nothing is recorded for %s: run this test with -record-arithmetic", arithmetic)
				}
				runOnPortableKernels(t)
				return
			}
			record.Digests[arithmetic] = map[string]string{}
		}
		switch want, isRecorded := record.Digests[arithmetic][name]; {
		case !isRecorded:
			record.Digests[arithmetic][name] = digest
		case digest != want:
			t.Errorf("%s leaves other bytes in its slots, so blocks on users' disks would give wrong tokens: "+
				"raise arithmeticVersion, and run this test with -record-arithmetic", name)
		}
	}
	if *recordArithmetic && !t.Failed() {
		data, _ = json.MarshalIndent(record, "", "  ")
		if err := os.WriteFile(arithmeticFile, append(data, '\n'), 0o644); err != nil {
			t.Fatal(err)
		}
		if !isPortable(arithmetic) {
			runOnPortableKernels(t)
		}
	}
}

func isPortable(arithmetic string) bool { return strings.Contains(arithmetic, "portable") }

// runOnPortableKernels runs the test again in a process of its own, since a process chooses its kernels as it starts.
func runOnPortableKernels(t *testing.T) {
	const withoutAssembly = "cpu.avx2=off"
	if os.Getenv("GODEBUG") == withoutAssembly {
		t.Fatalf("GODEBUG=%s does not select the portable kernels", withoutAssembly)
	}
	command := exec.Command(os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$", fmt.Sprint("-record-arithmetic=", *recordArithmetic))
	command.Env = append(command.Environ(), "GODEBUG="+withoutAssembly)
	switch output, err := command.CombinedOutput(); {
	case err != nil:
		t.Errorf("on the portable kernels: %v\n%s", err, output)
	case bytes.Contains(output, []byte("--- SKIP")):
		t.Skipf("on the portable kernels:\n%s", output)
	}
}
