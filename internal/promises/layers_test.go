package promises

import (
	"fmt"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
)

// layer is a set of packages, which may import each other and those of the layers that it uses.
type layer struct {
	name string
	// folders hold the layer's packages, at any depth. Of two that hold a package, the deeper one counts.
	folders []string
	uses    []string
}

const (
	shared      = "shared"
	program     = "the program"
	cpuBackEnd  = "the CPU back end"
	cudaBackEnd = "the CUDA back end"
	models      = "models"
	treeAndPool = "the tree and the pool"
	scheduler   = "the scheduler"
	engine      = "the engine"
	frontEnd    = "the front end"
	bench       = "bench"
	commands    = "commands"
	testSupport = "test support"
)

// layers go from the bottom up. Device code is the program, the back ends, models and the engine.
var layers = []layer{
	{name: shared, folders: []string{
		"internal/step", "internal/wire", "internal/transport", "internal/zmtp",
		"tokenizer", "internal/chat", "internal/grammar", "internal/ordered",
		"internal/host", "internal/invariants", "internal/logging", "internal/version", "internal/cli/adminkey", "internal/cli/units",
	}},
	{name: program, folders: []string{"kernels", "internal/compute"}, uses: []string{shared}},
	{name: cpuBackEnd, folders: []string{"kernels/cpu"}, uses: []string{shared, program}},
	{name: cudaBackEnd, folders: []string{"kernels/cuda", "internal/nvidia"}, uses: []string{shared, program}},
	{name: models, folders: []string{"internal/model"}, uses: []string{shared, program}},
	{name: treeAndPool, folders: []string{"radix", "kvpool"}, uses: []string{shared}},
	{name: scheduler, folders: []string{"scheduler", "internal/ngram", "internal/disktier", "internal/kvevents", "internal/tracerecord"}, uses: []string{shared, treeAndPool}},
	{name: engine, folders: []string{"internal/engine", "internal/draft", "internal/nodes", "internal/worker"},
		uses: []string{shared, program, cpuBackEnd, cudaBackEnd, models, treeAndPool, scheduler}},
	{name: frontEnd, folders: []string{"server", "api", "internal/metrics"}, uses: []string{shared, models, treeAndPool, scheduler, engine}},
	{name: bench, folders: []string{"bench"}, uses: []string{shared, models, treeAndPool, scheduler}},
	{name: commands, folders: []string{"cmd", "internal/cli", "examples", "tools"},
		uses: []string{shared, program, cpuBackEnd, cudaBackEnd, models, treeAndPool, scheduler, engine, frontEnd, bench}},
	// It may import anything. It also has each package whose name ends in "test", such as radix/radixtest.
	{name: testSupport, folders: []string{"internal/testutil", "internal/promises", "e2e", "deploy"}},
}

// layerOf returns nil for a package that belongs to no layer.
func layerOf(pkg string) *layer {
	if strings.HasSuffix(pkg, "test") {
		return &layers[len(layers)-1]
	}
	for folder := pkg; folder != "."; folder = path.Dir(folder) {
		for i := range layers {
			if slices.Contains(layers[i].folders, folder) {
				return &layers[i]
			}
		}
	}
	return nil
}

// violations returns what is wrong with a package and the packages of this module that it imports.
func violations(pkg string, imports []string) []string {
	var found []string
	if countInternal(pkg) > 1 {
		found = append(found, pkg+" is in an internal folder inside another")
	}
	from := layerOf(pkg)
	if from == nil {
		return append(found, pkg+" belongs to no layer: add it to one in internal/promises/layers_test.go")
	}
	for _, imported := range imports {
		to := layerOf(imported)
		if to != nil && to != from && from.name != testSupport && !slices.Contains(from.uses, to.name) {
			found = append(found, fmt.Sprintf("%s (%s) must not import %s (%s)", pkg, from.name, imported, to.name))
		}
	}
	return found
}

func countInternal(pkg string) int {
	count := 0
	for folder := range strings.SplitSeq(pkg, "/") {
		if folder == "internal" {
			count++
		}
	}
	return count
}

// readImports returns each package's imports from this module, under all build tags and without its tests'.
func readImports(module fs.FS) (map[string][]string, error) {
	imports := map[string][]string{}
	err := fs.WalkDir(module, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		if entry.IsDir() && (entry.Name() == "testdata" || strings.HasPrefix(entry.Name(), ".")) {
			return fs.SkipDir
		}
		if path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go") {
			return nil
		}
		source, err := fs.ReadFile(module, name)
		if err != nil {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, source, parser.ImportsOnly)
		if err != nil {
			return err
		}
		own := imports[path.Dir(name)]
		for _, spec := range file.Imports {
			imported, isOwn := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), "radish/")
			if isOwn && !slices.Contains(own, imported) {
				own = append(own, imported)
			}
		}
		imports[path.Dir(name)] = own
		return nil
	})
	return imports, err
}

func TestImportsKeepToTheLayers(t *testing.T) {
	imports, err := readImports(os.DirFS(moduleRoot(t)))
	if err != nil {
		t.Fatal(err)
	}
	if !slices.Contains(imports["scheduler"], "radix") {
		t.Fatalf("the imports were not read: the scheduler has %q", imports["scheduler"])
	}
	for pkg := range imports {
		for _, violation := range violations(pkg, imports[pkg]) {
			t.Error(violation)
		}
	}
}

func TestTheLayersForbidWhatTheDesignForbids(t *testing.T) {
	for _, c := range []struct{ pkg, imports, want string }{
		{"scheduler", "kernels", "must not import"},
		{"scheduler", "internal/engine", "must not import"},
		{"radix/internal/reuse", "kernels/cuda", "must not import"},
		{"radix", "scheduler", "must not import"},
		{"kvpool", "internal/compute/program", "must not import"},
		{"internal/step", "kernels", "must not import"},
		{"kernels/cpu", "internal/model", "must not import"},
		{"kernels/cuda/internal/gemm", "internal/model/checkpoint", "must not import"},
		{"internal/compute/program", "internal/model", "must not import"},
		{"internal/compute/program", "kernels/cpu", "must not import"},
		{"internal/model", "kernels/cuda", "must not import"},
		{"bench/internal/run", "server", "must not import"},
		{"server", "internal/cli/serveflags", "must not import"},
		{"cmd/radish/cli", "internal/testutil/fake", "must not import"},
		{"server/internal/routes", "server/internal/link/linktest", "must not import"},
		{"server/internal/routes/internal/render", "api", "inside another"},
		{"internal/unheard", "internal/step", "belongs to no layer"},
	} {
		if got := violations(c.pkg, []string{c.imports}); len(got) != 1 || !strings.Contains(got[0], c.want) {
			t.Errorf("%s importing %s: got %q", c.pkg, c.imports, got)
		}
	}
}
