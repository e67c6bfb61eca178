package bench

import (
	"fmt"

	"github.com/spf13/cobra"

	"radish/bench/internal/replay"
)

// ReplayCommand returns `radish replay`.
func ReplayCommand() *cobra.Command {
	var config replay.Config
	command := &cobra.Command{
		Use:   "replay",
		Short: "Score eviction policies on a trace, with no model and no GPU",
		Long: `Replay each trace under each policy at each capacity, through the server's own scheduler, tree and
pool on a virtual clock. By default a page is one of the trace's blocks, so a prompt's partial last
block never hits.

With no --trace or --generator, it replays the built-in hour of Mooncake's chat traffic.`,
		Example: `  radish replay --serial --policy lru,s3fifo,hazard --capacity-tokens 512Ki,2Mi,8Mi --report replay.html
  radish replay --trace monday.jsonl --trace tuesday.jsonl --capacity-tokens 200k --hicache-ratio 4
  radish replay --serial --model-path Qwen3.6-27B/config.json --capacity-bytes 8Gi,32Gi --policy sglang,lru,hazard
  radish replay --serial --halves --policy lru,s3fifo --policy-grid 's3fifo={"small_ratio":[0.05,0.1,0.3]}'
  radish replay --serial --policy lru --policy-command 'mine=python3 policy.py'
  radish replay --generator agents --seed 7 --schedule-policy lpm --output-file agents.jsonl`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("unexpected argument %q: give a trace with --trace, and join a list with commas", args[0])
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			return replay.Execute(&config, cmd.OutOrStdout(), cmd.ErrOrStderr())
		},
	}
	config.AddFlags(command.Flags())
	noticeRepeatedFlags(command)
	return command
}
