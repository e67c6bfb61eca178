package cli

import (
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"radish/internal/nvidia/locate"
	"radish/internal/nvidia/wheels"
)

func newInstallLibrariesCommand() *cobra.Command {
	var ordinal, major int
	var forRanks bool
	command := &cobra.Command{
		Use:   locate.InstallCommand,
		Short: "Fetch the NVIDIA libraries that this machine's GPU lacks",
		Long: `Has pip put NVIDIA's own wheels of NVRTC and cuBLASLt into ~/.cache/radish/libraries, where
radish serve finds them. It fetches only a library of which the GPU has no usable copy, in a pinned
release that suits the driver. It needs python3 with pip, and changes none of Python's packages.
On a host with several GPUs it also fetches NCCL, which --tp-size needs.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			// An interrupted download is cleaned up.
			ctx, stop := signal.NotifyContext(command.Context(), syscall.SIGINT, syscall.SIGTERM)
			defer stop()
			if command.Flags().Changed("cuda") {
				return wheels.ForDriver(ctx, major, command.OutOrStdout())
			}
			return wheels.ForCard(ctx, ordinal, forRanks, command.OutOrStdout())
		},
	}
	command.Flags().IntVar(&ordinal, "base-gpu-id", 0, "which GPU to look at")
	command.Flags().IntVar(&major, "cuda", 0, "fetch all libraries for drivers of this major version, 12 or 13, even without a GPU")
	command.Flags().BoolVar(&forRanks, locate.NCCLFlag, false, "fetch NCCL even if this host has one GPU, as a node of a larger server does")
	return command
}
