package engine

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"radish/internal/compute"
	"radish/internal/compute/program"
	"radish/internal/compute/shard"
	"radish/internal/draft"
	"radish/internal/model"
	"radish/internal/model/checkpoint"
	"radish/internal/step"
	"radish/kvpool"
	"radish/tokenizer"
)

// drafter is the model that drafts, before it is loaded. The zero value is none.
type drafter struct {
	*draft.Model
	built *model.Model
	// files is nil for dummy weights, and for an MTP head, which is in the target's.
	files    *checkpoint.Checkpoint
	warnings []string
	// runsWhole is set unless ranks divide it.
	runsWhole bool
}

// buildTarget is model.Build, which for NEXTN also finds the MTP head.
func (s *starter) buildTarget(weights model.Weights) (err error) {
	if s.options.Speculation.Algorithm != NextN {
		s.built, err = model.Build(s.config, weights)
		return err
	}
	s.built, s.drafter.built, err = model.BuildWithMTP(s.config, weights)
	if err == nil {
		s.drafter.Model = &draft.Model{Method: draft.MTP, Program: s.drafter.built.Program}
	}
	return err
}

// draftFlags restates the errors of package model, which knows only the target's flags.
var draftFlags = strings.NewReplacer("--model-path", "--speculative-draft-model-path", "--quantization", "--speculative-draft-model-quantization")

// buildDraftModel reads the config and the headers of a draft model, if there is one, and holds them against the target's.
func (s *starter) buildDraftModel(onCPU bool) (err error) {
	switch s.options.Speculation.Algorithm {
	case Standalone:
		err = s.buildStandalone(onCPU)
	case DFlash:
		err = s.buildDFlash(onCPU)
	}
	if err != nil {
		return errors.New("cannot use the draft model: " + draftFlags.Replace(err.Error()))
	}
	return nil
}

func (s *starter) buildStandalone(onCPU bool) error {
	dir := s.options.Speculation.DraftDir
	config, err := model.LoadConfig(dir)
	if err != nil {
		return err
	}
	if err := s.compareVocabularies(config); err != nil {
		return err
	}
	weights, err := s.openDraftWeights(config, onCPU)
	if err != nil {
		return err
	}
	s.drafter.built, err = model.Build(config, weights)
	if err != nil {
		return fmt.Errorf("%s: %w", dir, err)
	}
	s.drafter.Model = &draft.Model{Method: draft.Standalone, Program: s.drafter.built.Program}
	return nil
}

// compareVocabularies allows the embeddings any padding, and either tokenizer added tokens that the other lacks.
func (s *starter) compareVocabularies(config *model.Config) error {
	const remedy = "use a smaller model of the same family, or --speculative-algorithm NGRAM"
	dir := s.options.Speculation.DraftDir
	ours, ourErr := tokenizer.Load(dir)
	theirs, theirErr := tokenizer.Load(s.options.Dir)
	if err := cmp.Or(ourErr, theirErr); err != nil {
		if config.Vocab != s.config.Vocab {
			return fmt.Errorf("%s has another vocabulary: its vocab_size is %d, the target's is %d, and their tokenizers cannot be compared; %s",
				dir, config.Vocab, s.config.Vocab, remedy)
		}
		s.drafter.warnings = append(s.drafter.warnings, fmt.Sprintf("The draft model is taken to have the target's vocabulary, since both are of one size. Their tokenizers cannot be compared: %v.", err))
		return nil
	}
	if ours.BaseSize() != theirs.BaseSize() {
		return fmt.Errorf("%s has another vocabulary: it has %d tokens, and the target has %d; %s", dir, ours.BaseSize(), theirs.BaseSize(), remedy)
	}
	for id := range int32(min(ours.Size(), theirs.Size())) {
		if a, b := ours.TokenBytes(id), theirs.TokenBytes(id); !bytes.Equal(a, b) {
			return fmt.Errorf("%s has another vocabulary: its token %d is %q, and the target's is %q; %s", dir, id, a, b, remedy)
		}
	}
	return nil
}

