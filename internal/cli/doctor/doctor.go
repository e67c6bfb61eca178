// Package doctor qualifies a machine: it reports the device, works out what a model would get of its
// memory, checks every kernel, and can time steps against the device's own limits. It needs no files.
package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"

	"radish/internal/compute"
	"radish/internal/compute/program"
	"radish/internal/disktier"
	"radish/internal/engine"
	"radish/internal/model"
	"radish/internal/model/hub"
	"radish/internal/version"
	"radish/kernels"
	"radish/kernels/cuda"
	"radish/kvpool"
)

// Options say what to examine.
type Options struct {
	// Engine holds the device and sizing flags of `radish serve`. Its Dir is not used.
	Engine engine.Options
	Disk   disktier.Options
	// Model is a built-in shape, a folder or a hub id. The default is every built-in shape.
	Model string
	Hub   hub.Options
	// DraftRevision is that of a draft model on the hub.
	DraftRevision string
	// Card is one of CardNames. With it, the models are only sized, and no device is opened.
	Card  string
	Bench bool
	// Cases replaces the default steps of the benchmark.
	Cases []Case
}

// subject is a model's shape. Its weights are never read.
type subject struct {
	name   string
	config *model.Config
	// program is the whole, or with ranks the part of one. It is not to be used if undivided is set.
	program, whole *program.Program
	undivided      error
	formats        []string
	// cases replaces the default steps of a GPU, unless it is nil.
	cases []Case
}

func (s subject) hasExperts() bool {
	return slices.ContainsFunc(s.program.Ops, func(op program.Op) bool {
		_, isExperts := op.(*program.Experts)
		return isExperts
	})
}

type doctor struct {
	Options
	out      io.Writer
	subjects []subject
	dtype    kernels.DType
	info     kernels.Info
	// diskBytes is the most that the disk tier can hold, once its folder has been examined.
	diskBytes int64
}

// Run writes the report. It fails if a kernel is wrong, a GPU is present but unusable, or a model
// that was named does not fit.
func Run(ctx context.Context, options Options, out io.Writer) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := options.Engine.Validate(); err != nil {
		return err
	}
	if options.Bench && options.Engine.Nodes.Count > 1 {
		return errors.New("--bench times only the ranks of one machine; leave out --nnodes, and give --tp-size the number of GPUs here")
	}
	options.Engine.DiskTier = options.Disk.Enabled
	d := &doctor{Options: options, out: out}
	if err := d.findSubjects(ctx); err != nil {
		return err
	}
	fmt.Fprintf(out, "Radish %s, %s, %s/%s\n", version.Version, runtime.Version(), runtime.GOOS, runtime.GOARCH)
	if d.Card != "" {
		return d.planForCard()
	}
	problems, err := d.examine()
	if err == nil && !d.spansNodes() {
		err = d.checkSteps()
	}
	if err == nil && d.Bench {
		err = d.bench()
	}
	if err != nil {
		return err
	}
	if len(problems) > 0 {
		return errors.New(strings.Join(problems, "; also, "))
	}
	fmt.Fprintln(out, "\nNo problems found.")
	return nil
}

func (d *doctor) findSubjects(ctx context.Context) error {
	if draft := &d.Engine.Speculation.DraftDir; *draft != "" {
		dir, err := hub.Resolve(ctx, *draft, hub.Options{Dir: d.Hub.Dir, Revision: d.DraftRevision})
		if err != nil {
			return fmt.Errorf("--speculative-draft-model-path: %w", err)
		}
		*draft = dir
	}
	names := model.BuiltinNames()
	if d.Model != "" {
		names = []string{d.Model}
	}
	for _, name := range names {
		config, ok := model.Builtin(name)
		if !ok {
			dir, err := hub.Resolve(ctx, name, d.Hub)
			if err != nil {
				return err
			}
			if config, err = model.LoadConfig(dir); err != nil {
				return err
			}
		}
		if err := d.Engine.Storage().Apply(config); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		d.dtype = d.Engine.ChooseDType(config, "")
		built, err := model.Build(config, model.Dummy(d.dtype))
		if err != nil {
			return err
		}
		s := subject{name: name, config: config, program: built.Program, whole: built.Program, formats: built.Formats()}
		if s.hasExperts() || s.program.Recurrence != nil {
			s.cases = fewCases
		}
		if d.hasRanks() {
			d.divide(&s)
		}
		d.subjects = append(d.subjects, s)
	}
	return nil
}

