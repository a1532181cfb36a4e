package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/oncelog/oncelog/internal/cluster"
	"github.com/oncelog/oncelog/internal/control"
	"github.com/oncelog/oncelog/internal/meta"
	"github.com/oncelog/oncelog/internal/shard"
)

func init() { register("cluster", clusterRecoverCommand) }

const recoverRisks = `Any write that the copy kept does not have is gone, even if it was acknowledged, and its offset will be used again.
IDs and cursor positions may go back with it, a transaction may be left partly visible, and a shard that had
no replica on a survivor is lost whole. The lost nodes must never start again with their data.`

// recoveredShard is a line of recover's result.
type recoveredShard struct {
	Shard   string         `json:"shard"`
	Voters  []shard.NodeID `json:"voters"`
	Outcome string         `json:"outcome"`
}

func clusterRecoverCommand(a *app) *cobra.Command {
	var dir string
	var lostNodes []int32
	var dryRun bool
	cmd := &cobra.Command{
		Use:   "recover --data DIR",
		Short: "Make a stopped node go on without a majority that is lost for good",
		Long: "Make the shards in a stopped node's directory go on without nodes that are lost for good. Run it on every\n" +
			"survivor with the same --lost, start them, and then `cluster remove` each lost node.\n\n" + recoverRisks,
		Args: cobra.NoArgs,
	}
	cmd.Flags().StringVar(&dir, "data", "", "the stopped node's data `DIR`")
	cmd.Flags().Var(&parsedFlag[[]int32]{target: &lostNodes, kind: "NODES", parse: parseNodes}, "lost", "the lost nodes, such as 2,3 (default: all others)")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "say what would be done, and change nothing")
	cmd.RunE = func(*cobra.Command, []string) error {
		if dir == "" {
			return usagef("--data is required")
		}
		var lost []shard.NodeID
		for _, id := range lostNodes {
			lost = append(lost, shard.NodeID(id))
		}
		node, shards, err := control.Recover(dir, lost, dryRun)
		if err != nil {
			return err
		}
		lines := []recoveredShard{}
		for _, s := range shards {
			lines = append(lines, recoveredShard{(&meta.Placement{Spec: s.Spec}).String(), s.Voters, recoveryOutcome(node, s)})
		}
		switch {
		case len(shards) == 0:
			a.notef("every shard on node %d still has a majority, so nothing was changed", node)
		case dryRun:
			a.notef("%s would go on without a majority.\n%s", plural(len(shards), "shard"), recoverRisks)
		default:
			a.notef("%s will go on without a majority. Start the survivors, then `oncelog cluster remove` each lost node.\n%s",
				plural(len(shards), "shard"), recoverRisks)
		}
		return a.print(lines, func(t *table) {
			for _, line := range lines {
				t.row(line.Shard, fmt.Sprint("voters ", line.Voters), line.Outcome)
			}
		})
	}
	return a.jsonCommand(cmd)
}

func recoveryOutcome(node shard.NodeID, s cluster.Recovered) string {
	switch {
	case s.Err != nil:
		return fmt.Sprint("this copy is of no use: ", s.Err)
	case s.Keeper != node:
		return fmt.Sprintf("has through entry %d, but will be replaced with the copy on node %d, so recover that one too", s.Last, s.Keeper)
	}
	return fmt.Sprintf("kept through entry %d, %d of them not known to be acknowledged; any later entry is lost", s.Last, s.Last-s.Committed)
}
