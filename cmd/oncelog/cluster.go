package main

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
)

func newCluster(*app) *cobra.Command {
	return &cobra.Command{Use: "cluster", Short: "Inspect a cluster, move its shards, and take nodes out of it"}

}

// newCluster completes a command that talks to the ClusterService.
func (a *app) newCluster(cmd *cobra.Command, run func(c oncelogv1connect.ClusterServiceClient, args []string) error) *cobra.Command {
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		c, err := stub(a, oncelogv1connect.NewClusterServiceClient)
		if err != nil {
			return err
		}
		return run(c, args)
	}
	return a.clientCommand(cmd)
}

// troubledShown bounds the shards that a status lists without --all.
const troubledShown = 20

func newClusterStatus(a *app) *cobra.Command {
	req := &oncelogv1.GetClusterRequest{}
	cmd := &cobra.Command{Use: "status", Short: "Show the nodes, and the shards that are moving, behind or without a leader", Args: cobra.NoArgs}
	cmd.Flags().BoolVar(&req.AllShards, "all", false, "list every shard")
	return a.newCluster(cmd, func(c oncelogv1connect.ClusterServiceClient, _ []string) error {
		res, err := c.GetCluster(cmd.Context(), req)
		if err != nil {
			return err
		}
		if res.Stale {
			a.notef("node %d cannot reach a majority, so this is what it last knew", res.Node)
		}
		for _, n := range res.Nodes {
			if n.Full {
				a.notef("node %d needs attention: it has no room left. Delete or truncate a topic, give it more disk, or drain it", n.Id)
			}
		}
		shown := res.Shards
		if !req.AllShards {
			shown = shown[:min(len(shown), troubledShown)]
			defer a.notef("%d of %s need attention", len(res.Shards), plural(res.TotalShards, "shard"))
		}
		return a.print(res, func(t *table) {
			t.row("Cluster", res.ClusterId)
			t.row("Rules", formatRules(res.Rules))
			t.row()
			t.row("NODE", "STATE", "RACK", "PEER", "KAFKA", "HTTP", "REPLICAS", "LEADS", "RULES")
			for _, n := range res.Nodes {
				kafka := strings.Join(slices.Sorted(maps.Values(n.Kafka)), ",")
				t.row(n.Id, nodeState(n), cmp.Or(n.Rack, "-"), cmp.Or(n.Peer, "-"), cmp.Or(kafka, "-"), cmp.Or(n.Http, "-"), n.Replicas, n.Leaders, formatRules(n.Rules))
			}
			if len(shown) > 0 {
				t.row()
				t.row("SHARD", "LEADER", "TERM", "REPLICAS", "IN SYNC", "MOVING TO")
			}
			for _, s := range shown {
				var leader any = s.Leader
				if s.Leader == 0 {
					leader = "none"
				}
				t.row(s.Name, leader, s.Term, formatNodes(s.Replicas), formatNodes(s.InSync), formatNodes(s.Target))
			}
		})
	})
}

func formatRules(version uint32) any {
	if version == 0 {
		return "-"
	}
	return version
}

func nodeState(n *oncelogv1.ClusterNode) string {
	state := "down"
	if n.Alive {
		state = "up"
	}
	if n.Full {
		state += ", full"
	}
	if n.ReadOnly {
		state += ", read-only"
	}
	if n.Draining {
		state += ", draining"
	}
	return state
}
