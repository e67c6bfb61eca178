package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"radish/internal/cli/doctor"
	"radish/internal/cli/serveflags"
	"radish/internal/model"
	"radish/internal/model/hub"
)

const doctorHelp = `Usage: radish doctor [--bench] [--cases LIST] [--card NAME] [flags of radish serve]

Prints the device and the libraries found, works out a model's memory budget, and checks each
kernel against a reference. It exits with status 1 if a kernel is wrong, a GPU is present but
unusable, or the model that you name does not fit.

  --bench              Also time decode and prefill steps on random weights, beside the floor
                       that the device's measured bandwidth and arithmetic allow.
  --cases LIST         Time these steps, each written BATCHxNEWxCONTEXT, where NEW is 1 for
                       decode, 2 to 16 to verify drafts, or the context for prefill:
                       32x1x576,1x4x576,1x512x512. A fourth number is a prefix that the
                       batch shares: 32x1x2176x2048
  --card NAME          Open no device, and size the model for l4, gb10, rtxpro or h100: its
                       weights, its pool, and the least time that a decode step can take.
  --model-path MODEL   A folder or a hub id, whose weights are neither read nor downloaded, or
                       a built-in shape. The default is all of those: Qwen3-0.6B, Qwen3-8B,
                       gpt-oss-20b and Qwen3-30B-A3B.
  --tp-size N          Give the budget of each of N ranks. With --bench, also time their
                       reductions.

The device and sizing flags of radish serve, such as --device, --dtype, --quantization,
--kv-cache-dtype and --mem-fraction-static, mean the same here. With --hicache-storage-backend
file, the disk tier's folder is checked too. The other flags are accepted and not used.
`

func newDoctorCommand() *cobra.Command {
	command := &cobra.Command{
		Use:                "doctor",
		Short:              "Check this machine's device, kernels and memory, and time its steps",
		DisableFlagParsing: true,
		RunE: func(command *cobra.Command, args []string) error {
			options, err := parseDoctorFlags(args)
			if errors.Is(err, serveflags.ErrHelp) {
				return command.Help()
			} else if err != nil {
				return err
			}
			options.Hub.Progress = command.ErrOrStderr()
			return doctor.Run(command.Context(), options, command.OutOrStdout())
		},
	}
	command.SetHelpFunc(func(command *cobra.Command, _ []string) {
		_, _ = command.OutOrStdout().Write([]byte(doctorHelp))
	})
	return command
}

// parseDoctorFlags takes out doctor's own flags, and reads the rest as radish serve would.
func parseDoctorFlags(args []string) (options doctor.Options, err error) {
	var rest []string
	for i := 0; i < len(args); i++ {
		name, value, joined := strings.Cut(args[i], "=")
		if (name == "--cases" || name == "--card") && !joined && i+1 < len(args) {
			i++
			value = args[i]
		}
		switch {
		case name == "--bench" && !joined:
			options.Bench = true
		case name == "--card" && value == "":
			return options, fmt.Errorf("--card needs a name; use one of %s", strings.Join(doctor.CardNames(), ", "))
		case name == "--card":
			options.Card = value
		case name == "--cases":
			if options.Cases, err = doctor.ParseCases(value); err != nil {
				return options, err
			}
			options.Bench = true
		default:
			rest = append(rest, args[i])
		}
	}
	parsed, err := serveflags.Parse(rest)
	if err == nil {
		options.Model = parsed.Options.ModelPath
	} else if parsed, err = serveflags.Parse(slices.Concat(rest, []string{"--model-path", model.BuiltinNames()[0]})); err != nil {
		// Only a server needs a model, so an error counts if it remains with one.
		return options, err
	}
	options.Engine = parsed.Options.Worker.Engine
	options.Disk = parsed.Options.Worker.Disk
	options.DraftRevision = parsed.Options.DraftRevision
	options.Hub = hub.Options{Revision: parsed.Options.Revision, Dir: parsed.Options.DownloadDir}
	return options, nil
}