func (s *starter) buildDFlash(onCPU bool) error {
	speculation := &s.options.Speculation
	config, err := model.LoadDFlashConfig(speculation.DraftDir)
	if err != nil {
		return err
	}
	weights, err := s.openDraftWeights(config.Config, onCPU)
	if err != nil {
		return err
	}
	s.drafter.built, err = model.BuildDFlash(config, weights, s.config, s.built)
	if err != nil {
		return fmt.Errorf("%s: %w", speculation.DraftDir, err)
	}
	mask, err := s.maskToken(config)
	if err != nil {
		return fmt.Errorf("%s: %w", speculation.DraftDir, err)
	}
	s.drafter.Model = &draft.Model{Method: draft.Block, Program: s.drafter.built.Program, MaskToken: mask}
	speculation.MaxDrafts = cmp.Or(speculation.MaxDrafts, min(config.BlockTokens-1, step.MaxDrafts))
	return nil
}

// maskToken follows DFlash's training, which adds the token to the target's tokenizer if that lacks it.
func (s *starter) maskToken(config *model.DFlashConfig) (int32, error) {
	var id int32
	if config.MaskTokenID != nil {
		id = *config.MaskTokenID
	} else {
		vocabulary, err := tokenizer.Load(s.options.Dir)
		if err != nil {
			return 0, fmt.Errorf("config.json has no mask_token_id, so the target's tokenizer is needed: %w", err)
		}
		var found bool
		if id, found = vocabulary.TokenID(config.MaskToken); !found {
			id = int32(vocabulary.Size())
		}
	}
	if id < 0 || int(id) >= s.config.Vocab {
		return 0, fmt.Errorf("the draft model does not match the target: its mask token is %d, and the target has %d embeddings; use the DFlash model that was trained for this one", id, s.config.Vocab)
	}
	return id, nil
}

// openDraftWeights first applies the choice of storage to a draft model's config. On the CPU its steps wait for
// memory, and rounding it changes no output, so int8 is the default there. Its windows only mask, since
// the target's window slots are long gone when the drafter catches up.
func (s *starter) openDraftWeights(config *model.Config, onCPU bool) (_ model.Weights, err error) {
	speculation := s.options.Speculation
	storage := model.Storage{Quantization: speculation.DraftQuantization, KVCacheDType: s.options.KVCacheDType, DisableWindowSlots: true}
	if storage.Quantization == "" && onCPU && !config.IsQuantised() {
		storage.Quantization = "int8"
	}
	if err := storage.Apply(config); err != nil {
		return nil, fmt.Errorf("%s: %w", speculation.DraftDir, err)
	}
	s.drafter.warnings = append(s.drafter.warnings, config.Warnings...)
	if s.options.LoadFormat == "dummy" {
		s.identity.addModel("draft", speculation.DraftDir, nil)
		return model.Dummy(s.options.ChooseDType(s.config, "")), nil
	}
	s.drafter.files, err = checkpoint.Open(speculation.DraftDir)
	if err != nil {
		return nil, err
	}
	s.identity.addModel("draft", speculation.DraftDir, s.drafter.files)
	return s.drafter.files, nil
}

func (d *drafter) closeFiles() {
	if d.files != nil {
		d.files.Close()
	}
}

// programs lists all that the device is to run, the target's first.
func (s *starter) programs() []*program.Program {
	if s.drafter.Model == nil {
		return []*program.Program{s.built.Program}
	}
	return []*program.Program{s.built.Program, s.drafter.Program}
}

// draftProgram is the name by which ranks know the drafter's program.
const draftProgram = "draft"

