package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"radish/internal/cli/newpolicy"
)

func newPolicyCommand() *cobra.Command {
	var options newpolicy.Options
	command := &cobra.Command{
		Use:   "new-policy FOLDER",
		Short: "Start an eviction policy of your own",
		Long: `Writes a working eviction policy into a new folder, and names it after that folder.

In Go it is a module that builds a whole radish binary, so the policy can serve as well as replay. That
needs Radish's source: a clone, or the folder "source" of a release archive. It is found around the
working folder or this binary. In Python it is one file for radish replay, and needs no source.`,
		Example: `  radish new-policy ~/mine && cd ~/mine && go test && go build
  radish new-policy --language python ~/mine`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("give the folder to create, as in: radish new-policy mine")
			}
			return nil
		},
		RunE: func(command *cobra.Command, args []string) error {
			return newpolicy.Create(args[0], options, command.OutOrStdout())
		},
	}
	command.Flags().StringVar(&options.Language, "language", "go", "go or python")
	command.Flags().StringVar(&options.Source, "source", "", "the `folder` of Radish's source, if it is elsewhere")
	return command
}
