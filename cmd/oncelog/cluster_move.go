package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/internal/base/retry"
	"github.com/oncelog/oncelog/internal/shard"
)

func parseNode(text string) (int32, error) {
	id, err := strconv.ParseUint(strings.TrimSpace(text), 10, 31)
	if err != nil || id == 0 {
		return 0, usagef("%q is not a node: nodes are numbered from 1", text)
	}
	return int32(id), nil
}

func parseNodes(list string) (nodes []int32, err error) {
	for text := range strings.SplitSeq(list, ",") {
		id, err := parseNode(text)
		if err != nil {
			return nil, err
		}
		nodes = append(nodes, id)
	}
	return nodes, nil
}

func newClusterMove(a *app) *cobra.Command {
	var cancel, noWait bool
	req := &oncelogv1.MoveShardRequest{}
	cmd := &cobra.Command{
		Use:     "move [--ids] NAME PARTITION --to NODES",
		Short:   "Move a partition, or a shard of an ID set, while it stays in use",
		Long:    "Move a shard to the nodes given, the first of which will lead it. Balancing then leaves it there.",
		Example: "  oncelog cluster move orders 3 --to 4,2,1",
		Args:    cobra.ExactArgs(2),
	}
	cmd.Flags().Var(&parsedFlag[[]int32]{target: &req.To, kind: "NODES", parse: parseNodes}, "to", "the new replicas, such as 4,2,1")
	cmd.Flags().BoolVar(&req.Ids, "ids", false, "NAME is an ID set, and PARTITION one of its shards")
	cmd.Flags().BoolVar(&cancel, "cancel", false, "go back to the replicas that it had before the move under way")
	cmd.Flags().BoolVar(&noWait, "no-wait", false, "return once the move has started")
	return a.newCluster(cmd, func(c oncelogv1connect.ClusterServiceClient, args []string) error {
		if cancel == (req.To != nil) {
			return usagef("give either --to or --cancel")
		}
		index, err := parsePartition(args[1])
		if err != nil {
			return err
		}
		req.Name, req.Index = args[0], *index
		res, err := c.MoveShard(cmd.Context(), req)
		if err == nil && !noWait {
			err = a.awaitShards(cmd.Context(), c, func(s *oncelogv1.ClusterShard) bool { return s.Id == res.Shard && len(s.Target) > 0 })
		}
		if err != nil {
			return err
		}
		switch {
		case noWait:
		case cancel:
			a.notef("%s-%d is back where it was", req.Name, req.Index)
		default:
			a.notef("moved %s-%d", req.Name, req.Index)
		}
		return a.print(res, nil)
	})
}

const (
	movePoll = 100 * time.Millisecond
	// leaderlessPatience is how long a shard that is waited for may have no leader.
	leaderlessPatience = 30 * time.Second
)

// awaitShards returns once no shard is pending. Interrupting it does not stop the moves.
func (a *app) awaitShards(ctx context.Context, c oncelogv1connect.ClusterServiceClient, pending func(*oncelogv1.ClusterShard) bool) error {
	var noted time.Time
	lastLed := map[uint64]time.Time{}
	for {
		res, err := c.GetCluster(ctx, &oncelogv1.GetClusterRequest{AllShards: true})
		if err != nil {
			return err
		}
		left := slices.DeleteFunc(res.Shards, func(s *oncelogv1.ClusterShard) bool { return !pending(s) })
		if len(left) == 0 {
			return nil
		}
		for _, s := range left {
			if s.Leader != 0 || lastLed[s.Id].IsZero() {
				lastLed[s.Id] = time.Now()
			} else if time.Since(lastLed[s.Id]) > leaderlessPatience {
				return fmt.Errorf("%s cannot move, since most of its replicas (%s) are down; bring one back, delete it, or see `oncelog cluster recover`",
					s.Name, formatNodes(s.Replicas))
			}
		}
		if time.Since(noted) > 5*time.Second {
			noted = time.Now()
			a.notef("waiting for %s to move%s", plural(len(left), "shard"), downTargets(res.Nodes, left))
		}
		if retry.Sleep(ctx, movePoll) != nil {
			return fmt.Errorf("stopped waiting, and the moves go on: %w", ctx.Err())
		}
	}
}

