// Package cli is the radish command line. A program that registers eviction policies of its own
// and then calls Main is a complete radish binary.
package cli

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"radish/internal/cli/serveflags"
	"radish/internal/logging"
	"radish/internal/version"
)

// Main runs the command that os.Args names and exits the process. The server starts its scheduler
// by running the same binary again, so Main must be reached whatever the arguments are.
func Main() {
	status := 0
	if err := newRootCommand().Execute(); err != nil {
		printError(err)
		status = 1
	}
	_ = logging.Stderr.Sync() // It never fails.
	os.Exit(status)
}

// printError prints one line, or one for each mistake in a command line.
func printError(err error) {
	var mistakes serveflags.Errors
	if !errors.As(err, &mistakes) {
		mistakes = serveflags.Errors{err}
	}
	for _, mistake := range mistakes {
		fmt.Fprintln(logging.Stderr, "radish:", logging.OneLine(mistake.Error()))
	}
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "radish",
		Short:         "An LLM inference server with a radix prefix cache",
		Version:       version.Version,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetVersionTemplate("radish {{.Version}}\n")
	root.AddCommand(
		newServeCommand(),
		newDoctorCommand(),
		newInstallLibrariesCommand(),
		newBenchCommand(),
		newSweepCommand(),
		newReplayCommand(),
		newPolicyCommand(),
		newSchedulerCommand(),
	)
	return root
}