// examine reports on the device, the budgets and the kernels. A wrong kernel is an error, since
// timing it would mean nothing; problems leave the rest worth knowing.
func (d *doctor) examine() (problems []string, err error) {
	device, passedOver, err := engine.OpenDevice(d.Engine, d.dtype)
	if err != nil {
		return nil, err
	}
	defer device.Close()
	d.info = device.Info()
	d.Engine.Device = d.info.Kind
	memory, err := engine.ReadMemory(device)
	if err != nil {
		return nil, err
	}

	d.heading("Device")
	if errors.Is(passedOver, cuda.ErrNoDevice) {
		d.line("GPU", "%v", passedOver)
	} else if passedOver != nil {
		d.line("GPU", "PRESENT BUT UNUSABLE: %v", passedOver)
		problems = append(problems, fmt.Sprintf("a GPU is present but unusable: %v", passedOver))
	}
	d.line("In use", "%s, %s, in %s", d.info.Kind, d.info.Name, d.info.DType)
	d.facts(d.info.Facts)
	for _, line := range engine.RememberedFaults(device) {
		d.line("Remembered", "%s", line)
	}
	shared := ""
	if memory.Kind == kvpool.Integrated {
		shared = ", shared with the host"
	}
	d.line("Memory for models", "%s available of %s%s", kvpool.FormatBytes(memory.AvailableBytes), kvpool.FormatBytes(memory.TotalBytes), shared)

	if d.spansNodes() {
		d.line("Nodes", "%d; only this device is examined, and no whole step is run", d.Engine.Nodes.Count)
	} else if d.hasRanks() {
		memory, err = d.examineRanks()
		if err != nil {
			return nil, err
		}
	}
	if err := d.examineDisk(); err != nil {
		problems = append(problems, err.Error())
	}
	for _, s := range d.subjects {
		if err := d.budget(device, memory, s); err != nil && d.Model != "" {
			problems = append(problems, err.Error())
		}
	}
	undivided := d.subjects[0].undivided
	d.subjects = slices.DeleteFunc(d.subjects, func(s subject) bool { return s.undivided != nil })
	if len(d.subjects) == 0 {
		return nil, undivided
	}
	return problems, d.checkKernels(device)
}

func (d *doctor) plan(device compute.Sizer, memory kvpool.Memory, s subject) (engine.Budget, error) {
	if d.Engine.Speculation.Algorithm != "" {
		return engine.PlanSpeculation(device, memory, s.config, d.Engine)
	}
	return engine.PlanBudget(device, memory, s.program, s.config.ContextTokens, d.Engine)
}

func (d *doctor) budget(device compute.Sizer, memory kvpool.Memory, s subject) error {
	d.heading("Memory budget of " + s.name)
	d.line("Weights", "%s (%s, %.1f million parameters)", kvpool.FormatBytes(s.whole.WeightBytes()), s.config.Architecture, float64(s.whole.Parameters())/1e6)
	for _, format := range s.formats {
		d.line("", "%s", format)
	}
	for _, warning := range s.config.Warnings {
		d.line("Note", "%s", warning)
	}
	if s.undivided != nil {
		d.line("Refused", "%v", s.undivided)
		return s.undivided
	}
	if d.hasRanks() {
		d.describeRank(s)
	}
	b, err := d.plan(device, memory, s)
	if err = cmp.Or(device.Check(s.program), err); err != nil {
		d.line("Refused", "%v", err)
		return err
	}
	if b.DrafterSlotBytes > 0 {
		d.line("Drafter", "%s of weights, and %s of each token's KV", kvpool.FormatBytes(b.DrafterWeightBytes), kvpool.FormatBytes(b.DrafterSlotBytes))
	}
	d.line("Workspace", "%s (chunks of %d tokens, %d running requests)", kvpool.FormatBytes(b.WorkspaceBytes), b.ChunkTokens, b.Lanes)
	d.line("KV pool", "%s (%d tokens of %s)", kvpool.FormatBytes(b.PoolBytes()), b.PoolTokens, kvpool.FormatBytes(b.SlotBytes))
	d.facts(b.Sharing())
	if b.HostTokens > 0 {
		d.line("Host tier", "%s (%d tokens)", kvpool.FormatBytes(int64(b.HostTokens)*b.SlotBytes), b.HostTokens)
	}
	if b.StagingSlots > 0 {
		d.line("Disk buffers", "%s of host memory", kvpool.FormatBytes(int64(b.StagingSlots)*b.SlotBytes))
	}
	if d.diskBytes > 0 {
		d.line("Disk tier", "%d tokens", d.diskBytes/(b.SlotBytes*int64(max(d.Engine.Parallelism.Ranks, 1))))
	}
	d.line("Left free", "%s", kvpool.FormatBytes(b.SpareBytes()))
	d.line("Context", "%d tokens", b.ContextTokens)
	for _, note := range b.Notes {
		d.line("Note", "%s", note)
	}
	return nil
}

// simulated reports whether the device is tools/gpusim, which is slow and whose times mean nothing.
func (d *doctor) simulated() bool { return strings.HasPrefix(d.info.Name, "gpusim") }

func (d *doctor) heading(title string) { fmt.Fprintf(d.out, "\n%s\n", title) }

func (d *doctor) line(label, format string, arguments ...any) {
	fmt.Fprintf(d.out, "  %-22s %s\n", label, fmt.Sprintf(format, arguments...))
}

func (d *doctor) facts(facts []kernels.Fact) {
	for _, fact := range facts {
		d.line(fact.Label, "%s", fact.Value)
	}
}