// downTargets names the nodes that moves are bound for and that are down, if there are any.
func downTargets(nodes []*oncelogv1.ClusterNode, moving []*oncelogv1.ClusterShard) (note string) {
	for _, n := range nodes {
		if !n.Alive && slices.ContainsFunc(moving, func(s *oncelogv1.ClusterShard) bool { return slices.Contains(s.Target, n.Id) }) {
			note += fmt.Sprintf("; node %d is down, and may have to return or be drained first", n.Id)
		}
	}
	return note
}

// metadataReplicasEnough is how many replicas the metadata needs. It has more only where the cluster has nodes to spare.
const metadataReplicasEnough = 3

// drainNode starts a drain, says what it means for the cluster, and waits for it if asked to.
func (a *app) drainNode(ctx context.Context, c oncelogv1connect.ClusterServiceClient, req *oncelogv1.DrainNodeRequest, wait bool) error {
	if _, err := c.DrainNode(ctx, req); err != nil || req.Undo {
		return err
	}
	res, err := c.GetCluster(ctx, &oncelogv1.GetClusterRequest{AllShards: true})
	if err != nil {
		return err
	}
	takers := slices.DeleteFunc(res.Nodes, func(n *oncelogv1.ClusterNode) bool { return n.Id == req.Node || n.ReadOnly || n.Draining })
	holds := func(s *oncelogv1.ClusterShard) bool {
		return slices.Contains(s.Replicas, req.Node) || slices.Contains(s.Target, req.Node)
	}
	held, thinned := 0, 0
	for _, s := range res.Shards {
		if !holds(s) {
			continue
		}
		wanted, possible := len(s.Replicas), 0
		if shard.ID(s.Id) == shard.MetaID {
			wanted = min(wanted, metadataReplicasEnough)
		}
		for _, n := range takers {
			if n.Alive || slices.Contains(s.Replicas, n.Id) {
				possible++
			}
		}
		if held++; possible < wanted {
			thinned++
		}
	}
	if thinned > 0 {
		a.notef("%s will have fewer replicas until another node joins or returns", plural(thinned, "shard"))
	}
	if req.DryRun {
		a.notef("would move %s off node %d", plural(held, "replica"), req.Node)
	}
	if req.DryRun || !wait {
		return nil
	}
	return a.awaitShards(ctx, c, holds)
}

func newClusterDrain(a *app) *cobra.Command {
	var noWait bool
	req := &oncelogv1.DrainNodeRequest{}
	cmd := &cobra.Command{Use: "drain NODE", Short: "Move every replica off a node, and give it no new ones", Args: cobra.ExactArgs(1)}
	cmd.Flags().BoolVar(&req.Undo, "undo", false, "let the node take replicas again")
	cmd.Flags().BoolVar(&req.DryRun, "dry-run", false, "say what would move, and change nothing")
	cmd.Flags().BoolVar(&noWait, "no-wait", false, "return once the moves have started")
	return a.newCluster(cmd, func(c oncelogv1connect.ClusterServiceClient, args []string) (err error) {
		if req.Node, err = parseNode(args[0]); err != nil {
			return err
		}
		if err := a.drainNode(cmd.Context(), c, req, !noWait); err != nil {
			return err
		}
		if !noWait && !req.Undo && !req.DryRun {
			a.notef("node %d holds no replica", req.Node)
		}
		return a.print(&oncelogv1.DrainNodeResponse{}, nil)
	})
}

func newClusterRemove(a *app) *cobra.Command {
	req := &oncelogv1.DrainNodeRequest{}
	cmd := &cobra.Command{
		Use:   "remove NODE",
		Short: "Drain a node, up or down, and take it out of the cluster",
		Long:  "Drain a node and take it out of the cluster. It stops if it is running, and its directory can never join again.",
		Args:  cobra.ExactArgs(1),
	}
	cmd.Flags().BoolVar(&req.DryRun, "dry-run", false, "say what would move, and change nothing")
	return a.newCluster(cmd, func(c oncelogv1connect.ClusterServiceClient, args []string) (err error) {
		if req.Node, err = parseNode(args[0]); err != nil {
			return err
		}
		if err := a.drainNode(cmd.Context(), c, req, true); err != nil || req.DryRun {
			return err
		}
		res, err := c.RemoveNode(cmd.Context(), &oncelogv1.RemoveNodeRequest{Node: req.Node})
		if err != nil {
			return err
		}
		a.notef("removed node %d", req.Node)
		return a.print(res, nil)
	})
}