// checkDrafter refuses a drafter that the device, or the ranks, cannot run. It reads no weights. A whole
// model that the ranks cannot divide is run by each of them. The others share the target's divided weights.
func (s *starter) checkDrafter(device compute.Sizer) error {
	if s.drafter.Model == nil {
		return nil
	}
	var err error
	size := s.options.Parallelism.Size()
	if size.Ranks > 1 {
		err = shard.Check(s.drafter.Program, size, device.Check)
	}
	if size.Ranks == 1 || err != nil && s.drafter.Method == draft.Standalone {
		s.drafter.runsWhole = true
		err = device.Check(s.drafter.Program)
	}
	if err != nil {
		return fmt.Errorf("cannot use the draft model: %w", err)
	}
	return nil
}

// divideDrafter replaces the drafter's program with rank 0's part.
func (s *starter) divideDrafter() (err error) {
	switch {
	case s.drafter.Model == nil:
	case s.drafter.runsWhole:
		s.drafter.Program, err = s.group.Repeat(draftProgram, s.drafter.Program)
	default:
		s.drafter.Program, err = s.group.Divide(draftProgram, s.drafter.Program)
	}
	return err
}

// tieHeads is Model.TieHead for both models.
func (s *starter) tieHeads() error {
	if err := s.built.TieHead(); err != nil || s.drafter.Model == nil {
		return err
	}
	if err := s.drafter.built.TieHead(); err != nil {
		return fmt.Errorf("the draft model: %w", err)
	}
	for _, warning := range slices.Concat(s.drafter.warnings, s.drafter.built.Warnings) {
		s.log.Warn("Draft model: " + draftFlags.Replace(warning))
	}
	return nil
}

// loadDrafter loads the weights that the drafter does not share with the target.
func (s *starter) loadDrafter(memory kvpool.Memory) error {
	if s.drafter.Model == nil {
		return nil
	}
	device := s.loader(memory, cmp.Or(s.drafter.files, s.files))
	for _, w := range s.drafter.OwnWeights(s.built.Program) {
		if err := device.Load(w); err != nil {
			return fmt.Errorf("the draft model: %w", err)
		}
	}
	formats := s.drafter.built.Formats()
	s.identity.add("draft formats", formats, s.drafter.built.KVCacheDType())
	s.log.Info(fmt.Sprintf("Drafter: %s, which adds %s of weights and %s to each slot; %s", s.options.Speculation.Algorithm,
		kvpool.FormatBytes(s.drafter.WeightBytes(s.built.Program)), kvpool.FormatBytes(s.drafter.SlotBytes()), strings.Join(formats, ", ")))
	return nil
}

// startPrograms starts the target, and beside it any drafter.
func (s *starter) startPrograms(capacity compute.Capacity) (compute.Engine, error) {
	if s.drafter.Model == nil {
		return s.device.Start(s.built.Program, capacity)
	}
	pair, err := s.drafter.Start(s.device, s.built.Program, capacity)
	if err != nil {
		return nil, err
	}
	s.Drafter = pair
	return pair, nil
}

// PlanSpeculation is PlanBudget for a model with the drafter that the options choose. It reads no checkpoint.
func PlanSpeculation(device compute.Sizer, memory kvpool.Memory, config *model.Config, options Options) (Budget, error) {
	options.LoadFormat = "dummy"
	s := &starter{options: options, config: config}
	if err := s.buildTarget(model.Dummy(options.ChooseDType(config, ""))); err != nil {
		return Budget{}, err
	}
	if err := s.buildDraftModel(memory.Kind == kvpool.CPU); err != nil {
		return Budget{}, err
	}
	if err := s.checkDrafter(device); err != nil {
		return Budget{}, err
	}
	divider, size := shard.NewDivider(0), options.Parallelism.Size()
	target, err := divider.Divide(s.built.Program, size)
	if err == nil && s.drafter.Model != nil && !s.drafter.runsWhole {
		s.drafter.Program, err = divider.Divide(s.drafter.Program, size)
	}
	if err != nil {
		return Budget{}, err
	}
	return planBudget(device, memory, target, s.drafter.Model, config.ContextTokens, s.options)
}
