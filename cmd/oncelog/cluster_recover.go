package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/oncelog/oncelog/internal/engine/cluster"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/node/membership"
	"github.com/oncelog/oncelog/internal/shard"
)

const recoverRisks = `Each shard goes on from its newest undamaged copy. A write that only the lost nodes had is gone,
even if it was acknowledged, and its offset will be used again. IDs and cursor positions go back with it,
and a transaction may be left partly visible.`

// recoveredShard is a line of recover's result.
type recoveredShard struct {
	Shard   string         `json:"shard"`
	Voters  []shard.NodeID `json:"voters"`
	Outcome string         `json:"outcome"`
}

func newClusterRecover(a *app) *cobra.Command {
	var at node.Config
	var lost, survivors []int32
	var dryRun, cancel bool
	cmd := &cobra.Command{
		Use:   "recover --data DIR --lost NODES",
		Short: "Make a stopped node go on without a majority that is lost for good",
		Long: "Prepare a stopped node to go on without nodes that are lost for good. Run it on every survivor\n" +
			"with the same --lost, start them all, and then `cluster remove` each lost node.\n\n" + recoverRisks,
		Args: cobra.NoArgs,
	}
	cmd.Flags().StringVar(&at.Dir, "data", "", "the stopped node's data `DIR`")
	cmd.Flags().Var(&parsedFlag[[]int32]{target: &lost, kind: "NODES", parse: parseNodes}, "lost", "the lost nodes, such as 2,3")
	cmd.Flags().Var(&parsedFlag[[]int32]{target: &survivors, kind: "NODES", parse: parseNodes}, "survivors",
		"the nodes that are left, if some joined while this one was down (default: those that it knows)")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "say what would be done, and change nothing")
	cmd.Flags().BoolVar(&cancel, "cancel", false, "undo a recovery that has not taken effect on this node")
	cmd.RunE = func(*cobra.Command, []string) error {
		switch {
		case at.Dir == "":
			return usagef("--data is required")
		case cancel && (dryRun || len(lost)+len(survivors) > 0):
			return usagef("--cancel takes only --data")
		case cancel:
			return a.cancelRecovery(at)
		case len(lost) == 0:
			return usagef("--lost is required: name the nodes that are lost for good, such as --lost 2,3")
		}
		inv, err := membership.Recover(at, cluster.Loss{Lost: nodeIDs(lost), Survivors: nodeIDs(survivors)}, dryRun)
		if err != nil {
			return err
		}
		return a.printInventory(inv, dryRun)
	}
	return a.jsonCommand(cmd)
}

func nodeIDs(numbers []int32) (ids []shard.NodeID) {
	for _, n := range numbers {
		ids = append(ids, shard.NodeID(n))
	}
	return ids
}

func (a *app) cancelRecovery(at node.Config) error {
	pending, err := membership.CancelRecovery(at)
	if err == nil && pending {
		a.notef("the recovery is cancelled on this node")
	} else if err == nil {
		a.notef("no recovery is waiting to take effect on this node, so nothing was changed")
	}
	return err
}

func (a *app) printInventory(inv *cluster.Inventory, dryRun bool) error {
	lines := []recoveredShard{}
	if inv == nil {
		a.notef("the cluster has already recovered from the loss of these nodes, so nothing was changed")
		return a.print(lines, func(*table) {})
	}
	for _, c := range inv.Copies {
		lines = append(lines, recoveredShard{(&meta.Placement{Spec: c.Spec}).String(), c.Voters, describeCopy(c)})
	}
	will, next := "will", "It knows of no other survivor. If there is one, run this again with --survivors before you start it."
	if dryRun {
		will = "would"
	}
	if others := inv.Awaited(); len(others) > 0 {
		next = fmt.Sprintf("It waits for nodes %v, so run this on those too, with the same --lost.", others)
	}
	a.notef("node %d %s go on without nodes %v when it starts. %s\n%s", inv.Node, will, inv.Lost, next, recoverRisks)
	return a.print(lines, func(t *table) {
		for _, line := range lines {
			t.row(line.Shard, fmt.Sprint("voters ", line.Voters), line.Outcome)
		}
	})
}

func describeCopy(c cluster.Copy) string {
	switch {
	case c.Stopped:
		return "this copy is of no use: " + c.Damage
	case c.Damage != "":
		return fmt.Sprintf("has through entry %d, and is kept only if no copy is undamaged: %s", c.Last, c.Damage)
	}
	return fmt.Sprintf("kept through entry %d, unless another survivor has more", c.Last)
}
